"""A platform, with the names that environment markers, wheel tags and uv have for it."""

from typing import NamedTuple

_MARKERS_BY_OS = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macos": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


class Platform(NamedTuple):
    os: str
    arch: str
    machine: str  # the architecture, as this OS spells it
    wheel_tags: str = "(?!)"  # a pattern for the platform tags of its compiled wheels

    @property
    def markers(self) -> dict[str, str]:
        return {**_MARKERS_BY_OS[self.os], "platform_machine": self.machine}

    def marker_environment(self, python: str, patch: int = 99) -> dict[str, str]:
        """For evaluating a marker with a CPython such as "3.12"."""
        return {
            **self.markers,
            "python_version": python,
            "python_full_version": f"{python}.{patch}",
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
        }

    def uv_name(self, glibc_minor: int = 28) -> str:
        systems = {"linux": f"manylinux_2_{glibc_minor}", "macos": "apple-darwin", "windows": "pc-windows-msvc"}
        return f"{self.arch}-{systems[self.os]}"


# The platforms that TensorFlow is published for.
PLATFORMS = {
    "linux-x86_64": Platform("linux", "x86_64", "x86_64", r"manylinux.*_x86_64"),
    "linux-aarch64": Platform("linux", "aarch64", "aarch64", r"manylinux.*_aarch64"),
    "macos-aarch64": Platform("macos", "aarch64", "arm64", r"macosx_.*_(arm64|universal2)"),
    "macos-x86_64": Platform("macos", "x86_64", "x86_64", r"macosx_.*_(x86_64|intel|universal2?)"),
    "windows-x86_64": Platform("windows", "x86_64", "AMD64", r"win_amd64"),
}


def platform_named(name: str) -> Platform:
    system, _, arch = name.partition("-")
    return PLATFORMS.get(name) or Platform(system, arch, arch)
