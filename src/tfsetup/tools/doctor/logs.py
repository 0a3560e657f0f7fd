"""Explains the output of TensorFlow, pip or nvidia-smi."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tfsetup.model.errors import BadInput, CheckFailed
from tfsetup.model.findings import catalogue, has_error, root_cause_first
from tfsetup.model.report import Finding
from tfsetup.system.files import guess_encoding
from tfsetup.tools.doctor.fixes import addressed, root_cause_error
from tfsetup.tools.doctor.phrases import find_phrases, plain
from tfsetup.tools.doctor.signatures import Facts, all_phrases, match_signatures, read_facts

CHUNK_SIZE = 1 << 20
_END_SIZE = 1 << 17  # how much of a log's end is searched for an error that is not a known one
_BYTES_TO_GUESS_FROM = 256  # only the start, since output in another encoding may have been appended
_GZIP_MAGIC = b"\x1f\x8b"
_ABOUT_THE_GPU = re.compile(r"(?i)gpu|cud|device|nvidia|nvml|driver|index out of range|AssertionError")
_LONGEST_LINE = 400
_LINES_TO_TRY = 20
_EXCEPTION = re.compile(r"^(?:E +)?[A-Za-z_][\w.]{0,200}(?:Error|Exception)(?::|$)")
_OTHER_ERROR = re.compile(
    r"(?i:^(?:error|fatal)\b|segmentation fault|core dumped|check failed)|^[EF]\d{4} |^\S+ \S+: [EF] "
)
# These lines only repeat an error that stands above them.
_REPEATED_ERROR = re.compile(
    r"(?i)traceback|look up to see|failed to load the native|CalledProcessError|subprocess-exited"
)


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...]  # the root cause first
    facts: Facts
    suspect: str | None  # the line that looks like the cause, where no finding is an error
    error: CheckFailed | None


def explain_file(name: str) -> Explanation:
    """`name` is a path, or - for standard input. The log may be compressed with gzip."""
    try:
        with open(0, "rb", closefd=False) if name == "-" else Path(name).open("rb") as stream:
            return explain_stream(gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP_MAGIC) else stream)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput("unreadable-file", f"cannot read the log {name}: {cause}", "Check the path.") from None


def explain_stream(stream: io.BufferedIOBase) -> Explanation:
    """Reads a log of any size in constant memory, and in any common encoding."""
    end = ""

    def chunks() -> Iterator[str]:
        nonlocal end
        for chunk in _decoded(stream):
            end = (end + chunk[-_END_SIZE:])[-_END_SIZE:]
            yield chunk

    findings, facts = _recognise_chunks(chunks(), {}, guess=True)
    findings = _with_fallbacks_demoted(findings, end)
    suspect = None if has_error(findings) else _suspect_line(end)
    return Explanation(addressed(findings), facts, suspect, root_cause_error(findings))


def recognise(text: str, facts: Facts | None = None, *, guess: bool = True) -> tuple[Finding, ...]:
    """`facts` are known from elsewhere. The caller completes the fixes, with `addressed`."""
    chunks = (text[start : start + CHUNK_SIZE] for start in range(0, len(text), CHUNK_SIZE))
    return _recognise_chunks(chunks, facts or {}, guess=guess)[0]


def _decoded(stream: io.BufferedIOBase) -> Iterator[str]:
    head = stream.read(CHUNK_SIZE)
    decoder = codecs.getincrementaldecoder(guess_encoding(head[:_BYTES_TO_GUESS_FROM]) or "utf-8")("replace")
    for data in itertools.chain([head], iter(lambda: stream.read(CHUNK_SIZE), b"")):
        yield decoder.decode(data)


def _recognise_chunks(chunks: Iterable[str], known: Facts, *, guess: bool) -> tuple[tuple[Finding, ...], Facts]:
    seen = find_phrases(all_phrases(), chunks)
    facts = {**read_facts(seen), **known}
    return root_cause_first(match_signatures(seen, facts, guess=guess)), facts


def _with_fallbacks_demoted(findings: tuple[Finding, ...], end: str) -> tuple[Finding, ...]:
    """TensorFlow logs GPU errors on every machine without one. They become warnings if there is another cause."""
    exception = next(iter(_lines_like(_EXCEPTION, end)), None)  # the last one, which ended the program
    fallbacks = [found for found in findings if catalogue()[found.code].falls_back]
    others = [found for found in findings if found not in fallbacks]
    has_other_cause = has_error(found for found in others if not catalogue()[found.code].gpu)
    ends_otherwise = exception and not _ABOUT_THE_GPU.search(exception) and not has_error(others)
    if not (has_other_cause or ends_otherwise):
        return findings
    return root_cause_first([*others, *(replace(found, severity="warning") for found in fallbacks)])


def _suspect_line(text: str) -> str | None:
    """The line that looks like the cause, in a log whose error is not a known one."""
    lines = _lines_like(_EXCEPTION, text)[:1] or _lines_like(_OTHER_ERROR, text)[:_LINES_TO_TRY]
    return next((line for line in lines if not recognise(line)), None)


def _lines_like(pattern: re.Pattern[str], text: str) -> list[str]:
    """The last one first."""
    lines = (_shortened(line.strip(" \t│")) for line in reversed(plain(f"\n{text}").split("\n")))
    return [line for line in lines if pattern.search(line) and not _REPEATED_ERROR.search(line)]


def _shortened(line: str) -> str:
    # Only whole words, since half of a URL would no longer be recognised as holding a credential.
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE].rpartition(" ")[0] + " ..."
