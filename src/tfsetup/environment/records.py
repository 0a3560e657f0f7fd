"""Changes installed packages by their RECORD files, so the venv's Python does not have to work."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tfsetup.environment.venv import Venv
from tfsetup.packages.installed import Package, record_hash
from tfsetup.system import trees
from tfsetup.system.files import write_by_rename


def write_record(package: Package, files: Mapping[str, tuple[str, str]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows((path, *fields) for path, fields in files.items())
    write_by_rename(package.info / "RECORD", text.getvalue())


def record_as_they_are(package: Package, paths: Iterable[str]) -> None:
    files = dict(package.files)
    for path in paths:
        content = Path(package.path_of(path)).read_bytes()
        files[path] = (record_hash(content), str(len(content)))
    write_record(package, files)


def record_url(package: Package, url: str) -> None:
    """uv writes the URL that it fetched into the package, with any token in it."""
    file = package.info / "direct_url.json"
    write_by_rename(file, json.dumps(json.loads(file.read_bytes()) | {"url": url}))
    record_as_they_are(package, [f"{package.info.name}/{file.name}"])


def remove_packages(stage: Venv, packages: Iterable[Package], *, keep: Collection[str] = ()) -> None:
    """The paths in `keep` are relative to site-packages."""
    site, folders, others = stage.site_packages, set(), stage.others_files()
    for package in packages:
        for recorded in package.files.keys() - keep:
            file = os.path.normpath(os.path.join(site, recorded))
            inner = file.removeprefix(f"{stage.root}{os.sep}")
            if inner != file and inner not in others:
                folders.add(os.path.dirname(file))
                with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                    os.unlink(file)
        trees.remove(package.info)
    with_parents = {path for folder in map(Path, folders) for path in (folder, *folder.parents)}
    inside = {folder for folder in with_parents if stage.root in folder.parents}
    for folder in sorted(inside - {site, *site.parents}, reverse=True):
        if folder.is_dir() and set(os.listdir(folder)) <= {"__pycache__"}:
            trees.remove(folder)


def remove_overwritten(stage: Venv, names: Collection[str]) -> None:
    """Removes the old version of these packages, where a newer one was installed over it."""
    current = stage.packages()
    for package in stage.all_packages():
        if package.name in names and package != current[package.name] and not package.conda_name:
            remove_packages(stage, [package], keep=current[package.name].files)
