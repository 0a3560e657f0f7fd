"""The Debian steps against the real archive, in a throwaway root where apt only simulates."""

import json
import re

import pytest
from support.debian import SIMULATING_APT, fresh_debian
from support.running import tfsetup

pytestmark = pytest.mark.slow


def run_steps(debian, folder, release, model, kernel):
    machine = {"os": "linux", "arch": "x86_64", "kernel": kernel, "distro": {"id": "debian", "version": release}}
    (folder / "machine.json").write_text(json.dumps({**machine, "gpus": [{"name": model}]}))
    plan = tfsetup("driver", "--machine", folder / "machine.json", "--json").json
    output = "".join(debian.sh(command).stdout for step in plan["steps"] for command in step["commands"])
    return plan, dict(re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", output))


@pytest.mark.parametrize(
    ("release", "codename", "modules"),
    [
        ("12", "bookworm", {"K80": "nvidia-tesla-470-kernel-dkms", "V100": "nvidia-kernel-dkms"}),
        pytest.param(
            "13", "trixie", {"V100": "nvidia-kernel-dkms", "L4": "nvidia-open-kernel-dkms"}, marks=pytest.mark.long
        ),
    ],
)
def test_the_steps_resolve(tmp_path_factory, tmp_path, release, codename, modules):
    debian = fresh_debian(tmp_path_factory).copy(tmp_path / "vm")
    debian.stand_in("apt-get", SIMULATING_APT)
    sources = "/etc/apt/sources.list"
    mirror = (debian / sources).read_text().split()[1]
    if release == "13":  # in the other format, as on the cloud images
        (debian / sources).unlink()
        sources = "/etc/apt/sources.list.d/debian.sources"
        debian.write(sources, f"Types: deb\nURIs: {mirror}\nSuites: {codename}\nComponents: main non-free-firmware\n")
    debian.sh("apt-get update")
    kernel = re.search(r"Depends: linux-image-(\S+)", debian.sh("apt-cache depends linux-image-cloud-amd64").stdout)[1]

    for model, module in modules.items():
        plan, installed = run_steps(debian, tmp_path, release, model, kernel)
        assert plan["evidence"] == "simulated"
        assert installed[module].startswith(f"{plan['branch']}.")
        assert {f"linux-headers-{kernel}", "nvidia-modprobe", "nvidia-persistenced"} <= installed.keys()
        for library in ("ptxjitcompiler1", "nvvm4", "ml1", "cfg1"):
            versions = [version for name, version in installed.items() if re.fullmatch(f"libnvidia.*-{library}", name)]
            assert [version.partition(".")[0] for version in versions] == [str(plan["branch"])], library
        assert not any(name.startswith(("xserver", "libgl")) and "glib" not in name for name in installed)
    assert (debian / sources).read_text().endswith(" main contrib non-free non-free-firmware\n")
