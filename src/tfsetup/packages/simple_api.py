"""Lists a project's files on the configured package index, through the Simple API in JSON or HTML."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

import msgspec
import requests
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tfsetup.model.codes import Code
from tfsetup.model.errors import BadInput, InstallFailed
from tfsetup.model.placeholders import concealed
from tfsetup.model.redact import redact
from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import PUBLIC_INDEX, IndexSettings

MAX_LISTING_BYTES = 64 * 2**20  # TensorFlow's has under 1 MiB
_SECONDS = 15
_RETRIES = 2
_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_CHECK_THE_URL = "Check the index's URL, which usually ends in /simple, or name another with --index-url."


class IndexFile(msgspec.Struct, frozen=True, rename="kebab"):
    filename: str
    url: str
    yanked: bool | str | None = False
    requires_python: str | None = None
    size: int | None = None
    hashes: dict[str, str] = {}


class _Listing(msgspec.Struct):
    files: list[IndexFile]


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[IndexFile] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "a" and (url := found.get("href")):
            name = unquote(url.partition("#")[0].partition("?")[0].rpartition("/")[2])
            hashes = dict(re.findall(r"#(sha256)=([0-9a-f]{64})", url))
            self.files.append(
                IndexFile(name, url, "data-yanked" in found, found.get("data-requires-python"), None, hashes)
            )


@dataclass(frozen=True)
class Index:
    indexes: IndexSettings

    @property
    def url(self) -> str:
        return (self.indexes.index_url or PUBLIC_INDEX).rstrip("/")

    def files_of(self, project: str) -> list[IndexFile]:
        if self.indexes.no_index:
            raise BadInput("no-index", "pip is set to use no index", "Name one with --index-url.")
        return self.files_on(f"{self.url}/{project}/", project)

    def files_on(self, page: str, project: str) -> list[IndexFile]:
        try:
            content, is_json, base = self._read_folder(page) if page.startswith("file:") else self._fetch(page)
            files = msgspec.json.decode(content, type=_Listing).files if is_json else _links_in(content)
            return [msgspec.structs.replace(file, url=urljoin(base, file.url)) for file in files]
        except requests.exceptions.SSLError:
            fix = "Point SSL_CERT_FILE at your certificate authority's file."
            raise self._failure("tls-untrusted", "has a certificate that is not trusted", fix) from None
        except OSError as error:  # all of requests' errors are of this kind
            what = "cannot be read" if page.startswith("file:") else f"gave no answer ({type(error).__name__})"
            raise self._failure("network-failed", what, "Check the network, or use --index-url.") from None
        except (ValueError, RecursionError):
            raise self._failure("index-unavailable", f"has a malformed list for {project}", _CHECK_THE_URL) from None

    def _fetch(self, page: str) -> tuple[bytes, bool, str]:
        """The page, whether it is JSON, and its address after redirects."""
        with IndexSession(self.indexes, seconds=_SECONDS, retries=_RETRIES) as session:
            reply = session.get(page, headers={"Accept": _ACCEPT}, stream=True)
            if reply.status_code in (401, 403):
                fix = "Put the login into the index's URL or into ~/.netrc."
                raise self._failure("index-refused", f"refused access (HTTP {reply.status_code})", fix)
            if not reply.ok:
                raise self._failure("index-unavailable", f"answered HTTP {reply.status_code}", _CHECK_THE_URL)
            content = bytearray()
            for chunk in reply.iter_content(2**16):
                content += chunk
                if len(content) > MAX_LISTING_BYTES:
                    raise self._failure("index-unavailable", f"sent over {MAX_LISTING_BYTES >> 20} MiB", _CHECK_THE_URL)
            return bytes(content), "json" in reply.headers.get("Content-Type", ""), reply.url

    @staticmethod
    def _read_folder(page: str) -> tuple[bytes, bool, str]:
        return (Path(url2pathname(urlsplit(page).path)) / "index.html").read_bytes(), False, page

    def _failure(self, code: Code, what: str, fix: str) -> InstallFailed:
        return InstallFailed(code, f"the index {redact(concealed(self.url))} {what}", fix)


def hashes_on_pages(name: str, version: str, indexes: IndexSettings) -> tuple[str, ...]:
    """The hashes that the find-links pages give for a release's wheels."""
    found = []
    for page in (url for url in indexes.find_links if url.startswith(("http:", "https:"))):
        for file in Index(dataclasses.replace(indexes, index_url=page)).files_on(page, name):
            with contextlib.suppress(InvalidWheelFilename):
                if parse_wheel_filename(file.filename)[:2] == (name, Version(version)) and "sha256" in file.hashes:
                    found.append(f"sha256:{file.hashes['sha256']}")
    return tuple(sorted(found))


def _links_in(content: bytes) -> list[IndexFile]:
    parser = _Links()
    parser.feed(content.decode("utf-8", "replace"))
    return parser.files
