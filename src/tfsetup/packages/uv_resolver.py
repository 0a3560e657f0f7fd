"""One run of uv's resolver."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfsetup.model.requirement import name_of
from tfsetup.packages.lock import LockEntry, parse_entries
from tfsetup.packages.ties import write_project
from tfsetup.packages.uv import Uv
from tfsetup.packages.uv_failures import names_in
from tfsetup.system.process import Finished


@dataclass(frozen=True)
class UvResolver:
    uv: Uv
    scratch: Path
    target: Sequence[str | Path]  # uv's options for the Python and platform

    def run(
        self,
        roots: Iterable[str],
        options: Sequence[str],
        *,
        bounds: Iterable[str] = (),
        excluded: Iterable[str] = (),
        preferred: Iterable[str] = (),
        overrides: Iterable[str] = (),
    ) -> Finished:
        """uv keeps the versions in an existing output file wherever it can, so `preferred` goes there.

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
            if not waiting:
                return finished
            mentioned = {entry.name for entry in self.entries()} if finished.ok else names_in(finished.stderr)
            if not (needed := waiting & mentioned):
                return finished
            roots += sorted(needed)

    def _stand_in_for(self, name: str) -> str:
        return f"{name} @ {write_project(self.scratch / 'tied' / name, name, [], {}).parent.as_uri()}"

    def entries(self) -> tuple[LockEntry, ...]:
        """The answer of the last run, which succeeded."""
        return parse_entries((self.scratch / "resolved.txt").read_text("utf-8"), "uv's resolution")

    def pylock(self, requirements: Iterable[str], options: Sequence[str] = ()) -> bytes:
        """The files that the target can install for these requirements."""
        answer = self.scratch / "pylock.toml"
        answer.unlink(missing_ok=True)
        with self.uv.reading(requirements) as wanted:
            self.uv.run("pip", "compile", *wanted, "-o", answer, *self.uv.index_options, *options, *self.target)
        content = answer.read_bytes()
        answer.unlink()  # its URLs may hold tokens
        return content

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        (self.scratch / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return self.scratch / name
