"""What a script imports, and which names it takes from there."""

import re
from dataclasses import dataclass, field

from tfsetup.scan.guards import Branch, branches, is_optional
from tfsetup.scan.statements import Statement

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DOTTED = rf"{_NAME}(?:\.{_NAME})*"
_WHOLE_NAME = re.compile(_DOTTED)
_IMPORT = re.compile(rf"(?:from\b *(\.+|\.*{_DOTTED}) *)?\bimport\b(.+)")
_IMPORTED = re.compile(rf"({_DOTTED}|\*)(?: +as +(\w+))?")
_USE = re.compile(rf"(?<![\w.])({_NAME})((?:\.{_NAME})+)(?!\w)")
_ASSIGNMENT = re.compile(r"([\w., ]+)(?::[^=]+)?=(?!=) *(.*)")
_LOCAL = re.compile(r"\b(?:for ([\w ,()]{1,200}?) in\b|lambda ([\w ,*]{1,200})|as (\w+))")
_PARAMETER = re.compile(r"[(,] *\**(\w+)")
_MAX_NAME_LENGTH = 300
# Several distributions share each of these, so only the next part tells which is meant.
_NAMESPACES = ("google", "google.cloud", "azure", "azure.storage", "mpl_toolkits", "ruamel", "backports")


@dataclass
class Usage:
    """A relative import keeps its leading dots."""

    imports: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    # What each of the script's own names stands for. A function or a class has a copy, from its indent on.
    _scopes: list[tuple[int, dict[str, str]]] = field(default_factory=lambda: [(-1, {})])
    _patched: set[str] = field(default_factory=set)  # as by `tf.gfile = tf.io.gfile`

    def read(self, statements: list[Statement]) -> None:
        """Call it for each cell of a notebook in turn."""
        for (indent, keyword, text), branch in zip(statements, branches(statements), strict=True):
            while indent <= self._scopes[-1][0]:
                self._scopes.pop()
            if found := _IMPORT.fullmatch(text):
                self._read_import(found[1], found[2], branch)
            elif keyword in ("def", "class"):
                self._use(text, branch)
                self._scopes.append((indent, dict(self._aliases)))
                self._forget(_PARAMETER.findall(text) if keyword == "def" else [])
            elif not keyword and (found := _ASSIGNMENT.match(text)):
                self._use(found[2], branch)
                self._assign(found[1].strip(), found[2], branch)
            else:
                self._use(text, branch)
                self._forget(_bound_in(text) if keyword else [])

    @property
    def _aliases(self) -> dict[str, str]:
        return self._scopes[-1][1]

    def _read_import(self, source: str | None, listed: str, branch: Branch | None) -> None:
        for item in listed.replace("(", " ").replace(")", " ").split(","):
            if not (found := _IMPORTED.fullmatch(item.strip())) or (found[1] == "*" and not source):
                continue
            name, alias = found.groups()
            module, first = source or name, name.partition(".")[0]
            full = name if not source else source if name == "*" else f"{source.removesuffix('.')}.{name}"
            if is_optional(branch):
                self._forget([alias or first])  # what it stands for depends on what is installed
                self._read_alternative(module.partition(".")[0], branch)
            elif len(full) <= _MAX_NAME_LENGTH:
                self.imports.add(full if source in _NAMESPACES else module)
                self.names.add(full)
                self._aliases[alias or first] = full if alias or source else first

    def _read_alternative(self, package: str, branch: Branch | None) -> None:
        """A package that both the attempt and its fallback import is needed either way."""
        if branch is None or not package or is_optional(branch.outer):
            return
        if branch.keyword in ("try", "if"):
            branch.block.tried.add(package)
        elif branch.keyword == ("except" if branch.block.is_forgiving else "else") and package in branch.block.tried:
            self.imports.add(package)

    def _use(self, text: str, branch: Branch | None) -> None:
        if "." not in text or is_optional(branch):
            return
        aliases, local = self._aliases, set(_bound_in(text))
        for first, rest in _USE.findall(text):
            if first in aliases and first not in local:
                name = aliases[first] + rest
                if len(name) <= _MAX_NAME_LENGTH and not self._is_patched(name):
                    self.names.add(name)

    def _is_patched(self, name: str) -> bool:
        while self._patched and name:
            if name in self._patched:
                return True
            name = name.rpartition(".")[0]
        return False

    def _assign(self, target: str, value: str, branch: Branch | None) -> None:
        if "." in target:
            self._patched.update(filter(None, [self._resolve(target)]))
        elif not is_optional(branch) and target.isidentifier() and (name := self._resolve(value)):
            self._aliases[target] = name
        else:
            self._forget(target.replace(",", " ").split())

    def _resolve(self, text: str) -> str | None:
        first, dot, rest = text.partition(".")
        if first in self._aliases and _WHOLE_NAME.fullmatch(text):
            return (self._aliases[first] + dot + rest)[: _MAX_NAME_LENGTH + 1]
        return None

    def _forget(self, names: list[str]) -> None:
        for name in names:
            self._aliases.pop(name, None)


def _bound_in(text: str) -> list[str]:
    """The names that a loop, a comprehension, a lambda or `as` binds."""
    if "for " not in text and "lambda " not in text and " as " not in text:
        return []
    return re.findall(r"\w+", " ".join(" ".join(groups) for groups in _LOCAL.findall(text)))
