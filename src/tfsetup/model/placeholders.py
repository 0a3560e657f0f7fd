"""`${NAME}` in a URL. It is stored as written, and is filled in only when a server is contacted."""

import os
import re
from urllib.parse import quote, urlsplit

from tfsetup.model.errors import BadInput

PLACEHOLDER = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
_REMOTE_URL = re.compile(r"(?<!file)://")
_SHORTEST_SECRET = 8  # a shorter value, such as a version, is hidden only where it is a whole part of a URL
# The values that this process has used, each with the text that stands for it.
_used: dict[str, str] = {}


def with_local_values(line: str) -> str:
    """Fills in the variables that stand for a version or a path. Those in a URL may be secrets, and stay."""

    def fill(word: re.Match[str]) -> str:
        filled = PLACEHOLDER.sub(lambda match: os.environ.get(match[1], match[0]), word[0])
        return word[0] if _REMOTE_URL.search(filled) else filled

    return re.sub(r"\S+", fill, line) if "${" in line else line


def expanded(text: str) -> str:
    return PLACEHOLDER.sub(_value_of, text)


def _value_of(placeholder: re.Match[str]) -> str:
    name = placeholder[1]
    value = os.environ.get(name)
    if not value:
        message = f"the variable {name} is not set\nThe address of one of your packages or indexes needs it."
        raise BadInput("variable-not-set", message, f"Set {name}, then run the same command again.")
    if value.startswith("git+") or re.search(r"\s", value):
        message = f"the variable {name} holds more than an address"
        raise BadInput("bad-requirement", message, f"Write the rest into the line, as in: git+${{{name}}}@main")
    _used.update(dict.fromkeys((value, quote(value, safe="")), placeholder[0]))
    if "://" in value:  # uv prints other addresses on that server too, which may have the same token
        url = urlsplit(value)
        parts = re.split(r"[/&=]", f"{url.path}/{url.query}")
        _used.update({part: "****" for part in parts if len(part) >= _SHORTEST_SECRET and part.isalnum()})
    return value


def concealed(text: str) -> str:
    """Another program's output, with the placeholders in place of their values."""
    for value in sorted(_used, key=len, reverse=True):
        pattern = re.escape(value)
        if len(value) < _SHORTEST_SECRET:
            pattern = rf"(?<=[/:])({pattern})(?=[/@])|(?<=\w=){pattern}\b"
        text = re.sub(pattern, _used[value], text)
    return text
