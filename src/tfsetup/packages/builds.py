"""Which packages uv may build from source, and building one as a wheel."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import cuda_family
from tfsetup.model.plan import Plan
from tfsetup.model.redact import expanded
from tfsetup.model.request import Sources
from tfsetup.model.requirement import name_of
from tfsetup.packages.lock import Lock, LockEntry
from tfsetup.packages.published import look_up
from tfsetup.packages.uv import Uv, UvResolver

# These take a toolchain and up to hours to compile, so any version or Python that has a wheel is better.
SLOW_TO_BUILD = frozenset(
    {
        *("numpy", "scipy", "pandas", "h5py", "grpcio", "grpcio-tools", "ml-dtypes", "optree", "dm-tree", "pyarrow"),
        *("scikit-learn", "scikit-image", "matplotlib", "statsmodels", "pillow", "llvmlite", "numba", "onnx", "av"),
        *("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"),
        *("tokenizers", "safetensors", "sentencepiece", "tensorstore", "spacy", "blis", "thinc", "pydantic-core"),
    }
)
_ALL = ":all:"


def build_options(plan: Plan, sources: Sources, *, only_wheels: bool, as_wheels: Iterable[str] = ()) -> list[str]:
    """uv's options. TensorFlow and its stack are never built, and the recipe's source pins can always be built."""
    source_pins = {name_of(pin) for pin in plan.source_pins}
    if only_wheels or _ALL in sources.only_binary:
        wheels = {_ALL}
        from_source = source_pins if only_wheels else source_pins | set(sources.no_binary) - {_ALL}
    else:
        never_built = {name for name in plan.packages if name in plan.build_names or cuda_family(name)}
        from_source = set(sources.no_binary) - plan.packages.keys()
        wheels = {*never_built, *sources.only_binary, *as_wheels} - from_source - source_pins
        if _ALL in from_source:
            wheels = {*sources.only_binary, *plan.packages} - source_pins
    return [
        *(f"--only-binary={name}" for name in sorted(wheels)),
        *(f"--no-binary={name}" for name in ([_ALL] if _ALL in from_source else sorted(from_source))),
        *(f"--config-settings-package={setting}" for setting in sources.config_settings),
    ]


def install_options(plan: Plan, lock: Lock) -> list[str]:
    """A source pin counts only if the lock has that version. Another version may have a wheel."""
    locked = {entry.requirement for entry in lock.entries}
    plan = replace(plan, source_pins={pin: digest for pin, digest in plan.source_pins.items() if pin in locked})
    only_wheels = bool(lock.metadata.only_wheels)
    return build_options(plan, lock.metadata.sources, only_wheels=only_wheels)


def is_source_location(entry: LockEntry) -> bool:
    """A repository, a folder or a source archive."""
    return entry.url is not None and not urlsplit(expanded(entry.url)).path.endswith(".whl")


def without_wheels(lock: Lock, plan: Plan, resolver: UvResolver) -> list[LockEntry]:
    """The entries that have to be built for the resolver's target."""
    published = look_up(lock.entries, resolver.with_sources(lock.metadata.sources, plan))
    lacking = {name for name, release in published.items() if not release.has_wheel}
    return [entry for entry in lock.entries if is_source_location(entry) or entry.name in lacking]


def build_wheel(entry: LockEntry, lock: Lock, plan: Plan, uv: Uv, python: Path, folder: Path) -> Path:
    """Builds the entry on this machine, and leaves the wheel in `folder`.

    uv builds wheels only to install them, and keeps them in its cache. So it gets an empty cache.
    """
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as name:
        scratch = Path(name)
        users_uv = uv.with_sources(lock.metadata.sources, plan)
        if entry.name not in plan.packages or entry.name in users_uv.ties:
            uv = users_uv
        uv = dataclasses.replace(uv, cache_dir=scratch / "cache")
        arguments = ["--no-deps", "--verify-hashes", *uv.index_options]
        arguments += [f"--config-settings-package={setting}" for setting in lock.metadata.sources.config_settings]
        arguments += [f"--no-binary={entry.name}"] if entry.name else []
        with uv.reading([entry.text.removeprefix("-e ")]) as files:
            arguments += [f"--requirements={file}" for file in files]
            uv.run("pip", "install", "--python", python, "--target", scratch / "site", *arguments)
        stem = next((scratch / "site").glob("*.dist-info")).stem.lower()
        built = (path for path in (scratch / "cache").rglob("*.whl") if path.name.lower().startswith(f"{stem}-"))
        return Path(shutil.copy(next(filter(Path.is_file, built)), folder))
