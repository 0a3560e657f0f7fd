"""Puts the facts of a folder together."""

import re
from pathlib import Path

from tfsetup.model.facts import ProjectFacts, Script, WrittenVersion
from tfsetup.scan import versions
from tfsetup.scan.dependency_file import find_dependency_file
from tfsetup.scan.last_change import last_change
from tfsetup.scan.magics import pip_lines, without_magics
from tfsetup.scan.notebook import read_notebook
from tfsetup.scan.old_calls import old_calls_in
from tfsetup.scan.own_modules import OwnModules, is_standard
from tfsetup.scan.statements import is_python2, statements
from tfsetup.scan.tree import Tree, printable
from tfsetup.scan.usage import Usage

# Other tools run these, in environments of their own.
_NOT_A_SCRIPT = re.compile(r"(.*/)?(setup|ez_setup|versioneer|noxfile|fabfile|get-pip|docs?/(.*/)?conf)\.py")


def read_facts(folder: Path) -> ProjectFacts:
    tree = Tree(folder)
    dependency_file = find_dependency_file(tree)
    written: list[WrittenVersion] = [*versions.in_readme(tree), *versions.in_models(tree)]
    own = OwnModules(tree.files)
    scripts, standalone_keras = [], None
    for file in tree.sources:
        if file.endswith(".py"):
            if not _NOT_A_SCRIPT.fullmatch(file):
                scripts.append(_read_script(file, [tree.text(file)], own))
        elif notebook := read_notebook(tree.text(file)):
            scripts.append(_read_script(file, [cell.code for cell in notebook.cells], own))
            written += versions.in_notebook(notebook, file)
            if any("Using TensorFlow backend" in cell.output for cell in notebook.cells):
                standalone_keras = standalone_keras or printable(file)
            if notebook.is_damaged:
                tree.note_file("Damaged, and read only in part", file)
    changed = last_change(tree)
    return ProjectFacts(
        folder, dependency_file, tuple(scripts), changed, tuple(dict.fromkeys(written)), standalone_keras, tree.notes
    )


def _read_script(file: str, cells: list[str], own: OwnModules) -> Script:
    usage, has_python2 = Usage(), False
    installed: list[str] = []
    old_calls: set[str] = set()
    for cell in cells:
        code, magics = without_magics(cell)
        installed += (line for magic in magics for line in pip_lines(magic))
        its_statements = list(statements(code))
        usage.read(its_statements)
        old_calls |= old_calls_in(its_statements)
        has_python2 = has_python2 or is_python2(its_statements)
    own_files = own.imported_by(file, usage.imports | usage.names)
    packages = {module.partition(".")[0] for module in usage.imports} - own_files.keys()
    packages = {package for package in packages if package and not is_standard(package)}
    whole = {file.partition("/")[0]} if own.is_in_fragment(file, usage.imports) else set()
    return Script(
        file=printable(file),
        imports=tuple(sorted(whole.union(module for module in usage.imports if module.partition(".")[0] in packages))),
        own_imports=tuple(sorted({printable(other) for files in own_files.values() for other in files - {file}})),
        names=tuple(sorted(name for name in usage.names if name.partition(".")[0] in packages)),
        pip_lines=tuple(dict.fromkeys(installed)),
        old_calls=tuple(sorted(old_calls)),
        is_python2=has_python2,
    )
