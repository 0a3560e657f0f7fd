"""Times the reading of a project with 1,000 source files beside 100,000 pictures, and of one ten times as large.

    .tools/env/bin/python benchmarks/read_folder.py [--rounds N] [--sources N] [--folder DIR]

Each reading is a new process, and includes the reader's imports and git. On a busy machine, the CPU time is the better
guide. The larger project takes a million inodes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PICTURES_PER_SOURCE = 100
MOST_SECONDS = 3
LARGEST_RATIO = 13
READ = """
import sys
from pathlib import Path
from tfsetup.scan.folder import read_folder
facts = read_folder(Path(sys.argv[1]))
assert (len(facts.scripts), facts.notes) == (int(sys.argv[2]), ()), facts.notes
"""
IMPORTS = "import os\nimport numpy as np\nimport tensorflow as tf\nfrom tensorflow.keras import layers\nimport utils\n"
FUNCTION = '''

def block_{number}(inputs, filters=64, training=False):
    """A residual block."""
    x = layers.Conv2D(filters, (3, 3), padding="same", name="conv_{number}")(inputs)
    for step in range(3):  # as in the paper
        x = layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5
        )(x, training=training)
    if os.path.exists("weights.npy"):
        x = x * np.load("weights.npy")
    return tf.nn.relu(x + utils.shortcut(inputs))
'''
CODE = IMPORTS + "".join(FUNCTION.format(number=number) for number in range(16))  # 200 lines
CELL = {"cell_type": "code", "source": CODE, "outputs": [{"data": {"image/png": "A" * 100_000}}]}


def make_project(folder: Path, sources: int) -> None:
    """One source file in twenty is a notebook."""
    for number in range(sources):
        code, pictures = folder / "code" / str(number // 50), folder / "data" / str(number // 10)
        for path in (code, pictures):
            path.mkdir(parents=True, exist_ok=True)
        if number % 20 == 19:
            (code / f"part{number}.ipynb").write_text(json.dumps({"cells": [CELL]}))
        else:
            (code / ("utils.py" if number % 50 == 0 else f"part{number}.py")).write_text(CODE)
        for picture in range(PICTURES_PER_SOURCE):
            (pictures / f"{number}-{picture}.jpg").touch()
    (folder / ".gitignore").write_text("".join(f"*.out{number}\nlogs{number}/\n" for number in range(50)))
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "code"], [*identity, "commit", "-qm", "Add the code"]):
        subprocess.run(["git", "-C", folder, "-c", "gc.auto=0", *words], check=True)


def read(folder: Path, sources: int) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time."""
    started, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, "-c", READ, folder, str(sources)], check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - started, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sources", type=int, default=1000)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    clocks = []
    for sources in (0, options.sources, 10 * options.sources):
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            if sources:
                make_project(Path(name), sources)
            times = [read(Path(name), sources) for _ in range(options.rounds)]
        clock, cpu = (statistics.median(column) for column in zip(*times, strict=True))
        clocks.append(clock)
        pictures = sources * PICTURES_PER_SOURCE
        print(f"{sources:6,} source files, {pictures:9,} pictures: {clock:5.2f} s, CPU {cpu:5.2f} s", flush=True)
    _, small, large = clocks
    print(f"Ten times the files take {large / small:.1f} times as long.")
    return small >= MOST_SECONDS or large / small > LARGEST_RATIO


if __name__ == "__main__":
    sys.exit(main())
