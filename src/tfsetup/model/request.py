"""What the user asked for, in normal form, and the variables that their settings become.

None means that the option was omitted.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from tfsetup.model.base import Dotted, Value, map_strings
from tfsetup.model.hints import FolderRecord
from tfsetup.model.machine import Gpu
from tfsetup.model.redact import without_credentials, without_login
from tfsetup.payload.startup import ROOT_PLACEHOLDER

NIGHTLY = "===nightly"  # --tf nightly, as a specifier set
DEFAULT_INDEX = ""  # the one that this machine is set to use, which may be a mirror of the public one
CUDA_HOME = f"{ROOT_PLACEHOLDER}/cuda"
DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
SETTING_VARIABLES = {
    "devices": DEVICE_VARIABLES,
    "memory_growth": ("TF_FORCE_GPU_ALLOW_GROWTH",),
    "memory_limit": ("TFSETUP_MEMORY_LIMIT",),
    "threads": ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
    "quiet_logs": ("TF_CPP_MIN_LOG_LEVEL",),
}
# Every hook first undoes all of these, because the venv that was active before may have set different ones.
KNOWN_VARIABLES = (
    *("CUDA_HOME", "CUDA_CACHE_MAXSIZE", "TF_USE_LEGACY_KERAS", "TFSETUP_KERAS"),
    *(name for names in SETTING_VARIABLES.values() for name in names),
)


class Settings(Value, frozen=True):
    """How TensorFlow runs in the venv. None leaves TensorFlow's own default."""

    devices: tuple[str, ...] | None = None  # indices, UUIDs, or ("all",)
    memory_growth: bool | None = None
    memory_limit: str | None = None  # "4096MiB" or "50%"
    threads: int | None = None
    quiet_logs: bool | None = None


class Tie(Value, frozen=True, omit_defaults=True):
    """The one place that a package may come from."""

    package: str
    location: str  # DEFAULT_INDEX, another index, a page of links, or the package's own URL
    kind: Literal["index", "links", "url"] = "index"
    marker: str = ""


class Sources(Value, frozen=True, omit_defaults=True):
    """What dependency files say about where their packages come from, and in which form."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    with_default_index: bool = field(default=False, name="with_usual_index")  # beside `index_url`
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    no_index: bool = False
    prereleases: bool = False
    no_binary: tuple[str, ...] = ()  # names, or ":all:"
    only_binary: tuple[str, ...] = ()
    config_settings: tuple[str, ...] = ()  # as in "pillow:jpeg=disable"
    hashes: dict[str, tuple[str, ...]] = {}  # by requirement
    from_conda: tuple[str, ...] = ()  # the index may lack these names, or their versions
    ties: tuple[Tie, ...] = ()
    index_order: tuple[str, ...] = ()  # a package comes from the first of these indexes that has it
    overrides: tuple[str, ...] = ()  # each replaces what other packages require of its package
    exclude_newer: str | None = None  # a date or a duration, as uv takes it

    @property
    def locations(self) -> tuple[str, ...]:
        tied = (tie.location for tie in self.ties if tie.kind != "url")
        found = (self.index_url, *self.extra_index_urls, *self.find_links, *self.index_order, *tied)
        return tuple(dict.fromkeys(filter(None, found)))

    @property
    def rules(self) -> "Sources":
        """Only the settings that can change the resolution while the requirements stay the same."""
        return Sources(
            ties=tuple(sorted(self.ties, key=lambda tie: tie.package)),
            index_order=self.index_order,
            overrides=tuple(sorted(self.overrides)),
            exclude_newer=self.exclude_newer,
        )

    @property
    def replaces_default_index(self) -> bool:
        return self.no_index or bool(self.index_url and not self.with_default_index)

    @property
    def changes_indexes(self) -> bool:
        return bool(self.locations or self.no_index or self.trusted_hosts)

    def without_credentials(self) -> "Sources":
        hashes = {without_credentials(line): digests for line, digests in self.hashes.items()}
        return replace(map_strings(self, without_credentials), hashes=hashes)


def joined_order(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """Merges two orders of indexes. Where both name an index, the URL in `first` wins: it has the credentials."""
    urls = {without_login(url): url for url in (*second, *first)}
    orders = [list(dict.fromkeys(map(without_login, order))) for order in (first, second) if any(order)]
    whole = next((order for order in orders if all(set(other) <= set(order) for other in orders)), None)
    if whole is None:  # anyone can publish on the default index, so it goes last
        whole = sorted(dict.fromkeys(url for order in orders for url in order), key=lambda url: url == DEFAULT_INDEX)
    return tuple(urls[url] for url in whole)


class Request(Value, frozen=True):
    target: Literal["gpu", "cpu"] | None = None
    tensorflow: str | None = None  # a specifier set, as in "==2.19.*"; "" is any release
    python: str | None = None  # a version, or an absolute path
    requirements: tuple[str, ...] = ()  # one requirement each; "-e PATH" is an editable one
    constraints: tuple[str, ...] = ()
    assume_gpus: tuple[Gpu, ...] = ()
    assume_driver: Dotted | None = None
    allow_unsupported: bool | None = None
    tensorboard: bool | None = None
    legacy_keras: bool | None = None
    keras: Literal[2, 3] | None = None  # what both tf.keras and `import keras` are
    settings: Settings = Settings()
    python_range: str | None = None  # a specifier set, from dependency files. `python` wins over it
    sources: Sources = Sources()
    only_wheels: bool | None = None
    notes: tuple[str, ...] = ()  # on how the files were read; for this run only
    listed: tuple[str, ...] = ()  # the packages that files name, with all their ties; for this run only
    project_keys: tuple[str, ...] = ()  # the keys of [tool.tfsetup] that gave values; a removed key drops its value
    project_lines: tuple[str, ...] = ()  # the requirements and constraints that came from the project
    folder: FolderRecord | None = None  # None if the project's folder has never been read
    extras: tuple[str, ...] = ()  # the extras and groups that uv or Poetry syncs


def device_environment(devices: tuple[str, ...] | None) -> dict[str, str]:
    if not devices or devices == ("all",):
        return {}
    return dict(zip(DEVICE_VARIABLES, (",".join(devices), "PCI_BUS_ID"), strict=True))


def settings_environment(settings: Settings) -> dict[str, str]:
    """All settings but the devices. "Off" sets nothing: a `false` would overrule a program's own calls."""
    values = {
        "memory_growth": "true" if settings.memory_growth else None,
        "memory_limit": settings.memory_limit,
        "threads": str(settings.threads) if settings.threads else None,
        "quiet_logs": "2" if settings.quiet_logs else None,
    }
    return {name: value for setting, value in values.items() if value for name in SETTING_VARIABLES[setting]}
