"""Fetches the planned Python, and gives the stage that Python."""

import os
import re
from pathlib import Path

from tfsetup.detect.host import host_platform
from tfsetup.detect.pythons import is_version, version_at, version_named
from tfsetup.environment.activation import fix_quoting
from tfsetup.environment.records import remove_packages
from tfsetup.environment.venv import CondaEnvironment, Venv
from tfsetup.model.errors import BadInput, NothingFits
from tfsetup.packages.uv import Uv
from tfsetup.system import owners, process, trees
from tfsetup.system.files import write_by_rename

_SECONDS_TO_ANSWER = 30
_SECONDS_TO_FETCH = 1800


def fetch(version: str, uv: Uv) -> Path | None:
    """Have uv download a Python. None if it cannot."""
    env = uv.environment | {"UV_PYTHON_INSTALL_BIN": "0", "UV_PYTHON_INSTALL_REGISTRY": "0"}
    env.pop("UV_PYTHON_SEARCH_PATH", None)
    if host_platform() == ("macos", "aarch64"):  # under Rosetta, uv would take one for Intel
        version = f"cpython-{version}-macos-aarch64-none"
    if not process.run(uv.command("python", "install", "--no-cache", version), env=env, timeout=_SECONDS_TO_FETCH).ok:
        return None
    find = uv.command("python", "find", "--no-cache", "--no-project", "--system", "--managed-python", version)
    found = process.run(find, env=env, timeout=_SECONDS_TO_ANSWER)
    return Path(found.stdout.strip()) if found.ok else None


def create_venv(stage: Venv, python: Path, uv: Uv) -> None:
    uv.run("venv", "--no-project", "--allow-existing", "--python", python, stage.root)
    fix_quoting(stage)


def change_python(stage: Venv, python: Path, uv: Uv) -> None:
    """Gives a stage another Python. For another minor release, it removes the packages and keeps all other files."""
    old_site, old_config = stage.site_packages, stage.config
    if not is_version(version_at(str(python)), stage.python_version):
        remove_packages(stage, stage.all_packages())
        for folder, _, _ in os.walk(old_site, topdown=False):
            if os.path.basename(folder) == "__pycache__" or not os.listdir(folder):
                trees.remove(Path(folder))
    scripts = _remove_interpreter(stage)
    options = ["--system-site-packages"] if old_config.get("include-system-site-packages") == "true" else []
    uv.run("venv", "--no-project", "--allow-existing", "--python", python, *options, stage.root)
    for name in (".gitignore", "CACHEDIR.TAG"):  # they would hide a project that is its own venv from git and backups
        (stage.root / name).unlink(missing_ok=True)
    for path, content in scripts.items():
        write_by_rename(path, content)
    if prompt := old_config.get("prompt"):
        write_by_rename(stage.config_file, f"{stage.config_file.read_text('utf-8')}prompt = {prompt}\n")
    if old_site != stage.site_packages:
        _move_site_packages(old_site, stage.site_packages)


def check_keeps_python(venv: Venv, wanted: str) -> None:
    """Only conda may change the Python of its environments. `wanted` is a version or an interpreter's path."""
    if isinstance(venv, CondaEnvironment) and not is_version(venv.config["version"], version := version_named(wanted)):
        raise NothingFits(
            "conda-owned",
            f"{venv.root} has Python {venv.config['version']}, which only conda may change",
            f"Change it first:  {venv.command('install', f'python={version}')}",
        )


def check_can_change_python(venv: Venv, python: Path) -> None:
    check_keeps_python(venv, str(python))
    if venv.has_fixed_python:
        raise BadInput(
            "conda-owned", f"{venv.root} can only have its own Python", "Use --reset-options, without --python."
        )
    owner = owners.other_owner(venv.site_packages)
    if owner and not owners.can_run(owner, python):
        raise BadInput(
            "bad-python",
            f"the owner of {venv.root} may not run {python}",
            "Run this command as that user, or choose a Python for all users with --python PATH.",
        )
    # Nothing says where these came from, and a package of the same name on an index may be a stranger's.
    unknown = [str(package) for package in venv.packages().values() if package.info.suffix == ".egg-info"]
    unknown += [path.stem for pattern in ("*.egg", "*.egg-link") for path in venv.site_packages.glob(pattern)]
    if unknown and version_at(str(python)).rpartition(".")[0] != venv.python_version:
        raise NothingFits(
            "requirements-clash",
            f"tfsetup cannot install these again for another Python: {', '.join(unknown)}\n"
            "They were installed by setup.py, which does not record where they came from. Nothing was changed.",
            "Uninstall them with the venv's pip, and run this again with --with SOURCE for each.\n"
            "Or make a new venv with --venv DIR.",
        )


def _remove_interpreter(stage: Venv) -> dict[Path, bytes]:
    """Returns the scripts that uv is going to overwrite, as they were."""
    scripts = {path: path.read_bytes() for path in stage.bin.glob("*[aA]ctivate*")}
    for path in stage.bin.iterdir():
        if re.fullmatch(r"(pythonw?[0-9.]*|\U0001d70bthon)(\.exe)?", path.name):
            path.unlink()
    for leftover in stage.site_packages.glob("_virtualenv.p*"):
        leftover.unlink()
    return scripts


def _move_site_packages(old: Path, new: Path) -> None:
    if old.exists():
        trees.merge(old, new)
        trees.remove(old)
    if old.parent.exists() and not any(old.parent.iterdir()):
        old.parent.rmdir()
