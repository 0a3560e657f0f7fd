"""Asks one Python interpreter what it is, and finds one by its version."""

import functools
import os
import re
from pathlib import Path

from tfsetup.detect.pythons import find_pythons
from tfsetup.model.errors import BadInput
from tfsetup.packages.indexes import is_on
from tfsetup.system import process

_SECONDS_TO_ANSWER = 30
_DESCRIBE = (
    "import platform, sys, sysconfig; print(platform.python_implementation(), '%d.%d.%d' % sys.version_info[:3],"
    " sys.maxsize > 2**32 and not sysconfig.get_config_var('Py_GIL_DISABLED'))"
)


@functools.cache
def version_at(path: str) -> str:
    finished = process.run([path, "-I", "-S", "-B", "-c", _DESCRIBE], timeout=_SECONDS_TO_ANSWER)
    fix = "Give a version such as --python 3.12, or the path of a 64-bit CPython."
    match = re.fullmatch(r"(\w+) ([0-9.]+) (True|False)\s*", finished.stdout)
    if not match:
        said = "".join(finished.stderr.strip().splitlines()[:1])
        raise BadInput("bad-python", f"{path} does not run as Python 3\n{said}".strip(), fix)
    if match[1] != "CPython" or match[3] != "True":
        raise BadInput("bad-python", f"TensorFlow needs a 64-bit CPython with the GIL, and {path} is not one", fix)
    return match[2]


def version_named(python: str) -> str:
    """`python` is a version or an interpreter's path."""
    return version_at(python) if os.path.isabs(python) else python


def home_of(path: str) -> str:
    """The folder of the interpreter that `path` really starts."""
    code = "import os, sys; print(os.path.dirname(getattr(sys, '_base_executable', sys.executable)))"
    return process.run([path, "-I", "-B", "-c", code], timeout=_SECONDS_TO_ANSWER).stdout.strip()


def is_version(full: str, wanted: str) -> bool:
    return f"{full}.".startswith(f"{wanted}.")


def find_installed(version: str) -> Path | None:
    return next((python.path for python in find_pythons() if is_version(python.version, version)), None)


def downloads_allowed() -> bool:
    policy = os.environ.get("UV_PYTHON_DOWNLOADS", "auto").lower()
    return (policy.startswith("auto") or is_on(policy)) and not is_on(os.environ.get("UV_OFFLINE"))
