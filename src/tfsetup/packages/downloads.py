"""Adds up what the running uv processes say about their downloads."""

import re
import threading
from collections.abc import Callable

from tfsetup.model.progress import Progress
from tfsetup.system.terminal import ScreenReader

_UNITS = {"B": 1, "KiB": 1024, "MiB": 1024**2, "GiB": 1024**3}
_SIZE = r"([0-9.]+) ?([KMG]iB|B)"
# On a terminal uv draws a bar for each file that is under way. In a pipe it says when a large one starts and ends.
_FRAME = "Preparing packages"
_BAR = re.compile(rf"(\S+) +-+ +{_SIZE}/{_SIZE}")
_STARTED = re.compile(rf"\s*Downloading (\S+) \({_SIZE}\)")
_ENDED = re.compile(r"\s*Downloaded (\S+)")
_BUILDING = re.compile(r"\s*Building ([\w.-]+)")
_ALL_ENDED = re.compile(r"\s*Prepared \d+ package")


def _bytes(number: str, unit: str) -> int:
    return round(float(number) * _UNITS[unit])


class DownloadMeter:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._sizes: dict[str, int] = {}
        self._received: dict[str, int] = {}
        self._lock = threading.Lock()

    def listener(self) -> Callable[[str], None]:
        """Returns a function that takes the stderr of one process."""
        under_way: set[str] = set()

        def listen(text: str) -> None:
            with self._lock:
                if self._read(text, under_way) and self._sizes:
                    self._progress.download(sum(self._received.values()), sum(self._sizes.values()))

        return ScreenReader(listen) if self._progress.is_live else listen

    def _read(self, text: str, under_way: set[str]) -> bool:
        """Says whether `text` was about downloads."""
        ended: set[str]
        if _FRAME in text:
            bars = {bar[0]: bar[1:] for bar in _BAR.findall(text)}
            for name, (received, received_unit, size, size_unit) in bars.items():
                self._received[name], self._sizes[name] = _bytes(received, received_unit), _bytes(size, size_unit)
            ended = under_way - bars.keys()
            under_way.update(bars)
        elif match := _STARTED.match(text):
            self._received[match[1]], self._sizes[match[1]] = 0, _bytes(match[2], match[3])
            self._progress.detail(f"downloading {match[1]} ({match[2]} {match[3]})")
            ended = set()
            under_way.add(match[1])
        elif match := _ENDED.match(text):
            ended = under_way & {match[1]}
        elif _ALL_ENDED.match(text):
            ended = set(under_way)
        else:
            if match := _BUILDING.match(text):
                self._progress.detail(f"building {match[1]}")
            return False
        self._received |= {name: self._sizes[name] for name in ended}
        under_way -= ended
        return True
