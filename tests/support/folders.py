"""Small projects, as a user finds them after a clone."""

import datetime
import os

from support.scripted import scripted_module
from support.wheels import make_wheel


def write_folder(folder, files, day=None):
    """Without git, the files' own times say when the code was last changed."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if day:
            os.utime(folder / name, (datetime.datetime.fromisoformat(f"{day}T12:00").timestamp(),) * 2)


def offer(tiny, name, version="1.0", module=None, code="", requires=()):
    tiny.index.wheels.update([make_wheel(name, version, {f"{module or name}/__init__.py": code}, requires)])


def make_verifiable(tiny, script=""):
    """The tiny TensorFlow 3.1 then passes its checks, unless `script` raises."""
    code = scripted_module(script, gpus=0).replace("from _tfsetup_payload.reporting import WrongResult", "import numpy")
    for name in ("tensorflow", "tensorflow-cpu"):
        offer(tiny, name, "3.1.0", "tensorflow", code, ["numpy"])
