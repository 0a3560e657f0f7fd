"""When the code was last worked on."""

import contextlib
import datetime
import os
import time
from typing import Literal

from tfsetup.model.facts import LastChange
from tfsetup.scan.git import with_parents
from tfsetup.scan.tree import Tree

_EARLIEST = datetime.datetime(2010, 1, 1).timestamp()  # archives without dates give 1970 or 1980


def last_change(tree: Tree) -> LastChange | None:
    if not tree.sources:
        return None
    committed = tree.git.committed
    # A folder that merely lies inside another repository has no history there.
    if committed or (committed is not None and tree.git.is_top):
        new = [file for file in tree.sources if committed.isdisjoint(with_parents(file))]
        if len(new) > len(tree.sources) / 2:
            return _at(time.time(), "uncommitted")
        if seconds := tree.git.time_of_code():
            return _at(seconds, "commit")
    elif tree.git.is_top:
        tree.note("git could not read the history, so the code is dated by its files.")
    newest = 0.0
    for file in tree.sources:
        with contextlib.suppress(OSError):
            newest = max(newest, os.path.getmtime(os.path.join(tree.root, file)))
    return _at(newest, "files")


def _at(seconds: float, source: Literal["commit", "files", "uncommitted"]) -> LastChange | None:
    return LastChange(datetime.date.fromtimestamp(min(seconds, time.time())), source) if seconds > _EARLIEST else None
