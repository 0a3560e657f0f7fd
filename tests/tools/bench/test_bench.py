import sys
from xml.etree import ElementTree

import pytest
from support.overlays import overlay_venv
from support.running import run, tfsetup

from tfsetup.cli.commands.bench import show_benchmark
from tfsetup.tools.bench.plot import write_plot
from tfsetup.tools.bench.runner import Benchmark, DeviceResult, summarise, wins_from_size, with_speedups


def made_up(gpu_seconds):
    """A CPU that takes one second at each size, and a GPU that takes `gpu_seconds` with copies and 10 ms without."""
    timings = []
    for size, seconds in gpu_seconds.items():
        runs = (("matmul", "CPU:0", 1), ("matmul", "GPU:0", 0.01), ("matmul-with-copies", "GPU:0", seconds))
        timings += [summarise(name, size, device, [each] * 3, 2 * size**3, 0) for name, device, each in runs]
    timings = with_speedups(timings)
    gpu = DeviceResult("GPU:0", "Made-up $1$", ok=True, wins_from_size=wins_from_size(timings, "GPU:0"))
    return Benchmark(True, "2.22.0", (DeviceResult("CPU:0", None, ok=True), gpu), timings)


def test_one_slow_sample_moves_neither_median_nor_spread():
    timing = summarise("matmul", 1000, "CPU:0", [0.3, 0.1, 90, 0.2, 0.4], flop=3e9, byte_count=0)
    assert (timing.median_seconds, timing.quartile_seconds, timing.gflops) == (0.3, (0.2, 0.4), pytest.approx(10))


@pytest.mark.parametrize(
    ("gpu_seconds", "verdict"),
    [
        ({64: 4, 128: 2, 256: 0.5, 512: 0.25}, "beats the CPU from matmul 256 on, with copying counted: 4.00x at 512"),
        ({64: 0.9, 128: 2, 256: 0.5}, "from matmul 256 on"),
        ({64: 0.5, 128: 2}, "does not beat the CPU at matmul 128"),
    ],
)
def test_the_gpu_wins_from_where_it_stays_ahead_with_copies(gpu_seconds, verdict, capsys):
    show_benchmark(made_up(gpu_seconds))
    text = capsys.readouterr().out
    assert verdict in text
    assert "100x" in text


def test_an_svg_has_each_series(tmp_path):
    write_plot(made_up({64: 2, 128: 0.5}), tmp_path / "plot.SVG")
    assert ElementTree.parse(tmp_path / "plot.SVG").getroot().tag.endswith("svg")
    assert ", with copies" in (tmp_path / "plot.SVG").read_text()


@pytest.mark.parametrize("name", ["plot.txt", "missing/plot.png"])
def test_a_bad_plot_file_is_refused_first(tmp_path, name):
    assert tfsetup("bench", "--json", "--plot", name, cwd=tmp_path, expect=2).json["error"]["code"] == "bad-plot-file"


def test_a_missing_extra_is_explained(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from tfsetup.cli.main import main; main()"
    error = run(sys.executable, "-c", code, "bench", "--json", "--plot", "a.png", cwd=tmp_path, expect=2).json["error"]
    assert (error["code"], error["fix"].split()[-1]) == ("plot-extra-missing", "matplotlib")


@pytest.mark.slow
def test_the_real_cpu_is_measured_alone(cpu_venv, tmp_path):
    result = tfsetup("bench", "--venv", cpu_venv, "--plot", "plot.png", "--json", cwd=tmp_path).json
    assert [(device["device"], device["ok"]) for device in result["devices"]] == [("CPU:0", True)]
    assert {timing["workload"] for timing in result["timings"]} == {"matmul", "inverse", "train", "train-xla"}
    matmuls = [timing for timing in result["timings"] if timing["workload"] == "matmul"]
    assert [timing["size"] for timing in matmuls[:3]] == [64, 128, 256]
    for timing in matmuls:
        assert timing["samples"] >= 3
        assert timing["quartile_seconds"][0] <= timing["median_seconds"] <= timing["quartile_seconds"][1]
        assert timing["gflops"] == pytest.approx(2 * timing["size"] ** 3 / timing["median_seconds"] / 1e9)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_late_wrong_value_voids_the_earlier_timings(cpu_venv, tmp_path):
    damage = "multiply = tf.matmul\ntf.matmul = lambda a, b: multiply(a, b) * (1.0 if len(a) == 64 else 1.01)"
    venv = overlay_venv(tmp_path / "venv", cpu_venv, damage)
    result = tfsetup("bench", "--venv", venv.root, "--seconds", 5, "--json", expect=5).json
    assert result["timings"] == []
    assert result["devices"][0]["problem"].startswith("wrong values")


@pytest.mark.slow
@pytest.mark.parametrize(("standin", "problem"), [("open", "wrong values"), (True, "open: ")])
def test_the_standin_is_not_timed(gpu_venv, standin, problem):
    result = tfsetup("bench", "--venv", gpu_venv, "--seconds", 3, "--json", standin=standin, expect=5).json
    assert [(device["device"], device["ok"]) for device in result["devices"]] == [("CPU:0", True), ("GPU:0", False)]
    assert result["devices"][1]["problem"].startswith(problem)
    assert {timing["device"] for timing in result["timings"]} == {"CPU:0"}
