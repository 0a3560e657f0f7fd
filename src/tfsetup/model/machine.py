"""A machine, detected or described, and its platform. None means "unknown, assume the ordinary"."""

from typing import Literal, NamedTuple

from tfsetup.model.base import Capability, Dotted, Value

# The kernel's own drivers for NVIDIA cards, under each name that sysfs has shown.
_KERNELS_OWN_DRIVERS = ("nouveau", "nova", "nova_core", "nova-core", "NovaCore")
_MARKERS_BY_OS = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macos": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


class Libc(Value, frozen=True):
    name: str
    version: Dotted | None = None


class Distro(Value, frozen=True):
    id: str
    version: str | None = None


class Driver(Value, frozen=True):
    version: Dotted
    cuda_version: Dotted | None = None


class DriverFault(Value, frozen=True):
    """Why CUDA cannot start although a driver is there. `code` is a finding's code."""

    code: str
    message: str
    fix: str


class Gpu(Value, frozen=True):
    vendor: str = "nvidia"
    name: str = ""
    compute_capability: Capability | None = None
    vmm: bool | None = None
    uuid: str | None = None
    memory_bytes: int | None = None
    mig: bool | None = None
    mig_uuids: tuple[str, ...] = ()
    pci_address: str | None = None
    pci_id: str | None = None  # the device id, as in "1eb8"
    pci_subsystem_id: str | None = None
    kernel_driver: str | None = None  # "nvidia", "nouveau", "amdgpu", ...
    gfx: str | None = None  # an AMD GPU's target, as in "gfx90a"

    @property
    def is_held_by_nouveau(self) -> bool:
        """Or by its successor, nova. Either keeps NVIDIA's driver from the card."""
        return self.kernel_driver in _KERNELS_OWN_DRIVERS


class Machine(Value, frozen=True):
    os: Literal["linux", "macos", "windows"]
    arch: str
    os_version: Dotted | None = None  # of macOS or Windows
    kernel: str | None = None
    libc: Libc | None = None
    distro: Distro | None = None
    wsl: bool = False
    container: bool = False
    rosetta: bool = False
    jetson: bool = False
    l4t: Dotted | None = None  # the release of Jetson Linux, which tells the JetPack
    slurm_login: bool = False
    cloud: str | None = None  # "aws", "gcp", "azure" or "oci"
    secure_boot: bool | None = None
    nvswitch: bool = False
    vc_runtime: bool | None = None
    long_paths: bool | None = None
    cpu_flags: tuple[str, ...] | None = None
    pythons: tuple[Dotted, ...] | None = None  # the preferred one first
    driver: Driver | None = None
    driver_fault: DriverFault | None = None
    driver_library_dir: str | None = None  # set only where the loader would not find libcuda
    gpus: tuple[Gpu, ...] = ()

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    @property
    def nvidia_gpus(self) -> tuple[Gpu, ...]:
        """In the order in which nvidia-smi numbers them."""
        return tuple(gpu for gpu in self.gpus if gpu.vendor == "nvidia")


def gpu_name(gpu: Gpu) -> str:
    if gpu.name and gpu.name != gpu.compute_capability:
        return gpu.name
    return f"GPU of capability {gpu.compute_capability}" if gpu.compute_capability else f"{gpu.vendor} GPU"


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
