"""Writes the chosen release out as a Plan, with its reasons."""

from packaging.version import Version

from tfsetup.accelerators.base import Accelerator
from tfsetup.model.base import numbers
from tfsetup.model.plan import Constraint, Plan, PlannedAddOn, PlannedBuild, Rejected
from tfsetup.model.requirement import OFFICIAL_BUILDS, other_requirements
from tfsetup.model.variables import settings_environment
from tfsetup.plan.candidates import Candidate, features_of
from tfsetup.plan.pythons import broken_patch, demanded_python, installed_pythons
from tfsetup.plan.refusal import reason_against
from tfsetup.plan.requirements import explain_requirements, is_old
from tfsetup.plan.scope import Scope
from tfsetup.recipes.schema import AddOn, Build, Feature


def assemble(chosen: Candidate, candidates: list[Candidate], scope: Scope, accelerator: Accelerator, why: str) -> Plan:
    request, build, fit = scope.request, chosen.build, chosen.fit
    assert build is not None
    features = features_of(chosen.recipe, scope, chosen.python)
    newer = candidates[: candidates.index(chosen)]
    is_assumed = scope.described or request.assume_gpus or request.assume_driver
    legacy_keras = {"TF_USE_LEGACY_KERAS": "1"} if "legacy-keras" in features else {}
    packages = _packages(chosen, build, scope, features)
    waived = tuple(limit for limit in chosen.limits if limit.package in {each.add_on for each in chosen.obstacles})
    source_pins = (each for each in chosen.recipe.source_pins if packages.get(each.package) == each.version)
    return Plan(
        backend=accelerator.backend,
        tensorflow=chosen.version,
        python=chosen.python,
        platform=scope.platform,
        packages=packages,
        env={**fit.variables, **legacy_keras, **settings_environment(request.settings)},
        requirements=other_requirements(request.requirements, scope.build_names),
        constraints=other_requirements(request.constraints, scope.build_names),
        download_bytes=_download_bytes(chosen, build, scope, features),
        reasons=(why, *_reasons(chosen, newer, scope)),
        rejected=tuple(Rejected(each.version, reason_against(each)) for each in newer),
        warnings=_warnings(chosen, scope),
        limits=tuple(limit for limit in chosen.limits if limit not in waived),
        build=PlannedBuild(build.name, build.distribution, build.index),
        cuda=fit.stack,
        gpus=fit.gpus,
        gpus_present=not (accelerator.is_gpu and is_assumed),
        source_pins={f"{each.package}=={each.version}": f"sha256:{each.sha256}" for each in source_pins},
        add_ons=tuple(map(_planned_add_on, chosen.recipe.add_ons)),
        waived_limits=waived,
        qualified=scope.nearest_recipe is None,
    )


def _planned_add_on(add_on: AddOn) -> PlannedAddOn:
    needs = tuple(Constraint(name, versions, add_on.reason) for name, versions in add_on.needs.items())
    return PlannedAddOn(add_on.package, needs, add_on.reason if add_on.legacy_keras else "", add_on.versions)


def _packages(chosen: Candidate, build: Build, scope: Scope, features: set[Feature]) -> dict[str, str]:
    packages = chosen.recipe.packages(build, scope.platform, chosen.python, features)
    for name in scope.build_names & packages.keys():
        _, plus, local_version = packages[name].partition("+")
        packages[name] = chosen.version + plus + local_version
    return dict(sorted({**packages, **chosen.fit.packages}.items()))


def _download_bytes(chosen: Candidate, build: Build, scope: Scope, features: set[Feature]) -> int:
    general, own = chosen.recipe.platform(scope.platform), build.platform(scope.platform)
    assert general and own
    stack_bytes = chosen.fit.stack.download_bytes if chosen.fit.stack else 0
    return own.download_bytes + stack_bytes + sum(general.download_bytes.get(feature, 0) for feature in features)


def _reasons(chosen: Candidate, newer: list[Candidate], scope: Scope) -> list[str]:
    is_later_patch = Version(chosen.version) > Version(chosen.recipe.version)
    if chosen.version == scope.kept_release or (is_later_patch and chosen.version == scope.venv.release):
        reasons = [f"The venv stays on TensorFlow {chosen.version}."]
    elif scope.nearest_recipe:
        reasons = ["The release's own wheel gives the versions, as it is installed. Until then they are a guess."]
    elif any(not obstacle.add_on for obstacle in chosen.obstacles):
        reasons = [f"TensorFlow {chosen.version} is taken because of --allow-unsupported."]
    elif chosen.version in scope.newer_patches:
        reasons = [f"TensorFlow {chosen.version} is the newest patch of {chosen.recipe.minor} on the index."]
    elif chosen.version != chosen.recipe.version:
        reasons = [f"TensorFlow {chosen.version} is the patch that you asked for."]
    else:  # the index may have a later one, which a plan cannot know
        reasons = [f"TensorFlow {chosen.version} is the newest tested release{' that fits' if newer else ''}."]
    if chosen.version != chosen.recipe.version:
        reasons.append(f"The recipe was qualified with {chosen.recipe.version}; a pin moves if this patch needs that.")
    reasons += [_python_reason(chosen, newer, scope), *_pythons_passed_over(chosen, scope)]
    if chosen.build and not scope.nearest_recipe and chosen.build.distribution not in OFFICIAL_BUILDS:
        reasons.append(f"The build is {chosen.build.name} ({chosen.build.distribution}), from your recipes.")
    return [
        *reasons,
        *chosen.fit.reasons,
        *explain_requirements(scope, chosen.python, chosen.version),
        *scope.request.notes,
    ]


def _python_reason(chosen: Candidate, newer: list[Candidate], scope: Scope) -> str:
    if scope.request.python:
        return f"Python {chosen.python} was asked for."
    if demanded_python(scope):
        return f"The venv keeps its Python {chosen.python}."
    if (wanted := scope.request.python_range) and chosen.python in (installed_pythons(scope) or ()):
        return f"Python {chosen.python} is installed, and within the {wanted} that your files ask for."
    if chosen.python not in (installed_pythons(scope) or ()):
        if scope.missing_python == "assume":
            return f"No installed Python is known to suit it, so Python {chosen.python} has to be installed first."
        return f"No installed Python is known to suit it, so uv will download Python {chosen.python}."
    if any(obstacle.code == "no-python" for each in newer for obstacle in each.obstacles):
        return (
            f"Python {chosen.python} is used: newer releases need one that is not installed and cannot be downloaded."
        )
    return f"Python {chosen.python} is installed and suits it."


def _pythons_passed_over(chosen: Candidate, scope: Scope) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for each in scope.unresolved:
        if each.python and each.release in (None, chosen.recipe.minor):
            by_reason.setdefault(each.reason, []).append(each.python)
    for python in () if demanded_python(scope) else installed_pythons(scope) or ():
        if patch := broken_patch(chosen.recipe, python, scope):
            by_reason.setdefault("cannot import this release", []).append(patch)
    return [
        f"Not Python {' or '.join(sorted(pythons, key=numbers))}: {'each' if len(pythons) > 1 else 'it'} {reason}."
        for reason, pythons in by_reason.items()
    ]


def _warnings(chosen: Candidate, scope: Scope) -> tuple[str, ...]:
    reasons = {limit.package: limit.reason.rstrip(".") for limit in chosen.limits}
    warnings = [
        f"Your {each.add_on} is outside the limits of every release that you allow: {reasons[each.add_on]}."
        if each.add_on
        else f"TensorFlow {chosen.version} is unsupported here: {each.reason}."
        for each in chosen.obstacles
    ]
    if scope.nearest_recipe:
        warnings.append(f"This release is unqualified: it has no recipe, and follows {scope.nearest_recipe}'s.")
    if is_old(chosen.version):
        warnings.append(f"TensorFlow {chosen.version} is an old release, and gets no security fixes.")
    if any(machine.vc_runtime is False for machine in scope.machines):
        warnings.append("TensorFlow needs the Visual C++ runtime: winget install Microsoft.VCRedist.2015+.x64")
    if any(machine.long_paths is False for machine in scope.machines):
        warnings.append("Long paths are off in Windows. Keep the venv's path short, or set LongPathsEnabled.")
    return tuple(warnings)
