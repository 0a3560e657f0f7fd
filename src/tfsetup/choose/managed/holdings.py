"""The Python and the packages that a venv has, or will have once its project's tool has synced it."""

import dataclasses
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from tfsetup.choose.inputs import Inputs
from tfsetup.choose.managed.python import python_for
from tfsetup.model.base import minor_of
from tfsetup.model.requirement import TENSORFLOW_BUILDS
from tfsetup.packages.installed import versions_of
from tfsetup.request.managed import ManagedFiles


@dataclass(frozen=True)
class Holdings:
    files: ManagedFiles | None
    platform: str
    interpreter: str  # a version or a path
    python: str  # the minor release
    versions: dict[str, str]
    provided: frozenset[str]  # without those that were installed by hand, which the next exact sync removes
    build_names: frozenset[str]

    @property
    def builds(self) -> list[str]:
        """The project's distributions of TensorFlow. `tensorflow` itself comes first."""
        return sorted(self.build_names & self.provided, key=len)

    @property
    def release(self) -> str | None:
        try:
            return Version(self.versions[self.builds[0]]).public if self.builds else None
        except InvalidVersion:
            return None

    @property
    def holder(self) -> str:
        """For messages."""
        return "the project" if self.files else "the venv"


def read_holdings(inputs: Inputs) -> Holdings:
    holdings = _holdings(inputs, inputs.managed)
    files = holdings.files
    if files and inputs.options.sync and not holdings.builds and len(files.extras_with_tensorflow) == 1:
        extras = tuple(dict.fromkeys([*files.extras, *files.extras_with_tensorflow]))
        return _holdings(inputs, dataclasses.replace(files, extras=extras))
    return holdings


def _holdings(inputs: Inputs, files: ManagedFiles | None) -> Holdings:
    interpreter, version = python_for(inputs, files)
    python, platform = minor_of(version), inputs.machines[0].platform
    versions = versions_of(inputs.state.packages)
    provided = set(versions)
    if files and inputs.options.sync:
        synced = {package.name: package.version for package in files.synced(platform, python)}
        # The user may have synced an extra by hand. But a locked build of TensorFlow takes the place of any other.
        provided &= {package.name for package in files.packages}
        provided -= TENSORFLOW_BUILDS if TENSORFLOW_BUILDS & synced.keys() else set()
        versions = {name: version for name, version in versions.items() if name not in TENSORFLOW_BUILDS - provided}
        versions, provided = versions | synced, provided | synced.keys()
    build_names = TENSORFLOW_BUILDS | inputs.recipes.distributions
    return Holdings(files, platform, interpreter, python, versions, frozenset(provided), build_names)
