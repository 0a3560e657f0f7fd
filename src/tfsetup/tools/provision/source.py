"""How tfsetup reaches the target: from a URL, from a path there, or inside the file. Never by name from an index."""

import base64
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote_to_bytes

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tfsetup.model.errors import BadInput
from tfsetup.system.files import MAX_INPUT_BYTES
from tfsetup.tools.bundle.own_wheel import WHEEL_NAME, build_own_wheel

_URL = re.compile(r"(?P<git>git\+)?(?P<scheme>https?|ssh|git|file)://(?P<place>[^\s?#]+)\S*")
_SCP_STYLE = re.compile(r"([\w.-]+@[\w.-]+):/?(\S+)")
_GIT_WITH_LOGIN = re.compile(r"git\+(?P<scheme>https?://)(?P<login>[^/]+)@(?P<host>[^/@]+/)(?P<rest>.*)")
_ARCHIVES = (".whl", ".zip", ".tar.gz")
_FIX = "Give a git URL (https://host/tfsetup.git@v1), or the URL or path of a tfsetup wheel."


@dataclass(frozen=True)
class Location:
    """Something that the target's pip can install from."""

    text: str
    is_url: bool

    @property
    def is_wheel(self) -> bool:
        return not self.is_url or re.split("[?#]", self.text)[0].endswith(".whl")


@dataclass(frozen=True)
class Carried:
    name: str
    wheel: bytes


@dataclass(frozen=True)
class Address:
    """Where a target installs tfsetup from. git's login is kept out of the URL, which `ps` would show."""

    url: str
    git_host: str = ""
    git_login: str = ""  # an Authorization header's value


def address_of(text: str) -> Address:
    if text.startswith("/"):
        return Address(f"file://{quote(text, errors='replace')}")
    if not (url := _GIT_WITH_LOGIN.fullmatch(text)):
        return Address(text)
    user, _, password = url["login"].partition(":")
    login = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    host = url["scheme"] + url["host"]
    return Address(f"git+{host}{url['rest']}", host, f"Basic {login}")


def parse_source(text: str | None) -> Location | Carried:
    if text is None:
        return Carried(WHEEL_NAME, build_own_wheel())
    if scp_style := _SCP_STYLE.fullmatch(text):
        text = f"ssh://{scp_style[1]}/{scp_style[2]}"
    if url := _URL.fullmatch(text):
        needs_prefix = not url["git"] and not url["place"].endswith(_ARCHIVES)
        return Location(f"{'git+' if needs_prefix else ''}{text}", is_url=True)
    path = Path(os.path.expanduser(text))
    if not _names_our_wheel(path.name):
        raise BadInput("bad-source", f"--source {text!r} is neither a URL nor a tfsetup wheel", _FIX)
    if os.path.isfile(path):
        if path.stat().st_size > MAX_INPUT_BYTES:
            raise BadInput("file-too-large", f"{path} is larger than 16 MiB, the limit for a wheel that travels", _FIX)
        return Carried(path.name, path.read_bytes())
    if not PurePosixPath(text).is_absolute():
        raise BadInput("bad-source", f"--source {text!r} does not exist", "For a path on the target, start it with /.")
    return Location(text, is_url=False)


def _names_our_wheel(name: str) -> bool:
    try:
        return parse_wheel_filename(name)[0] == "tfsetup" and bool(re.fullmatch(r"[\w.+!-]+", name))
    except InvalidWheelFilename:
        return False
