"""Where wheels come from: the command line, then uv's settings, then pip's."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tfsetup.model.base import map_strings
from tfsetup.model.errors import BadInput
from tfsetup.model.placeholders import expanded
from tfsetup.model.plan import PlannedBuild
from tfsetup.model.redact import is_masked, with_escaped_login, without_credentials
from tfsetup.model.request import Sources
from tfsetup.packages.user_config import is_on as is_on
from tfsetup.packages.user_config import origin_of, pip_file_settings, pip_variable_settings, plain_url, read_uv_config
from tfsetup.system.files import write_by_rename

PUBLIC_INDEX = "https://pypi.org/simple"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True)
class IndexSettings:
    """URLs here may hold credentials. They reach uv through its environment, never its arguments."""

    index_url: str | None = None  # None: the public index
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    ca_file: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    uv_environment: dict[str, str] = field(default_factory=dict)
    uses_keyring: bool = False
    skippable: dict[str, str] = field(default_factory=dict)  # what pip would do without, and where each is named

    def with_uv_environment(self, variables: Mapping[str, str]) -> "IndexSettings":
        return dataclasses.replace(self, uv_environment={**self.uv_environment, **variables})

    def with_index_of(self, build: PlannedBuild | None) -> "IndexSettings":
        """A build's own index serves its distribution alone, so it cannot stand in for any other package."""
        if build is None or build.index is None or self.no_index:
            return self
        page = f"{build.index.rstrip('/')}/{build.distribution}/"
        links = ",".join(filter(None, (self.uv_environment.get("UV_FIND_LINKS"), page)))
        return dataclasses.replace(self, find_links=(*self.find_links, page)).with_uv_environment(
            {"UV_FIND_LINKS": links}
        )

    def with_sources(self, sources: Sources, pinned: Iterable[str] = ()) -> "IndexSettings":
        """With a file's index options, read as pip does. An index that they replace still serves what is `pinned`."""
        if not sources.changes_indexes:
            return self
        if masked := next(filter(is_masked, sources.locations), None):
            raise _token_not_stored(masked, "Give the file that names it again, with -r.")
        sources = map_strings(sources, lambda text: _with_values(text) if text in sources.locations else text)
        env = self.uv_environment
        main, extras = self.index_url or PUBLIC_INDEX, env.get("UV_EXTRA_INDEX_URL", "").split()
        links = [*filter(None, env.get("UV_FIND_LINKS", "").split(",")), *sources.find_links]
        changed = {"UV_INSECURE_HOST": " ".join([*self.trusted_hosts, *sources.trusted_hosts])}
        if sources.no_index or (sources.index_url and not sources.with_default_index):
            links += () if self.no_index else map(self._page_of, pinned)
            main, extras = sources.index_url or main, []
            changed |= {"UV_DEFAULT_INDEX": main, "UV_INDEX": "", "UV_EXTRA_INDEX_URL": ""}
        if added := [url for url in (sources.index_url, *sources.extra_index_urls) if url and url != main]:
            changed["UV_EXTRA_INDEX_URL"] = " ".join(dict.fromkeys([*extras, main, *added]))
            changed["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        if sources.index_order:
            links += () if self.no_index else map(self._page_of, pinned)
            changed |= self._in_order([url or main for url in sources.index_order], main)
        others = (url for url in sources.locations if url not in sources.find_links)
        return dataclasses.replace(
            self,
            extra_index_urls=(*self.extra_index_urls, *others),
            find_links=(*self.find_links, *sources.find_links),
            no_index=self.no_index or sources.no_index,
            trusted_hosts=(*self.trusted_hosts, *sources.trusted_hosts),
            uv_environment=env | changed | {"UV_FIND_LINKS": ",".join(dict.fromkeys(links))},
            skippable=self.skippable | dict.fromkeys((*sources.extra_index_urls, *sources.find_links), "your files"),
        )

    @staticmethod
    def _in_order(indexes: list[str], usual: str) -> dict[str, str]:
        *first, last = indexes
        own = _variable("UV_INDEX").split() if usual in indexes else []
        variables = {"UV_INDEX": " ".join(first + own), "UV_DEFAULT_INDEX": last, "UV_INDEX_STRATEGY": "first-index"}
        return variables if usual in indexes else variables | {"UV_EXTRA_INDEX_URL": ""}

    def _page_of(self, project: str) -> str:
        page = f"{(self.index_url or PUBLIC_INDEX).rstrip('/')}/{project}/"
        return f"{page}index.html" if page.startswith("file:") else page


def _with_values(text: str) -> str:
    return with_escaped_login(expanded(text))


def folder_only(folder: Path) -> IndexSettings:
    """Wheels from `folder`, and no network."""
    location = folder.absolute().as_uri()
    environment = {"UV_NO_CONFIG": "1", "UV_OFFLINE": "1", "UV_FIND_LINKS": location}
    return IndexSettings(find_links=(location,), no_index=True, uv_environment=environment)


def load_index_settings(index_url: str | None = None, venv: Path | None = None) -> IndexSettings:
    pip_variables = pip_variable_settings()
    pip = pip_file_settings(venv) | pip_variables
    uv_config = read_uv_config()
    uv_index, uv_extras, env = uv_config.index_url, uv_config.extra_index_urls, uv_config.environment

    if index_url is not None and is_masked(index_url):  # as a manifest has it
        configured = (_variable("UV_DEFAULT_INDEX", "UV_INDEX_URL"), pip.get("index-url"), uv_index)
        index_url = _unmasked(index_url, filter(None, configured))
    if index_url is not None:
        index_url = _checked(_with_values(index_url))
    named = index_url or _variable("UV_DEFAULT_INDEX", "UV_INDEX_URL") or pip_variables.get("index-url")
    index = named or uv_index or pip.get("index-url")
    if index and (named or not uv_index):
        index = env["UV_DEFAULT_INDEX"] = _location(index)
    pip_extras = _locations(pip.get("extra-index-url", ""))
    uv_variable_extras = _variable("UV_EXTRA_INDEX_URL").split()
    extras = [*uv_variable_extras, *pip_extras]
    pip_links = _locations(pip.get("find-links", ""))
    links = [*filter(None, _variable("UV_FIND_LINKS").split(",")), *pip_links]
    keyring = "subprocess" if pip.get("keyring-provider") in ("subprocess", "import") else ""
    hosts = [*_variable("UV_INSECURE_HOST").split(), *pip.get("trusted-host", "").split()]
    ca_file = _ca_bundle([pip.get("cert"), *map(os.environ.get, _CA_VARIABLES)])
    # uv takes a preferred version from the first index that has it, though only for some other Python.
    main_first = [plain_url(index or PUBLIC_INDEX)] if pip_extras else []
    env |= {
        "UV_EXTRA_INDEX_URL": " ".join([*uv_variable_extras, *main_first, *pip_extras]),
        "UV_FIND_LINKS": ",".join(map(_location, links)),
        "UV_INSECURE_HOST": " ".join(hosts),
        "SSL_CERT_FILE": ca_file or "",
    }
    unless_set = {
        # Those who set extra indexes for pip count on its rule that the best version anywhere wins.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip_extras else "",
        "UV_HTTP_TIMEOUT": pip.get("timeout", "").partition(".")[0],
        "UV_HTTP_RETRIES": pip.get("retries", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "UV_KEYRING_PROVIDER": keyring,
    }
    env |= {name: value for name, value in unless_set.items() if name not in os.environ}
    if proxy := pip.get("proxy"):
        env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    return IndexSettings(
        index_url=index and plain_url(index),
        extra_index_urls=tuple(map(plain_url, [*_variable("UV_INDEX").split(), *uv_extras, *extras])),
        find_links=tuple(links),
        no_index=is_on(pip.get("no-index")) and not index_url,
        ca_file=ca_file,
        client_cert=_variable("SSL_CLIENT_CERT") or pip.get("client-cert"),
        proxy=proxy,
        trusted_hosts=tuple(hosts),
        uv_environment={name: value for name, value in env.items() if value},
        uses_keyring=(_variable("UV_KEYRING_PROVIDER") or keyring or uv_config.keyring_provider) == "subprocess",
        skippable={
            url: origin_of(key, venv)
            for key, urls in (("extra-index-url", pip_extras), ("find-links", pip_links))
            for url in urls
            if url != index and not url.startswith("file:")
        },
    )


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _unmasked(stored: str, configured: Iterable[str]) -> str:
    if found := next((url for url in configured if without_credentials(url) == stored), None):
        return found
    raise _token_not_stored(stored, "Give --index-url again, or set UV_DEFAULT_INDEX.")


def _token_not_stored(url: str, fix: str) -> BadInput:
    return BadInput("bad-index-url", f"the index {url} needs its token, which tfsetup does not store", fix)


def _checked(index_url: str) -> str:
    try:
        parts = urlsplit(index_url.strip())
        is_url = parts.scheme == "file" or (parts.scheme in ("http", "https") and bool(parts.hostname))
    except ValueError:
        is_url = False
    if not is_url and not os.path.isdir(index_url):
        # Not echoed: without a scheme, a password in it would escape redaction.
        raise BadInput("bad-index-url", "--index-url is neither a URL nor a folder", "Write https://HOST/simple.")
    return index_url.strip()


def _location(text: str) -> str:
    return with_escaped_login(text) if "://" in text else Path(os.path.abspath(os.path.expanduser(text))).as_uri()


def _locations(text: str) -> list[str]:
    """pip skips a folder that is not there, where uv would stop."""
    from urllib.request import url2pathname

    urls = map(_location, text.split())
    return [url for url in urls if not url.startswith("file:") or os.path.exists(url2pathname(urlsplit(url).path))]


def _ca_bundle(candidates: list[str | None]) -> str | None:
    """One file with every configured certificate authority, since uv takes only one."""
    paths = [os.path.realpath(os.path.expanduser(path)) for path in candidates if path]
    files = list(dict.fromkeys(filter(os.path.isfile, paths)))
    if len(files) < 2:
        return files[0] if files else None
    import platformdirs

    content = b"\n".join(Path(file).read_bytes() for file in files)
    merged = platformdirs.user_cache_path("tfsetup") / f"authorities-{hashlib.sha256(content).hexdigest()[:16]}.pem"
    try:
        if not merged.exists():
            write_by_rename(merged, content)
    except OSError:
        return files[0]
    return str(merged)
