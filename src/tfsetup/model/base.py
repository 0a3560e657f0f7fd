"""What all values share: frozen, validated on decoding, and versioned when stored."""

import functools
import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec.structs import asdict

from tfsetup.model.errors import BadInput

Dotted = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9}){0,4}\Z")]
Capability = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,2}\.[0-9]\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
T = TypeVar("T")


class Value(msgspec.Struct, frozen=True):
    pass


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """For data that people write, where an unknown key is a mistake."""


def numbers(dotted: str) -> tuple[int, ...]:
    """A dotted version as integers, so that 570.124.06 sorts after 570.26."""
    return tuple(int(part) for part in dotted.split("."))


@functools.cache
def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def parse_json(text: str | bytes, source: str, fix: str) -> Any:
    try:
        return json.loads(text)  # given bytes, it reads UTF-8, UTF-16 and UTF-32
    except (ValueError, RecursionError) as error:
        raise BadInput("malformed-file", f"{source} is not valid JSON: {error}", fix) from None


def decode(data: Any, kind: type[T], source: str, fix: str, *, version_key: str = "format", newest: int = 1) -> T:
    """Validate parsed JSON or TOML as `kind`. Errors name `source` and the key; a newer format is refused."""
    version = data.get(version_key) if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest:
        raise BadInput(
            "newer-format",
            f"{source} has {version_key} {version}, and this tfsetup reads up to {newest}",
            "Upgrade tfsetup.",
        )
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise BadInput("malformed-file", f"{source}: {str(error).replace('`$.', '`')}", fix) from None


def map_strings(value: T, change: Callable[[str], str]) -> T:
    """A copy of `value` in which `change` is applied to every string but the keys."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, dict):
        changed = {key: map_strings(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        changed = type(value)(map_strings(item, change) for item in value)
    elif isinstance(value, msgspec.Struct):
        changed = type(value)(**map_strings(asdict(value), change))
    return cast(T, changed)


def span(versions: tuple[str, ...] | list[str]) -> str:
    """Consecutive versions, in rising order, as "3.9 to 3.12"."""
    return " or ".join(versions) if len(versions) < 3 else f"{versions[0]} to {versions[-1]}"


def format_size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
