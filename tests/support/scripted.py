"""A TensorFlow whose GPUs do what a test says, for the verdicts that neither a CPU nor the stand-in can bring about.

The real payload runs and reports. Only the checks' own bodies are replaced, so this says nothing about them.
"""

import sys

from support.overlays import add_package, bare_venv

_TENSORFLOW = """
import contextlib, os, sys, time, types
from _tfsetup_payload.reporting import WrongResult

__version__, script = "2.17.0", {script!r}
listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range({gpus}))))
gpus = [entry for entry in listed.split(",") if entry.isdigit()]
experimental = types.SimpleNamespace(get_visible_devices=lambda kind: gpus, set_visible_devices=lambda *_: None)
config = types.SimpleNamespace(experimental=experimental, set_soft_device_placement=bool)

def check(name):
    exec(script, {{**globals(), "name": name}})
    return "scripted"

class Checks:
    def __getattr__(self, name):
        if not name.startswith("check_"):
            raise AttributeError(name)
        return lambda device: check(name[len("check_"):].replace("_", "-"))

releases = types.SimpleNamespace(placed_on=contextlib.nullcontext)
for part, module in dict(checks=Checks(), training=Checks(), releases=releases).items():
    sys.modules["_tfsetup_payload." + part] = module
"""


def scripted_module(script, gpus):
    """`script` runs in place of each check. It sees the check's `name`, and `gpus`, the visible GPUs' indices."""
    return _TENSORFLOW.format(script=script, gpus=gpus)


def add_scripted_tensorflow(site, script="", gpus=1, build="tensorflow", version="2.17.0"):
    add_package(site, build, {"tensorflow/__init__.py": scripted_module(script, gpus)}, version=version)


def scripted_venv(root, script="", **options):
    venv = bare_venv(root, sys.executable)
    add_scripted_tensorflow(venv.site_packages, script, **options)
    return venv
