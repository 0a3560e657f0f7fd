from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Option

from tfsetup.cli.benchmarks import show_benchmark
from tfsetup.cli.options import Devices, Json, VenvFolder
from tfsetup.cli.output import finish, say
from tfsetup.cli.progress import showing_progress
from tfsetup.cli.verification import next_steps
from tfsetup.environment.venv import Venv, choose_venv, require_venv
from tfsetup.model.errors import CheckFailed
from tfsetup.request.values import parse_devices
from tfsetup.tools.bench.plot import check_plot_possible, write_plot
from tfsetup.tools.bench.results import Benchmark
from tfsetup.tools.bench.runner import DEFAULT_SECONDS, bench_venv
from tfsetup.tools.run.environment import device_overrides


class Result(Benchmark, frozen=True, kw_only=True):
    plot: Path | None


def command(
    folder: VenvFolder = None,
    cpu: Annotated[bool, Option("--cpu", help="Measure the CPU alone.")] = False,
    devices: Devices = None,
    seconds: Annotated[
        int, Option("--seconds", metavar="N", min=1, max=3600, help="The time budget, start-up included.")
    ] = DEFAULT_SECONDS,
    plot: Annotated[Path | None, Option("--plot", metavar="FILE", help="Also draw a .png or .svg file.")] = None,
    as_json: Json = False,
) -> None:
    """Time the CPU against each GPU. It runs matmul, an inverse, a training step and copies."""
    chosen = None if devices is None else parse_devices(devices)
    if plot:
        plot = plot.expanduser().absolute()
        check_plot_possible(plot)
    venv = choose_venv(folder)
    require_venv(venv)
    overrides = device_overrides(venv, venv.read_manifest(), cpu, chosen)
    with showing_progress() as progress:
        benchmark = bench_venv(venv, seconds, progress, env=overrides)
        plotted = plot if benchmark.timings else None
        if plotted:
            progress.step("Drawing")
            write_plot(benchmark, plotted)

    def show() -> None:
        show_benchmark(benchmark)
        if plotted:
            say(f"Wrote {plotted}")

    result = Result(**asdict(benchmark), plot=plotted)
    finish(result, show, as_json=as_json, error=None if benchmark.ok else _error(benchmark, venv if folder else None))


def _error(benchmark: Benchmark, venv: Venv | None) -> CheckFailed:
    failed = ", ".join(device.device for device in benchmark.devices if not device.ok)
    message = f"no timing for {failed}, which did not compute correctly"
    return CheckFailed("bench-failed", message, next_steps(venv, benchmark.log))
