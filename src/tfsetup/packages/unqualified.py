"""Pins a release that has no recipe, from what its own wheel asks for."""

from msgspec.structs import replace
from packaging.version import Version

from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import CudaStack, Plan
from tfsetup.model.request import NIGHTLY, Request
from tfsetup.model.requirement import parse_named
from tfsetup.packages.lock import pinned_versions
from tfsetup.packages.uv import UvResolver
from tfsetup.packages.uv_failures import UvFailure


def with_release_pinned(plan: Plan, request: Request, resolver: UvResolver, *, stays: bool) -> Plan:
    """`plan` has a guess at the version, and the nearest recipe's stack. Its limits for this GPU go on binding.

    Where the venv `stays` on its release, the plan has what is installed.
    """
    distribution = plan.build.distribution
    extra = "[and-cuda]" if plan.stack else ""
    versions = f"=={plan.tensorflow}" if stays else _versions(plan, request)
    wanted = f"{distribution}{extra}{versions}"
    others = [name for name in plan.packages if name != distribution]
    bounds = [f"{limit.package}{limit.versions}" for limit in plan.limits]
    preferred = [f"{name}=={version}" for name, version in plan.all_packages.items()] if stays else []
    answer = resolver.compile([wanted, *others], ["--only-binary=:all:"], bounds=bounds, preferred=preferred)
    if isinstance(answer, UvFailure):
        message = f"{wanted} cannot be installed here on Python {plan.python}\n{answer.explanation[:800]}"
        raise NothingFits("no-wheel", message, "Check the release's number, or choose another --tf or --python.")
    packages = pinned_versions(answer)
    plan = replace(plan, tensorflow=packages[distribution], packages=packages)
    return _with_stack_apart(plan, plan.stack) if plan.stack else plan


def _with_stack_apart(plan: Plan, nearest: CudaStack) -> Plan:
    stack = {name: version for name, version in plan.packages.items() if name.startswith("nvidia-")}
    if not stack:
        message = f"{plan.build.distribution} {plan.tensorflow} names no CUDA wheels in an `and-cuda` extra"
        raise NothingFits("no-gpu-build", message, "Choose another release with --tf, or use --cpu.")
    site = {name: version for name, version in plan.packages.items() if name not in stack}
    return replace(plan, packages=site, stack=nearest.with_packages(stack))


def _versions(plan: Plan, request: Request) -> str:
    lines = filter(None, map(parse_named, request.requirements))
    given = [str(line.specifier) for line in lines if line.name in plan.build_names]
    if ".dev" in plan.tensorflow:
        return ",".join(filter(None, given))
    given += [request.tensorflow or ""] if request.tensorflow != NIGHTLY else []
    return ",".join(filter(None, [f"=={minor_of(plan.tensorflow)}.*", *given]))


def newer_patch(plan: Plan, resolver: UvResolver) -> str | None:
    newer = f"{plan.build.distribution}>{plan.tensorflow},=={minor_of(plan.tensorflow)}.*"
    answer = resolver.compile([newer], ["--no-deps", "--only-binary=:all:", "--prerelease=disallow"])
    return None if isinstance(answer, UvFailure) else Version(str(answer[0].version)).public
