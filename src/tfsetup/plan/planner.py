"""Chooses the accelerator, and then the newest release that fits it."""

import dataclasses
from collections.abc import Sequence

from tfsetup.accelerators.base import Accelerator, GpuHost, Hosts
from tfsetup.accelerators.cuda.windows import WSL2_STEPS
from tfsetup.accelerators.known import CPU, CUDA, gpu_accelerator
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.fixes import Command, RetryWith, Step, fix_text
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Attempt, Plan, Unresolved
from tfsetup.model.request import Request
from tfsetup.model.requirement import name_of
from tfsetup.plan.assemble import assemble
from tfsetup.plan.candidates import assess_all, best
from tfsetup.plan.refusal import SEE_THE_RECIPES, NoReleaseFits, refuse
from tfsetup.plan.requirements import is_old
from tfsetup.plan.scope import ExistingVenv, MissingPython, Scope
from tfsetup.plan.unqualified import with_unmet_release
from tfsetup.recipes.schema import Recipes

USE_THE_CPU = RetryWith("Or use the CPU", ("--cpu",), without=("--gpu", "--assume-gpu", "--assume-driver", "--devices"))
_NONE_FOR_WINDOWS = "TensorFlow has had no GPU build for native Windows since 2.10"
_CURABLE_ON_WINDOWS = ("driver-too-old", "no-python", "no-wheel", "requirements-clash")
_USE_WSL2 = f"For the GPU with the newest release, use WSL2:\n{WSL2_STEPS}"


def make_plan(
    machines: Sequence[Machine],
    request: Request,
    recipes: Recipes,
    *,
    described: bool = False,
    venv: ExistingVenv | None = None,
    missing_python: MissingPython = "download",
    failed: tuple[Attempt, ...] = (),
    unresolved: tuple[Unresolved, ...] = (),
    newer_patches: tuple[str, ...] = (),
) -> Plan:
    """One plan that serves all `machines`, or NothingFits. `request.python` must be a version, not a path."""
    if len(platforms := sorted({machine.platform for machine in machines})) > 1:
        raise NothingFits(
            "machines-differ", f"no one plan serves {' and '.join(platforms)}", "Plan each platform by itself."
        )
    venv = venv or ExistingVenv()
    scope = Scope(
        tuple(machines), request, recipes, described, venv, missing_python, unresolved, newer_patches, failed=failed
    )
    scope = with_unmet_release(scope)
    gpu = CUDA if request.assume_gpus else gpu_accelerator(machines[0])
    if request.target == "cpu":
        return _plan_for(scope, CPU, (), "The CPU was asked for.")
    if request.target == "gpu" or request.settings.devices or request.assume_gpus:
        return _plan_for_demanded_gpu(scope, gpu)
    if "tensorflow-cpu" in map(name_of, request.requirements):
        return _plan_for(scope, CPU, (), "The CPU is used because the requirements name tensorflow-cpu.")
    if not gpu.is_default:
        why = "The CPU is used. --gpu selects Metal, which needs an older release and has returned wrong values."
        return _plan_for(scope, CPU, (), why)
    if _is_windows_with_gpu(scope):
        return _plan_for_windows(scope, gpu)
    return _plan_for_either(scope, gpu)


def _plan_for_either(scope: Scope, gpu: Accelerator) -> Plan:
    """The GPU, unless it would take an old release that nothing else asks for."""
    try:
        plan = _plan_for_gpu(scope, gpu, demanded=False)
    except NothingFits as refusal:
        on_cpu = _plan_for(scope, CPU, (), _explain_fallback(refusal, scope))
        if refusal.code == "requirements-clash":  # the GPU is never given up for a package
            refusal.steps.append(USE_THE_CPU)
            raise
        return on_cpu
    newest = best(assess_all(scope, CPU, ()), scope) if is_old(plan.tensorflow) else None
    if newest is None or is_old(newest.version):
        return plan
    why = "The CPU is used because only old releases can use this GPU."
    return _plan_for(scope, CPU, (), fix_text([why, _with_gpu(plan)]))


def _is_windows_with_gpu(scope: Scope) -> bool:
    return scope.machines[0].os == "windows" and any(machine.nvidia_gpus for machine in scope.machines)


def _plan_for_windows(scope: Scope, gpu: Accelerator) -> Plan:
    """The release that the CPU would get, and the GPU only if that release can use it."""
    newest = best(assess_all(scope, CPU, ()), scope)
    why = f"The CPU is used because {_NONE_FOR_WINDOWS}."
    steps: list[Step]
    try:
        plan = _plan_for_gpu(scope, gpu, demanded=False)
    except NothingFits as refusal:
        steps = [_explain_fallback(refusal, scope) if newest and is_old(newest.version) else why]
    else:
        if newest is None or newest.recipe.minor == minor_of(plan.tensorflow):
            return plan
        steps = [why, _with_gpu(plan)]
    return _plan_for(scope, CPU, (), fix_text([*steps, _USE_WSL2]))


def _with_gpu(plan: Plan) -> Command:
    """It names the release and the Python, since the venv would otherwise keep those that it is about to get."""
    release = minor_of(plan.tensorflow)
    options = ("--gpu", "--tf", release, "--python", plan.python)
    return Command(f"For the GPU with TensorFlow {release}", ("install", *options))


def _plan_for(scope: Scope, accelerator: Accelerator, hosts: Hosts, why: str) -> Plan:
    candidates = assess_all(scope, accelerator, hosts)
    chosen = best(candidates, scope)
    if chosen is None:
        raise refuse(candidates, scope, accelerator, hosts)
    return assemble(chosen, candidates, scope, accelerator, why)


def _plan_for_demanded_gpu(scope: Scope, gpu: Accelerator) -> Plan:
    try:
        return _plan_for_gpu(scope, gpu, demanded=True)
    except NothingFits as refusal:
        if scope.machines[0].os == "windows" and isinstance(refusal, NoReleaseFits):
            _add_way_to_wsl2(refusal)
        if refusal.code != "no-such-device" and best(assess_all(scope, CPU, ()), scope):
            refusal.steps.append(USE_THE_CPU)
        refusal.steps = refusal.steps or [SEE_THE_RECIPES]
        raise


def _add_way_to_wsl2(refusal: NothingFits) -> None:
    if refusal.code not in _CURABLE_ON_WINDOWS:
        refusal.code = "native-windows-no-gpu"
        refusal.message += f"\n{_NONE_FOR_WINDOWS}."
    refusal.steps.append(_USE_WSL2)


def _plan_for_gpu(scope: Scope, gpu: Accelerator, *, demanded: bool) -> Plan:
    hosts = tuple(_with_deciding_gpu(host, scope, gpu, demanded=demanded) for host in gpu.find_hosts(scope))
    return _plan_for(scope, gpu, hosts, gpu.explain_choice(hosts, scope))


def _with_deciding_gpu(host: GpuHost, scope: Scope, gpu: Accelerator, *, demanded: bool) -> GpuHost:
    """The most capable GPU decides, unless no release can serve it.

    Under --gpu, one that only lacks a newer driver still decides: the error is more use than a lesser GPU.
    """
    if not host.optional:
        return host
    ranked = host.required + host.optional
    for index in ranked:
        others = tuple(other for other in ranked if other != index)
        trial = dataclasses.replace(host, required=(index,), optional=others)
        judged = dataclasses.replace(trial, driver=None, driver_obstacle=None) if demanded else trial
        if best(assess_all(scope, gpu, (judged,)), scope):
            return trial
    return host


def _explain_fallback(refusal: NothingFits, scope: Scope) -> str:
    is_ordinary = refusal.code == "no-gpu" and not scope.machines[0].slurm_login
    advice = "" if is_ordinary else refusal.fix
    lines = [f"The CPU is used because {refusal.summary.rstrip('.')}.", refusal.details, advice]
    return "\n".join(filter(None, lines))
