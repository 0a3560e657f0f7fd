"""Lists the names in each module of TensorFlow and Keras. It runs in their Python, from 3.7.

Usage: walk_api.py OUTPUT NAME=PACKAGE..., where NAME is what the package is listed as.
"""

import importlib
import json
import os
import re
import sys
import types

GENERATED = re.compile(r"\.(_?api|_tf_keras)\.|^tensorboard\.summary\._tf")
PRIVATE = re.compile(r"tensorflow\.python\.|keras\.src\.")
# Projects hardly use what is in these, and they are large, or importing them runs something.
NOT_LISTED = re.compile(
    r"""^tensorflow\.(v2|include|tools|compiler|core|tsl|security|xla_aot_runtime_src|(dtensor|lite)\.python)$
    | ^tensorflow\.contrib\.\w+\.python\.\w+\.\w+\.
    | \.compat\.v\d\.compat$
    | \.(api|tools|tests|testing|testdata|benchmarks?|kernel_tests|integration_tests?|examples\.saved_model|setup)$
    | \.(gen_|pywrap_|test_)\w+$
    | _(test|test_base|test_lib|test_utils?|benchmarks?|pb2|pb2_grpc|combinations|main)$""",
    re.VERBOSE,
)
MAX_DEPTH = 7


def attributes_of(module):
    """Some names are declared and fail when they are used, such as tf.compat.v1.layers.dense beside Keras 3."""
    found = {}
    for name in dir(module):
        if name.startswith("_"):
            continue
        try:
            value = getattr(module, name)
            if isinstance(value, types.ModuleType):
                dir(value)  # makes a lazy loader load
        except Exception:
            continue
        # Keras 3 has this stub for each legacy optimizer, and it raises when it is called.
        if not (isinstance(value, type) and value.__name__ == "LegacyOptimizerWarning"):
            found[name] = value
    return found


def submodules_of(module):
    """Whether each is Python source. A compiled one may crash when it is imported out of turn."""
    found = {}
    for folder in filter(os.path.isdir, getattr(module, "__path__", ())):
        for entry in os.scandir(folder):
            name = entry.name.partition(".")[0]
            is_source = entry.is_dir() or entry.name.endswith(".py")
            if name.isidentifier() and not name.startswith("_") and (is_source or entry.name.endswith(".so")):
                found[name] = is_source or found.get(name, False)
    return found


def forwarded_from(package):
    """Up to 2.1, `tensorflow.python` and others are only entries in sys.modules that lead to tensorflow_core."""
    names = (name.partition(".") for name in list(sys.modules) if name.count(".") == 1)
    children = [child for parent, _, child in names if parent == package and not child.startswith("_")]
    return {child: True for child in children if imported(f"{package}.{child}") is not None}


def imported(name):
    try:
        module = importlib.import_module(name)
        dir(module)  # makes a lazy loader load
        return module
    except (Exception, SystemExit):
        return None


def is_api(name, value):
    """Whether an attribute is a part of the API, and not just a module that its parent happens to import."""
    if not isinstance(value, types.ModuleType) or PRIVATE.match(name):
        return False
    own_name = getattr(value, "__name__", "")
    is_same_name = own_name.rpartition(".")[2] == name.rpartition(".")[2]
    return is_same_name and bool(GENERATED.search(own_name))


def walk(listed, name, import_name, module, attribute):
    """`import a.b` and the attribute `a.b` can be different objects. A name of either counts."""
    attributes = {}
    for source in (module, attribute):
        if source is not None:
            attributes.update(attributes_of(source))
    submodules = submodules_of(module)
    if name == "tensorflow":
        submodules.update(forwarded_from(import_name))
    listed[name] = sorted({*attributes, *submodules})
    for child in listed[name]:
        full, value = f"{name}.{child}", attributes.get(child)
        if NOT_LISTED.search(full) or full.count(".") >= MAX_DEPTH:
            continue
        submodule = imported(f"{import_name}.{child}") if submodules.get(child) else None
        if submodule is not None or is_api(full, value):
            walk(listed, full, f"{import_name}.{child}", submodule, value)


def main(output, *roots):
    del sys.argv[1:]  # some modules parse flags
    importlib.import_module("tensorflow")
    listed = {}
    for root in roots:
        name, package = root.split("=")
        walk(listed, name, package, importlib.import_module(package), None)
    with open(output, "w") as file:
        json.dump(listed, file)
    os._exit(0)  # with so much imported, the exit handlers can hang


if __name__ == "__main__":
    main(*sys.argv[1:])
