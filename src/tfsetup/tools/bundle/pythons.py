"""The Pythons that uv can download for another machine, and their archives for a bundle."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tfsetup.detect.pythons import downloads_allowed
from tfsetup.model.base import minor_of
from tfsetup.model.machine import Machine
from tfsetup.packages.uv import Uv
from tfsetup.system import process

_SECONDS_TO_LIST, _SECONDS_TO_FETCH = 60, 1800


class _Offer(msgspec.Struct):
    key: str  # as in "cpython-3.8.20-linux-x86_64-gnu"


def is_missing_on(machines: Sequence[Machine], python: str) -> bool:
    """False where the machines' Pythons are not known."""
    return any(machine.pythons is not None and python not in map(minor_of, machine.pythons) for machine in machines)


def find_download(python: str, platform: str, uv: Uv) -> str | None:
    """uv's name for its newest build. The list is part of uv, so this needs no network."""
    options = ["--only-downloads", "--all-platforms", "--all-arches", "--output-format=json", "--no-config"]
    environment = uv.environment | {"UV_PYTHON_DOWNLOADS": "manual"}
    listed = process.run(uv.command("python", "list", *options, python), env=environment, timeout=_SECONDS_TO_LIST)
    offers = msgspec.json.decode(listed.stdout, type=list[_Offer]) if listed.ok else []
    ending = f"-{platform}-{'gnu' if platform.startswith('linux') else 'none'}"
    keys = (offer.key for offer in offers if offer.key.startswith("cpython-") and "+" not in offer.key)
    return next((key for key in keys if key.endswith(ending)), None)


def fetch_archive(python: str, platform: str, uv: Uv, folder: Path) -> Path | None:
    """Downloads a Python's archive into `folder`. None if uv has no such Python, or cannot get it."""
    key = find_download(python, platform, uv) if downloads_allowed() else None
    if key is None:
        return None
    uv.progress.step(f"Downloading Python {python} for {platform}")
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        # uv downloads only to install. It checks the hash, and keeps the archive in this cache.
        cache, unpacked = Path(scratch, "cache"), Path(scratch, "in")
        command = uv.command("python", "install", "--no-bin", "--no-registry", "--install-dir", unpacked, key)
        environment = uv.environment | {"UV_PYTHON_CACHE_DIR": str(cache)}
        finished = process.run(command, env=environment, timeout=_SECONDS_TO_FETCH)
        archive = next(cache.glob("*.tar.gz"), None) if finished.ok else None
        return archive and Path(shutil.move(archive, folder / f"{key}.tar.gz"))
