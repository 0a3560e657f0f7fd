"""The packages that the user named, and the modules to import for each."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tfsetup.model.records import PlanRecord
from tfsetup.model.requirement import applies, parse_named
from tfsetup.packages.installed import Package

PREFIX = "import "  # of an import check's name
_MAX_MODULES = 4
_ADD_ON_NAME = re.compile(r"tensorflow-|tensorboard$|tf-|tf2onnx$|tfx|keras")
_FRAMEWORKS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-keras", "keras")
# TensorFlow loads this plug-in itself, and refuses to register its file system a second time.
_LOADED_BY_TENSORFLOW = ("tensorflow-io-gcs-filesystem",)
# Many wheels carry these by mistake, and importing them would run scripts.
_NOT_FOR_IMPORT = re.compile(r"_|(tests?|testing|docs?|examples?|samples|benchmarks?|scripts|tools|setup|build|main)$")
_MODULE_FILE = re.compile(r"((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


@dataclass(frozen=True)
class NamedPackage:
    name: str
    modules: tuple[str, ...]
    is_add_on: bool  # of TensorFlow or Keras. If one does not import, the verification fails

    @property
    def check_name(self) -> str:
        return PREFIX + self.name


def named_packages(plan: PlanRecord, installed: Mapping[str, Package]) -> list[NamedPackage]:
    names: list[str] = []
    for line in plan.requirements:
        requirement = parse_named(line)
        if requirement is None:  # a folder or a URL
            names += [name for name, package in installed.items() if package.url]
        elif applies(requirement, plan.platform, plan.python):
            names.append(requirement.name)
    own = {*plan.build_names, *_LOADED_BY_TENSORFLOW}
    packages = (installed[name] for name in dict.fromkeys(names) if name in installed and name not in own)
    return [NamedPackage(package.name, modules_of(package), _is_add_on(package, plan)) for package in packages]


def _is_add_on(package: Package, plan: PlanRecord) -> bool:
    """The user's own project is not an add-on, even if it depends on TensorFlow."""
    if package.url and package.url.startswith("file:") and not package.url.endswith(".whl"):
        return False
    needs = (requirement.name for requirement in package.requires(plan.platform, plan.python))
    return bool(_ADD_ON_NAME.match(package.name)) or any(name in _FRAMEWORKS for name in needs)


def modules_of(package: Package) -> tuple[str, ...]:
    """The module with the package's own name, or else its few public ones."""
    own_name = package.name.replace("-", "_")
    modules = _outermost_modules(package.files)
    if package.editable:
        modules = _declared_modules(package) or [own_name]
    if own := [module for module in modules if module.lower().replace(".", "_") == own_name]:
        return (own[0],)
    public = (module for module in modules if not any(map(_NOT_FOR_IMPORT.match, module.split("."))))
    return tuple(public)[:_MAX_MODULES]


def _outermost_modules(files: Iterable[str]) -> list[str]:
    """A folder without __init__.py, such as google/, is shared with other packages, and importing it proves nothing."""
    paths = {match[1] for file in files if (match := _MODULE_FILE.fullmatch(file))}
    folders = {path.removesuffix("/__init__") for path in paths if path.endswith("/__init__")}
    candidates = folders | {path for path in paths if "/" not in path}

    def is_outermost(path: str) -> bool:
        parts = path.split("/")
        return not any("/".join(parts[:length]) in folders for length in range(1, len(parts)))

    return sorted(path.replace("/", ".") for path in candidates if is_outermost(path))


def _declared_modules(package: Package) -> list[str]:
    """An editable package's files stay in its folder, so its record does not list them."""
    try:
        return (package.info / "top_level.txt").read_text("utf-8", "replace").split()
    except OSError:
        return []
