"""The one HTTP client, with the user's certificates, proxy, logins, time limit and retries."""

import os
import shutil
import ssl
import warnings
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import InsecureRequestWarning

from tfsetup.packages.indexes import IndexSettings
from tfsetup.system import process

_SECONDS_FOR_KEYRING = 60
_STATUSES_TO_RETRY = (429, 500, 502, 503, 504)


class IndexSession(requests.Session):
    def __init__(self, indexes: IndexSettings, *, seconds: int, retries: int, other_urls: Iterable[str] = ()) -> None:
        """uv's and pip's own settings win over `seconds` and `retries`.

        A login in an index's URL, or in one of `other_urls`, is sent to that server and to no other.
        """
        super().__init__()
        variables = {**os.environ, **indexes.uv_environment}
        self._indexes = indexes
        self._seconds = _number(variables.get("UV_HTTP_TIMEOUT"), seconds) or seconds
        self._ca_bundle: str | bool = indexes.ca_file or True
        urls = [indexes.index_url or "", *indexes.extra_index_urls, *indexes.find_links, *other_urls]
        self._logins = {
            _origin(url): _login(url, uses_keyring=indexes.uses_keyring)
            for url in urls
            if urlsplit(url).username or urlsplit(url).password
        }
        retry = Retry(
            _number(variables.get("UV_HTTP_RETRIES"), retries),
            backoff_factor=0.25,
            backoff_max=5,
            status_forcelist=_STATUSES_TO_RETRY,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))
        if indexes.trusted_hosts:
            warnings.simplefilter("ignore", InsecureRequestWarning)

    def request(self, method: Any, url: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        indexes = self._indexes
        is_trusted = {_origin(url)[1], urlsplit(url).hostname}.intersection(indexes.trusted_hosts)
        defaults: dict[str, Any] = {
            "auth": self._logins.get(_origin(url)),
            "verify": False if is_trusted else self._ca_bundle,
            "cert": indexes.client_cert,
            "proxies": dict.fromkeys(("http", "https"), indexes.proxy) if indexes.proxy else None,
            "timeout": self._seconds,
        }
        return super().request(method, url, **defaults | options)

    def trust_system_authorities(self) -> None:
        """A company's certificate authority is often in the system's store only."""
        self._ca_bundle = ssl.get_default_verify_paths().cafile or self._ca_bundle


def _login(url: str, *, uses_keyring: bool) -> tuple[str, str]:
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if uses_keyring and not password and (keyring := shutil.which("keyring")):
        # As pip and uv do: by the index's address first, and then by its host.
        host = _origin(url)[1]
        for service in (parts._replace(netloc=host).geturl(), host):
            if (answer := process.run([keyring, "get", service, user], timeout=_SECONDS_FOR_KEYRING)).ok:
                return user, answer.stdout.strip()
    return user, password


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _number(text: str | None, default: int) -> int:
    return int(text) if text and text.isdecimal() else default
