import sys
import venv

import pytest
from support.running import tfsetup
from support.wheels import make_wheel

# Enough of TensorFlow to be imported and to list a GPU. The real one is in test_real_environments.py.
IMPORTABLE = """
from types import SimpleNamespace
test = SimpleNamespace(is_built_with_cuda=lambda: True)
config = SimpleNamespace(set_soft_device_placement=lambda _: None, list_physical_devices=lambda _: ["GPU"])
config.experimental = config
"""


class Sketch:
    """A real venv whose packages are only metadata and a few files."""

    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = root
        self.site = root / "lib" / f"python{sys.version_info[0]}.{sys.version_info[1]}" / "site-packages"

    def add(self, name, version, files=None, requires=(), installer="pip"):
        info = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        (info / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *headers, ""]))
        (info / "INSTALLER").write_text(installer)
        (info / "RECORD").write_text("".join(f"{path},,\n" for path in files or ()))
        for path, content in (files or {}).items():
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            (self.site / path).write_text(content)
            (self.site / path).chmod(0o755)
        return self

    def add_tensorflow(self, version="2.22.0", code=IMPORTABLE, name="tensorflow", *, fails_to_load=(), **options):
        for library in fails_to_load:
            line = f"Could not load dynamic library '{library}'; dlerror: {library}: cannot open shared object file"
            code += f"print({line!r}); config.list_physical_devices = lambda _: []\n"
        return self.add(name, version, {"tensorflow/__init__.py": code}, **options)

    def doctor(self, *arguments, **options):
        return tfsetup("doctor", "--venv", self.root, "--no-verify", *arguments, **{"expect": None, **options})

    def faults(self, *arguments, **options):
        """The errors and warnings, by code and in order."""
        result = self.doctor("--json", *arguments, **options)
        found = {each["code"]: each for each in result.json["findings"] if each["severity"] != "harmless"}
        assert result.returncode == (5 if any(each["severity"] == "error" for each in found.values()) else 0)
        return found


@pytest.fixture
def tiny(tiny):
    """Its TensorFlow has as much as doctor asks of one."""
    for name in ("tensorflow", "tensorflow-cpu"):
        files = {"tensorflow/__init__.py": f"import numpy\n{IMPORTABLE}"}
        tiny.index.wheels.update([make_wheel(name, "3.1.0", files, ["numpy"])])
    return tiny


@pytest.fixture
def sketch(tmp_path):
    return Sketch(tmp_path / "it's a venv")
