"""GPUs that only their vendor's build can use. No vendor's command is run here."""

import pytest
from support.running import run

from tfsetup.accelerators.vendors import vendor_route
from tfsetup.model.errors import fix_text
from tfsetup.model.machine import Gpu, Machine


def amd(*targets):
    return Machine("linux", "x86_64", gpus=tuple(Gpu("amd", "AMD GPU", gfx=target) for target in targets))


def jetson(l4t):
    return Machine("linux", "aarch64", jetson=True, l4t=l4t)


@pytest.mark.parametrize(
    ("machine", "said", "command"),
    [
        (amd("gfx942"), "guide for TensorFlow covers it", "device-gfx942"),
        (amd("gfx1036", "gfx1201"), "ROCm for Radeon", "repo.radeon.com"),
        (amd("gfx1030"), "does not list it", "device-gfx1030"),
        (jetson("35.4.1"), "JetPack 5", "jp/v512 tensorflow==2.12.0+nv23.06"),
        (jetson("36.3.0"), "JetPack 6.0", "jp/v60"),
        (jetson("36.4.3"), "JetPack 6.1", "jp/v61 tensorflow==2.16.1+nv24.08"),
        (Machine("linux", "aarch64", gpus=(Gpu(name="GH200"),)), "NGC", "nvcr.io/nvidia/tensorflow:25.02"),
    ],
)
def test_the_vendors_command_is_marked_as_reported_and_ends_in_a_check(machine, said, command):
    route = vendor_route(machine)
    heading, *commands, check = fix_text(route.steps).splitlines()
    assert said in route.message and command in "\n".join(commands)
    assert "as reported" in heading and "tfsetup verify" in check
    run("sh", "-n", stdin="\n".join(commands))


@pytest.mark.parametrize("machine", [amd("gfx803"), jetson("38.2.0")])
def test_a_gpu_without_a_build_gets_no_command(machine):
    route = vendor_route(machine)
    assert not route.has_build and "pip install" not in fix_text(route.steps)


def test_an_nvidia_gpu_on_x86_needs_no_vendor():
    assert vendor_route(Machine("linux", "x86_64", gpus=(Gpu(), Gpu("amd", gfx="gfx1036")))) is None
