"""Which well-known package provides a module. The table's header says where its entries come from."""

import functools
from pathlib import Path

from tfsetup.model.base import Strict, Value
from tfsetup.system.files import load_data

DATA = Path(__file__).parent / "data" / "packages.toml"


class KnownPackage(Value, frozen=True):
    name: str  # canonical
    is_large: bool = False  # with what it depends on, it downloads about 500 MB or more on Linux
    rivals: tuple[str, ...] = ()  # other well-known distributions that provide the same module


class Row(Strict, frozen=True):
    modules: tuple[str, ...]
    rivals: tuple[str, ...] = ()
    is_large: bool = False
    wheel: str | None = None


def package_for(module: str) -> KnownPackage | None:
    """The longest known prefix of the dotted name wins, since several packages can share a namespace."""
    providers = _providers()
    while module and module not in providers:
        module = module.rpartition(".")[0]
    return package_named(providers[module]) if module else None


def package_named(name: str) -> KnownPackage | None:
    """By its canonical name. A rival is known too, and has the usual package among its own rivals."""
    usual = _usual_names().get(name)
    if usual is None:
        return None
    row = rows()[usual]
    return KnownPackage(name, row.is_large, tuple(other for other in (usual, *row.rivals) if other != name))


def modules_of(name: str) -> tuple[str, ...]:
    """What the distribution of this canonical name provides, be it the usual one or a rival."""
    usual = _usual_names().get(name)
    return rows()[usual].modules if usual else ()


@functools.cache
def rows() -> dict[str, Row]:
    return load_data(DATA, dict[str, Row])


@functools.cache
def _providers() -> dict[str, str]:
    return {module: name for name, row in rows().items() for module in row.modules}


@functools.cache
def _usual_names() -> dict[str, str]:
    return {name: usual for usual, row in rows().items() for name in (usual, *row.rivals)}
