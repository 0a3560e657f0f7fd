"""The Python of a venv whose packages another tool owns."""

import os

from tfsetup.choose.inputs import Inputs
from tfsetup.detect.pythons import find_installed, is_version, version_at, version_named
from tfsetup.environment.displacement import lost_python
from tfsetup.environment.venv import Venv
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import BadInput, NothingFits, RetryWith
from tfsetup.model.plan import outside_limits
from tfsetup.model.requirement import TENSORFLOW_BUILDS, allows_python
from tfsetup.request.managed import PIN_FILE, ManagedFiles

APART = RetryWith(
    "Or make a venv apart from the project's", ("--venv", ".venv-tf", "--no-hooks-only"), ("--hooks-only",)
)


def python_for(inputs: Inputs, files: ManagedFiles | None) -> tuple[str, str]:
    """The interpreter, as a version or a path, and its version."""
    venv, asked = inputs.state.venv, inputs.merged.request.python
    if files is None or not inputs.options.sync:
        if venv is None or inputs.state.python is None:
            message = f"only hooks are to be added, and there is no venv{f' at {venv.root}' if venv else ''}"
            raise BadInput("no-tensorflow", message, leaving_hooks_only(files))
        if problem := _why_replaced(venv, asked and version_named(asked), ""):
            message = f"only hooks are to be added, and {venv.root} {problem}"
            raise NothingFits("packages-do-not-fit", message, leaving_hooks_only(files))
        return str(venv.python), inputs.state.python
    wanted = _wanted(asked, files)
    if venv is None or not venv.exists:
        wanted = wanted or _best_python(inputs, files)
        return wanted, version_named(wanted)
    if files.project.tool == "poetry" and not asked:
        wanted = None  # Poetry keeps a venv whatever the pin says
    if problem := _why_replaced(venv, wanted and version_named(wanted), files.declared.python):
        wanted = wanted or _best_python(inputs, files)
        python = wanted if os.path.isabs(wanted) else str(find_installed(wanted) or wanted)
        verb, *option = ("sync", "--python") if files.project.tool == "uv" else ("env use",)
        # The tool would delete the venv with all that is in it, so that is the user's step to take.
        step = files.project.command(f"Have {files.project.name} replace the venv", verb, *option, python)
        raise NothingFits("packages-do-not-fit", f"{venv.root} {problem}", step)
    return str(venv.python), venv.python_version


def leaving_hooks_only(files: ManagedFiles | None) -> RetryWith:
    if files:
        return RetryWith(f"Let tfsetup sync it with {files.project.name}", (), without=("--hooks-only",))
    return RetryWith("Let tfsetup install the packages", ("--no-hooks-only",), without=("--hooks-only",))


def _wanted(asked: str | None, files: ManagedFiles) -> str | None:
    """The Python of the options or of the project's pin. Raises where they contradict the project."""
    allowed, pin, project = files.declared.python, files.python_pin, files.project
    if asked is None:
        is_binding = project.tool == "uv"
        if pin and not is_binding:
            return minor_of(pin) if allows_python(allowed, minor_of(pin)) else None
        from_variable = os.environ.get("UV_PYTHON", "") if is_binding else ""
        return from_variable if os.path.isfile(from_variable) or from_variable.replace(".", "").isdigit() else pin
    version = version_named(asked)
    if not allows_python(allowed, minor_of(version)):
        message = f"Python {version} was asked for, and the project needs Python {allowed}"
        raise NothingFits("packages-do-not-fit", message, ["Change that range in pyproject.toml.", APART])
    if pin and project.tool == "uv" and not (is_version(version, pin) or is_version(pin, version)):
        step = project.command("Change the pin", "python pin", minor_of(version))
        raise NothingFits("packages-do-not-fit", f"Python {version} was asked for, and {PIN_FILE} has {pin}", step)
    return pin if pin and project.tool == "uv" and is_version(pin, asked) else asked


def _why_replaced(venv: Venv, wanted: str | None, allowed: str) -> str | None:
    has = venv.python_version
    if lost := lost_python(venv):
        return f"was made from a Python that is gone: {lost}"
    if wanted and wanted != has and not is_version(has := version_at(str(venv.python)), wanted):
        return f"has Python {has}, and Python {wanted} is asked for"
    return None if allows_python(allowed, minor_of(has)) else f"has Python {has}, and the project needs {allowed}"


def _best_python(inputs: Inputs, files: ManagedFiles) -> str:
    """The tools take any Python that the project allows, also one that TensorFlow has no wheel for."""
    platform = inputs.machines[0].platform
    installed = list(dict.fromkeys(map(minor_of, inputs.machines[0].pythons or ())))
    builds = filter(None, (recipe.platform(platform) for recipe in inputs.recipes.releases))
    known = sorted({python for build in builds for python in build.pythons}, key=numbers, reverse=True)
    allowed = [python for python in (*installed, *known) if allows_python(files.declared.python, python)]
    if not allowed:
        message = f"the project needs Python {files.declared.python}, and TensorFlow runs on none of those"
        raise NothingFits("no-python", message, "Change that range in pyproject.toml.")

    def drawbacks(python: str) -> tuple[bool, bool, int]:
        packages = files.synced(platform, python)
        builds = [each for each in packages if each.name in TENSORFLOW_BUILDS and not each.lacks_wheel_for(python)]
        # A lock may have a newer NumPy for a newer Python, and that may be too new.
        releases = {minor_of(build.version) for build in builds}
        own = (recipe for recipe in inputs.recipes.releases if recipe.minor in releases)
        limits = (limit for recipe in own for limit in recipe.limits if not limit.gpus)
        broken = outside_limits({package.name: package.version for package in packages}, limits)
        lacking = sum(package.lacks_wheel_for(python) for package in packages)
        return not builds, python not in installed, len(broken) + lacking

    return min(allowed, key=drawbacks)
