"""The script that runs on the target, and its wrappers for a shell, cloud-init and Ansible."""

import base64
import gzip
import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from tfsetup import __version__
from tfsetup.model.errors import BadInput
from tfsetup.model.redact import PLACEHOLDER
from tfsetup.system.templates import fill
from tfsetup.tools.provision.source import Carried, Location, address_of

FILES = PurePosixPath("/opt/tfsetup/files")
REQUIREMENT_FILES = ("requirements.txt", "constraints.txt", "pyproject.toml")
MAX_TEXT_LENGTH = 100_000  # Linux allows one argument 128 KiB
_USER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.@-]{0,63}")
MAX_USER_DATA_BYTES = 16 * 1024  # AWS's limit, the lowest of the clouds'


@dataclass(frozen=True)
class Provisioning:
    """What every target is to do."""

    user: str
    venv: str  # absolute, or else below the user's home
    source: Location | Carried
    arguments: tuple[str, ...]  # of `tfsetup install`
    driver: Literal["required", "optional", "no"]
    index_url: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # by their paths below FILES
    tools: tuple[str, ...] = ()  # the requirements of tfsetup itself

    @property
    def variables(self) -> list[str]:
        """The variables that the URLs name. Their values stay out of the file, so each target must have them."""
        texts = [data.decode() for name, data in self.files.items() if not name.startswith("recipes-")]
        inline = [word for word in self.arguments if word.startswith("--with=")]
        return sorted(set(PLACEHOLDER.findall("\n".join([*texts, *inline, self.index_url or ""]))) - {"PROJECT_ROOT"})

    def __post_init__(self) -> None:
        if not _USER_NAME.fullmatch(self.user):
            raise BadInput("bad-user", f"--user {self.user!r} is not a user name", "Give a login name, such as ubuntu.")
        folder = self.venv.removeprefix("~/")
        if not folder.strip("/.") or ":" in folder or folder.startswith("~"):
            raise BadInput(
                "bad-venv-path",
                f"--venv {self.venv!r} cannot be a venv on the target",
                "Give a folder of its own with no colon in its path, such as /opt/venv or '~/venv'.",
            )
        if (PurePosixPath(folder) / "x").is_relative_to(FILES.parent):
            raise BadInput("bad-venv-path", f"{FILES.parent} is where tfsetup itself goes", "Choose another --venv.")


def fill_template(name: str, **values: str) -> str:
    return fill((Path(__file__).with_name("templates") / name).read_text("utf-8"), {**values, "version": __version__})


def quote(text: str) -> str:
    """One shell word on one line. Every format relies on that: no value can end a here-document or a YAML block."""
    if not text.isprintable() or len(text.encode()) > MAX_TEXT_LENGTH:
        raise BadInput(
            "bad-text",
            f"{text[:200]!r} has a line break or another unprintable character, or over {MAX_TEXT_LENGTH:,} bytes",
            "Correct that option.",
        )
    return shlex.quote(text)


def quote_with_variables(text: str) -> str:
    """One shell word, in which the target fills in each ${NAME}."""
    parts = PLACEHOLDER.split(text)  # text and names take turns
    return "".join(f'"${part}"' if index % 2 else quote(part) for index, part in enumerate(parts))


def _unpack_function(files: dict[str, bytes]) -> str:
    folders = dict.fromkeys([FILES, *((FILES / name).parent for name in files)])
    lines = ["unpack() {", f"  mkdir -p {' '.join(map(str, folders))}"]
    for name, data in files.items():
        path = quote(str(FILES / name))
        # Requirements can hold credentials, so only their owner may read them. The script gives them to the user.
        if name in REQUIREMENT_FILES or name.endswith(".txt"):
            lines.append(f"  install -m 600 /dev/null {path}")
        lines.append(_writing(data, path))
    return "\n".join([*lines, "}", ""])


def _writing(data: bytes, path: str) -> str:
    """Plain text stays plain, since base64 compresses badly and user data has a size limit."""
    *lines, rest = data.decode(errors="surrogateescape").split("\n")
    if lines and not rest and all(line.isprintable() and len(line) < 1000 for line in lines):
        return f"{_printing(lines)} >{path}"
    return f"  base64 -d >{path} <<'END_OF_FILE'\n{base64.encodebytes(data).decode()}END_OF_FILE"


def _printing(lines: Sequence[str]) -> str:
    return " \\\n    ".join(["  printf '%s\\n'", *map(quote, lines)])


def render_script(provisioning: Provisioning) -> str:
    files = dict(provisioning.files)
    if isinstance(provisioning.source, Carried):
        files[provisioning.source.name] = provisioning.source.wheel
        source = address_of(str(FILES / provisioning.source.name))
    else:
        source = address_of(provisioning.source.text)
    unpack = _unpack_function(files) + f"locked_tools() {{\n{_printing(provisioning.tools)}\n}}\n"
    settings = {
        "user": provisioning.user,
        "venv": provisioning.venv.removeprefix("~/"),
        "driver": provisioning.driver,
        "source": source.url,
        "git_host": source.git_host,
        "git_login": source.git_login,
        "variables": " ".join(provisioning.variables),
        "stamp": hashlib.sha256(f"{source.url}\n{unpack}".encode(errors="replace")).hexdigest()[:16],
    }
    lines = [
        *(f"{name}={quote(value)}" for name, value in settings.items()),
        *(
            f'[ -n "${{{name}-}}" ] || {name}=$(cat /run/secrets/{name}); export {name}'
            for name in provisioning.variables
        ),
        f"index_url={quote_with_variables(provisioning.index_url or '')}",
        " ".join(["set --", *map(quote, provisioning.arguments)]),
    ]
    return fill_template("provision.sh", settings="\n".join(lines), unpack=unpack).removesuffix("\n")


def shell(provisioning: Provisioning) -> str:
    return fill_template("shell.sh", script=render_script(provisioning))


def ansible(provisioning: Provisioning) -> str:
    return fill_template("ansible.yaml", script=render_script(provisioning))


def cloud_init(provisioning: Provisioning) -> str:
    if not (isinstance(provisioning.source, Location) and provisioning.source.is_url):
        raise BadInput(
            "source-needed",
            "cloud-init needs a --source URL\ntfsetup itself does not fit into AWS's 16 KB of user data.",
            "Add --source with tfsetup's git URL, or with the URL of its wheel.",
        )
    script = render_script(provisioning)
    packed = base64.b64encode(gzip.compress(f"{script}\n".encode(), mtime=0)).decode()
    for encoding, content in (("text/plain", script), ("gz+b64", packed)):
        text = fill_template("cloud-init.yaml", encoding=encoding, script=content)
        # Some clouds' tools take user data only in ASCII.
        if text.isascii() and len(text) <= MAX_USER_DATA_BYTES:
            return text
    raise BadInput(
        "user-data-too-large",
        f"the user data would be {len(text):,} bytes, and AWS allows {MAX_USER_DATA_BYTES:,}",
        "Use --format shell or ansible, which have no limit. Or give fewer requirements and recipes, and no lock.",
    )
