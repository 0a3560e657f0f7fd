"""What root installs for tfsetup itself is settled when the file is written."""

import base64
import hashlib
import os
from importlib.metadata import version

import pytest
import tomli
from support.provisioning import locked_tools_in, script_in, scripted_tfsetup
from support.running import ROOT, tfsetup
from support.wheels import make_wheel

from tfsetup.tools.provision.source import BUILD_REQUIREMENTS, Address, address_of


def built_for(tags):
    return f"fast-1.0-{tags}.whl", make_wheel("fast", "1.0", {"fast.py": f"# {tags}"})[1]


def test_versions_are_the_running_ones_and_hashes_are_for_any_linux_target(tiny):
    wanted = [
        built_for(f"cp3{minor}-cp3{minor}-manylinux_2_28_{arch}") for minor, arch in ((10, "x86_64"), (14, "aarch64"))
    ]
    others = ("cp310-cp310-win_amd64", "cp310-cp310-musllinux_1_2_x86_64", "cp314-cp314t-manylinux_2_28_x86_64")
    tiny.index.wheels.update([*wanted, *map(built_for, others), make_wheel("uv", version("uv"))])
    tiny.index.wheels.update(make_wheel("rich", each) for each in (version("rich"), "999"))
    requires = ["fast", "rich", "pip; sys_platform == 'win32'", "ancient; python_version < '3.11'"]
    result = tiny.tfsetup("provision", "--source", scripted_tfsetup(tiny.root, requires))

    lines = {line.partition("==")[0]: line for line in locked_tools_in(result.stdout)}
    assert lines.keys() == {"ancient", "fast", "numpy", "rich", "uv"} and result.stderr == ""
    assert lines["fast"].split()[1:] == sorted(
        f"--hash=sha256:{hashlib.sha256(data).hexdigest()}" for _, data in wanted
    )
    assert lines["rich"].startswith(f"rich=={version('rich')} --hash=") and "python_full_version" in lines["ancient"]


def test_without_an_index_the_file_is_written_with_a_warning(tiny):
    result = tiny.tfsetup("provision", env={"UV_OFFLINE": "1"})
    assert "are not locked" in result.stderr
    assert any(line.startswith("typer>=") for line in locked_tools_in(result.stdout))


def test_the_real_lock_leaves_room_in_user_data_for_a_project():
    packages = [f"--with=package-{os.urandom(4).hex()}" for _ in range(300)]
    text = tfsetup("provision", "--format", "cloud-init", "--source", "https://example.org/t.git@v1", *packages).stdout
    lines = locked_tools_in(script_in("cloud-init", text))
    assert len(text) <= 16384 and all("==" in line and " --hash=sha256:" in line for line in lines)
    assert {"hatchling", "uv", "urllib3"} <= {line.partition("==")[0] for line in lines}


def test_the_build_requirements_are_the_projects():
    assert list(BUILD_REQUIREMENTS) == tomli.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]


def test_a_damaged_wheel_is_refused(tmp_path):
    wheel = scripted_tfsetup(tmp_path)
    wheel.write_bytes(wheel.read_bytes()[:100])
    assert tfsetup("provision", "--source", wheel, "--json", expect=2).json["error"]["code"] == "bad-source"


@pytest.mark.parametrize(("login", "plain"), [("me:p%2Fw", b"me:p/w"), ("me:p@w", b"me:p@w"), ("token", b"token:")])
def test_a_git_login_leaves_the_url(login, plain):
    header = f"Basic {base64.b64encode(plain).decode()}"
    expected = Address("git+https://host:8/t.git@v1", "https://host:8/", header)
    assert address_of(f"git+https://{login}@host:8/t.git@v1") == expected
