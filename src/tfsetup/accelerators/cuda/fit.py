"""The rules on drivers, GPU code and known faults, and the choice of a CUDA stack."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tfsetup.accelerators.base import Fit, GpuHost, Hosts, PlannerInput, glibc_obstacle
from tfsetup.accelerators.cuda.devices import as_cuda_knows_them
from tfsetup.accelerators.cuda.hosts import DriverFloor, driver_floor, notes_on_machines
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.codes import stored_code
from tfsetup.model.machine import Gpu, gpu_name
from tfsetup.model.plan import CudaStack, Obstacle, Reason
from tfsetup.model.request import CUDA_HOME, device_environment
from tfsetup.model.requirement import satisfies
from tfsetup.recipes.gpus import gpu_table
from tfsetup.recipes.schema import Cuda, DriverTable, Fault, Limit, Ptx, Stack


@dataclass
class _StackTrial:
    """The result of checking one stack against every host."""

    stack: Stack
    has_trained: bool
    obstacles: list[Obstacle] = field(default_factory=list)
    served: list[Gpu] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)  # a sentence for each GPU that has to be hidden
    floors: list[str] = field(default_factory=list)
    visible_lists: set[tuple[int, ...]] = field(default_factory=set)  # for each host; empty where none is hidden


def matches(gpu: Gpu, specifier: str) -> bool:
    return not specifier or satisfies(gpu.compute_capability or "0", specifier)


def fit_stack(cuda: Cuda, release: str, hosts: Hosts, inputs: PlannerInput) -> Fit:
    """The stack that serves the most GPUs. Among those, one that has trained on such GPUs, or else the first."""
    drivers = inputs.recipes.drivers
    trials = [_try_stack(cuda, stack, hosts, inputs) for stack in cuda.stacks]
    failed = {each.stack: each for each in inputs.rejections if minor_of(each.tensorflow or "") == minor_of(release)}
    for trial in trials:
        if rejection := failed.get(trial.stack.name):
            trial.obstacles.insert(0, Obstacle(rejection.code, rejection.reason))
    trial = min(trials, key=lambda tried: (len(set(tried.obstacles)), len(tried.hidden), not tried.has_trained))
    stack, minimum_driver = trial.stack, max(trial.floors, key=numbers)
    patchable = (fault for fault in cuda.faults if fault.ptx_patch)
    patched = [fault for fault in patchable if any(matches(gpu, fault.gpus) for gpu in trial.served)]
    names = ", ".join(dict.fromkeys(map(gpu_name, trial.served)))
    notes = [f"Driver {minimum_driver} or later is assumed."] if any(host.driver is None for host in hosts) else []
    notes += [*trial.hidden, *notes_on_machines(inputs)]
    return Fit(
        obstacles=tuple(dict.fromkeys(trial.obstacles)),
        limits=tuple(limit for limit in cuda.limits if binds(limit, trial.served)),
        stack=CudaStack(
            name=stack.name,
            major=cuda.major,
            minimum_driver=minimum_driver,
            ptxas_on_path=cuda.ptxas_on_path,
            download_bytes=stack.download_bytes,
            packages=stack.packages,
            conda=stack.conda,
            aliases=cuda.aliases,
            capabilities=tuple(served_by(cuda, stack, drivers, may_patch=bool(patched))),
            ptx_patch=patched[0].ptx_patch if patched else {},
        ),
        gpus=tuple(trial.served),
        variables=_variables(trial, cuda, inputs),
        reasons=(
            Reason("stack", f"The stack {stack.name} is the first choice for: {names}."),
            *(Reason("device", note) for note in notes),
        ),
        has_trained=trial.has_trained,
        patched_faults=tuple(map(_as_obstacle, patched)),
    )


def _has_trained(stack: Stack, hosts: Hosts, drivers: DriverTable) -> bool:
    """Whether each GPU that has to be served is like one that the stack has trained on."""

    def group(capability: str | None) -> int:
        return sum(numbers(capability or "0") >= numbers(split) for split in drivers.evidence_splits)

    seen = {group(capability) for source in stack.sources if source.kind == "trained" for capability in source.gpus}
    return all(group(host.gpus[index].compute_capability) in seen for host in hosts for index in host.required)


def binds(limit: Limit, gpus: Iterable[Gpu]) -> bool:
    return not limit.gpus or any(matches(gpu, limit.gpus) for gpu in gpus)


def _try_stack(cuda: Cuda, stack: Stack, hosts: Hosts, inputs: PlannerInput) -> _StackTrial:
    trial = _StackTrial(stack, _has_trained(stack, hosts, inputs.recipes.drivers))
    trial.obstacles += filter(None, (host.driver_obstacle for host in hosts))
    trial.obstacles += filter(None, (glibc_obstacle(machine, stack.min_glibc) for machine in inputs.machines))
    for host in hosts:
        _try_host(trial, cuda, host, inputs.recipes.drivers)
    if len(trial.visible_lists) > 1:
        trial.visible_lists = {()}
        trial.obstacles.append(Obstacle("gpus-differ", "would have to hide different GPUs on different machines"))
    return trial


def _try_host(trial: _StackTrial, cuda: Cuda, host: GpuHost, drivers: DriverTable) -> None:
    usable = list(host.required)
    for index in host.required:
        trial.obstacles += _gpu_obstacles(cuda, trial.stack, host.gpus[index], host, drivers)
    for index in host.optional:
        gpu = host.gpus[index]
        if against := _gpu_obstacles(cuda, trial.stack, gpu, host, drivers):
            trial.hidden.append(f"GPU {index} ({gpu_name(gpu)}) is hidden: this release {against[0].reason}.")
        else:
            usable.append(index)
    usable.sort()
    trial.visible_lists.add(tuple(usable) if len(usable) < len(host.required + host.optional) else ())
    trial.served += [host.gpus[index] for index in usable]
    trial.floors += [_floor(cuda, host.gpus[index], host, drivers).version for index in usable]


def _variables(trial: _StackTrial, cuda: Cuda, inputs: PlannerInput) -> dict[str, str]:
    [visible] = trial.visible_lists
    devices = inputs.request.settings.devices or tuple(map(str, visible))
    if len(inputs.machines) == 1 and not inputs.request.assume_gpus:
        devices = as_cuda_knows_them(devices, inputs.machines[0].nvidia_gpus)
    variables = {"CUDA_HOME": CUDA_HOME} | device_environment(devices)
    cache = inputs.recipes.drivers.jit_cache
    for capability in filter(None, (gpu.compute_capability for gpu in trial.served)):
        if numbers(capability) >= numbers(cache.from_capability) or not _has_machine_code(cuda, capability):
            variables["CUDA_CACHE_MAXSIZE"] = str(cache.bytes)
    return variables


def served_by(cuda: Cuda, stack: Stack, drivers: DriverTable, *, may_patch: bool = True) -> list[str]:
    """The capabilities of known GPUs for which the planner accepts this stack, given a new enough driver."""
    barred = [] if may_patch else [fault.gpus for fault in cuda.faults if fault.ptx_patch]
    return [
        capability
        for capability in sorted(gpu_table().capabilities, key=numbers)
        if not _gpu_obstacles(cuda, stack, Gpu(compute_capability=capability), GpuHost((), ()), drivers)
        and not any(satisfies(capability, gpus) for gpus in barred)
    ]


def _as_obstacle(fault: Fault) -> Obstacle:
    return Obstacle(stored_code(fault.code), f"has a known fault: {fault.reason.rstrip('.')}", fault.fix, waivable=True)


def _occurs(fault: Fault, gpu: Gpu, host: GpuHost) -> bool:
    if (fault.without_vmm and gpu.vmm is not False) or (fault.under_wsl and not host.wsl):
        return False
    return matches(gpu, fault.gpus) and not fault.ptx_patch


def _gpu_obstacles(cuda: Cuda, stack: Stack, gpu: Gpu, host: GpuHost, drivers: DriverTable) -> list[Obstacle]:
    capability = gpu.compute_capability
    if capability is None:
        fix = "Name its capability:  tfsetup install --gpu --assume-gpu 8.6"
        return [Obstacle("unknown-gpu", f"cannot be matched to the {gpu_name(gpu)}, of unknown capability", fix, True)]
    found = [_as_obstacle(fault) for fault in cuda.faults if _occurs(fault, gpu, host)]
    if not _has_machine_code(cuda, capability) and _ptx_for(cuda, capability) is None:
        found.append(Obstacle("gpu-too-old-for-build", f"has no code for capability {capability}", waivable=True))
    elif capability not in stack.capabilities and not found:
        reason = f"has no CUDA libraries and ptxas for capability {capability}"
        found.append(Obstacle("gpu-not-supported", reason, waivable=True))
    elif limit := _broken_limit(cuda, stack, gpu):
        reason = f"needs {limit.package}{limit.versions} for capability {capability}"
        found.append(Obstacle("gpu-not-supported", reason, waivable=True))
    floor = _floor(cuda, gpu, host, drivers)
    if host.driver and not floor.is_reached_by(host.driver):
        reason = f"needs driver {floor.version} or later {floor.purpose}"
        found.append(Obstacle("driver-too-old", reason, waivable=True))
    return found


def _broken_limit(cuda: Cuda, stack: Stack, gpu: Gpu) -> Limit | None:
    for limit in cuda.limits:
        pinned = stack.packages.get(limit.package)
        if limit.gpus and pinned and matches(gpu, limit.gpus) and not satisfies(pinned, limit.versions):
            return limit
    return None


def _has_machine_code(cuda: Cuda, capability: str) -> bool:
    major, minor = numbers(capability)
    return any(built[0] == major and built[1] <= minor for built in map(numbers, cuda.machine_code))


def _ptx_for(cuda: Cuda, capability: str) -> Ptx | None:
    runnable = (ptx for ptx in cuda.ptx if numbers(ptx.capability) <= numbers(capability))
    return max(runnable, key=lambda ptx: numbers(ptx.capability), default=None)


def _floor(cuda: Cuda, gpu: Gpu, host: GpuHost, drivers: DriverTable) -> DriverFloor:
    capability = gpu.compute_capability or "0.0"
    ptx = None if _has_machine_code(cuda, capability) else _ptx_for(cuda, capability)
    return driver_floor(drivers, host.driver_system, cuda.major, capability, ptx.version if ptx else None)
