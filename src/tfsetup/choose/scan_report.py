"""Tells the user what was read from the folder, and what has become of it."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tfsetup.choose.folder import Folder
from tfsetup.choose.inputs import Inputs
from tfsetup.model.errors import Command
from tfsetup.model.hints import Scan
from tfsetup.model.plan import Plan, Reason
from tfsetup.model.redact import redact
from tfsetup.model.requirement import in_short, name_of


def with_scan(plan: Plan, folder: Folder, inputs: Inputs) -> Plan:
    named = set(map(name_of, plan.requirements))
    added = (name_of(line) for line in folder.added_lines if folder.now(line))
    changed = [line for line in folder.written_lines if line in folder.loosened]
    scan = Scan(
        folder=str(folder.facts.folder),
        dependency_file=folder.file.name,
        added=tuple(name for name in added if name in named and name not in plan.packages),
        left_out=tuple(name for name in map(name_of, folder.left_out) if name not in plan.packages),
        unknown_imports=tuple(folder.needs.unknown_imports({*named, *plan.packages})),
        dropped=(*folder.file.unreadable, *map(redact, changed)),
        evidence=inputs.hints.evidence,
    )
    warnings = (
        *_changes(folder, changed),
        *filter(None, [folder.file.problem]),
        *folder.facts.notes,
        *folder.needs.obstacles(),
    )
    return replace(
        plan, scan=scan, reasons=(*plan.reasons, *_reasons(scan, folder, inputs)), warnings=plan.warnings + warnings
    )


def _reasons(scan: Scan, folder: Folder, inputs: Inputs) -> Iterator[Reason]:
    if scan.dependency_file:
        yield Reason("packages", f"The packages of {scan.dependency_file} are included.")
    if scan.added:
        yield Reason("packages", f"Added, since the code needs them: {', '.join(scan.added)}.")
    if scan.left_out:
        why = "they have no hashes" if folder.file.request.sources.hashes else "they are large, and for side scripts"
        venv = inputs.state.venv
        where = ("--venv", str(venv.root)) if venv and venv.root != Path.cwd() / ".venv" else ()
        add = Command("To add them", ("install", *scan.left_out, *where))
        yield Reason("packages", f"Imported and left out, since {why}: {', '.join(scan.left_out)}.", (add,))
    if scan.unknown_imports:
        unknown = in_short(scan.unknown_imports)
        yield Reason("packages", f"tfsetup does not know which packages these imports come from: {unknown}.")


def _changes(folder: Folder, changed: list[str]) -> Iterator[str]:
    """One sentence for each reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for line in folder.file.unreadable:
        groups.setdefault((f"Dropped from {folder.file.name}", "it is not a requirement"), []).append(line)
    for line in changed:
        what = f"{'Loosened in' if folder.now(line) else 'Dropped from'} {folder.file.name}"
        groups.setdefault((what, folder.loosened[line].reason), []).append(redact(line))
    for line in folder.added_lines:
        if not folder.now(line) and (reason := folder.loosened[line].reason):
            groups.setdefault(("Imported by the code, and not installed", reason), []).append(line)
    for (what, reason), lines in groups.items():
        yield f"{what}, as {reason}: {in_short(lines)}."
