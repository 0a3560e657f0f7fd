"""Recipes that never change, so that a new release fails no test of the planner's logic."""

from unittest import mock

from support.running import ROOT, run_in_fork
from tfsetup.recipes import load

FOLDER = ROOT / "tests/recipes/frozen"
_USE_THEM = f"""
import pathlib, tfsetup.recipes.load
tfsetup.recipes.load.BUNDLED = pathlib.Path({str(FOLDER)!r})
"""


def frozen_recipes(site_folders=()):
    with mock.patch.object(load, "BUNDLED", FOLDER):
        return load.load_recipes(site_folders)


def frozen_tfsetup(*arguments, **options):
    return run_in_fork(*arguments, before=_USE_THEM, **options)
