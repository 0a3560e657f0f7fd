"""A pseudo-terminal for a child's stderr. uv counts downloaded bytes only where it can draw them."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator

_ROWS, _COLUMNS = 100, 160  # room for a bar for each of uv's 50 downloads
_UP_TO_LAST_ERASURE = re.compile(r"(?s)^.*\x1b\[\d*[AK]")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class ScreenReader(functools.partial[None]):
    """Wraps a listener for a child's stderr, to ask for a terminal. It gets each redrawing as well as each line."""


class Terminal:
    """Read like a pipe, it gives the lines that would stay on the screen. What is drawn over goes to `on_redraw`."""

    def __init__(self, reader: int, device: int, on_redraw: Callable[[str], None]) -> None:
        self._stream = open(reader, encoding="utf-8", errors="replace", newline="")  # noqa: SIM115
        self.device = device  # for the child. Close it here once the child has it
        self._on_redraw = on_redraw

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def __iter__(self) -> Iterator[str]:
        with contextlib.suppress(OSError):  # how Linux says that the child has closed it
            for text in self._stream:
                if text.endswith("\r"):
                    self._on_redraw(_ESCAPE.sub("", text))
                else:
                    yield _ESCAPE.sub("", _UP_TO_LAST_ERASURE.sub("", text, count=1)).rstrip() + "\n"


def open_terminal(on_redraw: Callable[[str], None]) -> Terminal | None:
    """None where there are none: on Windows, and in a chroot without /dev/pts."""
    if sys.platform == "win32":
        return None
    import fcntl
    import struct
    import termios

    try:
        reader, device = os.openpty()
    except OSError:
        return None
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", _ROWS, _COLUMNS, 0, 0))
    return Terminal(reader, device, on_redraw)
