"""A Dockerfile, and the files that its build needs. What changes most often is in the last layer."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfsetup import __version__
from tfsetup.choose.managed.holdings import Holdings
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import BadInput
from tfsetup.system.files import read_user_text
from tfsetup.tools.provision.script import FILES, Provisioning, quote, quote_with_variables
from tfsetup.tools.provision.source import Carried, Location

TOOLS_FILE = "tfsetup-tools.txt"
_FILES_FOLDER = "tfsetup-files"
_OLDEST_PYTHON = "3.10"  # that tfsetup runs on
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/:@-]{0,500}")
_PLAIN_PATH = re.compile(r"(?a)\w[\w./-]*")
_ENV = "/opt/tfsetup/env"
_NEVER_COPIED = (".git", "**/.venv", "**/__pycache__", "**/.env", "**/.env.*", "**/.netrc")
# The rules of the linter hadolint that some of these files break on purpose.
_ON_PURPOSE = {
    "DL3002": r"\nUSER 0",  # --user is root, whatever the base image says
    "DL3008": r"apt-get install",  # Debian keeps only the newest version, so a pin would soon fail
    "DL3066": r"\nUSER [^0]",  # the user's id is not known before the build
    "SC2016": r" '[^'\n]*[$`]",  # the user's text is not for the shell to fill in
}
_SETTINGS_FILES = (".python-version", "uv.toml", "poetry.toml")


@dataclass(frozen=True)
class Image:
    base: str | None
    python: str
    for_gpu: bool
    output: Path | None
    project: Path | None  # the folder whose code goes into the image
    holdings: Holdings | None  # where uv or Poetry installs the packages
    lock_file: Path | None  # the project's tfsetup.lock

    @property
    def context(self) -> Path:
        """The folder that `docker build` is given."""
        return self.project or (self.output.parent if self.output else Path.cwd())

    @property
    def beside(self) -> Path:
        """Where the other files go, from the context. A build sees nothing outside that."""
        folder = os.path.relpath(self.output.parent, self.context) if self.output else ""
        return Path(folder if _PLAIN_PATH.fullmatch(folder.replace(os.sep, "/")) else "")


def dockerfile(provisioning: Provisioning, image: Image) -> str:
    _check(provisioning, image)
    elsewhere = image.output and image.output != image.context / "Dockerfile"
    file = f" -f {quote(os.path.relpath(image.output, image.context))}" if image.output and elsewhere else ""
    secrets = "".join(f" --secret id={name}" for name in provisioning.variables)
    paragraphs = [
        [
            f"# Written by tfsetup {__version__}. The build needs no GPU.",
            f"#   docker build -t tensorflow{file}{secrets} .",
            f"#   docker run --rm {'--gpus all ' if image.for_gpu else ''}tensorflow",
            f"FROM {image.base or f'python:{image.python}-slim'}",
            *(["USER 0"] if image.base else []),
        ],
        [*_tfsetup_layer(provisioning, image)],
        [*_environment(provisioning, image)],
        [*_package_layer(provisioning, image)],
        [*_code_layer(provisioning, image), 'CMD ["tfsetup", "verify"]'],
    ]
    text = "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"
    rules = [rule for rule, pattern in _ON_PURPOSE.items() if re.search(pattern, text)]
    return text.replace("\nFROM ", f"\n# hadolint global ignore={','.join(rules)}\nFROM ", 1) if rules else text


def files_for(provisioning: Provisioning, image: Image) -> dict[Path, bytes]:
    source, folder = provisioning.source, image.context / image.beside
    files = {folder / TOOLS_FILE: "".join(f"{line}\n" for line in provisioning.tools).encode()}
    if isinstance(source, Carried):
        files[folder / source.name] = source.wheel
    files |= {folder / _FILES_FOLDER / name: data for name, data in _copied_files(provisioning, image).items()}
    if image.project and not os.path.lexists(ignore_file := image.project / ".dockerignore"):
        needed = [*(path.relative_to(image.project) for path in files), *_project_files(image)]
        lines = [*_ignored_by_git(image.project), *_NEVER_COPIED, *(f"!{path.as_posix()}" for path in needed)]
        files[ignore_file] = "".join(f"{line}\n" for line in dict.fromkeys(lines)).encode()
    return files


def _ignored_by_git(project: Path) -> Iterator[str]:
    """Data and secrets that git leaves out stay out of the image too. Docker's patterns start at the top."""
    file = project / ".gitignore"
    for line in map(str.strip, read_user_text(file, "file").splitlines() if file.is_file() else ()):
        if line and not line.startswith("#"):
            pattern = line.removeprefix("!").rstrip("/")
            yield f"{'!' * line.startswith('!')}{pattern.lstrip('/') if '/' in pattern else f'**/{pattern}'}"


def _check(provisioning: Provisioning, image: Image) -> None:
    if image.base and not _IMAGE_NAME.fullmatch(image.base):
        raise BadInput("bad-image", f"--base-image {image.base!r} is not an image's name", "Give one like debian:13.")
    if not provisioning.venv.startswith("/"):
        raise BadInput("bad-venv-path", "in a Dockerfile, --venv must be absolute", "Give one like /opt/venv.")
    if isinstance(provisioning.source, Location) and not provisioning.source.is_url:
        message = f"--source {provisioning.source.text} does not exist"
        raise BadInput("bad-source", message, "Check the path, or give a URL.")


def _run(commands: Sequence[str], provisioning: Provisioning) -> str:
    """A secret is a file for this one step, so it reaches no layer."""
    mounts = "".join(f"--mount=type=secret,id={name},mode=0444 " for name in provisioning.variables)
    exports = [f'{name}="$(cat /run/secrets/{name})" && export {name}' for name in provisioning.variables]
    return f"RUN {mounts}" + " \\\n && ".join([*exports, *commands])


def _in_quotes(text: str) -> str:
    """For ENV and WORKDIR, which fill in variables."""
    quote(text)  # it refuses a line break
    return text if _PLAIN_PATH.fullmatch(text.lstrip("/")) else '"' + re.sub(r'[\\"$]', r"\\\g<0>", text) + '"'


def _tfsetup_layer(provisioning: Provisioning, image: Image) -> Iterator[str]:
    source = provisioning.source
    needs_python = bool(image.base) or numbers(image.python) < numbers(_OLDEST_PYTHON)
    packages = [*(["ca-certificates", "python3-venv"] if needs_python else []), *_git(provisioning, image)]
    commands = [f"{'/usr/bin/' if needs_python else ''}python3 -m venv {_ENV}"]
    if packages:
        install = f"apt-get install -y --no-install-recommends {' '.join(packages)}"
        commands.insert(0, f"apt-get update && {install} && rm -rf /var/lib/apt/lists/*")
    index = f"PIP_INDEX_URL={quote_with_variables(provisioning.index_url)} " if provisioning.index_url else ""
    own = f"/opt/tfsetup/{source.name}" if isinstance(source, Carried) else f"--no-build-isolation {quote(source.text)}"
    commands += [
        f"{index}{_ENV}/bin/pip install --no-cache-dir --only-binary :all: -r /opt/tfsetup/{TOOLS_FILE}",
        f"{_ENV}/bin/pip install --no-cache-dir --no-deps {own}",
        f"ln -sf {_ENV}/bin/tfsetup {_ENV}/bin/uv /usr/local/bin/",
    ]
    trust = "UV_SYSTEM_CERTS=1"  # a company's base image has its authority in the system's store
    if image.holdings and image.holdings.files and image.holdings.files.project.tool == "poetry":
        trust += " REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt"
        index = index.replace("PIP_INDEX_URL", "UV_DEFAULT_INDEX", 1)
        places = "UV_TOOL_DIR=/opt/poetry UV_TOOL_BIN_DIR=/usr/local/bin"
        poetry = quote(_poetry_of(image.holdings.files.project.lock_file))
        commands.append(f"{index}{places} uv tool install --no-cache --python {_ENV}/bin/python {poetry}")
    names = [TOOLS_FILE, *([source.name] if isinstance(source, Carried) else [])]
    yield f"COPY {' '.join((image.beside / name).as_posix() for name in names)} /opt/tfsetup/"
    yield f"ENV {trust}"
    yield _run([*commands, *_new_user(provisioning, image)], provisioning)


def _git(provisioning: Provisioning, image: Image) -> list[str]:
    source, files = provisioning.source, image.holdings and image.holdings.files
    texts = [source.text if isinstance(source, Location) else "", *provisioning.arguments]
    texts += [data.decode() for data in provisioning.files.values()]
    is_locked = files and any(package.is_from_git for package in files.packages)
    return ["git"] if is_locked or any("git+" in text for text in texts) else []


def _poetry_of(lock_file: Path) -> str:
    """The one that wrote the lock. Poetry 2 also reads the locks of Poetry 1."""
    version = re.match(r".*generated by Poetry ([2-9]\.[0-9]+\.[0-9]+)", read_user_text(lock_file, "lock"))
    return f"poetry=={version[1] if version else '2.*'}"


def _new_user(provisioning: Provisioning, image: Image) -> list[str]:
    user = provisioning.user
    folders = f"{quote(provisioning.venv)}{' /app' if image.project else ''}"
    create = f"{{ id {user} || useradd --create-home {user}; }} && install -d -o {user} {folders}"
    return [] if user == "root" else [create]


def _environment(provisioning: Provisioning, image: Image) -> Iterator[str]:
    files = image.holdings and image.holdings.files
    if provisioning.user != "root":
        yield f"USER {provisioning.user}"
    yield f"ENV VIRTUAL_ENV={_in_quotes(provisioning.venv)}"
    for_uv = ' UV_PROJECT_ENVIRONMENT="$VIRTUAL_ENV"' if files and files.project.tool == "uv" else ""
    yield f'ENV PATH="$VIRTUAL_ENV/bin:$PATH"{for_uv}'
    if image.for_gpu:
        yield "ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    if image.project:
        yield "WORKDIR /app"


def _copy(provisioning: Provisioning) -> str:
    return "COPY" if provisioning.user == "root" else f"COPY --chown={provisioning.user}"


def _copied_files(provisioning: Provisioning, image: Image) -> dict[str, bytes]:
    """The project's lock is read where it is, so that the image follows it."""
    return {name: data for name, data in provisioning.files.items() if not (image.lock_file and name == "tfsetup.lock")}


def _project_files(image: Image) -> list[Path]:
    """Those that decide the packages, from the context."""
    files = image.holdings and image.holdings.files
    if not files:
        return [Path(image.lock_file.name)] if image.lock_file else []
    names = ("pyproject.toml", files.project.lock_file.name, *_SETTINGS_FILES)
    return [Path(name) for name in names if (image.context / name).is_file()]


def _install(provisioning: Provisioning, *options: str) -> str:
    return " ".join(["tfsetup install", *options, *map(quote, provisioning.arguments)])


def _package_layer(provisioning: Provisioning, image: Image) -> Iterator[str]:
    holdings, names = image.holdings, " ".join(map(str, _project_files(image)))
    if _copied_files(provisioning, image):
        yield f"{_copy(provisioning)} {(image.beside / _FILES_FOLDER).as_posix()} {FILES}/"
    if names:
        yield f"{_copy(provisioning)} {names} {'./' if holdings else f'{FILES}/'}"
    if holdings is None or holdings.files is None:
        yield _run([_install(provisioning, '--venv "$VIRTUAL_ENV"')], provisioning)
        return
    files, project = holdings.files, holdings.files.project
    selection = "".join(f" {quote(option)}" for option in files.selection)
    only_wheels = "--only-wheels" in provisioning.arguments
    if project.tool == "uv":
        selection += " --no-build" if only_wheels else ""
        member = f" --package {quote(files.declared.name)}" if project.folder != project.root else ""
        sync = f"uv sync --frozen --no-install-local --no-cache --python {image.python}{member}{selection}"
    else:
        venv = f'uv venv --no-config --no-project --no-cache --python {minor_of(image.python)} "$VIRTUAL_ENV"'
        settings = f"POETRY_CACHE_DIR=/tmp/poetry{' POETRY_INSTALLER_ONLY_BINARY=:all:' if only_wheels else ''}"
        sync = f"{venv} \\\n && {settings} poetry install --no-root --no-directory{selection}"
        sync += " && rm -rf /tmp/poetry"
    yield _run([sync, _install(provisioning, "--hooks-only --no-project")], provisioning)


def _code_layer(provisioning: Provisioning, image: Image) -> Iterator[str]:
    if image.project:
        yield f"{_copy(provisioning)} . ."
    if files := image.holdings and image.holdings.files:
        if (member := files.project.folder.relative_to(files.project.root)).parts:
            yield f"WORKDIR {_in_quotes(f'/app/{member.as_posix()}')}"
        yield _run([_install(provisioning, *(f"--extra={quote(extra)}" for extra in files.extras))], provisioning)
