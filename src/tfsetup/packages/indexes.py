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
from tfsetup.model.plan import PlannedBuild
from tfsetup.model.redact import expanded, is_masked, with_escaped_login, without_credentials
from tfsetup.model.request import Sources
from tfsetup.model.requirement import path_of
from tfsetup.packages.user_config import is_on as is_on
from tfsetup.packages.user_config import origin_of, pip_variable_settings, plain_url, read_pip_settings, read_uv_config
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
    skippable: dict[str, str] = field(default_factory=dict)  # extra indexes that may fail, and who names them
    conda_channel: str | None = None  # None: the one that the user's settings give

    def with_uv_environment(self, variables: Mapping[str, str]) -> "IndexSettings":
        return dataclasses.replace(self, uv_environment={**self.uv_environment, **variables})

    def with_index_of(self, build: PlannedBuild | None) -> "IndexSettings":
        """Adds only the build's own page, so that its index cannot supply any other package."""
        if build is None or build.index is None or self.no_index:
            return self
        page = f"{build.index.rstrip('/')}/{build.distribution}/"
        links = ",".join(filter(None, (self.uv_environment.get("UV_FIND_LINKS"), page)))
        with_page = dataclasses.replace(self, find_links=(*self.find_links, page))
        return with_page.with_uv_environment({"UV_FIND_LINKS": links})

    def with_sources(self, sources: Sources, pinned: Iterable[str] = ()) -> "IndexSettings":
        """Adds a file's index options, as pip reads them. The default index still serves the `pinned` packages."""
        if not sources.changes_indexes:
            return self
        if masked := next(filter(is_masked, sources.locations), None):
            raise _token_not_stored(masked, "Give the file that names it again, with -r.")
        sources = map_strings(sources, lambda text: _with_values(text) if text in sources.locations else text)
        hosts = (*self.trusted_hosts, *sources.trusted_hosts)
        links = [*filter(None, self.uv_environment.get("UV_FIND_LINKS", "").split(",")), *sources.find_links]
        if (sources.replaces_default_index or sources.index_order) and not self.no_index:
            links += map(self._page_of, pinned)
        variables = {"UV_INSECURE_HOST": " ".join(hosts), "UV_FIND_LINKS": ",".join(dict.fromkeys(links))}
        others = (url for url in sources.locations if url not in sources.find_links)
        return dataclasses.replace(
            self,
            extra_index_urls=(*self.extra_index_urls, *others),
            find_links=(*self.find_links, *sources.find_links),
            no_index=self.no_index or sources.no_index,
            trusted_hosts=hosts,
            uv_environment=self.uv_environment | self._index_variables(sources) | variables,
            skippable=self.skippable | dict.fromkeys((*sources.extra_index_urls, *sources.find_links), "your files"),
        )

    def _index_variables(self, sources: Sources) -> dict[str, str]:
        """Tells uv which indexes to use, and in which order."""
        variables = {}
        main, extras = self.index_url or PUBLIC_INDEX, self.uv_environment.get("UV_EXTRA_INDEX_URL", "").split()
        if sources.replaces_default_index:
            main, extras = sources.index_url or main, []
            variables = {"UV_DEFAULT_INDEX": main, "UV_INDEX": "", "UV_EXTRA_INDEX_URL": ""}
        if added := [url for url in (sources.index_url, *sources.extra_index_urls) if url and url != main]:
            variables["UV_EXTRA_INDEX_URL"] = " ".join(dict.fromkeys([*extras, main, *added]))
            variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        if sources.index_order:
            *first, last = order = [url or main for url in sources.index_order]
            if main in order:
                first += _variable("UV_INDEX").split()
            else:
                variables["UV_EXTRA_INDEX_URL"] = ""
            variables |= {"UV_INDEX": " ".join(first), "UV_DEFAULT_INDEX": last, "UV_INDEX_STRATEGY": "first-index"}
        return variables

    def _page_of(self, project: str) -> str:
        page = f"{(self.index_url or PUBLIC_INDEX).rstrip('/')}/{project}/"
        return f"{page}index.html" if page.startswith("file:") else page


def _with_values(text: str) -> str:
    return with_escaped_login(expanded(text))


def folder_only(folder: Path) -> IndexSettings:
    """Wheels from a bundle's `folder`, conda packages from beside it, and no network."""
    location = folder.absolute().as_uri()
    environment = {"UV_NO_CONFIG": "1", "UV_OFFLINE": "1", "UV_FIND_LINKS": location}
    channel = folder.absolute().parent.as_uri()
    return IndexSettings(find_links=(location,), no_index=True, uv_environment=environment, conda_channel=channel)


def load_index_settings(index_url: str | None = None, venv: Path | None = None) -> IndexSettings:
    pip, uv_config = read_pip_settings(venv), read_uv_config()
    index_for_uv = _index_to_tell_uv(index_url, pip, uv_config.index_url)
    index = index_for_uv or uv_config.index_url
    uv_extras, pip_extras = _variable("UV_EXTRA_INDEX_URL").split(), _locations(pip.get("extra-index-url", ""))
    all_extras = [*_variable("UV_INDEX").split(), *uv_config.extra_index_urls, *uv_extras, *pip_extras]
    pip_links = _locations(pip.get("find-links", ""))
    links = [*filter(None, _variable("UV_FIND_LINKS").split(",")), *pip_links]

    env = uv_config.environment | {"UV_DEFAULT_INDEX": index_for_uv, "UV_FIND_LINKS": ",".join(map(location_of, links))}
    if pip_extras:
        # The main index goes first: uv takes a preferred version from the first index that has it,
        # even if that index has it only for another Python.
        uv_extras += [plain_url(index or PUBLIC_INDEX), *pip_extras]
        if "UV_INDEX_STRATEGY" not in os.environ:
            env["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip's rule: the best version on any index wins
    env["UV_EXTRA_INDEX_URL"] = " ".join(uv_extras)

    settings = IndexSettings(
        index_url=index and plain_url(index),
        extra_index_urls=tuple(map(plain_url, all_extras)),
        find_links=tuple(links),
        no_index=is_on(pip.get("no-index")) and not index_url,
        uv_environment=env,
        skippable={
            url: origin_of(key, venv)
            for key, urls in (("extra-index-url", pip_extras), ("find-links", pip_links))
            for url in urls
            if url != index and not url.startswith("file:")
        },
    )
    return _with_connection_settings(settings, pip, uv_config.keyring_provider)


def _index_to_tell_uv(option: str | None, pip: Mapping[str, str], in_uv_files: str | None) -> str:
    """The default index. It is empty where uv finds the right one by itself."""
    from_variable = _variable("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    if option is not None:
        if is_masked(option):  # it comes from a manifest, so the token must be in the user's settings
            configured = (from_variable, pip.get("index-url"), in_uv_files)
            with_token = [url for url in configured if url and without_credentials(url) == option]
            if not with_token:
                raise _token_not_stored(option, "Give --index-url again, or set UV_DEFAULT_INDEX.")
            option = with_token[0]
        return location_of(_checked(_with_values(option)))
    # uv's files win over pip's files, but not over pip's variable.
    index = from_variable or (pip_variable_settings() if in_uv_files else pip).get("index-url")
    return location_of(index) if index else ""


def _with_connection_settings(settings: IndexSettings, pip: Mapping[str, str], uv_keyring: str | None) -> IndexSettings:
    """Adds the certificates, the proxy, the keyring and the time limits."""
    keyring = "subprocess" if pip.get("keyring-provider") in ("subprocess", "import") else ""
    hosts = [*_variable("UV_INSECURE_HOST").split(), *pip.get("trusted-host", "").split()]
    ca_file = _ca_bundle([pip.get("cert"), *map(os.environ.get, _CA_VARIABLES)])
    unless_set = {
        "UV_HTTP_TIMEOUT": pip.get("timeout", "").partition(".")[0],
        "UV_HTTP_RETRIES": pip.get("retries", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "UV_KEYRING_PROVIDER": keyring,
    }
    env = settings.uv_environment | {"UV_INSECURE_HOST": " ".join(hosts), "SSL_CERT_FILE": ca_file or ""}
    env |= {name: value for name, value in unless_set.items() if name not in os.environ}
    env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), pip.get("proxy", ""))
    return dataclasses.replace(
        settings,
        ca_file=ca_file,
        client_cert=_variable("SSL_CLIENT_CERT") or pip.get("client-cert"),
        proxy=pip.get("proxy"),
        trusted_hosts=tuple(hosts),
        uv_environment={name: value for name, value in env.items() if value},
        uses_keyring=(_variable("UV_KEYRING_PROVIDER") or keyring or uv_keyring) == "subprocess",
    )


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _token_not_stored(url: str, fix: str) -> BadInput:
    return BadInput("bad-index-url", f"the index {url} needs its token, which tfsetup does not store", fix)


def _checked(index_url: str) -> str:
    try:
        parts = urlsplit(index_url.strip())
        is_url = parts.scheme == "file" or (parts.scheme in ("http", "https") and bool(parts.hostname))
    except ValueError:
        is_url = False
    if not is_url and not os.path.isdir(index_url):
        # The value is not shown: without a scheme, a password in it would not be masked.
        raise BadInput("bad-index-url", "--index-url is neither a URL nor a folder", "Write https://HOST/simple.")
    return index_url.strip()


def location_of(text: str) -> str:
    return with_escaped_login(text) if "://" in text else Path(os.path.abspath(os.path.expanduser(text))).as_uri()


def _locations(text: str) -> list[str]:
    """pip skips a folder that is not there, where uv would stop."""
    urls = map(location_of, text.split())
    return [url for url in urls if not url.startswith("file:") or os.path.exists(path_of(url))]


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
