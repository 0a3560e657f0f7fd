"""The platform and Python that wheels are chosen for, which need not be this machine's."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging import tags
from packaging.version import Version

from tfsetup.model.base import numbers
from tfsetup.model.machine import Machine, platform_named
from tfsetup.model.plan import Plan
from tfsetup.packages.uv import Uv

# Assumed where a machine file gives no version.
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
        """Adds this target's variables, and the index of the plan's build."""
        return replace(uv, indexes=uv.indexes.with_index_of(plan.build).with_uv_environment(self.uv_environment))

    def supported_tags(self) -> list[tags.Tag]:
        """Every tag that the target can install, the best match first."""
        version = numbers(self.python)[:2]
        name = "cp{}{}".format(*version)
        abi = name if version >= (3, 8) else f"{name}m"
        return [
            *tags.cpython_tags(version, [abi], self.platform_tags),
            *tags.compatible_tags(version, name, self.platform_tags),
        ]


def target_of(machines: Sequence[Machine], python: str) -> Target:
    """The machines share an OS and an architecture. The oldest system among them decides."""
    platform = platform_named(machines[0].platform)
    if platform.os == "windows":
        return Target(python, platform.uv_name(), ("win_amd64" if platform.arch == "x86_64" else "win_arm64",), {})
    if platform.os == "macos":
        oldest = min(Version(machine.os_version or _ORDINARY_MACOS) for machine in machines)
        macos_tags = tuple(tags.mac_platforms((oldest.major, oldest.minor), platform.machine))
        variables = {"MACOSX_DEPLOYMENT_TARGET": f"{oldest.major}.{oldest.minor}"}
        return Target(python, platform.uv_name(), macos_tags[::-1], variables)
    glibc = min(Version((machine.libc and machine.libc.version) or _ORDINARY_GLIBC).minor for machine in machines)
    # uv knows no level between 2.17 and 2.28, and TensorFlow's own wheels are for 2.27.
    level = 28 if glibc == 27 else max((minor for minor in _GLIBC_MINORS_OF_UV if minor <= glibc), default=17)
    return Target(python, platform.uv_name(level), _linux_tags(glibc, platform.arch), {})


def _linux_tags(glibc: int, arch: str) -> tuple[str, ...]:
    names = [name for minor in range(5, glibc + 1) for name in (f"manylinux_2_{minor}", _LEGACY_MANYLINUX.get(minor))]
    return tuple(f"{name}_{arch}" for name in (*names, "linux") if name)


def for_python(version: str) -> list[str]:
    """uv's options for a Python that need not be here. Without --python, uv would search for it or download it."""
    return ["--python-version", version, "--python", sys.executable]
