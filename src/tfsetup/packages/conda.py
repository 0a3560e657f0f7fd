"""Gets NVIDIA's libraries from conda-forge, without conda, and lays them out as its wheels are."""

import csv
import os
import shutil
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath

import yaml
from conda_package_streaming.package_streaming import stream_conda_component

from tfsetup.model.errors import BadInput, InstallFailed
from tfsetup.packages.fetch import Download, Downloader
from tfsetup.packages.indexes import IndexSettings, is_on, location_of
from tfsetup.packages.installed import record_digest
from tfsetup.packages.lock import LockEntry
from tfsetup.packages.uv import Uv
from tfsetup.system import trees
from tfsetup.system.files import exclusively, read_user_text, sha256_of

MIRROR_VARIABLE = "TFSETUP_CONDA_MIRROR"
_CHANNEL, _PUBLIC_SERVER = "conda-forge", "https://conda.anaconda.org"
_CACHE = "tfsetup-conda-v1"  # in uv's cache, so that `uv cache clean` and `uv cache prune` clear it too
_MIRROR_FIX = f"It comes from conda-forge. For a mirror of that channel, set {MIRROR_VARIABLE} to its URL or folder."


def download_of(entry: LockEntry, indexes: IndexSettings) -> Download:
    url = f"{(indexes.conda_channel or _users_channel()).rstrip('/')}/{entry.conda}"
    # Only the first hash counts, since it names the folder in the cache.
    return Download(str(entry.name), PurePosixPath(entry.conda).name, url, None, entry.hashes[:1], _MIRROR_FIX)


def _users_channel() -> str:
    """tfsetup's variable wins over conda's, and that over conda's file."""
    if mirror := os.environ.get(MIRROR_VARIABLE, "").strip():
        return location_of(mirror)
    server = os.environ.get("CONDA_CHANNEL_ALIAS") or _server_in_condarc() or _PUBLIC_SERVER
    return f"{location_of(server).rstrip('/')}/{_CHANNEL}"


def _server_in_condarc() -> str | None:
    path = Path(os.path.expanduser(os.environ.get("CONDARC") or "~/.condarc"))
    if not os.path.isfile(path):
        return None
    try:
        settings = yaml.safe_load(read_user_text(path, "conda settings")) or {}
        server = (settings.get("custom_channels") or {}).get(_CHANNEL) or settings.get("channel_alias")
    except (yaml.YAMLError, AttributeError):
        fix = f"Correct that file, or set {MIRROR_VARIABLE}."
        raise BadInput("malformed-file", f"{path} is not a file of conda's settings", fix) from None
    return os.path.expandvars(str(server)) if server else None


def cached_folder(entry: LockEntry, uv_cache: Path) -> Path:
    return uv_cache / _CACHE / entry.hashes[0].partition(":")[2]


def fetch_unpacked(entries: Sequence[LockEntry], uv: Uv) -> list[Path]:
    """For each entry, a folder in the cache that is laid out like a site-packages."""
    uv_cache = uv.find_cache()
    folders = {entry: cached_folder(entry, uv_cache) for entry in entries}
    cache = uv_cache / _CACHE
    cache.mkdir(parents=True, exist_ok=True)
    with exclusively(cache / "lock"):
        missing = {cache / entry.conda: entry for entry, folder in folders.items() if not folder.is_dir()}
        downloads = {path: download_of(entry, uv.indexes) for path, entry in missing.items()}
        _refuse_if_offline(list(downloads.values()), uv)
        Downloader(uv.indexes, [file.url for file in downloads.values()], uv.progress).fetch_all(downloads)
        uv.progress.detail("unpacking NVIDIA's libraries")
        with ThreadPool(len(entries)) as pool:  # its threads do not hold up the exit after Ctrl-C
            pool.starmap(_unpack, [(archive, entry, folders[entry]) for archive, entry in missing.items()])
    return list(folders.values())


def _refuse_if_offline(downloads: list[Download], uv: Uv) -> None:
    for file in downloads if is_on(uv.environment.get("UV_OFFLINE")) else ():
        if not file.url.startswith("file:"):
            message = f"{file.file_name} is not in the cache, and UV_OFFLINE is set"
            raise InstallFailed("network-failed", message, _MIRROR_FIX)


def _unpack(archive: Path, entry: LockEntry, folder: Path) -> None:
    """Links are left out: the hook loads each library by its path, and the loader then knows it by its own name."""
    partial = folder.with_suffix(".partial")
    trees.remove(partial)
    info = f"{str(entry.name).replace('-', '_')}-{entry.version}.dist-info"
    for tar, member in stream_conda_component(archive):
        place = _place_of(PurePosixPath(member.name), str(entry.name), info) if member.isfile() else None
        if place and (content := tar.extractfile(member)):
            (partial / place).parent.mkdir(parents=True, exist_ok=True)
            with (partial / place).open("wb") as file:
                shutil.copyfileobj(content, file, 2**20)
    (partial / info).mkdir(parents=True, exist_ok=True)
    (partial / info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {entry.name}\nVersion: {entry.version}\n")
    rows = [
        (path.relative_to(partial).as_posix(), record_digest(bytes.fromhex(sha256_of(path))), path.stat().st_size)
        for path in sorted(partial.rglob("*"))
        if path.is_file()
    ]
    with (partial / info / "RECORD").open("w", encoding="utf-8", newline="") as record:
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
    os.replace(partial, folder)
    archive.unlink()


def _place_of(path: PurePosixPath, package: str, info: str) -> str | None:
    """Only the file's own name is used, so an archive can write nowhere else."""
    folder = path.parent.as_posix()
    if path.name.startswith("libdevice."):
        return f"nvidia/{package}/nvvm/libdevice/{path.name}"  # XLA looks for it there
    if folder in ("lib", "include"):
        return f"nvidia/{package}/{folder}/{path.name}"
    return f"{info}/licenses/{path.name}" if folder == "info/licenses" else None
