"""Says how to free the large downloads of some plans, and nothing else in uv's cache."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from uv import find_uv_bin

from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.model.records import PlanRecord
from tfsetup.system.quoting import command_line


def free_cache_command(plans: Iterable[PlanRecord], cache: Path | str | None, in_use: Mapping[str, str]) -> str | None:
    """uv removes every version of a package that it is given. A venv keeps its own files all the same."""
    wheels: set[str] = set()
    has_conda_packages = False
    for plan in plans:
        large = {name: pin for name, pin in plan.packages.items() if name in plan.build_names} | stack_of(plan)
        unused = {name for name, pin in large.items() if in_use.get(name) != pin}
        conda = unused.intersection(plan.cuda.conda if plan.cuda else ())
        wheels |= unused - conda
        has_conda_packages = has_conda_packages or bool(conda)
    # `prune` removes the folders that are not uv's own, and no package that uv can still use.
    tasks = ([["clean", *sorted(wheels)]] if wheels else []) + ([["prune"]] if has_conda_packages else [])
    program, where = "uv" if shutil.which("uv") else find_uv_bin(), ["--cache-dir", str(cache)] if cache else []
    return " && ".join(command_line([program, "cache", *task, *where]) for task in tasks) or None
