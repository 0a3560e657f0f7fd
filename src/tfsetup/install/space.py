"""Checks for free space before anything large is downloaded."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from tfsetup.model.errors import InstallFailed
from tfsetup.model.plan import Plan

# Unpacked size over download size.
_PYTHON_GROWTH, _CUDA_GROWTH = 3.6, 1.6


def format_size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_space(plan: Plan, coming: Collection[str], target: Path, cache: Path, is_cached: Callable[[], bool]) -> None:
    """`coming` names the packages to install. On one file system, the venv's files are links into the cache."""
    cuda_bytes = plan.stack.download_bytes if plan.stack else 0
    needed = 0.0
    if plan.build_names.intersection(coming):
        needed += (plan.download_bytes - cuda_bytes) * _PYTHON_GROWTH
    if cuda_wheels := plan.stack_packages:
        needed += cuda_bytes * _CUDA_GROWTH * sum(name in coming for name in cuda_wheels) / len(cuda_wheels)
    cache_disk = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))
    if (free := shutil.disk_usage(cache_disk).free) < needed and not is_cached():
        raise _too_little(f"the download cache {cache}", needed, free, "--cache-dir DIR")
    if cache_disk.stat().st_dev != target.stat().st_dev and (free := shutil.disk_usage(target).free) < needed:
        raise _too_little("the venv", needed, free, "--venv DIR")


def _too_little(place: str, needed: float, free: int, option: str) -> InstallFailed:
    return InstallFailed(
        "disk-full",
        f"{place} needs about {format_size(needed)}, and its disk has {format_size(free)} free",
        f"Free some space (`uv cache clean` empties the cache), or use another disk with {option}.",
    )
