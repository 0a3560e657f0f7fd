"""The format of routes.toml, and how its templates become the exact commands for one machine."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from tfsetup.model.base import Strict, Value, minor_of
from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Machine
from tfsetup.system.files import load_data
from tfsetup.system.templates import fill, placeholders_in

Module = Literal["open", "proprietary"]
Evidence = Literal["simulated", "reported", "unconfirmed"]
Fabric = Literal["none", "nvswitch", "nvlsm"]
FABRIC_LEVELS: tuple[Fabric, ...] = ("none", "nvswitch", "nvlsm")  # each includes the one before it
_KERNEL_RELEASE = re.compile(r"[0-9]+\.[0-9]+[A-Za-z0-9._+~-]{0,100}")
# As in 6.8.0-1015-aws, 6.1.0-40-cloud-amd64 and 6.12.48+deb13-cloud-amd64.
_FLAVOUR = re.compile(r"-([a-z].*)")
_NVIDIA_ARCH = {"x86_64": "x86_64", "aarch64": "sbsa"}
_FIRST_AMAZON_KERNEL = "6.1"


class Generation(Strict, frozen=True):
    capabilities: str
    cuda_major: int
    modules: tuple[Module, ...]  # the preferred one first
    last_branch: int | None = None


class Preference(Strict, frozen=True):
    pci_ids: tuple[str, ...]
    module: Module
    cloud: str | None = None
    options: str = ""


class VirtualGpu(Strict, frozen=True):
    pci_id: str
    cloud: str | None = None
    subsystems: tuple[tuple[str, str], ...] = ()  # inclusive ranges; none means any


class Route(Strict, frozen=True):
    name: str
    distros: tuple[str, ...]
    modules: dict[Module, str]
    evidence: Evidence
    steps: tuple[str, ...]
    branch: int | None = None  # None: the repository's newest
    capabilities: str = ""
    architectures: tuple[str, ...] = ("x86_64", "aarch64")
    signed: bool = False
    fabric: Fabric = "none"
    words: dict[str, str] = {}


class StepTemplate(Strict, frozen=True):
    title: str
    run: tuple[str, ...]
    when: tuple[str, ...] = ()
    otherwise: str | None = None
    fix: str | None = None


class Table(Strict, frozen=True):
    format: Literal[1]
    first_steps: tuple[str, ...]
    last_steps: tuple[str, ...]
    start_steps: tuple[str, ...]
    generations: tuple[Generation, ...]
    nvlsm_capabilities: str
    preferences: tuple[Preference, ...]
    virtual_gpus: tuple[VirtualGpu, ...]
    grid_advice: dict[str, str]
    words: dict[str, str]
    routes: tuple[Route, ...]
    first_kernels: dict[str, str]
    steps: dict[str, StepTemplate]

    @property
    def distros(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(distro for route in self.routes for distro in route.distros))


@functools.cache
def load_routes() -> Table:
    return load_data(Path(__file__).with_name("routes.toml"), Table)


class Step(Value, frozen=True):
    title: str
    commands: tuple[str, ...]  # lines of POSIX shell
    otherwise: str | None = None  # installs the newest kernel, if the running one's packages have left the mirror
    fix: str | None = None


def machine_words(machine: Machine, distro: str, table: Table) -> dict[str, str]:
    name, release = distro.split()
    return {
        "distro": name,
        "release": release,
        "release_digits": release.replace(".", ""),
        "nvidia_arch": _NVIDIA_ARCH[machine.arch],
        **_kernel_words(machine.kernel, distro, table),
    }


def _kernel_words(kernel: str | None, distro: str, table: Table) -> dict[str, str]:
    words = {
        "kernel": '"$(uname -r)"',
        "flavour": '''"$(uname -r | grep -o -e '-[a-z].*' | cut -c2-)"''',
        "kernel_package": '''"$(rpm -qf --qf '%{NAME}' "/boot/vmlinuz-$(uname -r)")"''',
    }
    if kernel is None:
        return words
    if not _KERNEL_RELEASE.fullmatch(kernel):
        raise BadInput("bad-kernel", f"`kernel` is not a kernel release: {kernel!r}", "Give what `uname -r` prints.")
    series = minor_of(kernel)
    words |= {"kernel": kernel, "kernel_package": "kernel" if series == _FIRST_AMAZON_KERNEL else f"kernel{series}"}
    if flavour := _FLAVOUR.search(kernel):
        is_enablement = flavour[1].startswith("generic") and table.first_kernels.get(distro, series) != series
        words["flavour"] = flavour[1] + (f"-hwe-{distro.split()[1]}" if is_enablement else "")
    return words


def _fill(template: str, words: Mapping[str, str]) -> str:
    """A word may hold other words."""
    return fill(template, {name: _fill(words[name], words) for name in placeholders_in(template)})


def _holds(condition: str, facts: set[str]) -> bool:
    return (condition.removeprefix("not ") in facts) != condition.startswith("not ")


def fill_steps(names: Iterable[str], table: Table, words: Mapping[str, str], facts: set[str]) -> tuple[Step, ...]:
    return tuple(
        Step(
            template.title,
            tuple(_fill(command, words) for command in template.run),
            template.otherwise and _fill(template.otherwise, words),
            template.fix,
        )
        for template in (table.steps[name] for name in names)
        if all(_holds(condition, facts) for condition in template.when)
    )
