"""What the programs that tfsetup runs in a venv have in common: how they report, and how they load TensorFlow."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import re
import sys
import time
from typing import Any, NoReturn

EVENT_MARK = "@tfsetup "
MAX_MESSAGE_LENGTH = 400
_STARTED = time.monotonic()


def emit(**event: Any) -> None:
    # The leading newline ends whatever a library has left on the line.
    print(f"\n{EVENT_MARK}{json.dumps(event)}", flush=True)


def begin(name: str, device: str, seconds: float) -> None:
    """Start a step. If it takes longer than `seconds`, the process logs where it is stuck and exits."""
    print(f"--- {time.monotonic() - _STARTED:.2f} s: {name} on {device}", file=sys.stderr, flush=True)
    emit(begin=[name, device])
    faulthandler.dump_traceback_later(seconds, exit=True)


def import_tensorflow() -> Any:
    # The import creates a million objects that stay, and collecting among them costs a fifth of its time.
    gc.disable()
    import tensorflow

    if not hasattr(tensorflow, "config"):
        raise ImportError("the tensorflow folder is incomplete, as after removing one of two packages that share it")
    gc.freeze()
    gc.set_threshold(50_000)  # tracing a model creates many such objects too
    gc.enable()
    tensorflow.config.set_soft_device_placement(False)
    return tensorflow


def summary_of(error: BaseException) -> str:
    """The cause in one line. The log has the rest."""
    while isinstance(error, ImportError) and isinstance(error.__context__, ImportError):
        error = error.__context__  # TensorFlow wraps the loader's words in a page of advice
    text = re.sub(r"\{\{.*?\}\}|\x1b\[[0-9;]*m", "", str(error))
    if "Detected at node" in text:  # a stack trace comes before the cause
        text = " ".join(line for line in text.splitlines() if not re.match(r"\s*File |Detected at|    ", line))
    text = " ".join(text.partition("Arguments received by")[0].split())
    text = re.sub(r" name:$| \[\[\]\]", "", text)
    if len(text) > MAX_MESSAGE_LENGTH:
        text = text[: MAX_MESSAGE_LENGTH - 3] + "..."
    return text if isinstance(error, WrongResult) else f"{type(error).__name__}: {text}"


def finish() -> NoReturn:
    emit(finished=True)
    print(f"--- {time.monotonic() - _STARTED:.2f} s: finished", file=sys.stderr, flush=True)
    os._exit(0)  # TensorFlow takes most of a second to unload


class WrongResult(Exception):
    """An op ran, but in the wrong place or with the wrong values."""


class NotApplicable(Exception):
    """This release of TensorFlow, or this system, cannot have the check."""
