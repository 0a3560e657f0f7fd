"""Lists a project's files on the configured package index, through the Simple API in JSON or HTML."""

import contextlib
import dataclasses
import re
import warnings
from dataclasses import dataclass
from urllib.parse import urljoin

import msgspec
import requests
from mousebender import simple
from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tfsetup.model.codes import Code
from tfsetup.model.errors import BadInput, InstallFailed
from tfsetup.model.redact import concealed, redact
from tfsetup.model.requirement import path_of
from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import PUBLIC_INDEX, IndexSettings

MAX_LISTING_BYTES = 64 * 2**20  # TensorFlow's has under 1 MiB
_SECONDS = 15
_RETRIES = 2
_ACCEPT = f"{simple.ACCEPT_JSON_V1}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_FRAGMENT_WITHOUT_HASH = re.compile(r"""(?<!&)#[^\s"'=#>]*(?=[\s"'>])""")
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
            if page.startswith("file:"):
                content, is_json, base = (path_of(page) / "index.html").read_bytes(), False, page
            else:
                content, is_json, base = self._fetch(page)
            listing = msgspec.json.decode(content) if is_json else _parse_html(content, project)
            return [replace(file, url=urljoin(base, file.url)) for file in msgspec.convert(listing, _Listing).files]
        except requests.exceptions.SSLError:
            fix = "Point SSL_CERT_FILE at your certificate authority's file."
            raise self._failure("tls-untrusted", "has a certificate that is not trusted", fix) from None
        except OSError as error:  # all of requests' errors are of this kind
            what = "cannot be read" if page.startswith("file:") else f"gave no answer ({type(error).__name__})"
            raise self._failure("network-failed", what, "Check the network, or use --index-url.") from None
        except (ValueError, RecursionError, simple.UnsupportedAPIVersion):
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

    def _failure(self, code: Code, what: str, fix: str) -> InstallFailed:
        return InstallFailed(code, f"the index {redact(concealed(self.url))} {what}", fix)


def hashes_on_pages(name: str, version: str, indexes: IndexSettings) -> tuple[str, ...]:
    """The hashes that the find-links pages give for a release's wheels."""
    found = []
    for page in (url for url in indexes.find_links if url.startswith(("http:", "https:"))):
        for file in Index(dataclasses.replace(indexes, index_url=page)).files_on(page, name):
            digest = re.match("[0-9a-f]{64}", file.hashes.get("sha256", ""))
            with contextlib.suppress(InvalidWheelFilename):
                if digest and parse_wheel_filename(file.filename)[:2] == (name, Version(version)):
                    found.append(f"sha256:{digest[0]}")
    return tuple(sorted(found))


def _parse_html(content: bytes, project: str) -> simple.ProjectDetails:
    # mousebender warns of every new minor version of the API, and takes every fragment of a link for a hash.
    warnings.simplefilter("ignore", simple.APIVersionWarning)
    return simple.from_project_details_html(_FRAGMENT_WITHOUT_HASH.sub("", content.decode("utf-8", "replace")), project)
