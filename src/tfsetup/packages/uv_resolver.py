"""One run of uv's resolver."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfsetup.model.plan import Plan
from tfsetup.model.request import Sources
from tfsetup.model.requirement import name_of
from tfsetup.packages.lock import LockEntry, parse_entries
from tfsetup.packages.ties import write_project
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_failures import UvFailure


@dataclass(frozen=True)
class UvResolver:
    uv: Uv
    scratch: Path
    target: Sequence[str | Path]  # uv's options for the Python and platform
    has_fresh_cache: bool = False  # uv has just read the index's pages, so `pylock` need not fetch them again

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
        limits, left_out = self._write("bounds.in", bounds), self._write("excluded.in", excluded)
        while True:
            waiting = self.uv.ties.keys() - {*map(name_of, roots + overrides), *excluded}
            replaced = self._write("overrides.in", [*overrides, *map(self._stand_in_for, sorted(waiting))])
            answer = self._write("resolved.txt", preferred)
            files = ["-c", limits.as_uri(), "--excludes", left_out.as_uri(), "--overrides", replaced.as_uri()]
            output = ["-o", str(answer), "--generate-hashes", "--no-header", "--no-annotate"]
            with self.uv.reading(roots) as wanted:
                arguments = [*wanted, *files, *output, *self.uv.index_options, *options]
                finished = self.uv.attempt("pip", "compile", *arguments, *self.target)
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
