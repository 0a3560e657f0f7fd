"""Compiles bytecode ahead of time, so that the user's first import is fast."""

from collections.abc import Sequence
from pathlib import Path

from tfsetup import payload
from tfsetup.environment.venv import Venv
from tfsetup.system import process

_SECONDS_TO_COMPILE = 900
_TENSORFLOW = ("tensorflow", "tensorflow_core", "keras", "tf_keras")


def compile_bytecode(venv: Venv, modules: Sequence[str] = _TENSORFLOW, *, uv_cache: Path | None = None) -> None:
    """If this fails, the first import is slower and nothing else.

    The bytecode is also kept in uv's cache, so that `uv cache clean` and `uv cache prune` clear it too.
    """
    script = Path(payload.__file__).with_name("warm.py")
    cache = uv_cache / "tfsetup-bytecode-v1" if uv_cache else ""
    command = [venv.python, "-I", "-S", "-B", script, venv.site_packages, cache, *modules]
    process.run([str(part) for part in command], timeout=_SECONDS_TO_COMPILE)
