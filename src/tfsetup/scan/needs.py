"""The packages that a project's code needs, from its imports."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from tfsetup.model.facts import Script
from tfsetup.model.requirement import TENSORFLOW_BUILDS, in_short, name_of
from tfsetup.scan.known_packages import modules_of, package_for, package_named

_FRAMEWORK = re.compile(r"tensorflow|keras|tf_|tflearn$|tensorlayer$|sonnet$")
# These exist only in a checkout of tensorflow/models. The index has strangers' copies, which are not installed unasked.
_IN_MODELS_CHECKOUT = ("object_detection", "nets", "deeplab")
# Packages import these only when the function is called, and do not depend on them.
_IMPORTED_LATE = {
    r"(tensorflow\.)?keras[._]preprocessing\.image\b": ("PIL", "scipy"),
    r"(tensorflow\.)?keras\.utils\.(load_img|save_img|array_to_img)": ("PIL",),
    r"(tensorflow\.)?keras\.utils\.(vis_utils\.)?(plot_model|model_to_dot)": ("pydot",),
    r"scipy\.(misc\.(im[a-z]+|toimage)|ndimage\.imread)|matplotlib\.(pyplot|image)\.imread": ("PIL",),
    r"pandas\.(read_excel|ExcelFile|ExcelWriter)": ("openpyxl", "xlrd"),
    r"pandas\.(read_hdf|HDFStore)": ("tables",),
    r"pandas\.read_(parquet|feather)": ("pyarrow",),
    r"pandas\.read_html": ("lxml",),
}
_INSTALLERS = ("pip", "setuptools", "wheel", "uv")


@dataclass(frozen=True)
class Needs:
    scripts: tuple[Script, ...] = ()

    @cached_property
    def programs(self) -> dict[str, list[Script]]:
        """For each file that leads to TensorFlow, itself and the project's scripts that it imports, directly or not."""
        by_file = {script.file: script for script in self.scripts}
        users = {script.file for script in self.scripts if any(map(_FRAMEWORK.match, script.imports))}
        programs = {}
        for script in self.scripts if users else ():
            reached, waiting = {script.file}, [script]
            while waiting:
                new = by_file.keys() & set(waiting.pop().own_imports) - reached
                reached |= new
                waiting += (by_file[file] for file in new)
            if not users.isdisjoint(reached):
                programs[script.file] = [by_file[file] for file in sorted(reached)]
        return programs

    @cached_property
    def modules(self) -> list[str]:
        return sorted({module for script in self.scripts for module in script.imports})

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for script in self.scripts for name in script.names})

    @cached_property
    def lines(self) -> dict[str, str]:
        """A requirement for each package, by its name. A notebook may install the project itself, which is here."""
        own = {script.file.removeprefix("src/").partition("/")[0] for script in self.scripts}
        imported = {module.partition(".")[0] for module in self.modules}
        return {
            name: line
            for name, line in _lines_of(self.scripts).items()
            if own.isdisjoint(set(modules_of(name)) - imported)
        }

    @cached_property
    def only_for_side_scripts(self) -> set[str]:
        """The large packages that fewer than half of the TensorFlow programs need."""
        large = {name for name in self.lines if (package := package_named(name)) and package.is_large}
        libraries = {file for script in self.scripts for file in script.own_imports}
        mains = [_lines_of(program) for file, program in self.programs.items() if large and file not in libraries]
        return {name for name in large if 2 * sum(name in lines for lines in mains) < max(len(mains), 1)}

    def unknown_imports(self, installed: Collection[str]) -> list[str]:
        """`installed` names packages. An import with the name of one of them is taken to come from it."""
        known = {name.rpartition(".")[0] for name in self.names if package_for(name)}
        unknown = (module for module in self.modules if package_for(module) is None and module not in known)
        roots = {".".join(module.split(".")[: 2 if module.startswith("google.") else 1]) for module in unknown}
        provided = {"tensorflow", *installed}
        return sorted(root for root in roots if re.sub("[_.]", "-", root).lower() not in provided)

    @staticmethod
    def outside(packages: Collection[str], dotted: Iterable[str]) -> list[str]:
        """The modules or names that come from none of these packages."""
        return [name for name in dotted if not ((package := package_for(name)) and package.name in packages)]

    def obstacles(self) -> list[str]:
        """Sentences on what no install can cure."""
        found = []
        if files := [script.file for script in self.scripts if script.is_python2]:
            found.append(
                f"These are written for Python 2, and cannot run until they are converted: {in_short(files, 4)}."
            )
        roots = {module.partition(".")[0] for module in self.modules}
        if roots.intersection(_IN_MODELS_CHECKOUT) and "tensorflow-object-detection-api" not in self.lines:
            found.append(
                f"The code imports {in_short(sorted(roots.intersection(_IN_MODELS_CHECKOUT)))}, which no official "
                "package has. It needs a checkout of github.com/tensorflow/models, set up as its README says."
            )
        return found


def is_provided(name: str, by: Collection[str]) -> bool:
    """Whether one of the packages `by` is the package `name`, or has the same modules."""
    package = package_named(name)
    return any(other in by for other in (name, *(package.rivals if package else ())))


def _lines_of(scripts: Iterable[Script]) -> dict[str, str]:
    """A notebook's own `pip install` wins over the table."""
    scripts = list(scripts)
    lines = {name_of(line): line for script in reversed(scripts) for line in script.pip_lines}
    used = {name for script in scripts for name in script.imports + script.names}
    for pattern, modules in _IMPORTED_LATE.items():
        used.update(modules if any(map(re.compile(pattern).match, used)) else ())
    for module in sorted(used):
        package = package_for(module)
        if package and not is_provided(package.name, lines):
            lines[package.name] = package.name
    return {name: lines[name] for name in sorted(lines.keys() - {*TENSORFLOW_BUILDS, *_INSTALLERS})}
