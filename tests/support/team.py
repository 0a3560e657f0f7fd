"""A project in the tiny world, whose recipes are for Linux, macOS and Windows and have two CUDA stacks."""

import shutil
from types import SimpleNamespace

import tomli
import tomli_w

from support.forked import forked
from support.tiny import CUDA_PINS, PLATFORM, PYTHON, new_uv_cache
from support.wheels import make_wheel

MAC, WINDOWS = "macos-aarch64", "windows-x86_64"
NEW_PINS = CUDA_PINS | {"nvidia-cudnn-cu12": "9.5"}
OTHER_PYTHON = "3.14" if PYTHON != "3.14" else "3.13"


def only_for(tag, wheel):
    name, content = wheel
    return name.replace("-any.whl", f"-{tag}.whl"), content


class Team:
    def __init__(self, tiny):
        self.tiny = tiny
        tiny.venv = tiny.project / ".venv"
        (tiny.project / ".git").mkdir()
        tiny.recipes = shutil.move(tiny.recipes, tiny.project / "recipes")
        for path in tiny.recipes.iterdir():
            path.write_text(tomli_w.dumps(_for_a_team(tomli.loads(path.read_text()))))
        self.publish("colorama", "1.0")
        self.publish("plots", "1.0", requires=["numpy", "colorama; sys_platform == 'win32'"])

    @property
    def file(self):
        return self.tiny.project / "pyproject.toml"

    @property
    def lock(self):
        return self.tiny.project / "tfsetup.lock"

    def publish(self, *arguments, **options):
        self.tiny.index.wheels.update([make_wheel(*arguments, **options)])

    def write(self, dependencies=(), **keys):
        table = {"recipes": "recipes", "tf": ">=3"} | {key.replace("_", "-").rstrip("-"): v for key, v in keys.items()}
        project = {"name": "app", "version": "1", "dependencies": list(dependencies)}
        self.file.write_text(tomli_w.dumps({"project": project, "tool": {"tfsetup": table}}))

    def run(self, *arguments, cwd=None, expect=0, capability=None):
        """With a `capability`, on the stand-in driver."""
        if capability:
            gpu = {"standin": True, "env": {"STANDIN_CC": capability}}
            return self.tiny.tfsetup(*arguments, "--json", cwd=cwd, expect=expect, **gpu).json
        place = SimpleNamespace(root=cwd or self.tiny.project, env=self.tiny.env)
        return forked(place, *arguments, "--json", expect=expect).json

    def install(self, *arguments, **options):
        return self.run("install", "--no-verify", *arguments, **options)

    def move_to_a_fresh_copy(self, name="copy"):
        tiny = self.tiny
        tiny.project = shutil.copytree(tiny.project, tiny.root / name, ignore=shutil.ignore_patterns(".venv"))
        tiny.venv, tiny.recipes = tiny.project / ".venv", tiny.project / "recipes"
        tiny.env["UV_CACHE_DIR"] = new_uv_cache(tiny.root / f"cache of {name}")


def _for_a_team(recipe):
    """3.1 has a second stack, which alone serves Blackwell."""
    [linux] = recipe["platforms"]
    linux["pythons"] = [PYTHON, OTHER_PYTHON]
    recipe["platforms"] += [linux | {"name": name, "download_bytes": {"full-build": 20}} for name in (MAC, WINDOWS)]
    recipe["pins"][1]["platforms"] = [PLATFORM]
    if recipe["version"] == "3.1.0":
        cuda = recipe["cuda"]
        cuda["machine_code"].append("10.0")
        cuda["stacks"].append(
            cuda["stacks"][0] | {"name": "new", "capabilities": ["8.6", "10.0"], "packages": NEW_PINS}
        )
    return recipe
