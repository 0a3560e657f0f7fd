"""The signals that end a command, and steps that they must not cut short."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def endings() -> list[signal.Signals]:
    """The signals that end a command, except those that are ignored, as under nohup."""
    known = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [number for number in known if signal.getsignal(number) not in (signal.SIG_IGN, None)]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that arrives meanwhile takes effect afterwards."""
    received: list[int] = []
    numbers = endings() if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
