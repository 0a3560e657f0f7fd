"""Changes a venv by building its next packages on a stage, and then committing them.

Only what packages and tfsetup own is staged. `Transaction.recover` finishes a commit that was interrupted.
"""

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tfsetup.environment.displacement import moved_from, repair_paths
from tfsetup.environment.venv import Venv
from tfsetup.model.errors import BadInput, InstallFailed
from tfsetup.model.progress import Progress
from tfsetup.model.records import Manifest
from tfsetup.model.requirement import in_short
from tfsetup.payload import journal as steps
from tfsetup.payload.journal import Change
from tfsetup.system import owners, trees
from tfsetup.system.files import write_by_rename
from tfsetup.system.process import uninterrupted
from tfsetup.system.quoting import quoted

if TYPE_CHECKING:
    from tfsetup.environment.clone import Clone

_WORK = f"{trees.OWN_PREFIX}work"
_TRASH = f"{trees.OWN_PREFIX}trash"


class Transaction:
    def __init__(self, venv: Venv) -> None:
        self.venv = venv
        root = venv.root
        name = trees.OWN_PREFIX + hashlib.sha256(os.fsencode(root.name)).hexdigest()[:8]
        is_there = os.path.isdir(root)
        is_fixed = is_there and (_is_mount_point(root) or not os.access(root.parent, os.W_OK))
        self._lock_file = (root if is_fixed else root.parent) / f"{name}.lock"  # every release uses this path
        # The work folder is inside the venv, so that it moves with it. A new venv is built beside its final place.
        self._work = root / _WORK if is_there else root.parent / name
        self._work_folders = (root / _WORK, root.parent / name, root / name)  # only 0.1.0 used the last
        # The stage's path is the venv's path with `stage_infix` inserted. No shell quotes that, so it is easily cut.
        self.stage = venv.staged_at(self._work / "new" if is_there else self._work / "new" / root.name)
        self.stage_infix = f"{os.sep}{self._work.name}{os.sep}new"
        self.scratch = self._work / "scratch"
        self._clone: Clone | None = None
        self._progress = Progress()
        self._is_discarded = False

    @property
    def has_leftovers(self) -> bool:
        """True while another install runs, and after one was killed."""
        return any(map(os.path.lexists, (*self._work_folders, self._lock_file))) or bool(self._guards())

    def _guards(self) -> list[Path]:
        pattern = "Lib" if os.name == "nt" else "lib/python*"
        return list(self.venv.root.glob(f"{pattern}/site-packages/{steps.GUARD}"))

    @contextlib.contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        """Lock the venv, so that no other tfsetup changes it."""
        from filelock import FileLock, Timeout

        self._progress = progress
        made = [folder for folder in self._lock_file.parents if not folder.exists()]
        lock = FileLock(self._lock_file)
        try:
            with uninterrupted(), contextlib.suppress(Timeout):
                self._lock_file.parent.mkdir(parents=True, exist_ok=True)
                lock.acquire(blocking=False)
            if not lock.is_locked:
                progress.step(f"Waiting for another tfsetup to finish with {self.venv.root}")
                lock.acquire()
            owners.give(self._lock_file, owners.other_owner(self.venv.root))
            yield
        finally:
            with uninterrupted():
                if lock.is_locked:
                    with contextlib.suppress(OSError):
                        self._lock_file.unlink()  # while it is held: a waiting process then opens a new one
                    lock.release()
                with contextlib.suppress(OSError):
                    for folder in made:
                        folder.rmdir()

    @contextlib.contextmanager
    def begin(self, progress: Progress) -> Iterator[None]:
        """Lock the venv, and make a scratch folder. Whatever was not committed is gone afterwards."""
        with self.locked(progress):
            try:
                self.recover()
                self.scratch.mkdir(0o700, parents=True)  # requirements may hold credentials
                (self._work / ".gitignore").write_text("*\n")  # a work folder of 0.1.0 has none
                owners.give(self._work, owners.other_owner(self.venv.root))
                yield
            finally:
                self.recover()

    def recover_if_needed(self, progress: Progress) -> None:
        """Waits for a change that is running, and finishes one that was cut short."""
        if self.has_leftovers:
            with self.locked(progress):
                self.recover()

    def recover(self) -> None:
        with uninterrupted():
            for work in filter(os.path.lexists, self._work_folders):
                if _is_a_strangers(work, self.venv.root):
                    raise InstallFailed("not-writable", f"{work} belongs to another user", "Use a folder of your own.")
                self._finish(work)
                for guard in self._guards():
                    guard.unlink(missing_ok=True)
                self._remove(work)
            for guard in self._guards():  # someone has deleted its work folder
                guard.unlink(missing_ok=True)  # conda has lib/python3.1 as a link to lib/python3.12
            if self._is_discarded and not _holds_working_folder(self.venv.root):
                with contextlib.suppress(OSError):
                    self.venv.root.rmdir()

    def _finish(self, work: Path) -> None:
        if (work / steps.JOURNAL).exists():
            try:
                self._carry_out_journal(work)
            except steps.UnusableJournal as error:
                self._mark_for_repair(str(error))
        elif work.name != _WORK and not (work / ".gitignore").exists():
            self._recover_v0_1(work)

    def _recover_v0_1(self, work: Path) -> None:
        """tfsetup 0.1.0 staged the whole venv, so its work folder may have the only copy of a user's file."""
        root = self.venv.root
        old, new = work / "old", work / "new"
        is_inside = work.parent == root
        stage = new if is_inside else new / root.name
        if old.is_dir() and stage.exists() and not (root.is_dir() and any(root.iterdir())):
            os.rename(old, root)  # it was killed between its two renames
        elif (work / "merge.json").exists():
            self._mark_for_repair("tfsetup 0.1.0 began it")
        copies = [folder for folder in (old, new) if folder.exists()]
        if not copies:
            return
        aside = work.with_name(f"{work.name if is_inside else root.name}-rescued-{os.urandom(2).hex()}")
        write_by_rename(aside / ".gitignore", "*\n")
        for folder in copies:
            os.rename(folder, aside / folder.name)
        self._progress.warn(
            f"an interrupted tfsetup 0.1.0 left a copy of the venv, which is now in {aside}\n"
            "Your files were not changed. Delete that folder if you miss none."
        )

    def _carry_out_journal(self, work: Path) -> None:
        with steps.holding(str(work)):
            journal = steps.read_journal(str(work))  # the venv's own Python may have been quicker
            if journal and journal["format"] > steps.FORMAT:
                raise BadInput("newer-format", f"a newer tfsetup was cut short in {work}", "Upgrade tfsetup.")
            if journal:
                self._say_kept(steps.finish(journal, str(work), str(self.venv.root)))

    def _mark_for_repair(self, reason: str) -> None:
        """The packages may be a mix of the old and the new ones, so the next install reinstalls them."""
        self._progress.warn(f"a change of {self.venv.root} was cut short, and cannot be finished: {reason}.")
        if manifest := self.venv.read_manifest():
            self.venv.write_manifest(replace(manifest, state="unverified", needs_reinstall=True))

    def _say_kept(self, paths: list[str]) -> None:
        if paths:
            self._progress.warn(f"these files are yours, so they stay as they are: {in_short(paths, 5)}")

    def _remove(self, work: Path) -> None:
        """Files that cannot be removed go to a trash folder, so that they never block an install."""
        trash = (self.venv.root if self.venv.root.is_dir() else work.parent) / _TRASH
        trees.remove(trash)
        if (stage := work / "new").is_symlink() and stage.resolve().name == _WORK:
            trees.remove(stage.resolve())
        for name in os.listdir(work):
            if name != ".gitignore":
                trees.remove(work / name)
        trees.remove(work)
        if work.exists():
            trash.mkdir(exist_ok=True)
            (trash / ".gitignore").write_text("*\n")
            os.rename(work, trash / os.urandom(4).hex())
            self._progress.warn(
                "some old files belong to another user, or are still open. They do no harm.\n"
                f"To remove them:  sudo rm -r {quoted(trash)}"
                if os.name != "nt"
                else f"some old files are still open. The next install removes {trash}"
            )

    def clone(self, *, repair: bool = False, with_packages: bool = True) -> None:
        """Start the stage with the venv's packages and scripts. `repair` corrects the scripts of a moved venv."""
        from tfsetup.environment.clone import clone

        self._stage_on_the_packages_disk()
        self._clone = clone(self.venv, self.stage, with_packages=with_packages)
        if repair and (old_root := moved_from(self.venv)):
            repair_paths(self.stage, old_root, self.venv.root)

    def _stage_on_the_packages_disk(self) -> None:
        """If lib/ is a link to another disk, the stage goes there too. The venv's own disk may be too small."""
        parent = self.venv.site_packages.resolve().parent
        if parent.is_dir() and parent.stat().st_dev != self._work.stat().st_dev and os.access(parent, os.W_OK):
            self.stage.root.symlink_to(parent / _WORK, target_is_directory=True)
            trees.remove(parent / _WORK)
            (parent / _WORK).mkdir()

    def commit(self) -> None:
        root = self.venv.root
        if not os.path.lexists(root):
            os.rename(self.stage.root, root)
            return
        from tfsetup.environment.commit import Commit

        commit = Commit(self.venv, self.stage, self._work, self._clone)
        changes, users_paths = commit.prepare(self._progress)
        self._say_kept(users_paths)
        with uninterrupted():
            self._say_kept(commit.carry_out(self.venv.permitted(changes)))

    def discard_venv(self, files: list[Change]) -> None:
        """Remove these files, which are the whole venv. Its folder stays if it is the working folder."""
        from tfsetup.environment.commit import Commit

        with uninterrupted():
            self._say_kept(Commit(self.venv, self.stage, self._work).carry_out(files))
        self._is_discarded = True


def update_manifest(venv: Venv, change: Callable[[Manifest], Manifest], progress: Progress) -> None:
    """Apply `change` to the manifest as it is under the lock, so that no other command's update is lost."""
    transaction = Transaction(venv)
    with transaction.locked(progress):
        transaction.recover()
        old = venv.read_manifest()
        if old is not None and (new := change(old)) != old:
            venv.write_manifest(new)


def _is_a_strangers(work: Path, root: Path) -> bool:
    """In a folder like /tmp, another user could create a work folder, and recovery would then install its files."""
    if sys.platform == "win32":
        return False
    trusted = {os.geteuid(), 0, *([root.stat().st_uid] if root.exists() else [])}
    return bool(work.parent.stat().st_mode & stat.S_IWOTH) and work.lstat().st_uid not in trusted


def _is_mount_point(folder: Path) -> bool:
    return os.path.ismount(folder) or str(folder) in trees.mount_points()


def _holds_working_folder(root: Path) -> bool:
    try:
        return Path.cwd().is_relative_to(root)
    except OSError:
        return False
