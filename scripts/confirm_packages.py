"""Checks the table of imports against wheels on this disk, and completes it from them. It uses no network."""

import argparse
import importlib.metadata
import sys
from collections.abc import Iterator
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfsetup.scan.known_packages import DATA, Row, rows

# Projects use these names for their own modules, and careless wheels ship them.
GENERIC = {
    *("api", "app", "apps", "benchmark", "benchmarks", "bin", "build", "common", "config"),
    *("configs", "core", "data", "dataset", "datasets", "demo", "doc", "docs", "evaluate"),
    *("example", "examples", "helper", "helpers", "layers", "lib", "libs", "loss", "losses"),
    *("main", "metrics", "model", "models", "nets", "network", "object_detection", "script", "scripts"),
    *("settings", "setup", "src", "tensorflow", "test", "testing", "tests", "tools", "train"),
    *("util", "utils", "validate", "pydevd_plugins", "pylint_plugins"),
}


def distributions_in(folders: list[Path]) -> Iterator[importlib.metadata.Distribution]:
    """Wheel files, and unpacked ones such as those in a venv or in uv's cache."""
    for folder in folders:
        places = [*folder.glob("*.whl"), folder, *(info.parent for info in folder.glob("*/*.dist-info"))]
        yield from importlib.metadata.distributions(path=list(map(str, places)))


def modules_in(files: list[str]) -> set[str]:
    """The dotted name of each source file and compiled module, and of each folder above one."""
    modules = set()
    for file in files:
        if file.endswith((".py", ".so")):
            *folders, leaf = file.rpartition("lib/")[2].split("/") if ".data/" in file else file.split("/")
            parts = [*folders, leaf.partition(".")[0]]
            modules.update(".".join(parts[: count + 1]) for count in range(len(parts)))
    return modules


def further_packages(files: list[str], taken: set[str]) -> list[str]:
    packages = {folder for folder, _, rest in (file.partition("/") for file in files) if rest == "__init__.py"}
    return sorted(name for name in packages - taken - GENERIC - sys.stdlib_module_names if not name.startswith("_"))


def needs_large(distribution: importlib.metadata.Distribution, table: dict[str, Row]) -> bool:
    needs = (Requirement(line) for line in distribution.requires or () if "extra" not in line)
    names = {canonicalize_name(need.name) for need in needs if need.marker is None or need.marker.evaluate()}
    return any(table[name].is_large for name in names & set(table))


def row_text(row: Row) -> tomlkit.items.Item:
    values = {"modules": row.modules, "rivals": row.rivals, "is_large": row.is_large, "wheel": row.wheel}
    fields = (f"{key} = {tomlkit.item(value).as_string()}" for key, value in values.items() if value)
    return tomlkit.value(f"{{ {', '.join(fields)} }}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="Each has wheels, or is a site-packages or holds some.")
    table, document = dict(rows()), tomlkit.parse(DATA.read_text())
    for distribution in distributions_in(parser.parse_args().folders):
        name = canonicalize_name(distribution.name)
        if name not in table or table[name].wheel:
            continue
        row, files = table[name], [str(file) for file in distribution.files or ()]
        if absent := set(row.modules) - modules_in(files):
            print(f"{name} {distribution.version} lacks {', '.join(sorted(absent))}")
            continue
        taken = {module.partition(".")[0] for other in table.values() for module in other.modules}
        modules = (*row.modules, *further_packages(files, taken))
        table[name] = Row(modules, row.rivals, row.is_large or needs_large(distribution, table), distribution.version)
        document[name] = row_text(table[name])
    DATA.write_text(tomlkit.dumps(document))
    print(f"wheels confirm {sum(bool(row.wheel) for row in table.values())} of {len(table)} packages")


if __name__ == "__main__":
    main()
