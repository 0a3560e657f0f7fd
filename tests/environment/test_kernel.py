import json
import shutil
import sys
from pathlib import Path

import pytest
from support.overlays import bare_venv
from support.running import AWKWARD_NAME, REAL_RELEASE, on_standin, run, tfsetup
from support.wheels import make_wheel
from uv import find_uv_bin

from tfsetup.environment.jupyter import kernel_id, register_kernel, remove_kernel
from tfsetup.model.errors import BadInput, InstallFailed

ASK_KERNEL = """
import sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=300, kernel_name=sys.argv[1])
try:
    client.execute_interactive(sys.argv[2], timeout=300)
finally:
    manager.shutdown_kernel(now=True)
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    return tmp_path / "jupyter" / "kernels"


def with_ipykernel(root):
    venv = bare_venv(root, sys.executable)
    run(find_uv_bin(), "pip", "install", "--quiet", "--python", venv.python, "ipykernel")
    return venv


@pytest.mark.parametrize(
    ("name", "folder"), [("My Kernel (é)", "my-kernel-e"), ("../../x", "x"), ("tf-2.22", "tf-2.22")]
)
def test_any_name_makes_a_plain_folder_name(name, folder):
    assert kernel_id(name) == folder


@pytest.mark.parametrize("name", [" ", "a\nb", "x" * 101])
def test_an_unusable_name_is_refused(name):
    with pytest.raises(BadInput):
        kernel_id(name)


@pytest.mark.usefixtures("kernels")
def test_a_venv_without_ipykernel_is_refused(tmp_path):
    with pytest.raises(InstallFailed, match="no working ipykernel"):
        register_kernel(bare_venv(tmp_path / "venv", sys.executable), None)


@pytest.mark.slow
def test_one_venv_never_takes_or_removes_anothers_kernel(kernels, tmp_path):
    first, second = (with_ipykernel(tmp_path / parent / "project" / ".venv") for parent in ("a", "b"))
    folder = register_kernel(first, None)
    assert folder == register_kernel(first, None) == kernels / "tensorflow-project"
    assert register_kernel(second, None) != folder
    with pytest.raises(BadInput, match="another environment"):
        register_kernel(second, "tensorflow-project")
    assert not remove_kernel(folder, second)
    assert json.loads((folder / "kernel.json").read_text())["argv"][0] == str(first.python)

    shutil.rmtree(first.root)
    assert register_kernel(second, "tensorflow-project") == folder
    assert (remove_kernel(folder, second), folder.exists(), remove_kernel(folder, second)) == (True, False, False)


@pytest.mark.slow
def test_a_real_kernel_sees_the_settings_without_activation(kernels, tmp_path):
    jupyter = with_ipykernel(tmp_path / "jupyter-itself")
    venv, two_gpus = tmp_path / AWKWARD_NAME, {"STANDIN_GPUS": 2}
    settings = ("--devices", 1, "--memory-limit", "1GiB", "--threads", 3)
    tfsetup(
        "install",
        "--gpu",
        "--tf",
        REAL_RELEASE,
        "--no-verify",
        "--venv",
        venv,
        *settings,
        "--kernel",
        "My TF",
        standin=True,
        env=two_gpus,
    )
    cell = """
import json, os, shutil, tensorflow as tf
from tensorflow.python.client.device_lib import list_local_devices
print(json.dumps([
    len(tf.config.list_logical_devices("GPU")),
    [each.memory_limit >> 20 for each in list_local_devices() if each.device_type == "GPU"],
    os.environ["CUDA_VISIBLE_DEVICES"], os.environ["TF_NUM_INTRAOP_THREADS"], shutil.which("python"),
]))
"""
    seen = run(*on_standin("open"), jupyter.python, "-c", ASK_KERNEL, "my-tf", cell, env=two_gpus).stdout
    assert json.loads(seen.splitlines()[-1]) == [1, [1024], "1", "3", str(Path(venv, "bin", "python"))]

    tfsetup("uninstall", "--yes", "--venv", venv)
    assert list(kernels.iterdir()) == []


def test_the_kernel_stays_through_an_upgrade_and_goes_with_ipykernel(kernels, tiny):
    paths = "import os\ndef jupyter_data_dir(): return os.environ['JUPYTER_DATA_DIR']\n"
    tiny.index.wheels.update(
        [make_wheel("ipykernel", "1.0", {"ipykernel/__init__.py": "", "jupyter_core/paths.py": paths})]
    )
    tiny.install("--tf", "3.0")
    lock = shutil.copy(tiny.venv / "tfsetup/lock.txt", tiny.root)
    tiny.install("--kernel", "mine")
    tiny.install("--upgrade")
    assert (kernels / "mine/kernel.json").exists()
    assert "remove the Jupyter kernel mine" in tiny.install("--lock", lock)["changes"]
    assert list(kernels.iterdir()) == []
    assert tiny.install()["changed"] is False
