"""Imported once by the process that forks each run of tfsetup, so that no run pays for the imports."""

import gc
import importlib
import pkgutil

import tfsetup

# tfsetup imports these only when it needs them.
_LATE_IMPORTS = ("ctypes", "distro", "filelock", "importlib.metadata", "requests", "rich.console", "tomlkit", "yaml")

for module in pkgutil.walk_packages(tfsetup.__path__, "tfsetup."):
    if "payload" not in module.name and "__main__" not in module.name:
        importlib.import_module(module.name)
for name in (*_LATE_IMPORTS, "support.in_fork"):
    importlib.import_module(name)
gc.freeze()  # a collection in a fork would write to every object, and so copy all of the memory
