"""Gives tf-keras the name `keras`, for --keras 2.

tfsetup appends this file to the start-up hook of such a venv only, so the variable alone changes no other venv.
The rules of startup.py hold here too.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _wants_keras_2() -> bool:
    """A value that the user has set wins. Where tf.keras is Keras 3, TensorFlow needs the real `keras`."""
    is_legacy = os.environ.get("TF_USE_LEGACY_KERAS", "1") in ("1", "true", "True")
    return is_legacy and os.environ.get("TFSETUP_KERAS", "2") == "2"


def _has_own_keras(site: str) -> bool:
    """A project's own copy of Keras comes first, as it does in any venv."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("keras")
    if spec is None or spec.origin is None:
        return False
    return os.path.realpath(os.path.dirname(spec.origin)) != os.path.realpath(os.path.join(site, "keras"))


class _SameModule:
    """Loads a module under its real name. Running its file again would make a second copy of each class."""

    def __init__(self, real_name: str) -> None:
        self._real_name = real_name

    def create_module(self, spec: "ModuleSpec") -> "Any":
        from importlib import import_module

        module = import_module(self._real_name)
        self._real_spec = module.__spec__
        return module

    def exec_module(self, module: "Any") -> None:
        module.__spec__ = self._real_spec  # Python has just overwritten it


class _KerasAlias:
    """Imports nothing to answer, since TensorFlow and others only ask where `keras` is."""

    def __init__(self, site: str) -> None:
        self._site = site

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        # `from keras.utils import np_utils` asks for tf_keras.utils.np_utils.
        top, *below = name.split(".")
        if top not in ("keras", "tf_keras") or not self._applies_to(name):
            return None
        # Up to Keras 2.12, the modules in src/ were imported without that part, as in keras.layers.core.
        for parts in (["tf_keras", *below], ["tf_keras", "src", *below]):
            spec = self._spec_at(name, parts)
            if spec:
                return None if ".".join(parts) == name else spec
        return None

    def _applies_to(self, name: str) -> bool:
        if name == "keras":
            return _wants_keras_2() and not _has_own_keras(self._site)
        return getattr(sys.modules.get("keras"), "__name__", "") == "tf_keras"

    def _spec_at(self, name: str, parts: "list[str]") -> "ModuleSpec | None":
        from importlib.machinery import FileFinder, SourceFileLoader

        spec = FileFinder(os.path.join(self._site, *parts[:-1]), (SourceFileLoader, [".py"])).find_spec(parts[-1])
        if spec:
            spec.name, spec.loader = name, _SameModule(".".join(parts))  # type: ignore[assignment]
        return spec


def alias_keras() -> None:
    sys.meta_path.insert(0, _KerasAlias(os.path.dirname(os.path.abspath(__file__))))
