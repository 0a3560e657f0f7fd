import json
import os
import shutil

import pytest
from support.running import python_in, require_python, run
from support.tiny import Tiny, shared_library
from support.wheels import make_wheel

from tfsetup.payload.gpu_check import unserved
from tfsetup.payload.startup import _put_first

SHOW = "import json, os, tensorflow; print(json.dumps(dict(os.environ)))"
MAPPED = (
    "print(*sorted({line.split(None, 5)[5].strip() for line in open('/proc/self/maps') if '/libcud' in line "
    "and '/aliases/' not in line}), sep='|')"
)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("startup"))
    tiny.venv = tiny.project / 'a "b" é'
    tiny.install("--gpu", "--devices", "0", standin=True)
    yield tiny
    tiny.index.close()


def test_it_does_nothing_until_tensorflow_is_really_imported(gpu):
    loaded = set(gpu.python("import sys; print(*sys.modules)").split())
    assert "_tfsetup_startup" in loaded
    assert not loaded & {"json", "ctypes", "typing", "re", "__future__"}
    asked = "import importlib.util, os; assert importlib.util.find_spec('tensorflow'); print(os.getenv('CUDA_HOME'))"
    assert gpu.python(asked) == "None"


def test_it_applies_the_settings_without_activation(gpu):
    env = json.loads(gpu.python(SHOW, env={"XLA_FLAGS": "--theirs", "LD_LIBRARY_PATH": None}))
    assert (env["CUDA_HOME"], env["CUDA_VISIBLE_DEVICES"]) == (f"{gpu.venv}/cuda", "0")
    assert env["XLA_FLAGS"] == f'--theirs --xla_gpu_cuda_data_dir="{gpu.project}/a \\"b\\" é/cuda"'
    assert "LD_LIBRARY_PATH" not in env


@pytest.mark.parametrize("value", ["1", ""])
def test_a_value_of_the_users_wins(gpu, value):
    env = json.loads(gpu.python(SHOW, env={"CUDA_VISIBLE_DEVICES": value}))
    assert env["CUDA_VISIBLE_DEVICES"] == value
    assert "CUDA_DEVICE_ORDER" not in env


def test_what_another_venvs_hook_set_is_taken_back(gpu):
    theirs = {"CUDA_VISIBLE_DEVICES": "-1", "TF_USE_LEGACY_KERAS": "1", "XLA_FLAGS": '--xla_gpu_cuda_data_dir="/other"'}
    env = json.loads(gpu.python(SHOW, env=theirs | {f"TFSETUP_SET_{name}": value for name, value in theirs.items()}))
    assert env["CUDA_VISIBLE_DEVICES"] == "0"
    assert "TF_USE_LEGACY_KERAS" not in env
    assert "/other" not in env["XLA_FLAGS"]


def test_libraries_asked_for_by_name_are_the_venvs(gpu, tmp_path):
    names = ["libcudnn.so.9", "libcudnn_ops.so.9", "libcudart.so.12"]
    for name in names:
        (tmp_path / name).write_bytes(shared_library(name))
    code = f"import ctypes, tensorflow; [ctypes.CDLL(name) for name in {names}]; {MAPPED}"
    mapped = gpu.python(code, env={"LD_LIBRARY_PATH": tmp_path}).split("|")
    assert len(mapped) == 3
    assert all(path.startswith(str(gpu.venv / "tfsetup/stack")) for path in mapped)


def test_lost_libraries_cost_one_line_and_not_the_import(tiny):
    tiny.install("--gpu", standin=True)
    shutil.rmtree(tiny.venv / "tfsetup/stack/nvidia")
    result = python_in(tiny.venv, "import tensorflow; print('imported')")
    assert result.stdout == "imported\n"
    assert len(result.stderr.splitlines()) == 1
    assert "tfsetup install" in result.stderr


def test_it_runs_on_python_3_7(gpu):
    code = f"import site, sys; site.addsitedir(sys.argv[1]); {SHOW}; {MAPPED}"
    result = run(require_python("3.7"), "-B", "-c", code, gpu.site)
    env, mapped = result.stdout.splitlines()
    assert (json.loads(env)["CUDA_HOME"], result.stderr) == (f"{gpu.venv}/cuda", "")
    assert [os.path.basename(path) for path in mapped.split("|")] == ["libcudart.so.12", "libcudnn.so.9"]


def test_path_does_not_grow_from_parent_to_child():
    once = _put_first(["/venv/cuda/bin"], "/usr/bin::/bin")
    assert once == _put_first(["/venv/cuda/bin"], once) == "/venv/cuda/bin:/usr/bin::/bin"


def test_cudnn_9_gets_the_venvs_parts_under_their_full_version_too(gpu, tmp_path):
    (tmp_path / "libcudnn_ops.so.9.1").write_bytes(shared_library("libcudnn_ops.so.9"))
    code = f"import ctypes, tensorflow; ctypes.CDLL('libcudnn_ops.so.9.1').nothing; {MAPPED}"
    mapped = gpu.python(code, env={"LD_LIBRARY_PATH": tmp_path}).split("|")
    assert all(path.startswith(str(gpu.venv)) for path in mapped)


def test_cudnn_8_finds_the_driver_by_its_unversioned_name_wherever_the_venv_is_used(tiny, tmp_path):
    # Like the real one, it needs "libcuda.so".
    (tmp_path / "libcuda.so").write_bytes(shared_library("libcuda.so"))
    linking = ["-Wl,--no-as-needed", "-L", tmp_path, "-lcuda"]
    run("cc", "-shared", "-xc", "-o", tmp_path / "part", "-", *linking, stdin="int nothing;")
    part = "nvidia/cudnn/lib/libcudnn_cnn_infer.so.8"
    tiny.index.wheels.update([make_wheel("nvidia-cudnn-cu12", "9.1", {part: (tmp_path / "part").read_bytes()})])
    tiny.install("--gpu", "--assume-gpu", "8.6")  # as in an image, with no driver
    assert python_in(tiny.venv, "import tensorflow").stderr == ""

    load = f"print(ctypes.CDLL({str(tiny.venv / 'tfsetup/stack' / part)!r}).cuInit(0))"
    assert "libcuda.so: cannot open" in python_in(tiny.venv, f"import ctypes; {load}", standin=True, expect=1).stderr
    assert tiny.python(f"import ctypes, tensorflow; {load}", standin=True) == "0"
    shutil.rmtree(tiny.venv / "tfsetup/stack/aliases")
    assert tiny.install()["changes"] == ["the hooks are written again"]
    assert tiny.python(f"import ctypes, tensorflow; {load}", standin=True) == "0"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["7.0"]),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, []),
        ({"CUDA_VISIBLE_DEVICES": "1, 0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["7.0"]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, []),  # CUDA puts the fastest first
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_only_a_gpu_that_is_certainly_used_counts_as_unserved(environment, expected):
    assert unserved(["7.0", "9.0"], ["9.0"], environment) == expected
