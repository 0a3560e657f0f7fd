"""The options about packages that a venv's holdings do not satisfy."""

import os
import re
from collections.abc import Iterable, Iterator

from tfsetup.choose.managed.commands import declaration, removing
from tfsetup.choose.managed.holdings import Holdings
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.redact import without_login
from tfsetup.model.request import Request
from tfsetup.model.requirement import (
    KERAS_BUILDS,
    applies,
    brings_keras_3,
    local_path,
    name_of,
    other_requirements,
    parse_named,
    satisfies,
    url_of,
)


def release_bounds(request: Request, holdings: Holdings) -> str:
    """All that the options say about the release, as one specifier."""
    lines = filter(None, map(parse_named, request.requirements + request.constraints))
    own = (line for line in lines if line.name in holdings.build_names)
    bounds = [str(line.specifier) for line in own if applies(line, holdings.platform, holdings.python)]
    return ",".join(filter(None, [request.tensorflow, *bounds, ">=2.16" if request.keras == 3 else ""]))


def unmet_lines(request: Request, release: str, holdings: Holdings) -> list[str]:
    """What has to be added beside this `release`."""
    lines = [*other_requirements(request.requirements, holdings.build_names), *_for_features(request, release)]
    limits = other_requirements(request.constraints, holdings.build_names)
    lines += [line for line in limits if name_of(line) in holdings.versions]
    if request.keras == 2 and not brings_keras_3(release) and KERAS_BUILDS.isdisjoint(holdings.provided):
        lines.append("keras<3")
    return [line for line in lines if not _is_met(line, holdings)]


def _for_features(request: Request, release: str) -> Iterator[str]:
    if request.tensorboard:
        yield "tensorboard"
    if (request.legacy_keras or request.keras == 2) and brings_keras_3(release):
        yield f"tf-keras=={minor_of(release)}.*"


def _is_met(line: str, holdings: Holdings) -> bool:
    wanted = parse_named(line)
    if wanted and not applies(wanted, holdings.platform, holdings.python):
        return True
    if wanted is None or wanted.url:
        return _is_locked_from(str(url_of(line)), holdings)
    declared = declaration(wanted.name, holdings)
    has_extras = wanted.extras <= (declared[1].extras if declared else set())
    return (
        has_extras and wanted.name in holdings.provided and satisfies(holdings.versions[wanted.name], wanted.specifier)
    )


def _is_locked_from(url: str, holdings: Holdings) -> bool:
    if holdings.files is None:
        return False
    project = holdings.files.project
    sources = [package.places for package in holdings.files.packages if package.name in holdings.provided]
    if path := local_path(url):
        place = os.path.relpath(os.path.realpath(path), project.root).replace(os.sep, "/")
        return project.folder == path.resolve() or any(place in source for source in sources)
    parts = re.split(r"@(?=[^/]*$)|#", without_login(url).removeprefix("git+"))[:2]  # the address and its revision
    return any(all(part.rpartition("=")[2] in " ".join(source) for part in parts) for source in sources)


def refuse_unwanted(names: Iterable[str], holdings: Holdings) -> None:
    """For --without and --no-tensorboard. A package that only another one needs stays, as in any install."""
    present = [name for name in map(name_of, names) if name in holdings.provided]
    if own := [name for name in present if holdings.files is None or declaration(name, holdings)]:
        message = f"{holdings.holder} has {', '.join(own)}, and tfsetup does not change its packages"
        raise NothingFits("packages-do-not-fit", message, removing("Remove it first", own, holdings))
