"""A uv or Poetry project in the tiny world, with the real tool. Release 3.1 has a known fault on Blackwell."""

import os
import shutil
import sys
from pathlib import Path

import tomli
import tomli_w
from uv import find_uv_bin

from support.cuda_recipes import edit_cuda
from support.once import made_once
from support.running import run
from support.tiny import CUDA_PINS, PYTHON
from support.tiny_keras import TF_KERAS, add_keras
from support.wheels import make_wheel

NEW_PINS = CUDA_PINS | {"nvidia-cudnn-cu12": "9.5"}
BLACKWELL = {"standin": True, "env": {"STANDIN_CC": "10.0"}}
_JUPYTER = {
    "ipykernel/__init__.py": "",
    "jupyter_core/__init__.py": "",
    "jupyter_core/paths.py": "import os\ndef jupyter_data_dir(): return os.environ['JUPYTER_DATA_DIR']\n",
}


def poetry_folder(tmp_path_factory):
    """It holds the newest Poetry's command, and nothing else."""

    def install(folder):
        places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
        run(find_uv_bin(), "tool", "install", "--compile-bytecode", "--python", sys.executable, "poetry", env=places)

    return made_once(tmp_path_factory, "poetry", install) / "bin"


def tools_environment(root, *folders):
    """With this Python and uv on PATH, and none of the settings that this machine has for Poetry."""
    path = [*folders, Path(find_uv_bin()).parent, Path(sys.base_prefix, "bin"), "/usr/bin", "/bin"]
    return {
        "PATH": os.pathsep.join(map(str, path)),
        "POETRY_KEYRING_ENABLED": "false",
        **{f"POETRY_{kind}_DIR": root / "poetry" / kind.lower() for kind in ("CACHE", "CONFIG", "DATA")},
    }


class Managed:
    def __init__(self, tiny, tool, *folders):
        self.tiny, self.tool = tiny, tool
        tiny.venv = tiny.project / ".venv"
        tiny.env |= tools_environment(tiny.root, *folders)
        tiny.env |= {"UV_NO_CONFIG": None, "XDG_CONFIG_HOME": tiny.home, "JUPYTER_DATA_DIR": tiny.root / "jupyter"}
        tiny.env["UV_PYTHON_SEARCH_PATH"] = Path(sys.base_prefix, "bin")
        add_keras(tiny)
        tiny.index.wheels.update(make_wheel("tf-keras", version, TF_KERAS) for version in ("3.0.0", "3.1.0"))
        tiny.index.wheels.update([make_wheel("tensorboard", "1.0"), make_wheel("ipykernel", "1.0", _JUPYTER)])
        stack = {"name": "tiny", "capabilities": ["8.6", "10.0"], "download_bytes": 10, "evidence": "run"}
        fault = {"code": "xla-aborts", "reason": "XLA aborts", "evidence": "read", "gpus": ">=10"}
        edit_cuda(tiny, "3.0.1", machine_code=["8.0", "10.0"], stacks=[stack | {"packages": CUDA_PINS}])
        edit_cuda(tiny, "3.1.0", machine_code=["8.0", "10.0"], stacks=[stack | {"packages": NEW_PINS}], faults=[fault])

    @property
    def file(self):
        return self.tiny.project / "pyproject.toml"

    @property
    def lock(self):
        return self.tiny.project / f"{self.tool}.lock"

    def write(self, *dependencies, python=f"=={PYTHON}.*", locked=True, extras=None, **tables):
        project = {"name": "demo", "version": "1", "requires-python": python, "dependencies": list(dependencies)}
        project |= {"optional-dependencies": extras} if extras else {}
        document = {"project": project, "tool": {}} | {key.replace("_", "-"): value for key, value in tables.items()}
        if self.tool == "poetry":
            source = [{"name": "tiny", "url": self.tiny.index.url}]
            document["tool"]["poetry"] = {"package-mode": False, "source": source} | document["tool"].get("poetry", {})
        self.file.write_text(tomli_w.dumps(document))
        if locked:
            self.by_tool("lock")
        if self.tiny.venv.name == ".venv":  # Poetry's locking makes a venv, which a clone lacks
            shutil.rmtree(self.tiny.root / "poetry/cache/virtualenvs", ignore_errors=True)
        return self

    def set_table(self, **keys):
        document = tomli.loads(self.file.read_text())
        document["tool"]["tfsetup"] = {key.replace("_", "-").rstrip("-"): value for key, value in keys.items()}
        self.file.write_text(tomli_w.dumps(document))

    def by_tool(self, *arguments, **options):
        return run(self.tool, *arguments, env=self.tiny.env, cwd=self.tiny.project, **options)

    def run(self, *arguments, **options):
        return self.tiny.tfsetup(*arguments, "--json", **options).json

    def install(self, *arguments, **options):
        result = self.run("install", "--recipes", self.tiny.recipes, "--no-verify", *arguments, **options)
        self.tiny.venv = Path(result.get("venv", self.tiny.venv))
        return result

    def refusal(self, *arguments, expect=3, **options):
        """The first command that the error names, in words."""
        command = self.install(*arguments, expect=expect, **options)["error"]["commands"][0]
        return [*command["program"], *command["arguments"]]
