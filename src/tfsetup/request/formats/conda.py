"""conda's environment.yml and `conda list --export`, for the Python packages in them."""

import fnmatch
import functools
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tfsetup.model.base import minor_of
from tfsetup.model.errors import BadInput
from tfsetup.model.requirement import in_short
from tfsetup.request.formats.declared import FIX, Declared, cannot_honour, convert
from tfsetup.request.formats.poetry import as_specifier
from tfsetup.system.files import load_data, read_user_text

_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>[\w.-]+)\s*(?P<version>[=<>!~]*\s*[^\s=]*(?:(?<=[<>!])=[^\s=]*)*)[\s=]*(?P<build>\S*)"
)
_EXPORTED = re.compile(r"[\w.-]+=[^\s=]+=[^\s=]+")
_MAX_YAML_BYTES = 2**20  # YAML is slow to parse
# A name on one of these means what it means on the public index. On a private channel it may not.
_PUBLIC_CHANNELS = ("conda-forge", "defaults", "anaconda", "main", "pkgs", "pytorch", "nvidia", "apple", "bioconda")
_PYTHON_BUILD = re.compile(r"py(pi|h|_|[0-9]|\*)")


class _Names(msgspec.Struct):
    not_python: list[str]
    renamed: dict[str, str]


class _Environment(msgspec.Struct):
    dependencies: list[str | dict[str, list[str] | None] | None]


@functools.cache
def _names() -> _Names:
    return load_data(Path(__file__).with_name("conda-names.toml"), _Names)


def is_exported_list(lines: Iterable[str]) -> bool:
    """Such a list is often saved as requirements.txt."""
    return any(_EXPORTED.fullmatch(line) for line in lines)


def read_environment(path: Path) -> Declared:
    import yaml

    try:
        data = yaml.safe_load(read_user_text(path, "conda environment file", _MAX_YAML_BYTES))
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput("malformed-file", f"{path} is not valid YAML: {' '.join(str(error).split())}", FIX) from None
    dependencies = convert(data, _Environment, path).dependencies
    declared = read_specs((item for item in dependencies if isinstance(item, str)), path)
    declared.lines += [line for item in dependencies if isinstance(item, dict) for line in item.get("pip") or ()]
    return declared


def read_specs(specs: Iterable[str], path: Path) -> Declared:
    declared, skipped = Declared(), []
    for spec in specs:
        try:
            name, versions, build = _parse(spec)
        except ValueError:
            raise BadInput("bad-requirement", f"{path}: {spec[:200]!r} is not a conda package", FIX) from None
        if name == "python":
            declared.python = re.sub(r"^==([0-9]+\.[0-9]+).*", lambda match: f"=={minor_of(match[1])}.*", versions)
        elif build.startswith("pypi"):
            declared.lines.append(name + versions)
        elif index_name := name_on_index(name, build):
            channel, is_tied, _ = spec.strip().partition("::")
            if is_tied and channel.partition("/")[0] not in _PUBLIC_CHANNELS:
                raise cannot_honour(spec.strip(), path, "conda")
            declared.conda_lines.append(index_name + versions)
        elif name != "pip":
            skipped.append(name)
    if skipped:
        declared.notes.append(f"Skipped from {path.name}, as they are no Python packages: {in_short(skipped)}.")
    return declared


def name_on_index(name: str, build: str = "") -> str | None:
    """None for a conda package that is not a Python package, or whose name means something else on the index."""
    if name in _names().renamed:
        return _names().renamed[name]
    if any(fnmatch.fnmatchcase(name, pattern) for pattern in _names().not_python):
        return None
    is_python = not build or name.startswith(("tensorflow", "keras")) or _PYTHON_BUILD.search(build)
    return name if is_python else None


def _parse(spec: str) -> tuple[str, str, str]:
    match = _SPEC.fullmatch(re.sub(r"\s*([,|])\s*|\[.*\]$", r"\1", spec.strip()))
    if match is None:
        raise ValueError(spec)
    name, build = match["name"].lower(), match["build"]
    if name != "python" and not build.startswith("pypi") and name_on_index(name, build) is None:
        return name, "", build  # its version need not be one that pip knows, as in openssl=1.1.1w
    version = re.sub(r"(?<=[0-9])\*", ".*", match["version"].replace(" ", ""))
    if not build and (fuzzy := re.fullmatch(r"=?([0-9]+(\.[0-9]+)?)", version)):
        version = f"{fuzzy[1]}.*"  # numpy=1.26 is any 1.26
    return name, as_specifier(re.sub(r"([<>]=?[0-9.]+)\.\*", r"\1", version)), build
