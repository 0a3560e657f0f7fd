"""Runs a recipe's steps on Linux x86-64, through `tfsetup install` and on the stand-in driver."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from recipe_tools import Unfit
from recipe_tools.draft import with_cuda
from recipe_tools.ptx import check_ptx
from recipe_tools.steps import Step, needs_legacy_keras, python_of, served, usual_python
from recipe_tools.write import recipe_text
from tfsetup.accelerators.cuda.fit import matches
from tfsetup.model.machine import Gpu
from tfsetup.recipes.schema import Cuda, Recipe, Stack
from tfsetup.system import process

_STANDIN = Path(__file__).parents[2] / "tests" / "standin" / "run"
_TRIALS = Path(__file__).with_name("trials.py")
_ADD_ON_TRIALS = Path(__file__).with_name("add_on_trials.py")
_STANDIN_RUNTIMES = {11: "11.8", 12: "12.9"}
_SECONDS = 3600
_FAULT_SIGNS = {"xla-ptx-target": "does not support target", "gpu-without-vmm": "Virtual Memory Management"}


class Bench:
    """One recipe's venv, in `scratch`. A step changes it only as far as it must."""

    def __init__(self, recipe: Recipe, scratch: Path, cache: Path) -> None:
        self._recipe, self._scratch = recipe, scratch
        self._venv = scratch / "venv"
        self._python = usual_python(recipe)
        self._installed: Stack | str | None = None  # a stack, or the Python of a plain install for the CPU
        unwanted = ("CUDA_", "TF_", "XLA_", "STANDIN_", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        self._env["UV_CACHE_DIR"] = str(cache)

    @property
    def _cuda(self) -> Cuda:
        assert self._recipe.cuda
        return self._recipe.cuda

    def run(self, step: Step) -> str:
        """The version of the add-on that was used, or the number of PTX modules. Raises Unfit if the step fails."""
        if step.kind == "add-on":
            return self._use_add_on(step.subject, python_of(self._recipe, step))
        if step.kind == "cpu-build":
            self._install_for_cpu(step.subject)
        elif step.kind == "python":
            self._install_for_cpu(step.subject, "--no-verify")
            self._require(self._trial("training"))
        elif step.kind in ("tensorboard", "session"):
            if self._installed != self._python and not isinstance(self._installed, Stack):
                self._install_for_cpu(self._python, "--no-verify")
            self._require(self._trial(step.kind))
        elif step.kind == "full-build":
            self._install_stack(self._cuda.stacks[0])
        elif step.kind == "kernels":
            if not isinstance(self._installed, Stack):
                self._install_stack(self._cuda.stacks[0], "--no-verify")
            self._require(self._trial(step.kind, script=_STANDIN.with_name("gpu_kernels.py")))
        elif step.kind == "legacy-keras":
            self._install("--cpu", "--python", self._python, "--legacy-keras", "--no-verify")
            self._require(self._trial(step.kind))
        else:
            return self._try_stack(step, next(stack for stack in self._cuda.stacks if stack.name == step.stack))
        return ""

    def verify_with(self, pins: Sequence[str], python: str) -> None:
        """They are asked for as a user would, in a new venv. Raises Unfit if verification fails."""
        shutil.rmtree(self._venv, ignore_errors=True)
        self._install("--cpu", "--python", python, "--no-retry", *pins)

    def _use_add_on(self, name: str, python: str) -> str:
        """Alone, as a user would ask for it, and with --legacy-keras where the recipe hints at that."""
        options = ["--legacy-keras"] if needs_legacy_keras(self._recipe, name) else []
        plan = self._install("--cpu", "--python", python, "--with", name, "--no-verify", *options)["plan"]
        if plan["waived_limits"]:
            raise Unfit("\n".join(["it resolved only outside the recipe's limits", *plan["warnings"]]))
        done = self._trial(name, script=_ADD_ON_TRIALS)
        self._require(done)
        return done.stdout.split()[-1]

    def _try_stack(self, step: Step, stack: Stack) -> str:
        if self._installed != stack:
            self._install_stack(stack, "--no-verify")
        if step.kind == "ptx":
            return str(check_ptx(self._venv, step.subject.split(", ")))
        if step.kind in ("libraries", "cudnn"):
            self._require(self._trial(step.kind, [_STANDIN], STANDIN_CC=served(self._cuda, stack)[-1]))
        elif step.kind == "xla":
            self._require(self._compile(step.subject))
        else:
            fault = next(fault for fault in self._cuda.faults if fault.code == step.subject)
            affected = [
                capability
                for capability in stack.capabilities
                if matches(Gpu(compute_capability=capability), fault.gpus)
            ]
            done = self._compile(affected[0], vmm=not fault.without_vmm)
            if done.ok or _FAULT_SIGNS.get(fault.code, "") not in done.stderr:
                raise Unfit(f"the fault did not show on {affected[0]}:\n{done.stderr[-2000:]}")
        return ""

    def _install_for_cpu(self, python: str, *options: str) -> None:
        shutil.rmtree(self._venv, ignore_errors=True)
        self._install("--cpu", "--python", python, "--tensorboard", *options)
        self._installed = python

    def _install_stack(self, stack: Stack, *options: str) -> None:
        """The planner takes the first stack that fits, so it is given the recipe with only this one.

        It is installed for its latest GPU, which gets the release's patch if it has one.
        """
        folder = self._scratch / "recipes"
        folder.mkdir(exist_ok=True)
        narrowed = with_cuda(self._recipe, replace(self._cuda, stacks=(stack,)))
        (folder / "recipe.toml").write_text(recipe_text(narrowed))
        gpu = ["--gpu", "--assume-gpu", served(self._cuda, stack)[-1], "--recipes", str(folder)]
        outcome = self._install(*gpu, "--python", self._python, "--tensorboard", *options)
        if not stack.packages.items() <= outcome["plan"]["packages"].items():
            raise Unfit(f"the planner did not take {stack.name}")
        self._installed = stack

    def _install(self, *options: str) -> Any:
        """Nothing that an earlier step asked for stays in the venv."""
        self._installed = None
        command = [sys.executable, "-m", "tfsetup", "install", "--json", "--reset-options", "--upgrade"]
        command += ["--tf", self._recipe.version, "--venv", str(self._venv), *options]
        done = process.run(command, timeout=_SECONDS, env=self._env, cwd=self._scratch)
        self._require(done)
        outcome = json.loads(done.stdout)
        if "--no-verify" not in options and not (outcome["verify"] and outcome["verify"]["ok"]):
            raise Unfit("the install was not verified")
        return outcome

    def _compile(self, capabilities: str, *, vmm: bool = True) -> process.Finished:
        return self._trial(
            "xla",
            [_STANDIN, "--open"],
            CAPABILITIES=capabilities,
            STANDIN_CUDNN=self._cuda.cudnn.partition(".")[0],
            STANDIN_RUNTIME=_STANDIN_RUNTIMES[self._cuda.major],
            STANDIN_VMM=str(int(vmm)),
        )

    def _trial(
        self, name: str, wrapper: Sequence[str | Path] = (), script: Path = _TRIALS, **variables: str
    ) -> process.Finished:
        command = [*wrapper, self._venv / "bin" / "python", "-I", script, name]
        return process.run(command, timeout=_SECONDS, env=self._env | variables, cwd=self._scratch)

    @staticmethod
    def _require(done: process.Finished) -> None:
        if not done.ok:
            raise Unfit(f"it {done.ending}:\n{done.stdout[-1500:]}{done.stderr[-3000:]}")
