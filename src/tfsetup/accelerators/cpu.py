"""The CPU."""

from tfsetup.accelerators.base import Accelerator, Fit, Hosts
from tfsetup.accelerators.planner_input import PlannerInput
from tfsetup.model.plan import Obstacle
from tfsetup.recipes.schema import Build


class Cpu(Accelerator):
    backend = "cpu"
    label = "the CPU"
    device_kind = "CPU"
    usable_builds = ("cpu", "cuda")
    without_build = Obstacle("no-wheel", "has no build for the CPU")
    check_variables = {"CUDA_VISIBLE_DEVICES": "-1"}

    def fit(self, build: Build, release: str, hosts: Hosts, inputs: PlannerInput) -> Fit:
        return Fit(variables=self.check_variables if inputs.request.target == "cpu" else {})
