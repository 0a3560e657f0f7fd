"""Reads the host and returns a Machine."""

from pathlib import Path

from msgspec.structs import replace

from tfsetup.detect.host import host_platform
from tfsetup.detect.linux import describe_linux
from tfsetup.detect.macos import describe_macos
from tfsetup.detect.nvidia import query_driver, with_nvidia
from tfsetup.detect.pythons import find_pythons
from tfsetup.detect.windows import describe_windows
from tfsetup.model.machine import Machine


def detect_machine(root: Path = Path("/")) -> Machine:
    """Describe this machine. Linux's /sys, /proc, /etc and library folders are read below `root`."""
    os_name, arch = host_platform()
    with query_driver(root, os_name, arch) as wait_for_answers:
        pythons = tuple(dict.fromkeys(python.version for python in find_pythons()))
        machine = replace(_describe_system(root, os_name, arch), pythons=pythons)
        return with_nvidia(machine, root, wait_for_answers())


def _describe_system(root: Path, os_name: str, arch: str) -> Machine:
    if os_name == "macos":
        return describe_macos()
    if os_name == "windows":
        return describe_windows(arch)
    return describe_linux(root, arch)
