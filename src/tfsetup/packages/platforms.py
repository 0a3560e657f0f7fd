"""The platform and Python that a bundle's wheels are chosen for, which need not be this machine's."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging import tags
from packaging.version import Version

from tfsetup.model.base import numbers
from tfsetup.model.machine import Machine
from tfsetup.model.plan import Plan
from tfsetup.packages.conflict import refuse_broken_requirements as refuse_broken_requirements
from tfsetup.packages.hashes import with_hashes as with_hashes
from tfsetup.packages.uv import Uv

# Where a machine file does not say.
_ORDINARY_GLIBC, _ORDINARY_MACOS = "2.28", "13.0"
_GLIBC_MINORS_OF_UV = (17, 28, *range(31, 41))
_LEGACY_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}


@dataclass(frozen=True)
class Target:
    python: str
    uv_platform: str
    platform_tags: tuple[str, ...]  # the least demanding first, so that the bundle suits the most machines
    uv_environment: dict[str, str]

    @property
    def uv_options(self) -> list[str]:
        return [*for_python(self.python), "--python-platform", self.uv_platform]

    def applied_to(self, uv: Uv, plan: Plan) -> Uv:
        """With the index of the plan's build, too."""
        return replace(uv, indexes=uv.indexes.with_index_of(plan.build).with_uv_environment(self.uv_environment))

    def ranks(self) -> dict[tags.Tag, int]:
        """Every tag that it can install. A lower number is a better match."""
        version = numbers(self.python)[:2]
        name = "cp{}{}".format(*version)
        abi = name if version >= (3, 8) else f"{name}m"
        supported = [
            *tags.cpython_tags(version, [abi], self.platform_tags),
            *tags.compatible_tags(version, name, self.platform_tags),
        ]
        return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def target_of(machines: Sequence[Machine], python: str) -> Target:
    """The machines share an OS and an architecture. The oldest system among them decides."""
    arch = machines[0].arch
    if machines[0].os == "windows":
        return Target(python, f"{arch}-pc-windows-msvc", ("win_amd64" if arch == "x86_64" else "win_arm64",), {})
    if machines[0].os == "macos":
        oldest_macos = min(Version(machine.os_version or _ORDINARY_MACOS) for machine in machines)
        major, minor = oldest_macos.major, oldest_macos.minor
        platforms = tags.mac_platforms((major, minor), "arm64" if arch == "aarch64" else arch)
        oldest = {"MACOSX_DEPLOYMENT_TARGET": f"{major}.{minor}"}
        return Target(python, f"{arch}-apple-darwin", tuple(platforms)[::-1], oldest)
    glibc = min(Version((each.libc and each.libc.version) or _ORDINARY_GLIBC).minor for each in machines)
    names = [name for minor in range(5, glibc + 1) for name in (f"manylinux_2_{minor}", _LEGACY_MANYLINUX.get(minor))]
    # uv knows no level between 2.17 and 2.28, and TensorFlow's own wheels are for 2.27.
    level = 28 if glibc == 27 else max((minor for minor in _GLIBC_MINORS_OF_UV if minor <= glibc), default=17)
    platform_tags = tuple(f"{name}_{arch}" for name in (*names, "linux") if name)
    return Target(python, f"{arch}-manylinux_2_{level}", platform_tags, {})


def for_python(version: str) -> list[str]:
    """uv's options for a Python that need not be here. Given no interpreter, it would search for one or download it."""
    return ["--python-version", version, "--python", sys.executable]
