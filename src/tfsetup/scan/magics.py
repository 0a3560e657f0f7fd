"""IPython's own lines, which notebooks have and which Colab leaves in the scripts that it exports."""

import re
import shlex
from collections.abc import Iterator

from tfsetup.model.requirement import parse_named

_MAGIC = re.compile(
    r"^([ \t]*)(?:\w+ *= *)?(?:!(?!=)|%%? ?[a-z_]+(?= |$)|pip3? install )(?:.*\\\n)*.*",
    re.MULTILINE,
)
_PIP = re.compile(r"(?:^|[\s!%/])pip[0-9.]* +(?:-\S+ +){0,5}install +(.*)")
_OTHER_INDEX = re.compile(r"-[Uq]*[if]|--(extra-|no-)?index|--find-links|--pypi-url")
_TAKES_A_VALUE = re.compile(
    r"-[Uq]*[rcetC]|--(requirement|constraint|editable|target|prefix|root|src|platform|abi|implementation|proxy|log"
    r"|python|python-version|upgrade-strategy|(no|only)-binary|progress-bar|trusted-host|(default-)?timeout|retries"
    r"|cache-dir|cert|client-cert|use-feature|use-deprecated|(global|install)-option|config-settings|exists-action"
    r"|root-user-action|report|group)"
)
_ARCHIVES = (".whl", ".zip", ".gz", ".tgz", ".bz2", ".txt", ".egg")
_MAX_LENGTH = 5000


def without_magics(code: str) -> tuple[str, list[str]]:
    """The plain Python, and the lines that were taken out."""
    magics: list[str] = []

    def take(found: re.Match[str]) -> str:
        magics.append(found[0].replace("\\\n", " ").strip()[:_MAX_LENGTH])
        return f"{found[1]}pass"

    return _MAGIC.sub(take, code), magics


def pip_lines(magic: str) -> Iterator[str]:
    for command in re.split(r"&&|\|\|?|;(?! *(?:python_|sys_|platform_|os_))", re.split(r"\s#", magic)[0]):
        found = _PIP.search(command)
        try:
            words = shlex.split(found[1]) if found and "INDEX" not in command else []
        except ValueError:
            continue
        if any(map(_OTHER_INDEX.match, words)):  # the same name may be another package on the public index
            continue
        for before, word in zip(["", *words], words, strict=False):
            if re.match(r"[0-9&]?[<>]|@", word):
                break
            if not _TAKES_A_VALUE.fullmatch(before) and _is_named(word) and f"{word} @" not in command:
                yield word


def _is_named(word: str) -> bool:
    if not word.isprintable() or word.endswith(_ARCHIVES) or word.count("(") > 5:
        return False
    requirement = parse_named(word)
    return requirement is not None and not requirement.url and not set(word) & set("${}/")
