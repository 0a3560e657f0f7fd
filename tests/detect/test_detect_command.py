"""`tfsetup detect` on this machine and on the stand-in driver."""

import os
import sys
from pathlib import Path

import msgspec
import pytest
from support.running import run, tfsetup

from tfsetup.request.machines import read_machine

BASE = Path(os.path.realpath(sys.executable))
VERSION = ".".join(map(str, sys.version_info[:3]))
LIST_PYTHONS = "from tfsetup.detect.pythons import find_pythons\nfor each in find_pythons(): print(each.path)"


def on_standin(**variables):
    return tfsetup("detect", "--json", standin=True, env=variables).json


def test_every_gpu_is_listed_whatever_the_shell_hides_and_can_be_read_back(tmp_path):
    env = {"STANDIN_GPUS": 2, "STANDIN_CC": "7.0", "STANDIN_VMM": 0, "CUDA_VISIBLE_DEVICES": ""}
    result = tfsetup("detect", "--json", standin=True, env=env)
    assert result.json["driver"] == {"version": "575.57.08", "cuda_version": "12.9"}
    assert result.json["driver_fault"] is None
    assert [
        (gpu["uuid"][:12], gpu["compute_capability"], gpu["vmm"], gpu["memory_bytes"]) for gpu in result.json["gpus"]
    ] == [
        ("GPU-00000000", "7.0", False, 8 << 30),
        ("GPU-00000001", "7.0", False, 8 << 30),
    ]
    (tmp_path / "machine.json").write_text(result.stdout)
    read_back = msgspec.json.decode(msgspec.json.encode(read_machine(tmp_path / "machine.json")))
    assert {"schema": 1, **read_back} == result.json


@pytest.mark.parametrize(
    ("variable", "status", "code"),
    [
        ("STANDIN_INIT_ERROR", 803, "driver-library-mismatch"),
        ("STANDIN_NVML_ERROR", 18, "driver-library-mismatch"),
        ("STANDIN_INIT_ERROR", 802, "fabric-manager-not-running"),
        ("STANDIN_INIT_ERROR", 999, "cuinit-unknown-uvm"),
        ("STANDIN_INIT_ERROR", 100, "gpu-not-visible"),
        ("STANDIN_INIT_ERROR", 3, "driver-error"),
    ],
)
def test_a_driver_that_cannot_start_is_named(variable, status, code):
    machine = on_standin(**{variable: status})
    assert (machine["driver_fault"]["code"], len(machine["gpus"])) == (code, 1)


def test_libraries_without_a_kernel_module_are_no_driver():
    machine = on_standin(STANDIN_NVML_ERROR=9, STANDIN_INIT_ERROR=100)
    assert (machine["driver"], machine["driver_fault"]) == (None, None)


def test_a_name_that_nvml_garbles_does_not_cost_the_gpu():
    machine = on_standin(STANDIN_NAME=os.fsdecode(b"RTX \xf8\x95"), STANDIN_GPUS=2, STANDIN_CC="8.9,6.1")
    assert machine["driver_fault"] is None
    assert [(gpu["name"][:4], gpu["compute_capability"]) for gpu in machine["gpus"]] == [
        ("RTX ", "8.9"),
        ("RTX ", "6.1"),
    ]


def test_mig_instances_are_listed():
    [gpu] = on_standin(STANDIN_MIG=2)["gpus"]
    assert (gpu["mig"], [uuid[:12] for uuid in gpu["mig_uuids"]]) == (True, ["MIG-00000000", "MIG-00000001"])
    assert on_standin(STANDIN_MIG=0, STANDIN_INIT_ERROR=100)["driver_fault"]["code"] == "mig-without-instances"


def test_the_text_names_the_gpu_and_the_remedy_and_keeps_a_name_as_text():
    text = tfsetup("detect", standin=True, env={"STANDIN_INIT_ERROR": 802, "STANDIN_NAME": "[red]\x1b[2J"}).stdout
    assert r"[red]\x1b[2J, capability 8.6 (Ampere), 8 GiB" in text
    assert "systemctl enable --now nvidia-fabricmanager" in text


def test_a_slurm_login_node_is_told_to_assume_a_gpu(tmp_path):
    (tmp_path / "sbatch").touch(0o755)
    assert "--assume-gpu" in tfsetup("detect", env={"PATH": tmp_path, "SLURM_JOB_ID": None}).stdout
    assert "--assume-gpu" not in tfsetup("detect", env={"PATH": tmp_path, "SLURM_JOB_ID": 7}).stdout


def python_folder(folder):
    """A folder with what counts as an interpreter of its own."""
    folder.mkdir(parents=True)
    (folder / "python3").write_text(f'#!/bin/sh\nexec "{BASE}" "$@"\n')
    (folder / "python3").chmod(0o755)
    return folder


def found(cwd=None, **env):
    env = {"UV_PYTHON_SEARCH_PATH": None, "UV_NO_MANAGED_PYTHON": 1, "PYENV_VERSION": None, "PYENV_DIR": None, **env}
    return [Path(line).parent for line in run(sys.executable, "-c", LIST_PYTHONS, env=env, cwd=cwd).stdout.splitlines()]


def test_pyenv_versions_are_found_without_their_shims_and_the_selected_one_leads(tmp_path):
    old, selected, new = (python_folder(tmp_path / "versions" / name / "bin") for name in ("3.1.9", "3.9.2", "3.12.1"))
    system = python_folder(tmp_path / "system")
    shims = python_folder(tmp_path / "shims")
    (shims / "python3").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    (tmp_path / "version").write_text("3.9\n")
    path = f"{shims}:{system}"
    assert found(tmp_path, PATH=path)[:4] == [selected, system, new, old]
    assert found(tmp_path, PATH=path, PYENV_VERSION="3.1")[:4] == [old, system, new, selected]
    assert found(tmp_path, PATH=path, PYENV_VERSION="system")[:4] == [system, new, selected, old]
    assert not (tmp_path / "ran").exists()


def test_an_unselected_pyenv_version_is_known_by_its_name_without_being_started(tmp_path):
    (tmp_path / "shims").mkdir()
    for name, program in (("3.12.1", "python3.12"), ("3.13.0t", "python3.13t")):
        (tmp_path / "versions" / name / "bin").mkdir(parents=True)
        (tmp_path / "versions" / name / "bin" / program).touch(0o755)
    env = {"PATH": tmp_path / "shims", "UV_PYTHON_SEARCH_PATH": None, "PYENV_VERSION": "system"}
    pythons = tfsetup("detect", "--json", env={**env, "UV_NO_MANAGED_PYTHON": 1}).json["pythons"]
    assert (pythons[0], "3.13.0" in pythons) == ("3.12.1", VERSION == "3.13.0")


def test_a_venv_stands_for_its_base_and_our_own_base_is_the_last_resort(tmp_path):
    base = python_folder(tmp_path / "base")
    in_venv = python_folder(tmp_path / "venv" / "bin")
    (tmp_path / "venv" / "pyvenv.cfg").write_text(f"home = {base}\n")
    first, *others = found(PATH=in_venv, VIRTUAL_ENV=in_venv.parent)
    assert first == base
    assert others
    assert not any((folder.parent / "pyvenv.cfg").exists() for folder in others)


def test_the_users_search_path_holds_despite_a_broken_project_and_an_unwritable_cache(tmp_path):
    chosen = python_folder(tmp_path / "chosen")
    (tmp_path / "uv.toml").write_text("not toml [")
    (tmp_path / ".python-version").write_text("3.1\n")
    assert found(tmp_path, UV_PYTHON_SEARCH_PATH="chosen", UV_CACHE_DIR=tmp_path / "uv.toml" / "cache") == [chosen]
    env = {"UV_PYTHON_SEARCH_PATH": chosen, "UV_NO_MANAGED_PYTHON": 1}
    assert tfsetup("detect", "--json", env=env).json["pythons"] == [VERSION]


def test_what_was_detected_on_a_real_h200_opens_and_gets_cuda():
    """nvidia-smi there said: NVIDIA H200, capability 9.0, driver 580.178.04, 143771 MiB. No Pythons were looked for."""
    recorded = Path(__file__).with_name("h200.json")
    machine = read_machine(recorded)
    [gpu] = machine.gpus
    assert (gpu.compute_capability, machine.driver.version, gpu.memory_bytes >> 20) == ("9.0", "580.178.04", 143771)
    plan = tfsetup("plan", "--json", "--gpu", "--machine", recorded, env={"UV_PYTHON_DOWNLOADS": None}).json
    assert (plan["backend"], [gpu["name"] for gpu in plan["gpus"]]) == ("cuda", ["NVIDIA H200"])
