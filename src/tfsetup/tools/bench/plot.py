"""Draws a benchmark as PNG or SVG. matplotlib is an optional extra, so it is imported late."""

import importlib.util
import io
import os
import sys
from pathlib import Path
from typing import Any

from tfsetup.model.errors import BadInput
from tfsetup.system.files import write_by_rename
from tfsetup.system.quoting import command_line
from tfsetup.tools.bench.runner import MATMUL, MATMUL_WITH_COPIES, Benchmark, DeviceResult, Timing, label

_FORMATS = (".png", ".svg")


def check_plot_possible(path: Path) -> None:
    """Refuse now what would otherwise fail after half a minute of measuring."""
    if path.suffix.lower() not in _FORMATS:
        raise BadInput("bad-plot-file", f"cannot tell the format of {path}", "End the name in .png or .svg.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BadInput("bad-plot-file", f"cannot write {path}", "Name a file in a folder that exists and is writable.")
    if importlib.util.find_spec("matplotlib") is None:
        from uv import find_uv_bin

        raise BadInput(
            "plot-extra-missing",
            "--plot needs matplotlib, which comes with tfsetup's optional extra `plot`",
            f"Add it: {command_line([find_uv_bin(), 'pip', 'install', '--python', sys.executable, 'matplotlib'])}",
        )


def write_plot(benchmark: Benchmark, path: Path) -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook's shell names a backend that this environment lacks
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    figure.suptitle(f"TensorFlow {benchmark.tensorflow}, float32: medians and quartiles")
    working = [device for device in benchmark.devices if device.ok]
    colours = {device.device: f"C{index}" for index, device in enumerate(working)}
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for device in working:
        _draw_matmul(left, benchmark, device, colours[device.device])
    _label_matmul(left, benchmark, is_logarithmic=len(working) > 1)
    _draw_others(right, benchmark, colours)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    write_by_rename(path, image.getvalue())


def _draw_matmul(axes: Any, benchmark: Benchmark, device: DeviceResult, colour: str) -> None:
    name = " ".join(filter(None, (device.device, device.name))).replace("$", r"\$")
    for workload, style, suffix in ((MATMUL, "o-", ""), (MATMUL_WITH_COPIES, "s--", ", with copies")):
        if series := benchmark.series(device.device, workload):
            sizes = [timing.size for timing in series]
            axes.plot(sizes, [timing.gflops for timing in series], style, color=colour, label=name + suffix)
            fast, slow = zip(*map(_gflops_at_quartiles, series), strict=True)
            axes.fill_between(sizes, fast, slow, color=colour, alpha=0.2, linewidth=0)


def _gflops_at_quartiles(timing: Timing) -> list[float]:
    return [(timing.gflops or 0) * timing.median_seconds / seconds for seconds in timing.quartile_seconds]


def _label_matmul(axes: Any, benchmark: Benchmark, *, is_logarithmic: bool) -> None:
    sizes = sorted({timing.size for timing in benchmark.timings if timing.workload == MATMUL})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [str(size) for size in sizes])
    if is_logarithmic:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.set(title="Matrix multiplication (higher is faster)", xlabel="Rows and columns", ylabel="GFLOP/s")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _draw_others(axes: Any, benchmark: Benchmark, colours: dict[str, str]) -> None:
    timings = [timing for timing in benchmark.timings if timing.workload not in (MATMUL, MATMUL_WITH_COPIES)]
    if not timings:
        axes.set_axis_off()
        return
    rows = list(dict.fromkeys(label(timing.workload, timing.size) for timing in timings))
    for timing in timings:
        offset = (list(colours).index(timing.device) + 0.5) / len(colours) * 0.6 - 0.3
        place = rows.index(label(timing.workload, timing.size)) + offset
        low, high = (1000 * seconds for seconds in timing.quartile_seconds)
        median = 1000 * timing.median_seconds
        spread = [[median - low], [high - median]]
        axes.errorbar(median, place, xerr=spread, fmt="o", color=colours[timing.device], capsize=3)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if len(colours) > 1:
        axes.set_xscale("log")
    else:
        axes.set_xlim(left=0)
    axes.set(title="Other workloads (left is faster)", xlabel="Milliseconds")
    axes.grid(axis="x", alpha=0.3)
