"""Reads TOML: a user's files, and the data that tfsetup ships."""

from pathlib import Path
from typing import Any

import msgspec
import tomli

from tfsetup.model.base import T
from tfsetup.model.errors import BadInput
from tfsetup.system.files import read_user_text


def parse_toml(path: Path, what: str, fix: str) -> dict[str, Any]:
    try:
        return tomli.loads(read_user_text(path, what))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise BadInput("malformed-file", f"{path} is not valid TOML: {error}", fix) from None


def load_data(path: Path, kind: type[T]) -> T:
    """One of tfsetup's own data files. The tests check that they are valid."""
    return msgspec.convert(tomli.loads(path.read_text("utf-8")), kind)
