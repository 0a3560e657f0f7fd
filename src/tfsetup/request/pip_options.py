"""The options in a requirements file that say where packages come from, and in which form."""

import argparse
import functools
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tfsetup.model.errors import BadInput
from tfsetup.model.redact import with_escaped_login
from tfsetup.model.request import DEFAULT_INDEX, Request, Sources
from tfsetup.model.requirement import name_of
from tfsetup.packages.indexes import PUBLIC_INDEX
from tfsetup.packages.ties import tie_table

_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
# In a file it stands for the usual index, which on this machine may be a mirror.
_PUBLIC_INDEX = re.compile(r"https?://(www\.)?pypi\.(python\.)?org/(simple|pypi)/?")
_FROM_CONDA = "--from-conda"  # tfsetup's own, for the files that it writes for another machine
_LISTS = ("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--hash", "--use-feature")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@functools.cache
def _parser() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument("--index-url", "-i", "--pypi-url")
    for names in (("--find-links", "-f"), ("--config-settings", "-C"), *zip(_LISTS, strict=True)):
        parser.add_argument(*names, action="append", default=[])
    for flag in ("--no-index", "--pre", "--prefer-binary", "--require-hashes", _FROM_CONDA):
        parser.add_argument(flag, action="store_true")
    return parser


def split_options(line: str) -> tuple[str, str]:
    """A requirement, and the options after it."""
    start = re.search(r"\s(--[a-z]|-C)", line)
    return (line[: start.start()].strip(), line[start.start() :]) if start else (line, "")


def with_options(sources: Sources, text: str, place: str, folders: Sequence[Path], requirement: str = "") -> Sources:
    """`requirement` is the line that the options follow, if any."""
    if not text:
        return sources
    try:
        given = _parser().parse_args(shlex.split(text.replace("\\", "\\\\")))
        hashes = tuple(_checked_hash(each) for each in given.hash)
        if (hashes or given.config_settings) and not requirement:
            raise ValueError("this option belongs after a requirement; end the line above with a backslash")
        index, extras, links = (
            tuple(_location(each, folders) for each in urls if each and not _PUBLIC_INDEX.fullmatch(each))
            for urls in ([given.index_url], given.extra_index_url, given.find_links)
        )
    except ValueError as error:
        raise BadInput("bad-requirement", f"{place}: {str(error)[:300]}", "Correct or remove that line.") from None
    if any(map(_PUBLIC_INDEX.fullmatch, given.extra_index_url)):
        sources = replace(sources, with_default_index=True)
    settings = (f"{name_of(requirement)}:{each}" for each in given.config_settings)
    return replace(
        sources,
        index_url=index[0] if index else sources.index_url,
        extra_index_urls=_joined(sources.extra_index_urls, extras),
        find_links=_joined(sources.find_links, links),
        trusted_hosts=_joined(sources.trusted_hosts, given.trusted_host),
        no_index=sources.no_index or given.no_index,
        prereleases=sources.prereleases or given.pre,
        no_binary=_joined(sources.no_binary, _package_names(given.no_binary)),
        only_binary=_joined(sources.only_binary, _package_names(given.only_binary)),
        config_settings=(*sources.config_settings, *settings),
        from_conda=_joined(sources.from_conda, [name_of(requirement)] * given.from_conda),
        hashes={**sources.hashes, requirement: hashes} if hashes else sources.hashes,
    )


def as_requirements_file(request: Request) -> str:
    """A file that gives the same request again. Its constraints are to be saved beside it, as constraints.txt."""
    sources = request.sources
    lines = _file_options(sources)
    for line in request.requirements:
        name = name_of(line)
        settings = (each.partition(":")[2] for each in sources.config_settings if each.startswith(f"{name}:"))
        options = [f"--hash={each}" for each in sources.hashes.get(line, ())]
        options += [f"--config-settings={shlex.quote(each)}" for each in settings]
        lines.append(" ".join([line, *options, *[_FROM_CONDA] * (name in sources.from_conda)]))
    return "".join(f"{line}\n" for line in [*lines, *["-c constraints.txt"] * bool(request.constraints)])


def as_project_file(request: Request) -> str:
    """A pyproject.toml with what no requirements file can say. Empty if there is nothing of that kind."""
    import tomlkit

    sources = request.sources
    if not request.python_range and sources.rules == Sources():
        return ""
    table = tie_table(sources.ties, PUBLIC_INDEX)
    order = [{"url": url or PUBLIC_INDEX} for url in sources.index_order]
    table["index"] += [*order[:-1], *({**index, "default": True} for index in order[-1:])]
    table |= {"override-dependencies": list(sources.overrides), "exclude-newer": sources.exclude_newer}
    project = {"requires-python": request.python_range or "", "dependencies": []}
    return tomlkit.dumps({"project": project, "tool": {"uv": {key: value for key, value in table.items() if value}}})


def _file_options(sources: Sources) -> list[str]:
    values = {
        "--index-url": [sources.index_url] if sources.index_url else [],
        "--extra-index-url": [*sources.extra_index_urls, *[PUBLIC_INDEX] * sources.with_default_index],
        "--find-links": sources.find_links,
        "--trusted-host": sources.trusted_hosts,
        "--no-binary": sources.no_binary,
        "--only-binary": sources.only_binary,
    }
    flags = ["--no-index"] * sources.no_index + ["--pre"] * sources.prereleases
    return [*flags, *(f"{option} {value}" for option, each in values.items() for value in each)]


def _joined(old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))


def _package_names(values: Sequence[str]) -> list[str]:
    names = (name.strip() for value in values for name in value.split(","))
    return [name if name == ":all:" else canonicalize_name(name) for name in names if name not in ("", ":none:")]


def _checked_hash(text: str) -> str:
    if not _HASH.fullmatch(text.lower()):
        raise ValueError(f"{text[:80]!r} is not a hash such as sha256:9f86...")
    return text.lower()


def index_location(text: str, place: str, folders: Sequence[Path]) -> str:
    """An index that a table names, in normal form."""
    if text == DEFAULT_INDEX or _PUBLIC_INDEX.fullmatch(text):
        return DEFAULT_INDEX
    try:
        return _location(text, folders)
    except ValueError as error:
        raise BadInput("bad-index-url", f"{place}: an index is wrong: {error}", "Correct that file.") from None


def _location(text: str, folders: Sequence[Path]) -> str:
    """As in pip, a folder is looked for beside the file first."""
    if re.match(r"((https?|file)://\S+|\$\{\w+\}\S*)\Z", text):
        return with_escaped_login(text)
    for folder in reversed(folders):
        if os.path.exists(path := os.path.abspath(folder / os.path.expanduser(text))):
            return Path(path).as_uri()
    # Not echoed: without a scheme, a password in it would escape redaction.
    raise ValueError("this is neither a URL nor a folder that exists")
