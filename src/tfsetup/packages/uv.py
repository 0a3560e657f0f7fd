"""Runs uv and its resolver, with the user's index settings and nothing from a nearby project."""

import contextlib
import dataclasses
import functools
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli
from uv import find_uv_bin

from tfsetup.model.plan import Plan
from tfsetup.model.progress import Progress
from tfsetup.model.redact import concealed, expanded, without_login
from tfsetup.model.request import Sources, Tie
from tfsetup.model.requirement import holds_on, local_path, name_of, url_of
from tfsetup.packages.indexes import PUBLIC_INDEX, IndexSettings
from tfsetup.packages.lock import LockEntry, parse_entries
from tfsetup.packages.ties import tie_files, write_project
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.system import process

# A stall ends much sooner, through uv's own limit on each read.
TIME_LIMIT = 12 * 3600
_PAUSES_BETWEEN_TRIES = (0.5, 2)
_WOULD_MISLEAD_UV = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "RUST_LOG", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_COMPILE_BYTECODE", "UV_NO_VERIFY_HASHES", "UV_REQUIRE_HASHES", "UV_OVERRIDE", "UV_NO_CACHE"),
    *("UV_VENV_CLEAR", "UV_VENV_SEED", "UV_VENV_RELOCATABLE", "UV_WORKING_DIR", "UV_PROJECT", "UV_RESOLUTION"),
    *("UV_INDEX_URL", "UV_CONFIG_FILE", "UV_NO_CONFIG", "UV_NO_PROGRESS", "UV_TORCH_BACKEND"),
)
_NO_ANSWER = ("network-failed", "network-stalled", "index-unavailable", "tls-untrusted")
# Finding that out takes uv many seconds, so it holds for the rest of the process.
_unreachable: set[str] = set()


@dataclass(frozen=True)
class Uv:
    indexes: IndexSettings
    cache_dir: Path | None = None  # None: uv's own
    progress: Progress = field(default_factory=Progress)
    ties: Mapping[str, Tie] = field(default_factory=dict)  # by package

    @property
    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name not in _WOULD_MISLEAD_UV}
        env |= self.indexes.uv_environment | {"NO_COLOR": "1", "UV_NO_WRAP": "1"}
        if self.cache_dir:
            env["UV_CACHE_DIR"] = str(self.cache_dir)
        if env.get("UV_LINK_MODE") == "symlink":
            del env["UV_LINK_MODE"]  # the venv has to outlive the cache
        for name, separator in (("UV_EXTRA_INDEX_URL", " "), ("UV_FIND_LINKS", ",")):
            if name in env:
                env[name] = separator.join(url for url in env[name].split(separator) if url not in _unreachable)
        return env

    def with_sources(self, sources: Sources, plan: Plan) -> "Uv":
        """For the user's own packages. A bundle's folder stays the only source."""
        if "UV_OFFLINE" in self.indexes.uv_environment:
            return self
        ties = {tie.package: tie for tie in sources.ties[::-1] if holds_on(tie.marker, plan.platform, plan.python)}
        return dataclasses.replace(self, indexes=self.indexes.with_sources(sources, plan.packages), ties=ties)

    @contextlib.contextmanager
    def reading(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Files for uv that hold these requirements. They may hold credentials too, so they last for one run."""
        lines = [self._readable(line) for line in lines]
        with tempfile.TemporaryDirectory(prefix="tfsetup-") as folder:
            listing = Path(folder, "requirements.txt")
            listing.write_text("".join(f"{line}\n" for line in lines), "utf-8")
            requirements = [line.partition(" \\\n")[0] for line in lines]  # without their hashes
            ties = tie_files(requirements, self.ties, self.indexes.index_url or PUBLIC_INDEX, Path(folder, "ties"))
            yield [path.as_uri() for path in (listing, *ties)]

    def _readable(self, line: str) -> str:
        """uv fills in variables itself, and writes them back as they were. But it passes over one that is not set."""
        expanded(line)
        unnamed = re.match(r"(-e )?(file:\S*%23[^\s\[]*)(\[\S*\])?(.*)", line, re.S)
        path = unnamed and local_path(unnamed[2])
        if unnamed is None or path is None:
            return line
        # uv cuts a path at a `#` unless the line names its package. Only from within that folder can it tell the name.
        folder, target = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
        with self.reading([target]) as [listing]:
            options = ["--no-deps", "--format=pylock.toml", "--python", sys.executable, *self.index_options]
            pylock = self.run("pip", "compile", listing, "--directory", folder, *options).stdout
        name = tomli.loads(pylock)["packages"][0]["name"]
        return f"{unnamed[1] or ''}{name}{unnamed[3] or ''} @ {unnamed[2]}{unnamed[4]}"

    @property
    def index_options(self) -> list[str]:
        return ["--no-index"] if self.indexes.no_index else []

    def command(self, *arguments: str | Path) -> process.Arguments:
        return [find_uv_bin(), "--color", "never", *arguments]

    def attempt(self, *arguments: str | Path, on_line: Callable[[str], None] | None = None) -> process.Finished:
        """Run uv until it succeeds or trying again is pointless."""
        pauses = list(_PAUSES_BETWEEN_TRIES)
        refresh: list[str] = []
        certificates: dict[str, str] = {}
        while True:
            env = self.environment | certificates
            finished = process.run(self.command(*arguments, *refresh), env=env, timeout=TIME_LIMIT, on_stderr=on_line)
            if finished.ok:
                return finished
            finished = dataclasses.replace(finished, stderr=concealed(finished.stderr))
            failure = UvFailure(finished)
            cause = failure.cause
            if "UV_OFFLINE" in env:
                return finished
            if cause.code == "tls-untrusted" and "UV_SYSTEM_CERTS" not in env:
                certificates["UV_SYSTEM_CERTS"] = "1"  # a company's authority is often in the system's store only
                continue
            if cause.code in _NO_ANSWER and self._skip_failed_index(failure):
                continue
            if not (cause.worth_retrying and pauses):
                return finished
            # Otherwise uv would find the bad copy in its cache again.
            refresh += [f"--refresh-package={name}" for name in failure.packages_with_wrong_hashes]
            self.progress.detail(f"{cause.summary}; trying again")
            time.sleep(pauses.pop(0))

    def _skip_failed_index(self, failure: UvFailure) -> bool:
        """pip skips an extra index that does not answer, and uv stops. tfsetup follows pip."""
        for url, origin in self.indexes.skippable.items():
            address = without_login(concealed(url)).rstrip("/")
            if url not in _unreachable and failure.is_about_index(address):
                _unreachable.add(url)
                self.progress.warn(f"The extra index {address} does not answer, and is left out. It is in {origin}.")
                return True
        return False

    def run(self, *arguments: str | Path, on_line: Callable[[str], None] | None = None) -> process.Finished:
        finished = self.attempt(*arguments, on_line=on_line)
        if not finished.ok:
            raise UvFailure(finished).error()
        return finished

    def would_download(self, *arguments: str | Path) -> bool:
        """Whether an install needs files that are not in the cache."""
        finished = self.attempt(*arguments, "--dry-run", "--offline")
        return not finished.ok or "Would download" in finished.stderr

    def offline(self) -> "Uv":
        return dataclasses.replace(self, indexes=self.indexes.with_uv_environment({"UV_OFFLINE": "1"}))

    def find_cache(self) -> Path:
        named = self.environment.get("UV_CACHE_DIR")
        return Path(named or self.run("cache", "dir").stdout.strip()).absolute()


@dataclass(frozen=True)
class UvResolver:
    uv: Uv
    scratch: Path
    target: Sequence[str | Path]  # uv's options for the Python and platform
    has_fresh_cache: bool = False  # uv has just read the index's pages, so `pylock` need not fetch them again
    expects_conflicts: bool = False

    def compile(
        self,
        roots: Iterable[str],
        options: Sequence[str],
        *,
        bounds: Iterable[str] = (),
        excluded: Iterable[str] = (),
        preferred: Iterable[str] = (),
        overrides: Iterable[str] = (),
    ) -> tuple[LockEntry, ...] | UvFailure:
        """A conflict or a failed build is returned. Any other failure is raised.

        uv keeps the versions in an existing output file wherever it can, so `preferred` goes there.

        uv ties only the packages that are asked for directly. So an empty project stands in for each other tied
        package, and one that turns out to be needed is asked for in the next run.
        """
        roots, excluded, overrides, preferred = list(roots), list(excluded), list(overrides), list(preferred)
        is_repeat = self.expects_conflicts and (self.scratch / "resolved.txt").exists()
        limits, left_out = self._write("bounds.in", bounds), self._write("excluded.in", excluded)
        while True:
            waiting = self.uv.ties.keys() - {*map(name_of, roots + overrides), *excluded}
            replaced = self._write("overrides.in", [*overrides, *map(self._stand_in_for, sorted(waiting))])
            answer = self.scratch / "resolved.txt"
            files = ["-c", limits.as_uri(), "--excludes", left_out.as_uri(), "--overrides", replaced.as_uri()]
            output = ["-o", str(answer), "--generate-hashes", "--no-header", "--no-annotate"]
            arguments = [*files, *output, *self.uv.index_options, *options, *self.target]
            attempt = functools.partial(self._attempt, arguments, preferred)
            finished = (is_repeat and self._fail_early(attempt, roots)) or attempt(self.uv, roots)
            if finished.ok:
                entries = parse_entries(answer.read_text("utf-8"), "uv's resolution")
                needed = waiting & {entry.name for entry in entries}
                if not needed:
                    return entries
            else:
                failure = UvFailure(finished)
                needed = set(filter(failure.mentions, waiting))
                if not needed and (failure.has_no_solution or failure.failed_build):
                    return failure
                if not needed:
                    raise failure.error()
            roots += sorted(needed)

    def _attempt(self, arguments: list[str | Path], preferred: list[str], uv: Uv, roots: list[str]) -> process.Finished:
        self._write("resolved.txt", preferred)
        with uv.reading(roots) as wanted:
            return uv.attempt("pip", "compile", *wanted, *arguments)

    def _fail_early(
        self, attempt: Callable[[Uv, list[str]], process.Finished], roots: list[str]
    ) -> process.Finished | None:
        """Many mirrors let no page be cached, so a long file takes ten seconds for each fault.

        The cache names the suspects. It proves nothing, since it may lack pages, so the index is asked about those.
        """
        cached = attempt(self.uv.offline(), roots)
        if cached.ok:
            return None
        guess = UvFailure(cached)
        # A package with a source of its own must never be looked for on the index.
        kept = {*guess.culprits, *self.uv.ties}
        finished = attempt(self.uv, [line for line in roots if url_of(line) or name_of(line) in kept])
        if finished.ok:
            return None
        failure = UvFailure(finished)
        is_proven = failure.failed_build == guess.failed_build if failure.failed_build else failure.has_no_solution
        return finished if is_proven else None

    def with_sources(self, sources: Sources, plan: Plan) -> "UvResolver":
        return dataclasses.replace(self, uv=self.uv.with_sources(sources, plan))

    def _stand_in_for(self, name: str) -> str:
        return f"{name} @ {write_project(self.scratch / 'tied' / name, name, [], {}).parent.as_uri()}"

    def pylock(self, requirements: Iterable[str], options: Sequence[str] = ()) -> bytes:
        """The files that the target can install for these requirements."""
        answer = self.scratch / "pylock.toml"
        answer.unlink(missing_ok=True)
        with self.uv.reading(requirements) as wanted:
            arguments = ["pip", "compile", *wanted, "-o", str(answer), *self.uv.index_options, *options, *self.target]
            if not (self.has_fresh_cache and self.uv.offline().attempt(*arguments).ok):
                self.uv.run(*arguments)
        content = answer.read_bytes()
        answer.unlink()  # its URLs may hold tokens
        return content

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        (self.scratch / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return self.scratch / name
