"""Pins a release that has no recipe, from what its own wheel asks for."""

from msgspec.structs import replace

from tfsetup.accelerators.cuda.wheels import stack_of
from tfsetup.model.base import minor_of
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import Plan
from tfsetup.model.request import NIGHTLY, Request
from tfsetup.model.requirement import parse_named
from tfsetup.packages.conflict import proof_of
from tfsetup.packages.lock import pinned_versions
from tfsetup.packages.uv_failures import cause_of, failure
from tfsetup.packages.uv_resolver import UvResolver


def with_release_pinned(plan: Plan, request: Request, resolver: UvResolver, *, stays: bool) -> Plan:
    """`plan` has a guess at the version, and the nearest recipe's stack. Its limits for this GPU go on binding.

    Where the venv `stays` on its release, the plan has what is installed.
    """
    assert plan.build is not None
    distribution, old_stack = plan.build.distribution, stack_of(plan)
    versions = f"=={plan.tensorflow}" if stays else _versions(plan, request)
    wanted = f"{distribution}{'[and-cuda]' * bool(plan.cuda)}{versions}"
    others = [name for name in plan.packages if name != distribution and name not in old_stack]
    bounds = [f"{limit.package}{limit.versions}" for limit in plan.limits]
    preferred = [f"{name}=={version}" for name, version in plan.packages.items() if stays]
    finished = resolver.run([wanted, *others], ["--only-binary=:all:"], bounds=bounds, preferred=preferred)
    if not finished.ok and cause_of(finished).code != "no-solution":
        raise failure(finished)
    if not finished.ok:
        message = f"{wanted} cannot be installed here on Python {plan.python}\n{proof_of(finished)[:800]}"
        raise NothingFits("no-wheel", message, "Check the release's number, or choose another --tf or --python.")
    packages = pinned_versions(resolver.entries())
    stack = tuple(name for name in packages if name.startswith("nvidia-"))
    if plan.cuda and not stack:
        message = f"{distribution} {packages[distribution]} names no CUDA wheels in an `and-cuda` extra"
        raise NothingFits("no-gpu-build", message, "Choose another release with --tf, or use --cpu.")
    cuda = plan.cuda and replace(plan.cuda, packages=stack)
    return replace(plan, tensorflow=packages[distribution], packages=packages, cuda=cuda)


def _versions(plan: Plan, request: Request) -> str:
    lines = filter(None, map(parse_named, request.requirements))
    given = [str(each.specifier) for each in lines if each.name in plan.build_names]
    if ".dev" in plan.tensorflow:
        return ",".join(filter(None, given))
    given += [request.tensorflow or ""] if request.tensorflow != NIGHTLY else []
    return ",".join(filter(None, [f"=={minor_of(plan.tensorflow)}.*", *given]))
