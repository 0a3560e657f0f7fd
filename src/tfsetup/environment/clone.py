"""Starts a stage with what packages and tfsetup own in a venv. Nothing else there is read, or even listed."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from tfsetup.accelerators.cuda import toolkit
from tfsetup.environment.venv import CondaEnvironment, Venv
from tfsetup.model.errors import InstallFailed
from tfsetup.payload.journal import BYTECODE, GUARD, Snapshot, identity_of, is_bytecode
from tfsetup.system import trees
from tfsetup.system.files import write_by_rename

_LIBRARY = re.compile(r"\.(so[.0-9]*|dylib)$")
_FOR_HOOKS = re.compile(r"tfsetup\.pth|_tfsetup_\w+\.py|__pycache__|nvidia|.*\.(dist|egg)-info")


@dataclass
class Clone:
    """Paths are relative to the two roots."""

    live: Snapshot = field(default_factory=dict)  # what was cloned, as it was in the venv
    staged: Snapshot = field(default_factory=dict)  # and as it began on the stage
    site_can_move: bool = True  # False where site-packages has a folder of the user's, or one on another disk
    has_packages: bool = True


def clone(venv: Venv, stage: Venv, *, with_packages: bool = True) -> Clone:
    """Without the packages, the stage has only what the hooks are written from, and nothing can be run there."""
    cloner = _Cloner(venv.root, stage.root)
    packages = list(venv.packages().values()) if with_packages else []
    site = os.path.relpath(venv.site_packages, venv.root)
    if with_packages:
        cloner.site_packages(site, {name for package in packages for name in package.top_folders})
    else:
        cloner.hooks_and_metadata(site)
    cloner.tree(venv.records.name)
    for path in toolkit_files(venv):
        cloner.single_file(path, link=True)
    for file in venv.own_files():
        cloner.single_file(os.path.relpath(file, venv.root), link=False)
    if isinstance(venv, CondaEnvironment):
        cloner.borrow_interpreter(venv)
    else:
        cloner.interpreters_libraries()
    for package in packages:
        for path, size in package.files_outside().items():
            from_root = os.path.normpath(os.path.join(site, path))
            cloner.recorded_file(from_root, None if package.conda_name else size, venv.bin.name)
    cloner.copy_folders_attributes()
    return cloner.result


def toolkit_files(venv: Venv) -> list[str]:
    """The files that tfsetup put into CUDA_HOME, relative to the root. A user may have files there too."""
    home, files = venv.root / toolkit.FOLDER, []
    for folder in (home / name for name in ("lib64", "include", "bin", "nvvm", "nvvm/libdevice")):
        if folder.is_dir() and not any(map(Path.is_symlink, (home, folder.parent, folder))):
            for path in folder.iterdir():
                if toolkit.is_link_into_wheels(path):
                    files.append(path)
                elif path.suffix == ".tfsetup":  # on Windows, this marks the hard link beside it
                    files += filter(os.path.exists, (path, path.with_suffix("")))
    return [os.path.relpath(path, venv.root) for path in files]


class _Cloner:
    def __init__(self, source: Path, target: Path) -> None:
        self._source, self._target = f"{source}{os.sep}", f"{target}{os.sep}"
        self._folders: list[str] = []
        self.result = Clone()
        target.mkdir(parents=True, exist_ok=True)

    def site_packages(self, site: str, owned_folders: set[str]) -> None:
        if not self._is_cloned_folder(site):
            return
        for name in self._names(site):
            path = os.path.join(site, name)
            if name in owned_folders and os.path.islink(self._source + path):
                self.tree(path)  # or uv would change the live package through the link
                self.result.site_can_move = False
            elif self._entry(path) and name not in owned_folders and name != BYTECODE:
                self.result.site_can_move = False

    def hooks_and_metadata(self, site: str) -> None:
        self.result.site_can_move = self.result.has_packages = False
        self._make_folder(site)
        for name in filter(_FOR_HOOKS.fullmatch, self._names(site)):
            self._entry(os.path.join(site, name))

    def tree(self, folder: str) -> None:
        if self._is_cloned_folder(folder):
            for name in self._names(folder):
                self._entry(os.path.join(folder, name))

    def borrow_interpreter(self, conda: CondaEnvironment) -> None:
        """Makes the stage a venv of conda's Python. These files count as unchanged, so they are never committed."""
        self.result.site_can_move = False  # conda's files stay just where they are
        self._make_folder(conda.bin.name)
        # conda's compiled packages find their libraries by a path relative to themselves.
        libraries = [os.path.join("lib", name) for name in self._names("lib") if _LIBRARY.search(name)]
        links = [os.path.relpath(conda.python, conda.root), *libraries]
        for path in links:
            os.symlink(self._source + path, self._target + path)
        config = "".join(f"{key} = {value}\n" for key, value in conda.config.items())
        write_by_rename(Path(self._target, "pyvenv.cfg"), f"{config}include-system-site-packages = false\n")
        for path in (*links, "pyvenv.cfg"):
            self.result.staged[path] = identity_of(os.lstat(self._target + path))

    def interpreters_libraries(self) -> None:
        for name in self._names("lib"):
            if name.startswith("libpython"):  # a copied interpreter may look for it here
                self.single_file(os.path.join("lib", name), link=True)
        if os.path.islink(self._source + "lib64"):  # some Pythons put compiled packages there
            os.symlink("lib", self._target + "lib64")
            self._note("lib64", os.lstat(self._source + "lib64"))

    def recorded_file(self, path: str, size: int | None, bin_name: str) -> None:
        if path.startswith(os.pardir) or os.path.isabs(path) or not os.path.lexists(self._source + path):
            return
        is_script = os.path.dirname(path) == bin_name
        # A package may claim a name such as README.md. With other content, the file is the user's.
        if is_script or size in (None, os.lstat(self._source + path).st_size):
            self.single_file(path, link=not is_script)  # tools rewrite scripts in place

    def copy_folders_attributes(self) -> None:
        """This comes last, because a folder may be read-only."""
        for path in reversed(self._folders):
            trees.copy_attributes(os.path.realpath(self._source + path), self._target + path)
            self.result.staged[path] = identity_of(os.lstat(self._target + path))

    def _names(self, folder: str) -> list[str]:
        try:
            return [name for name in os.listdir(self._source + folder) if name != GUARD]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _is_cloned_folder(self, folder: str) -> bool:
        """Makes the folder on the stage, for a tree to be cloned into."""
        if not os.path.isdir(self._source + folder):
            return False
        real = os.path.realpath(self._source + folder)
        for point in trees.mount_points():
            if point.startswith(real + os.sep):
                message = f"{point} is mounted among the venv's packages"
                raise InstallFailed("mount-in-venv", message, "Unmount it for the install.")
        self._make_folder(folder)
        return True

    def _make_folder(self, folder: str) -> None:
        """Makes its parents too. In the venv, any of them may be a link to another disk."""
        if folder and folder not in self.result.live:
            self._make_folder(os.path.dirname(folder))
            os.mkdir(self._target + folder)
            self.result.live[folder] = identity_of(os.stat(self._source + folder))
            self._folders.append(folder)

    def _entry(self, path: str) -> bool:
        """Clones a file, a link or a whole folder. Says whether it was a folder."""
        try:
            status = os.lstat(self._source + path)
            if not stat.S_ISDIR(status.st_mode):
                trees.duplicate(self._source + path, self._target + path)
                self._note(path, status)
                return False
            names = os.listdir(self._source + path)
            self._make_folder(path)
        except FileNotFoundError:  # a running program has just removed it
            return False
        except PermissionError:
            if not is_bytecode(path):  # root leaves unreadable bytecode when it imports from the venv
                raise
            return False
        for name in names:
            self._entry(path + os.sep + name)
        return True

    def single_file(self, path: str, *, link: bool) -> None:
        status = os.lstat(self._source + path)
        if path not in self.result.staged and not stat.S_ISDIR(status.st_mode):
            self._make_folder(os.path.dirname(path))
            trees.duplicate(self._source + path, self._target + path, link=link)
            self._note(path, status)

    def _note(self, path: str, status: os.stat_result) -> None:
        self.result.live[path] = identity_of(status)
        self.result.staged[path] = identity_of(os.lstat(self._target + path))
