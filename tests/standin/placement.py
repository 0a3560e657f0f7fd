"""Runs checks to their ends on the stand-in's second GPU, to show where they put their ops and variables.

Usage: STANDIN_GPUS=2 run --products VENV/bin/python placement.py CHECK...
No kernel runs, so values are not compared. It prints one line of JSON: each check, with "placed" or its error.
"""

import contextlib
import json
import os
import sys
import tempfile
import traceback
import types

DEVICES = ["GPU:0", "GPU:1"]


def main(names):
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "..", "src", "tfsetup", "payload")
    package = sys.modules["payload"] = types.ModuleType("payload")
    package.__path__ = [folder]
    sys.dont_write_bytecode = True
    os.environ.update(KERAS_BACKEND="tensorflow", TF_FORCE_GPU_ALLOW_GROWTH="true")
    from payload import judging, reporting, verify_probe

    judging.compare = lambda *arguments: 0.0  # before the checks import it
    version = reporting.import_tensorflow().__version__
    if tuple(map(int, version.split(".")[:2])) >= (2, 16):  # the stand-in has no CUDA graphs
        os.environ["XLA_FLAGS"] += " --xla_gpu_enable_command_buffer="
    results = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        os.chdir(scratch)
        for name in names:
            try:
                verify_probe.check_device(name, DEVICES[1], DEVICES)
                results[name] = "placed"
            except Exception as error:
                traceback.print_exc()
                results[name] = reporting.summary_of(error)
    print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)
