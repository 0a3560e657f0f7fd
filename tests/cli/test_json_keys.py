"""JSON keys are public and only grow. json_keys.txt lists them, so that none is added or lost by accident.

Each line is a path that starts with the command. `[]` stands for each item of a list, and `*` for each key of a map.
"""

import importlib
from pathlib import Path

import msgspec.inspect

from tfsetup.cli.app import COMMANDS

LISTED = Path(__file__).with_name("json_keys.txt")


def key_paths(kind, parent):
    """The path of every key that a value of type `kind` can hold, where `parent` is the value's own path."""
    for field in getattr(kind, "fields", ()):
        path = f"{parent}.{field.encode_name}"
        yield path
        yield from key_paths(field.type, path)
    if isinstance(kind, msgspec.inspect.CollectionType):
        yield from key_paths(kind.item_type, f"{parent}[]")
    elif isinstance(kind, msgspec.inspect.DictType):
        yield from key_paths(kind.value_type, f"{parent}.*")
    elif isinstance(kind, msgspec.inspect.UnionType):
        for alternative in kind.types:
            yield from key_paths(alternative, parent)
    elif isinstance(kind, msgspec.inspect.Metadata):
        yield from key_paths(kind.type, parent)


def public_paths():
    paths = set()
    for command in COMMANDS:
        result = importlib.import_module(f"tfsetup.cli.commands.{command}").Result
        paths.update(key_paths(msgspec.inspect.type_info(result), command))
    return paths


def test_the_public_keys_are_the_listed_ones():
    assert public_paths() == set(LISTED.read_text().split())
