"""Times adding the hooks to a uv project's new venv, against an install there that changes nothing.

    .tools/env/bin/python benchmarks/add_hooks.py [--rounds N] [--folder DIR]

It needs an idle machine and 3 GB of disk. Each round has a venv that uv has just made, with no bytecode.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TFSETUP, UV = (str(Path(sys.executable).with_name(name)) for name in ("tfsetup", "uv"))
INSTALLS = {"`install --hooks-only`": ["--hooks-only"], "`install`": []}
LARGEST_RATIO = 2


def seconds(project: Path, *command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    return time.perf_counter() - started


def one_round(project: Path, options: list[str]) -> tuple[float, float]:
    shutil.rmtree(project / ".venv")
    seconds(project, UV, "sync")
    install = (TFSETUP, "install", "--cpu", "--no-verify", *options)
    return seconds(project, *install), seconds(project, *install)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="on the same disk as uv's cache")
    options = parser.parse_args()
    print("| With `--no-verify` | Adds the hooks | Changes nothing | Ratio | At most |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        project = Path(folder)
        seconds(project, UV, "init", "--name", "demo", "--python", sys.executable)
        seconds(project, UV, "add", "tensorflow==2.22.*", "numpy<2.6")
        for title, words in INSTALLS.items():
            rounds = [one_round(project, words) for _ in range(options.rounds)]
            first, second = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {title} | {first:.2f} s | {second:.2f} s | {first / second:.2f} | {LARGEST_RATIO} |")


if __name__ == "__main__":
    main()
