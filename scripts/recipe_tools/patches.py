"""Works out the hashes of a fault's PTX patch. Each patch release and Python may have its own build of the library."""

import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from recipe_tools import Unfit
from recipe_tools.contents import cache_folder, unpack
from recipe_tools.cuda import PLATFORM
from recipe_tools.draft import with_cuda
from recipe_tools.steps import pythons_of
from recipe_tools.wheels import Target
from tfsetup.environment.ptx_patch import CORRECTED, LIBRARY, PUBLISHED, replace_in_file
from tfsetup.recipes.schema import Recipe
from tfsetup.system.files import sha256_of


def with_patch_hashes(recipe: Recipe, code: str) -> Recipe:
    cuda = recipe.cuda
    if cuda is None or code not in (fault.code for fault in cuda.faults):
        raise Unfit(f"{recipe.minor} has no fault {code}")
    targets = [Target(PLATFORM, python) for python in pythons_of(recipe)]
    hashes = dict(_hashes(target, patch) for patch in (*recipe.other_patches, recipe.version) for target in targets)
    faults = tuple(replace(fault, ptx_patch=hashes) if fault.code == code else fault for fault in cuda.faults)
    return with_cuda(recipe, replace(cuda, faults=faults))


def _hashes(target: Target, version: str) -> tuple[str, str]:
    print(f"reading tensorflow {version} for {target}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        unpack(target, f"tensorflow=={version}", Path(folder), "--no-cache")
        library = Path(folder, LIBRARY)
        before = sha256_of(library)
        replace_in_file(library, PUBLISHED, CORRECTED)
        if (after := sha256_of(library)) == before:
            raise Unfit(f"TensorFlow {version} has nothing to correct")
    return before, after
