"""Puts one Api's names into the stored index, and leaves the others as they are."""

import lzma
from collections import defaultdict

import msgspec

from tfsetup.scan.api_index import DATA, Api, Module, Stored

Names = dict[str, list[str]]  # by module


def with_api(stored: Stored, api: Api, names: Names) -> Stored:
    """An Api that is there already keeps its bit, and its names are replaced."""
    apis = {(known.release, known.keras): known for known in (*stored.apis, api)}
    bit = 1 << list(apis.values()).index(api)
    modules = {}
    for name in sorted({*stored.modules, *names}):
        old = msgspec.json.decode(stored.modules[name], type=Module) if name in stored.modules else Module()
        new = _with_names(old, bit, names.get(name))
        if new.listed:
            modules[name] = msgspec.Raw(msgspec.json.encode(new))
    return Stored(tuple(apis.values()), modules)


def _with_names(module: Module, bit: int, names: list[str] | None) -> Module:
    masks = {name: mask & ~bit for mask, group in module.names.items() for name in group.split()}
    for name in names or ():
        masks[name] = masks.get(name, 0) | bit
    groups = defaultdict(list)
    for name, mask in sorted(masks.items()):
        if mask:
            groups[mask].append(name)
    listed = module.listed & ~bit if names is None else module.listed | bit
    return Module(listed, {mask: " ".join(group) for mask, group in groups.items()})


def load() -> Stored:
    return msgspec.json.decode(lzma.decompress(DATA.read_bytes()), type=Stored) if DATA.exists() else Stored((), {})


def save(stored: Stored) -> None:
    partial = DATA.with_suffix(".partial")
    partial.write_bytes(lzma.compress(msgspec.json.encode(stored)))
    partial.replace(DATA)
