"""Downloads the files that uv does not: a bundle's wheels, and conda packages."""

import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import requests

from tfsetup.model.codes import Code
from tfsetup.model.errors import InstallFailed
from tfsetup.model.progress import Progress
from tfsetup.model.redact import concealed
from tfsetup.model.requirement import path_of
from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import IndexSettings
from tfsetup.system.files import has_hash

_AT_ONCE = 4
_PAUSES_BETWEEN_TRIES = (0.5, 2, 5, 0)
_SECONDS_OF_SILENCE = 60
_BLOCK = 1 << 18
_KEPT = "Finished downloads are kept, so run the same command again."


@dataclass(frozen=True)
class Download:
    package: str
    file_name: str
    url: str
    size: int | None
    hashes: tuple[str, ...]  # as in "sha256:9f86...". The file has to match one of them.
    advice: str = ""  # on where it comes from, for a failure


class Downloader:
    """Uses the user's index settings. Finished files are kept, and unfinished ones are resumed."""

    def __init__(self, indexes: IndexSettings, other_urls: Iterable[str], progress: Progress) -> None:
        # The session does not retry: only `_fetch` can resume a download.
        self._session = IndexSession(indexes, seconds=_SECONDS_OF_SILENCE, retries=0, other_urls=other_urls)
        self._progress = progress
        self._stop = threading.Event()

    def fetch_all(self, files: Mapping[Path, Download]) -> None:
        largest_first = sorted(files, key=lambda path: -(files[path].size or 0))
        with self._session, ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                jobs = {pool.submit(self._fetch, files[path], path): path for path in largest_first}
                for count, job in enumerate(as_completed(jobs), 1):
                    job.result()
                    self._progress.detail(f"{count}/{len(jobs)} {jobs[job].name}")
            finally:
                self._stop.set()

    def _fetch(self, file: Download, path: Path) -> None:
        if path.is_file() and has_hash(path, file.hashes):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.partial")
        for pause in _PAUSES_BETWEEN_TRIES:
            if self._stop.is_set():
                return
            problem = self._attempt(file, partial)
            if problem is None:
                os.replace(partial, path)
                return
            self._stop.wait(pause)
        if problem:
            raise problem

    def _attempt(self, file: Download, partial: Path) -> InstallFailed | None:
        """Returns a failure that another try could cure, and raises any other."""
        try:
            if file.url.startswith("file:"):
                if not os.path.isfile(path_of(file.url)):
                    raise _failure("network-failed", file, f"{path_of(file.url)} does not exist.", "")
                shutil.copyfile(path_of(file.url), partial)
            else:
                self._download(file.url, partial)
        except requests.exceptions.SSLError as error:
            self._session.trust_system_authorities()  # as uv is told to
            return _failure("tls-untrusted", file, error, "Name your authority's certificate in SSL_CERT_FILE.")
        except requests.RequestException as error:
            status = 500 if error.response is None else error.response.status_code
            if status in (401, 403):
                fix = "Put the login in the index's URL, or in ~/.netrc."
                raise _failure("index-refused", file, error, fix) from None
            return _failure("network-failed", file, error, f"Check the network and the index. {_KEPT}")
        if self._stop.is_set():
            return _failure("network-failed", file, "It was stopped.", _KEPT)
        if file.hashes and not has_hash(partial, file.hashes):
            partial.unlink()
            return _failure("hash-mismatch", file, "It does not have the hash that was expected.", _KEPT)
        return None

    def _download(self, url: str, partial: Path) -> None:
        start = partial.stat().st_size if partial.exists() else 0
        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
        with self._session.get(url, headers=headers, stream=True) as response:
            if response.status_code == requests.codes.range_not_satisfiable:
                return  # It is complete, or else its hash will say so.
            response.raise_for_status()
            with partial.open("ab" if response.status_code == requests.codes.partial_content else "wb") as stream:
                for block in response.iter_content(_BLOCK):
                    if self._stop.is_set():
                        return
                    stream.write(block)


def _failure(code: Code, file: Download, why: object, fix: str) -> InstallFailed:
    return InstallFailed(code, f"{file.file_name} could not be downloaded\n{concealed(str(why))}", [fix, file.advice])
