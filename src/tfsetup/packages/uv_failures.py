"""Tells from uv's output why it failed, and whether trying again can help."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfsetup.model.codes import Code
from tfsetup.model.errors import InstallFailed
from tfsetup.model.redact import redact
from tfsetup.system.files import write_by_rename
from tfsetup.system.process import Finished

_KEPT = "Finished downloads are kept."
_MAX_QUOTED_LINES = 15
_MAX_BUILD_LINES = 8
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([^`\n]+)`")
_TELLING_LINE = re.compile(r"(?i)\berror\b|Error:|Exception:|not found|no such file|could not|cannot find|requires? ")


@dataclass(frozen=True)
class Cause:
    code: Code
    pattern: str
    summary: str
    fix: str
    worth_retrying: bool = False


# The first match wins.
_CAUSES = (
    Cause(
        "disk-full",
        r"no space left|quota exceeded|not enough space|file too large",
        "the disk or your quota is full",
        "Free some space, or use another disk with --cache-dir DIR and --venv DIR.",
    ),
    Cause(
        "venv-in-use",
        r"failed to remove .*\. \(os error (5|32)\)",  # only Windows ends its reason with a full stop
        "a running program holds a file of the venv",
        f"Close the programs that use the venv, Jupyter kernels too, then run the same command again. {_KEPT}",
    ),
    Cause(
        "not-writable",
        r"read-only file system|permission denied|access is denied",
        "a folder cannot be written to",
        "Choose folders that you can write to with --cache-dir DIR and --venv DIR.",
    ),
    Cause(
        "hash-mismatch",
        r"hash mismatch",
        "a wheel does not have the hash that it should",
        "It was altered on the index or on the way. Try another --index-url, and tell whoever runs this one.",
        worth_retrying=True,
    ),
    Cause(
        "tls-untrusted",
        r"invalid peer certificate|unknownissuer|certificate verify",
        "the index's certificate is not trusted",
        "If a proxy or mirror has its own authority, set SSL_CERT_FILE (or pip's `cert`) to its PEM file.",
    ),
    Cause(
        "index-refused",
        r"\b40[137] (unauthorized|forbidden|proxy)|authentication credentials",
        "the index refused access",
        "Put the login in --index-url, pip.conf or ~/.netrc. tfsetup stores none.",
    ),
    Cause(
        "git-failed",
        r"git operation failed|git executable not found",
        "a git requirement could not be fetched",
        "Check that git is installed, and that `git clone` works with that address and revision.",
    ),
    Cause(
        "no-solution",
        r"no solution found|conflicting urls",
        "the index does not offer all that the plan needs",
        "Check that the index mirrors these packages, or give another --index-url.",
    ),
    Cause(
        "no-wheel",
        r"building source distributions .*disabled|--no-build|no binary distribution",
        "a requirement has no wheel, and only wheels are allowed",
        "To build it, use --no-only-wheels, and remove any --only-binary from your files.",
    ),
    Cause(
        "index-unavailable",
        r"\b429 too many|\b5\d\d [a-z]+ (error|server|gateway|unavailable|timeout)|server error \(5",
        "the index is overloaded or down",
        f"Run the same command again later, or give another --index-url. {_KEPT}",
        worth_retrying=True,
    ),
    Cause(
        "network-stalled",
        r"timed out|timeout",
        "the network stalled",
        f"Run the same command again; on a slow line, raise UV_HTTP_TIMEOUT (seconds). {_KEPT}",
        worth_retrying=True,
    ),
    Cause(
        "network-failed",
        r"connect|dns error|error sending request|response body|end of file before|broken pipe|reading a body",
        "the connection to the index failed",
        f"Check the network and any proxy (HTTPS_PROXY), then run the same command again. {_KEPT}",
        worth_retrying=True,
    ),
    Cause(
        "wheel-damaged",
        r"\bzip\b|extract|crc|unexpected e(of|nd)|central directory|invalid package format|size mismatch",
        "a wheel arrived truncated or damaged",
        f"Run the same command again, or give another --index-url. {_KEPT}",
        worth_retrying=True,
    ),
)
_UNKNOWN = Cause("uv-failed", "", "uv failed", "Fix what it reports, then run the same command again.")

_BUILD_FAILED = Cause(
    "build-failed",
    "",
    "could not be built from source",
    "Install what these lines ask for (often a compiler or a library's headers), or ask for a version with wheels.",
)


def error_text(finished: Finished) -> str:
    """uv's error, without the progress that came before it."""
    start = re.search(r"(?m)^\s*(error:|\u00d7)", finished.stderr)
    lines = finished.stderr[start.start() if start else 0 :].strip().splitlines()
    return redact("\n".join(line[:1500] for line in lines[:_MAX_QUOTED_LINES] if line.strip()))


def names_in(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9][a-z0-9-]*", text))


def failed_build(finished: Finished) -> str | None:
    """The package whose own build code failed."""
    match = _FAILED_BUILD.search(finished.stderr)
    ran = re.search(r"build backend|Failed to resolve requirements from|does not appear to be a Py", finished.stderr)
    return match[1] if match and ran and "No space left" not in finished.stderr else None


def _telling_lines(finished: Finished) -> list[str]:
    """A build prints hundreds of lines. Its errors and uv's hints are the ones that matter."""
    output = _FAILED_BUILD.split(finished.stderr, maxsplit=1)[-1]
    lines = [line.strip()[:300] for line in output.splitlines() if line.strip() and "backend returned" not in line]
    hints = [line for line in lines if line.startswith("hint:") and "usually indicates a problem" not in line]
    said = [line for line in lines if not line.startswith(("hint:", "cause: Call to", "File ", "raise "))]
    errors = list(dict.fromkeys(filter(_TELLING_LINE.search, said))) or said
    if len(errors) > _MAX_BUILD_LINES:
        errors = [*errors[: _MAX_BUILD_LINES // 2], "...", *errors[-_MAX_BUILD_LINES // 2 :]]
    return [*errors, *hints]


def cause_of(finished: Finished) -> Cause:
    if failed_build(finished):
        return _BUILD_FAILED
    # Names, paths and URLs are quoted in backticks, and must not pass for a cause.
    text = "timed out" if finished.timed_out else re.sub(r"`[^`\n]*`|\w+://\S+", "", error_text(finished)).lower()
    return next((cause for cause in _CAUSES if re.search(cause.pattern, text)), _UNKNOWN)


def write_log(name: str, text: str) -> Path | None:
    """Keeps the last output of its kind. None where no log can be written."""
    import platformdirs

    try:
        write_by_rename(path := platformdirs.user_cache_path("tfsetup", appauthor=False) / f"{name}.log", redact(text))
    except (OSError, RuntimeError):
        return None
    return path


def _logged(name: str, finished: Finished) -> str:
    path = write_log(name, finished.stderr)
    return f"\nThe whole output is in {path}" if path else ""


def failure(finished: Finished) -> InstallFailed:
    cause = cause_of(finished)
    if package := failed_build(finished):
        message = "\n".join([f"{package} {cause.summary}", *_telling_lines(finished)])
        return InstallFailed(cause.code, redact(message), f"{cause.fix}{_logged('build', finished)}")
    return InstallFailed(cause.code, f"{cause.summary}\n{error_text(finished) or f'uv {finished.ending}'}", cause.fix)
