"""Masks the names of people and machines in text."""

import contextlib
import getpass
import os
import re
import socket

from tfsetup.model.redact import redact

_NAME = r"[^\s/\\'\"`:,;()\[\]]+"
# These also hold for a log from another machine, whose names are unknown here.
_PATTERNS = (
    (rf"(?i)((?:/home|/Users|/scratch|/u|/mnt/\w/Users)/){_NAME}", r"\1<user>"),
    (r"(?i)([a-z]:[\\/]+Users[\\/]+)[^\\/'\"\n]+", r"\1<user>"),
    (r"(?<=://)[^\s/'\"`]+", "<host>"),
    (r"(?i)(\bhost(?:name)?(?:: |=['\"]?| \())[\w.-]+", r"\1<host>"),
    (r"\b[\w.+-]+@[A-Za-z][\w.-]*", "<user>@<host>"),
    (r"\b([A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d )\S+", r"\1<host>"),
    (r"(?<![\w.=-])(?:192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+\b|\b(?:\d{1,3}\.){3}\d{1,3}(?=:\d)", "<host>"),
    (r"\b(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*", r"\1-<uuid>"),
    (r"(?i)(\b\w*(?:token|secret|password|passwd|api_?key|access_?key)\w*['\"]?\s*[=:]\s*)\S+", r"\1****"),
    (r"(?i)\b(Bearer|Authorization: Basic) \S+", r"\1 ****"),
)


def _own_names() -> dict[str, str]:
    host = socket.gethostname()
    names = dict.fromkeys((host, host.partition(".")[0], os.environ.get("HOSTNAME", "")), "<host>")
    users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")]
    with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
        users.append(getpass.getuser())
    return {name: mask for name, mask in (names | dict.fromkeys(users, "<user>")).items() if name}


def anonymise(text: str) -> str:
    """Masks this machine's and this user's names, and anything that looks like the name of another."""
    text = redact(text)
    if home := os.path.expanduser("~").rstrip("/\\"):
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
    for pattern, replacement in _PATTERNS:
        text = re.sub(pattern, replacement, text)
    names = _own_names()
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![a-z0-9<]){re.escape(name)}(?![a-z0-9>])", names[name], text)
    return text
