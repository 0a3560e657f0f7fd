"""The versions that saved models, notebooks and the README state."""

import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote

from tfsetup.model.facts import WrittenVersion
from tfsetup.scan.notebook import Notebook
from tfsetup.scan.tree import MODELS, Tree, printable

MAX_MODELS = 20
MAX_MODEL_BYTES = 2 * 2**20
_Subject = Literal["tensorflow", "keras", "python"]
_SUBJECTS: dict[str, _Subject] = {"tensorflow": "tensorflow", "tf": "tensorflow", "keras": "keras", "python": "python"}
_PLAUSIBLE = {"tensorflow": r"[12](\..*)?|0\..*", "keras": r"[123](\..*)?", "python": r"2\.[67].*|3\..*"}
_FULL = r"([0-9]\.[0-9]{1,2}\.[0-9]{1,2})(?![0-9])"
_KERAS_IN_JSON = re.compile(rf'"keras_version": ?"{_FULL}'.encode())
_KERAS_IN_HDF5 = re.compile(rf"\0{_FULL}".encode())  # the value lies apart from its name, after its length
_TENSORFLOW_IN_GRAPH = re.compile(
    # The field after the tags. Its length must tell where it ends, since the next field begins with a "2".
    rb"(?:serve|train|gpu)\*(?:\x05([12]\.\d\.\d)|[\x06-\x20]([12]\.\d\d\.\d|[12]\.\d\.\d(?=-)))"
)
_PRINTED = re.compile(rf"(?im)(?:^|using )(tensorflow|tf|keras)(?:[ _.]+version_*)?(?: is)?[ :=]{{1,20}}v?{_FULL}")
_ASKED = re.compile(r"(\w+)\.(?:__version__|version\.VERSION|VERSION)")
_STATED = re.compile(
    r"(?ai)(?<![\w.-])(tensorflow|tf|keras|python)(?:[-_][gc]pu)?(?:\]\([^)\s]{0,200}\))?[ \t*`_:|(-]{0,20}"
    r"(?:version[ :]{0,3})?(>=?|≥|==?|~=)? ?[vr]?([0-9](?:\.[0-9]{1,2}){0,2})(?!\.?[0-9]|[a-qs-z%])"
    r"(?:\.[x*])?[*`)]{0,3}( ?\+(?! ?[a-z])| \(?(?:or|and) (?:higher|later|above|newer|greater|up)|\+)?"
)


def in_models(tree: Tree) -> Iterator[WrittenVersion]:
    for file in [file for file in tree.files if file.lower().endswith(MODELS)][:MAX_MODELS]:
        head = tree.head(file, MAX_MODEL_BYTES)
        subject = "tensorflow" if file.endswith("saved_model.pb") else "keras"
        if subject == "tensorflow":
            found = _TENSORFLOW_IN_GRAPH.search(head)
        elif head.startswith(b"\x89HDF"):
            found = _KERAS_IN_HDF5.search(head) if b"keras_version" in head else None
        else:
            found = _KERAS_IN_JSON.search(head)
        if found:
            yield from _written(subject, b"".join(found.groups(b"")).decode(), "model", file)


def in_readme(tree: Tree) -> Iterator[WrittenVersion]:
    for file in tree.files:
        if re.fullmatch(r"readme(\.(md|rst|txt))?", file.lower()):
            for name, operator, version, or_later in _STATED.findall(unquote(tree.text(file))):
                yield from _written(name, version, "readme", file, bool(or_later) or operator in (">", ">=", "≥"))


def in_notebook(notebook: Notebook, file: str) -> Iterator[WrittenVersion]:
    if found := re.match(_FULL, notebook.python):
        yield from _written("python", found[1], "notebook", file)
    for code, output in notebook.cells:
        for major in re.findall(r"(?m)^[ \t]*% ?tensorflow_version +([12])", code):
            yield from _written("tensorflow", major, "notebook", file)
        if "version" not in code.lower():
            continue
        labelled = _PRINTED.findall(output)
        asked, bare = _ASKED.findall(code), re.findall(rf"(?m)^'?{_FULL}\S*$", output)
        for name, version in [*labelled, *(zip(asked, bare, strict=True) if len(asked) == len(bare) else ())]:
            yield from _written(name, version, "output", file)


def _written(
    name: str, version: str, source: Literal["model", "output", "notebook", "readme"], file: str, or_later: bool = False
) -> Iterator[WrittenVersion]:
    subject = _SUBJECTS.get(name.lower())
    if subject and re.fullmatch(_PLAUSIBLE[subject], version):
        yield WrittenVersion(subject, version, source, printable(file), or_later)
