"""Tells uv the one index or URL that each tied package must come from. uv reads that only from a pyproject.toml."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfsetup.model.redact import expanded, with_escaped_login
from tfsetup.model.request import Tie
from tfsetup.model.requirement import parse_named


def tie_table(ties: Iterable[Tie], default_index: str) -> dict[str, Any]:
    """The ties as a [tool.uv] table."""
    sources: dict[str, list[dict[str, str]]] = {}
    indexes: dict[str, dict[str, object]] = {}
    for tie in ties:
        source = {"marker": tie.marker} if tie.marker else {}
        if tie.kind == "url":
            source["url"] = tie.location
        else:
            url, kind = tie.location or default_index, "simple" if tie.kind == "index" else "flat"
            index = {"name": f"tied-{len(indexes)}", "url": url, "format": kind, "explicit": True}
            source["index"] = str(indexes.setdefault(url, index)["name"])
        sources.setdefault(tie.package, []).append(source)
    return {"sources": sources, "index": list(indexes.values())}


def tie_files(lines: Iterable[str], ties: Mapping[str, Tie], default_index: str, folder: Path) -> list[Path]:
    """The files that uv must read beside `lines`, so that each tied package among them comes from its place."""
    located, named, used = [], [], {}
    for requirement in filter(None, map(parse_named, lines if ties else ())):
        tie = ties.get(requirement.name)
        if tie is None or requirement.url:
            continue
        marker = f" ; {requirement.marker}" if requirement.marker else ""
        if tie.kind == "url":
            expanded(tie.location)  # it refuses a variable that is not set
            located.append(f"{tie.package} @ {tie.location}{marker}\n")
        else:
            named.append(tie.package + marker)
            used[tie.package] = Tie(tie.package, with_escaped_login(expanded(tie.location)), tie.kind)
    files = []
    if named:
        files.append(write_project(folder, "your-project", named, tie_table(used.values(), default_index)))
    if located:
        folder.mkdir(exist_ok=True)
        files.append(folder / "located.txt")
        files[-1].write_text("".join(located), "utf-8")
    return files


def write_project(folder: Path, name: str, dependencies: list[str], uv_table: Mapping[str, Any]) -> Path:
    import tomlkit

    folder.mkdir(parents=True, exist_ok=True)
    project = {"name": name, "version": "0", "dependencies": dependencies}
    # As the root of a workspace, it takes nothing from a project that the folder lies in.
    document = {"project": project, "tool": {"uv": {"workspace": {}, **uv_table}}}
    (folder / "pyproject.toml").write_text(tomlkit.dumps(document), "utf-8")
    return folder / "pyproject.toml"
