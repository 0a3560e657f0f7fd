"""Finds the dependency file that a plain `install` uses."""

import ast
import re
from typing import Any

import tomli

from tfsetup.model.requirement import in_short
from tfsetup.scan.statements import parse
from tfsetup.scan.tree import Tree

MAX_DEPTH = 2
MAX_CANDIDATES = 200
_STEM = r"(req[a-z]{2,7}m[a-z]{0,2}n?ts?|requires?|reqs?|dependencies|deps)"
# In the order of preference, within one folder.
_NAMES = (
    r"requirements\.txt",
    rf"(pip[-_])?{_STEM} ?(\.txt|\.txt\.txt|\.pip)|requirements",
    r"requirements\.in",
    rf"{_STEM}/(requirements|base|common|main|default|core|prod|production|runtime)\.(txt|in)",
    r"pyproject\.toml",
    r"pipfile",
    r"(environment|env|conda)\.ya?ml",
    r"setup\.py",
    r"setup\.cfg",
    rf"{_STEM}[-_./](base|cpu|prod)\.txt",
    rf"{_STEM}[-_./](gpu|tf|tensorflow)\.txt|(environment|conda)[-_]([cg]pu|env)\.ya?ml",
)
_PLACES = [re.compile(rf"(?:(.*?)/)??(?:{name})") for name in _NAMES]
_ASIDE = re.compile(r"(^|/)(docs?|tests?|dev|ci|examples?|third_?party|vendor|external|build|[^/]*\.egg-info)(/|$)")


def find_dependency_file(tree: Tree) -> str | None:
    candidates = sorted(filter(None, map(_candidate, tree.files)))[:MAX_CANDIDATES]
    best: dict[str, str] = {}  # by folder, among the shallowest
    shallowest = MAX_DEPTH
    for depth, _, folder, file in candidates:
        if depth <= shallowest and folder not in best and _declares_packages(tree, file):
            best[folder], shallowest = file, depth
    files = list(best.values())
    if len(files) > 1:
        with_tensorflow = [file for file in files if re.search(r"(?i)tensorflow|keras", tree.text(file))]
        usual = [best[folder] for folder in ("src", "app") if folder in best]
        if len(chosen := with_tensorflow or usual) != 1:
            tree.note(f"Several subfolders have a dependency file; choose one with -r: {in_short(files, 5)}.")
            return None
        return chosen[0]
    return files[0] if files else None


def _candidate(file: str) -> tuple[int, int, str, str] | None:
    """Its depth, its rank, the folder that it is for, and itself."""
    if file.endswith((".py", ".ipynb")) and not file.endswith("setup.py"):
        return None
    found = []
    for rank, pattern in enumerate(_PLACES):
        if (match := pattern.fullmatch(file.lower())) and not _ASIDE.search(folder := match[1] or ""):
            found.append((folder.count("/") + bool(folder), rank, folder, file))
    return min(found) if found and file.isprintable() else None


def _declares_packages(tree: Tree, file: str) -> bool:
    name, text = file.rpartition("/")[2].lower(), tree.text(file)
    if name == "setup.py":
        return _has_literal_requirements(text)
    if name == "setup.cfg":
        return bool(re.search(r"(?m)^install[_-]requires *[=:]( *|( *(#.*)?\n)+[ \t]+)\w", text))
    if name.endswith((".yml", ".yaml")):
        return bool(re.search(r"(?m)^dependencies: *(\[ *[^] ]|(#.*)?$)", text))
    if name not in ("pyproject.toml", "pipfile"):
        return bool(re.search(r"(?m)^[ \t]*[^#\s]", text))
    try:
        document = tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError):
        tree.note_file("Passed over, as not valid TOML", file)
        return False
    keys = ("packages", "project.dependencies", "tool.poetry.dependencies", "tool.setuptools.dynamic.dependencies")
    return any(_has_packages_at(document, key) for key in keys)


def _has_packages_at(value: Any, dotted_key: str) -> bool:
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return isinstance(value, list | dict) and any(name != "python" for name in value)


def _has_literal_requirements(code: str) -> bool:
    module = parse(code) if "install_requires" in code else None
    if module is None:
        return False
    nodes = list(ast.walk(module))
    value = next(
        (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "install_requires"), None
    )
    if isinstance(value, ast.Name):
        name = value.id
        if sum(isinstance(node, ast.Name) and node.id == name for node in nodes) > 2:
            return False  # the script may change the list
        assignments = (node for node in module.body if isinstance(node, ast.Assign))
        value = next((node.value for node in assignments if getattr(node.targets[0], "id", "") == name), None)
    items = value.elts if isinstance(value, ast.List | ast.Tuple) else []
    return bool(items) and all(isinstance(item, ast.Constant) and isinstance(item.value, str) for item in items)
