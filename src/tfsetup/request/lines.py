"""Reads one line of a requirements file, with its options, into a form that means the same from any folder."""

import argparse
import functools
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfsetup.model.errors import BadInput
from tfsetup.model.redact import with_escaped_login
from tfsetup.model.request import DEFAULT_INDEX, Sources
from tfsetup.model.requirement import TENSORFLOW_BUILDS, URL, local_path, name_of

_URL = re.compile(URL)
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*(?:\[[\w\s,.-]*\])?)\s*@\s*(\S.*)")
_EGG = re.compile(r"([#&])egg=([\w.-]+(?:\[[\w,.-]*\])?)[^&]*&?")
_SCP_STYLE = re.compile(r"^git\+(\w+@[\w.-]+):")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
# conda builds each package in NAME_TIMESTAMP/work, usually below one of a few well-known folders.
_CONDA_BUILD = re.compile(r"_[0-9]{10,13}/work(/|$)|/(conda-bld|feedstock_root|croots?)/")
_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
# In a file, the public index means the default index, which on this machine may be a mirror.
_PUBLIC_INDEX = re.compile(r"https?://(www\.)?pypi\.(python\.)?org/(simple|pypi)/?")
FROM_CONDA = "--from-conda"  # tfsetup's own, for the files that it writes for another machine
_LISTS = ("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--hash", "--use-feature")


def normal_form(line: str, place: str, folders: Sequence[Path], *, is_location: bool = False) -> str:
    """A relative path starts from the first of `folders` that has it."""
    target, separator, marker = re.split(r"(\s;|;\s|$)", line, maxsplit=1)
    target = _SCP_STYLE.sub(r"git+ssh://\1/", target.strip())
    marker = f" ; {marker.strip()}" if separator else ""
    if _URL.fullmatch(target):
        egg = _EGG.search(target)
        if egg is None or (is_location and target.startswith("file:")):
            return target + marker
        line = f"{egg[2]} @ {_EGG.sub(lambda match: match[1], target).rstrip('#&')}{marker}"
    elif named := _NAMED.fullmatch(target):
        location = _SCP_STYLE.sub(r"git+ssh://\1/", named[2])
        if not _URL.match(location):
            location = _file_url(location.removeprefix("file:"), place, folders)
        line = f"{named[1]} @ {location}{marker}"
    else:
        path, bracket, extras = target.partition("[")
        if is_location or _is_path(path, folders):
            return _file_url(path.removeprefix("file:"), place, folders) + bracket + extras + marker
    try:
        requirement = Requirement(line)
        # pip takes any text after ===, and uv only a version. A line for TensorFlow never reaches uv.
        for clause in () if name_of(line) in TENSORFLOW_BUILDS else requirement.specifier:
            Version(clause.version.removesuffix(".*"))
        return str(requirement)
    except (InvalidRequirement, InvalidVersion, RecursionError) as error:
        raise BadInput(
            "bad-requirement",
            f"{place}: {line[:200]!r} is not a requirement\n{str(error).splitlines()[0]}",
            "Write it as for pip, one at a time: pandas, 'numpy<2', a URL, or the path of a wheel or a project.",
        ) from None


def _is_path(text: str, folders: Sequence[Path]) -> bool:
    if text.startswith((".", "/", "~", "file:")) or text.endswith(_ARCHIVES):
        return True
    return ("/" in text or os.sep in text) and any(os.path.exists(folder / text) for folder in folders)


def _existing_url(path: str, folders: Iterable[Path]) -> str | None:
    """The file: URL of `path`, in the first of `folders` that has it."""
    for folder in folders:
        if os.path.exists(location := os.path.abspath(folder / os.path.expanduser(path))):
            return Path(location).as_uri()
    return None


def _file_url(path: str, place: str, folders: Sequence[Path]) -> str:
    if url := _existing_url(path, folders):
        return url
    start = "the working folder" if folders[0] == Path() else folders[0]
    raise BadInput("bad-requirement", f"{place}: {path} does not exist", f"Paths start from {start}.")


def is_conda_leftover(url: str | None) -> bool:
    """`pip freeze` in a conda environment names the folders in which conda's packages were once built."""
    if not url or not url.startswith("file:"):
        return False
    return bool(_CONDA_BUILD.search(unquote(url))) and not os.path.exists(local_path(url) or "")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@functools.cache
def _parser() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument("--index-url", "-i", "--pypi-url")
    for names in (("--find-links", "-f"), ("--config-settings", "-C"), *zip(_LISTS, strict=True)):
        parser.add_argument(*names, action="append", default=[])
    for flag in ("--no-index", "--pre", "--prefer-binary", "--require-hashes", FROM_CONDA):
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
        hashes = tuple(map(_checked_hash, given.hash))
        if (hashes or given.config_settings) and not requirement:
            raise ValueError("this option belongs after a requirement; end the line above with a backslash")
        index = _locations([given.index_url], folders)
        extras, links = _locations(given.extra_index_url, folders), _locations(given.find_links, folders)
    except ValueError as error:
        raise BadInput("bad-requirement", f"{place}: {str(error)[:300]}", "Correct or remove that line.") from None
    if any(map(_PUBLIC_INDEX.fullmatch, given.extra_index_url)):
        sources = replace(sources, with_default_index=True)
    settings = (f"{name_of(requirement)}:{setting}" for setting in given.config_settings)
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
        from_conda=_joined(sources.from_conda, [name_of(requirement)] if given.from_conda else []),
        hashes={**sources.hashes, requirement: hashes} if hashes else sources.hashes,
    )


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


def _locations(urls: Iterable[str | None], folders: Sequence[Path]) -> list[str]:
    return [_location(url, folders) for url in urls if url and not _PUBLIC_INDEX.fullmatch(url)]


def _location(text: str, folders: Sequence[Path]) -> str:
    """As in pip, a folder is looked for beside the file first."""
    if re.match(r"((https?|file)://\S+|\$\{\w+\}\S*)\Z", text):
        return with_escaped_login(text)
    if url := _existing_url(text, reversed(folders)):
        return url
    # The value is not shown: without a scheme, a password in it would not be masked.
    raise ValueError("this is neither a URL nor a folder that exists")
