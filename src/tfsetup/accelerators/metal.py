"""Apple silicon's GPU, through Apple's plugin."""

from collections.abc import Collection
from pathlib import Path

from tfsetup.accelerators.base import Accelerator, Hosts
from tfsetup.accelerators.planner_input import PlannerInput
from tfsetup.model.errors import NothingFits
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Obstacle
from tfsetup.model.plan_record import PlanRecord

PLATFORM = "macos-aarch64"
PLUGIN = "tensorflow-metal"


class Metal(Accelerator):
    backend = "metal"
    label = "the GPU (Metal)"
    usable_builds = ("metal",)
    without_build = Obstacle("metal-plugin-mismatch", "has no working Metal plugin")
    is_default = False
    unsupported_checks = ("inverse", "fft", "xla", "jit-kernels", "sparse", "mixed-precision")

    def is_present(self, machine: Machine) -> bool:
        return machine.platform == PLATFORM

    def find_hosts(self, inputs: PlannerInput) -> Hosts:
        if inputs.request.settings.devices not in (None, ("all",), ("0",)):
            raise NothingFits("no-such-device", "Apple silicon has one GPU", "Use --gpu without --devices.")
        return ()

    def explain_choice(self, hosts: Hosts, inputs: PlannerInput) -> str:
        return "The Apple GPU is used through the Metal plugin."

    def goal(self, hosts: Hosts) -> str:
        return "use the Apple GPU"

    def needs_package(self, name: str) -> bool:
        return name in ("tensorflow", PLUGIN)

    def is_set_up_in(self, names: Collection[str]) -> bool:
        return PLUGIN in names

    def hook_config(self, site_packages: Path, wheels: Path, plan: PlanRecord) -> dict[str, object]:
        return {"metal": True}
