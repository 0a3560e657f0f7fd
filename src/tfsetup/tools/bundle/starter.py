"""Installs the bundle that this file lies in, with no network. In a bundle it is called install.py.

    python3 install.py --venv DIR          any options of `tfsetup install`
    python3 install.py verify --venv DIR   or another tfsetup command

It starts on any Python from 3.6, needs neither pip nor ensurepip, and imports nothing of tfsetup.
"""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NoReturn

FOLDER = Path(os.path.abspath(__file__)).parent
SUFFIX, SCRIPTS = (".exe", "Scripts") if os.name == "nt" else ("", "bin")
KEPT_SETTINGS = ("UV_PYTHON_INSTALL_DIR", "UV_PYTHON_SEARCH_PATH")
COPY_AGAIN = "Copy the whole folder again, or make it anew: tfsetup bundle DIR"


def fail(status: int, code: str, message: str, fix: str) -> NoReturn:
    if "--json" in sys.argv:
        print(json.dumps({"schema": 1, "error": {"code": code, "message": message, "fix": fix}}))
    print(f"error: {message}\n  {fix}", file=sys.stderr)
    sys.exit(status)


def read_tools() -> "tuple[str, list[Path]]":
    """The Python that tfsetup needs, its wheels, and any archive of that Python. All are checked before any runs."""
    try:
        contents = json.loads((FOLDER / "bundle.json").read_text("utf-8-sig"))
        starts = ("tools/", f"python/cpython-{contents['tools_python']}.")
        hashes = {name: file["sha256"] for name, file in contents["files"].items() if name.startswith(starts)}
        for name, sha256 in hashes.items():
            if hashlib.sha256((FOLDER / name).read_bytes()).hexdigest() != sha256:
                raise ValueError(f"{name} has been altered")
        return contents["tools_python"], [FOLDER / name for name in hashes]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        fail(2, "bundle-damaged", f"the bundle {FOLDER} is damaged: {error}", COPY_AGAIN)


def unpack_uv(wheels: "list[Path]", scratch: Path) -> Path:
    program = scratch / f"uv{SUFFIX}"
    for path in wheels:
        if path.name.startswith("uv-"):
            with zipfile.ZipFile(path) as wheel:
                for name in wheel.namelist():
                    if name.endswith(f"/scripts/{program.name}"):
                        program.write_bytes(wheel.read(name))
                        program.chmod(0o755)
    return program


def run_uv(uv: Path, *arguments: str) -> str:
    """Returns uv's output if it failed, and otherwise an empty string."""
    env = {name: value for name, value in os.environ.items() if name in KEPT_SETTINGS or not name.startswith("UV_")}
    env["UV_PYTHON_DOWNLOADS"] = "manual"
    command = [str(uv), "--offline", "--no-config", "--no-cache", "--quiet", *arguments]
    try:
        subprocess.check_output(command, env=env, stderr=subprocess.STDOUT)
    except subprocess.CalledProcessError as error:
        return str(error.output.decode(errors="replace").strip()) or "uv failed"
    except OSError as error:
        fix = "Make a bundle for this OS and architecture. If this is one, set TMPDIR to a folder where programs run."
        fail(3, "bundle-does-not-fit", f"the bundle's uv cannot run here: {error.strerror}", fix)
    return ""


def unpack_python(uv: Path, archive: Path, scratch: Path, *options: str) -> str:
    """Lets uv install the archive as if uv had downloaded it. Returns uv's output if that failed."""
    key = archive.name[: -len(".tar.gz")]
    named = re.fullmatch(r"cpython-([0-9]+)\.([0-9]+)\.([0-9]+)(\w*)-(\w+)-(\w+)-(\w+)", key)
    if not named:
        return f"{archive.name} is not named as an archive of Python"
    major, minor, patch, prerelease, system, arch, libc = named.groups()
    build = {"name": "cpython", "os": system, "arch": {"family": arch}, "libc": libc, "url": archive.as_uri()}
    version = {"major": int(major), "minor": int(minor), "patch": int(patch), "prerelease": prerelease}
    downloads = scratch / "downloads.json"
    downloads.write_text(json.dumps({key: {**build, **version}}))
    where = ["--python-downloads-json-url", downloads.as_uri(), "--no-bin", "--no-registry"]
    return run_uv(uv, "python", "install", *where, *options, key)


def make_venv(uv: Path, version: str, archives: "list[Path]", venv: Path) -> bool:
    """A Python that has to be unpacked goes beside the temporary venv, and is removed with it."""
    is_this_one = version == "{}.{}".format(*sys.version_info)
    if not run_uv(uv, "venv", "--no-project", "--python", sys.executable if is_this_one else version, str(venv)):
        return True
    pythons = venv.with_name("pythons")
    if not archives or unpack_python(uv, archives[0], venv.parent, "--install-dir", str(pythons)):
        return False
    return not run_uv(uv, "venv", "--no-project", "--python", str(next(pythons.glob("cpython-*"))), str(venv))


def install_tfsetup(scratch: Path) -> Path:
    """Installs tfsetup into a temporary venv, and returns that venv's Python."""
    version, files = read_tools()
    wheels = [path for path in files if path.suffix == ".whl"]
    uv, venv = unpack_uv(wheels, scratch), scratch / "venv"
    if not make_venv(uv, version, [path for path in files if path not in wheels], venv):
        fix = "Install it or put it on PATH, or make the bundle again with --python for one that this machine has."
        fail(3, "no-python", f"this bundle needs Python {version}, which was not found", fix)
    python = venv / SCRIPTS / f"python{SUFFIX}"
    uris = [wheel.as_uri() for wheel in wheels]
    complaint = run_uv(uv, "pip", "install", "--python", str(python), "--no-index", "--no-deps", *uris)
    if complaint:
        fail(3, "bundle-does-not-fit", f"the bundle's tfsetup does not install here\n{complaint}", COPY_AGAIN)
    return python


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or arguments[0].startswith("-"):
        arguments = ["install", "--from", str(FOLDER), *arguments]
    with tempfile.TemporaryDirectory(prefix="tfsetup-") as scratch:
        child = subprocess.Popen([str(install_tfsetup(Path(scratch))), "-I", "-m", "tfsetup", *arguments])
        # tfsetup undoes its work when it is interrupted, and needs its temporary venv until then.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends this to both.
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.wait()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
