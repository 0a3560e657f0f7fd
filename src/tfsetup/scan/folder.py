"""Reads a project's folder. It runs none of the folder's code, and loads no model."""

import os
from pathlib import Path

from tfsetup.model.facts import ProjectFacts


def read_folder(folder: Path) -> ProjectFacts:
    try:
        is_empty = all(name.startswith(".") for name in os.listdir(folder))
    except OSError:
        is_empty = False  # the reader makes a note of it
    if is_empty:
        return ProjectFacts(folder)
    from tfsetup.scan.reader import read_facts  # every plain install comes here, and the reader is slow to import

    return read_facts(folder)
