"""Asks git about a folder, in ways that run none of the programs that the repository's configuration may name."""

import functools
import os
import shutil
from pathlib import Path

from tfsetup.system.process import Finished, run

_SECONDS = 20
# Only plumbing is used, which needs no index, filter, pager or signature. That leaves a partial clone's fetches.
_SETTINGS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_CODE = ("*.py", "*.ipynb", ":!setup.py", ":!docs/conf.py")


class Git:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_top = os.path.exists(folder / ".git")

    @functools.cached_property
    def committed(self) -> frozenset[str] | None:
        """The folder's files and submodules in the last commit. None if git cannot tell."""
        if not any(os.path.exists(folder / ".git") for folder in (self._folder, *self._folder.parents)):
            return None
        listing = self._ask("ls-tree", "-r", "-z", "--name-only", "HEAD")
        if listing.ok:
            return frozenset(listing.stdout.split("\0")[:-1])
        has_no_commits = self._ask("rev-parse", "--quiet", "--verify", "HEAD").returncode == 1
        return frozenset() if has_no_commits else None

    def tracks(self, path: str) -> bool:
        """A folder is tracked if a file in it is."""
        return path in (self.committed or ()) or path in self._folders

    def time_of_code(self) -> int | None:
        """When the last commit that touched the folder's code was written."""
        words = self._ask("rev-list", "-1", "--format=%at", "HEAD", "--", *_CODE).stdout.split()
        return int(words[2]) if len(words) == 3 and words[2].isdecimal() else None

    @functools.cached_property
    def _folders(self) -> set[str]:
        innermost = {file.rpartition("/")[0] for file in self.committed or ()}
        return {folder for path in innermost for folder in with_parents(path)}

    def _ask(self, *words: str) -> Finished:
        program = shutil.which("git")
        if program is None or not os.path.isabs(program):  # Windows looks in the working directory first
            return Finished(127, "", "")
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _NO_FETCH
        return run([program, "-C", self._folder, "--no-pager", *_SETTINGS, *words], env=env, timeout=_SECONDS)


def with_parents(path: str) -> list[str]:
    """As in ["a", "a/b", "a/b/c"]."""
    parts = path.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]
