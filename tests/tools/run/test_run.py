import signal
import subprocess
import sys

import pytest
from support.overlays import bare_venv, copy_manifest
from support.running import AWKWARD_NAME, TFSETUP, environment, tfsetup

from tfsetup.tools.run.placement import Placement, PlacementLog

BOTH_MODES = pytest.mark.parametrize("mode", [[], ["--placement"]], ids=["plain", "placement"])
PINS_SOME_OPS = """
import os
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import sys, tensorflow as tf
a = tf.constant([[1.0, 2], [3, 4]])
for _ in range(3):
    a + a
with tf.device("CPU:0"):
    tf.matmul(a, a)

@tf.function
def mixed(x):
    with tf.device("CPU:0"):
        x = tf.tanh(x)
    return tf.exp(x)

@tf.function(jit_compile=True)
def compiled(x):
    return tf.sin(x)

print("no newline yet", end="", flush=True)
mixed(a), mixed(a), compiled(a), compiled(a)
print()
print("the script's own warning", file=sys.stderr)
sys.exit(3)
"""


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return bare_venv(tmp_path_factory.mktemp("run") / AWKWARD_NAME, sys.executable)


def run_in(venv, *arguments, **options):
    return tfsetup("run", "--venv", venv.root, *arguments, **options)


@BOTH_MODES
def test_arguments_input_output_and_status_pass_through(venv, mode):
    code = "import sys; print(sys.prefix, sys.argv[1:], input()); sys.stderr.write('half a line'); sys.exit(42)"
    result = run_in(venv, *mode, "python", "-c", code, "--json", "--", "$HOME *", stdin="typed\n", expect=42)
    assert result.stdout == f"{venv.root} ['--json', '--', '$HOME *'] typed\n"
    assert result.stderr.startswith("half a line")


@BOTH_MODES
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 7), (signal.SIGTERM, -signal.SIGTERM)])
def test_signals_are_passed_on(venv, mode, number, status):
    code = "import os, signal, time; signal.signal(2, lambda *_: os._exit(7)); print(flush=True); time.sleep(60)"
    command = [*TFSETUP, "run", "--venv", venv.root, *mode, "--", "python", "-c", code]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == status


def test_a_closed_pipe_ends_the_commands_children_as_in_a_shell(venv):
    assert run_in(venv, "--", "sh", "-c", "yes | head -1").stderr == ""


def test_json_is_one_object_and_a_script_needs_no_python(venv, tmp_path):
    (tmp_path / "train.py").write_text("print('epoch 1'); raise SystemExit(9)")
    result = run_in(venv, "--json", "--", "train.py", cwd=tmp_path, expect=9)
    assert (result.json, result.stderr) == ({"schema": 1, "exit_status": 9, "placement": None}, "epoch 1\n")


def test_placement_leaves_the_users_own_sitecustomize_working(venv, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    code = "import sitecustomize; print(sitecustomize.MINE)"
    assert run_in(venv, "--placement", "python", "-c", code, env={"PYTHONPATH": tmp_path}).stdout == "True\n"


@pytest.mark.slow
def test_overrides_beat_the_shell_which_beats_the_venv(cpu_venv, tmp_path):
    venv = bare_venv(tmp_path / "venv", sys.executable)
    settings = {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_HOME": "$VIRTUAL_ENV/cuda"}
    copy_manifest(cpu_venv, venv, backend="cuda", env=settings)

    def seen(*options, **env):
        show = 'echo "$CUDA_VISIBLE_DEVICES|$CUDA_DEVICE_ORDER|$CUDA_HOME"'
        result = run_in(venv, *options, "sh", "-c", show, standin=True, env={"STANDIN_GPUS": 3, **env})
        return result.stdout.strip().removesuffix(f"|{venv.root / 'cuda'}")

    assert seen() == "0|PCI_BUS_ID"
    assert seen(CUDA_VISIBLE_DEVICES="") == "|"
    assert seen(CUDA_VISIBLE_DEVICES="-1", TFSETUP_SET_CUDA_VISIBLE_DEVICES="-1") == "0|PCI_BUS_ID"
    assert seen("--cpu", CUDA_VISIBLE_DEVICES="1") == "-1|"
    assert seen("--devices", "2, 1", CUDA_VISIBLE_DEVICES="") == "2,1|PCI_BUS_ID"
    assert seen("--devices", "all") == "0,1,2|PCI_BUS_ID"


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        (["--", "no-such-program"], 2, "command-not-found"),
        (["--cpu", "--devices", "0", "true"], 2, "usage"),
        (["--devices", "2", "true"], 3, "no-such-device"),
        (["--devices", "GPU-0000", "true"], 3, "no-such-device"),
        ([], 2, "usage"),
    ],
)
def test_bad_requests_start_nothing(venv, arguments, status, code):
    result = run_in(venv, "--json", *arguments, standin=True, env={"STANDIN_GPUS": 2}, expect=status)
    assert result.json["error"]["code"] == code


@pytest.mark.slow
def test_placement_gives_a_table_in_place_of_the_flood(cpu_venv):
    arguments = ("run", "--venv", cpu_venv, "--placement", "--", "python", "-c", PINS_SOME_OPS)
    result = tfsetup(*arguments, env={"PYTHONUNBUFFERED": None}, expect=3)
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["no", "newline", "yet"],
        [],
        ["Op", "Device", "Eager", "runs", "Graph", "nodes"],
        ["AddV2", "CPU:0", "3", "-"],
        ["compiled", "(XLA)", "CPU:0", "2", "-"],
        ["Exp", "CPU:0", "-", "1"],
        ["Identity", "CPU:0", "-", "1"],
        ["MatMul", "CPU:0", "1", "-"],
        ["Tanh", "CPU:0", "-", "1"],
    ]
    assert "the script's own warning\n" in result.stderr
    assert "/job:" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("options", "usual"), [([], "GPU:0"), (["--cpu"], "CPU:0")])
def test_placement_is_right_for_ops_pinned_to_the_cpu(gpu_venv, options, usual):
    arguments = ("run", "--venv", gpu_venv, *options, "--placement", "--json", "--", "python", "-c", PINS_SOME_OPS)
    rows = tfsetup(*arguments, standin="open", expect=3).json["placement"]
    expected = dict.fromkeys(("AddV2", "Exp", "Identity", "compiled (XLA)"), usual) | {
        "MatMul": "CPU:0",
        "Tanh": "CPU:0",
    }
    assert sorted((row["op"], row["device"]) for row in rows) == sorted(expected.items())


def test_the_log_of_older_releases_and_of_windows_is_read():
    start, device = (
        b"2023-05-06 07:08:09.123456: I tensorflow/core/a.cc:114] ",
        b"/job:localhost/task:0/device:GPU:1\r\n",
    )
    lines = [
        b"dense/Relu: (Relu): " + device,
        start + b"dense/Relu: (Relu): " + device,
        b"\xff 50%\r",
        start + b"Executing op __inference_step_11 in device " + device,
        b"2023-05-06 07:08:09.123456: W tensorflow/core/b.cc:1] kept\r\n",
    ]
    log = PlacementLog()
    assert log.take(b"".join(lines)) == lines[2] + lines[4]
    assert log.placements() == (Placement("Relu", "GPU:1", eager_runs=0, graph_nodes=1),)


def test_one_gpu_named_twice_is_refused_as_by_install(tiny):
    tiny.install("--gpu", standin=True)
    uuid = tiny.tfsetup("detect", "--json", standin=True).json["gpus"][0]["uuid"]
    twice = ("--venv", tiny.venv, "--json", "--devices", f"{uuid[:8]},{uuid}")
    for command in (["run", *twice, "true"], ["install", *twice]):
        assert tiny.tfsetup(*command, standin=True, expect=2).json["error"]["code"] == "bad-devices"
