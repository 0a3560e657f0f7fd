import json

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support.frozen import frozen_tfsetup
from support.running import ROOT, tfsetup

from tfsetup.model.base import minor_of
from tfsetup.model.requirement import applies

CASES = json.loads((ROOT / "tests/machines.json").read_text())
BY_NAME = {case["name"]: case["machine"] for case in CASES}
REFUSALS = {
    "T4, ancient driver": "driver-too-old",
    "2.17 on an RTX 5090": "invalid-ptx",
    "1.15 on an RTX 3090": "cuda-10-on-ampere",
    "GPU without a driver, demanded": "driver-not-loaded",
    "no AVX": "cpu-without-avx",
    "Alpine": "no-wheel",
    "GH200": "no-gpu-build",
    "Windows, RTX 5080": "native-windows-no-gpu",
}


@pytest.fixture
def plan(tmp_path):
    def plan_for(machines, *arguments, expect=0, command=frozen_tfsetup):
        options = []
        for number, machine in enumerate(machines if isinstance(machines, list) else [machines]):
            (tmp_path / f"{number}.json").write_text(
                json.dumps(BY_NAME[machine] if isinstance(machine, str) else machine)
            )
            options += ["--machine", f"{number}.json"]
        result = command("plan", *options, "--json", *arguments, cwd=tmp_path, expect=expect).json
        return result["error"] if expect else result

    return plan_for


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_known_machine_gets_its_plan(plan, case):
    expected = case["expect"]
    result = plan(case["machine"], *case["args"], expect=expected.get("exit", 0), command=tfsetup)
    if "exit" in expected:
        assert result["message"] and result["fix"]
        assert result["code"] == REFUSALS[case["name"]]
        return
    assert result["backend"] == expected["backend"]
    releases = expected["tensorflow"]
    assert minor_of(result["tensorflow"]) in (releases if isinstance(releases, list) else [releases])
    for name, specifier in expected.get("packages", {}).items():
        assert result["packages"][name] in SpecifierSet(specifier)
    for name, value in expected.get("env", {}).items():
        assert result["env"].get(name) == value


def test_each_release_passed_over_says_what_would_unlock_it(plan):
    rejected = {each["tensorflow"][:4]: each["reason"] for each in plan("H100, driver too old for the PTX")["rejected"]}
    assert list(rejected) == ["2.22", "2.21", "2.20", "2.19", "2.18", "2.17"]
    assert "driver 555 or later" in rejected["2.22"]
    assert "driver 545 or later" in rejected["2.17"]


def test_an_ancient_driver_names_both_floors_and_both_ways_out(plan):
    error = plan("T4, ancient driver", "--gpu", expect=3)
    assert error["code"] == "driver-too-old"
    assert all(text in error["message"] for text in ("Tesla T4", "450.80.02", "525.60.13"))
    assert all(text in error["fix"] for text in ("tfsetup driver --install", "--cpu"))


def test_one_plan_serves_several_machines(plan):
    result = plan(["V100", "RTX 5090 under WSL2", "Linux laptop"], "--gpu")
    assert (result["tensorflow"], result["cuda"]["name"]) == ("2.22.0", "cuda-12.9")
    assert result["env"]["CUDA_CACHE_MAXSIZE"] == str(4 * 1024**3)
    assert plan(["A10G", "Apple silicon"], expect=3)["code"] == "machines-differ"


def test_named_gpus_are_all_served_or_refused(plan):
    machine = "old display card beside a new one"
    assert plan(machine, "--devices", "all")["tensorflow"] == "2.16.2"
    assert "--devices 1" in plan(machine, "--devices", "0, 1", "--tf", "2.22", expect=3)["fix"]
    assert plan(machine, "--devices", "2", expect=3)["code"] == "no-such-device"


def test_an_assumed_gpu_states_its_minimum_driver(plan):
    assert "Driver 555 or later is assumed." in plan("Linux laptop", "--assume-gpu", "H100")["reasons"]
    assert plan("Linux laptop", "--assume-gpu", "H100", "--assume-driver", "550")["tensorflow"] == "2.18.1"


def test_allow_unsupported_takes_a_rejected_release_with_a_warning(plan):
    result = plan("2.19 on an RTX 5090", "--gpu", "--tf", "2.19", "--allow-unsupported")
    assert (result["backend"], result["tensorflow"]) == ("cuda", "2.19.1")
    assert "unsupported" in result["warnings"][0]
    assert plan("Alpine", "--allow-unsupported", expect=3)["code"] == "no-wheel"


@pytest.mark.parametrize(
    ("machine", "pointer"),
    [
        (BY_NAME["Windows with a GPU"], "WSL2"),
        (BY_NAME["GH200"], "NGC"),
        ({"os": "linux", "arch": "aarch64", "jetson": True}, "JetPack"),
        ({"os": "linux", "arch": "x86_64", "gpus": [{"vendor": "amd", "name": "MI300X"}]}, "tensorflow-rocm"),
        ({"os": "linux", "arch": "x86_64", "slurm_login": True}, "--assume-gpu"),
    ],
)
def test_other_gpus_get_the_cpu_and_a_pointer(plan, machine, pointer):
    fallback = plan(machine)
    assert fallback["backend"] == "cpu"
    assert pointer in fallback["reasons"][0]
    assert pointer in plan(machine, "--gpu", expect=3)["fix"]


def test_a_release_without_a_recipe_names_the_nearest(plan):
    assert "2.12.1 and 2.13.1" in plan("Linux laptop", "--tf", "2.10", expect=3)["message"]
    assert "2.19.0, 2.19.1" in plan("Linux laptop", "--tf", "2.19.0.5", expect=3)["message"]
    assert plan("Linux laptop", "--tf", "2.19.7")["packages"]["tensorflow-cpu"] == "2.19.7"
    assert plan("Linux laptop", "--tf", "2.19.0")["packages"]["tensorflow-cpu"] == "2.19.0"


def test_the_wrong_python_names_the_right_one(plan):
    assert "--python 3.11" in plan("Linux laptop", "--tf", "2.14", "--python", "3.13", expect=3)["fix"]


def test_requirements_steer_the_release(plan):
    assert plan("Linux laptop", "--with", "tensorflow-text==2.18.*")["tensorflow"] == "2.18.1"
    assert plan("A10G", "--with", "tensorflow[and-cuda]<2.21; sys_platform == 'linux'")["tensorflow"] == "2.20.0"
    clash = plan("Linux laptop", "--tf", "2.14", "--with", "numpy>=2", expect=3)
    assert "you require numpy>=2" in clash["message"]
    assert (
        plan("Linux laptop", "--tf", "2.19", "--with", "tensorflow==2.18.1", expect=3)["code"] == "requirements-clash"
    )


def test_legacy_keras_matches_the_release_and_sets_its_variable(plan):
    result = plan("Linux laptop", "--tf", "2.19", "--legacy-keras")
    assert result["packages"]["tf-keras"].startswith("2.19.")
    assert "tensorflow-cpu" not in result["packages"]
    assert result["env"] == {"TF_USE_LEGACY_KERAS": "1"}
    assert plan("Linux laptop", "--tf", "2.15", "--legacy-keras")["env"] == {}


def test_constraints_steer_the_release_and_the_exported_pins(plan, tmp_path):
    (tmp_path / "r.txt").write_text("-c c.txt")
    (tmp_path / "c.txt").write_text("numpy<1.26\ntensorflow-addons<1")
    assert plan("Linux laptop", "-r", "r.txt")["tensorflow"] == "2.17.1"
    (tmp_path / "c.txt").write_text("numpy<2\ntensorflow-addons<1")
    assert plan("Linux laptop", "-r", "r.txt")["tensorflow"] == "2.22.0"
    arguments = ("plan", "--machine", "0.json", "-r", "r.txt", "--format", "requirements")
    lines = frozen_tfsetup(*arguments, cwd=tmp_path).stdout.split()
    assert [line for line in lines if line.startswith(("numpy", "tensorflow-addons"))] == ["numpy<2"]


def test_exported_pins_hold_only_where_they_were_planned_for(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(BY_NAME["A10G"]))
    options = ("--python", "3.11", "--with", "own @ https://me:secret@host.example/own-1-py3-none-any.whl")
    output = frozen_tfsetup("plan", "--machine", tmp_path / "m.json", "--format", "requirements", *options).stdout
    *pins, own = output.splitlines()
    assert own == "own @ https://host.example/own-1-py3-none-any.whl"

    def on(platform, python):
        return {each.name for each in map(Requirement, pins) if applies(each, platform, python)}

    assert {"tensorflow", "numpy", "nvidia-cudnn-cu12"} <= on("linux-x86_64", "3.11")
    assert on("linux-x86_64", "3.10") == on("linux-x86_64", "3.11") - {"numpy", "keras", "protobuf", "tensorboard"}
    assert on("macos-aarch64", "3.11") == on("windows-x86_64", "3.11") == {"tensorflow"}


def test_a_release_that_is_no_version_is_refused(plan):
    assert plan("Linux laptop", "--tf", "===2abc", expect=2)["code"] == "bad-release"
    assert plan("Linux laptop", "--with", "tensorflow===2abc", expect=3)["code"] == "no-recipe"
