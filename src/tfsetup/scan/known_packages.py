"""Which well-known package provides a module. scripts/index_packages.py makes the table from the packages' wheels."""

import functools
from pathlib import Path

import msgspec

from tfsetup.model.base import Value

DATA = Path(__file__).parent / "data" / "packages.json"


class KnownPackage(Value, frozen=True):
    name: str  # canonical
    is_large: bool = False  # with what it depends on, it downloads over 500 MB on Linux
    rivals: tuple[str, ...] = ()  # other well-known distributions that provide the same module


class Row(Value, frozen=True, omit_defaults=True):
    modules: tuple[str, ...]
    is_large: bool = False
    rival_of: str | None = None  # the package that an import of its modules leads to


def package_for(module: str) -> KnownPackage | None:
    """The longest known prefix of the dotted name wins, since several packages can share a namespace."""
    providers = _providers()
    while module and module not in providers:
        module = module.rpartition(".")[0]
    return package_named(providers[module]) if module else None


def package_named(name: str) -> KnownPackage | None:
    """By its canonical name. A rival is known too, and has the usual package among its own rivals."""
    rows = _rows()
    if name not in rows:
        return None
    usual = rows[name].rival_of or name
    family = (usual, *(other for other, row in rows.items() if row.rival_of == usual))
    return KnownPackage(name, rows[name].is_large, tuple(other for other in family if other != name))


def modules_of(name: str) -> tuple[str, ...]:
    """What the distribution of this canonical name provides, be it the usual one or a rival."""
    row = _rows().get(name)
    return row.modules if row else ()


@functools.cache
def _providers() -> dict[str, str]:
    return {module: name for name, row in _rows().items() if not row.rival_of for module in row.modules}


@functools.cache
def _rows() -> dict[str, Row]:
    return msgspec.json.decode(DATA.read_bytes(), type=dict[str, Row])
