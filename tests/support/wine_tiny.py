"""The world of tiny.py on the Wine PC. Its NVIDIA wheels hold DLLs, and its TensorFlow looks for them as 2.10 does."""

import functools
import itertools
import shutil
import tempfile
from pathlib import Path

from support.index import Index
from support.tiny import PLATFORM, tiny_wheels, write_recipes
from support.wheels import make_wheel
from support.wine import compile_dll

CUDNN_PARTS = [f"cudnn_{kind}_{use}64_8.dll" for kind in ("ops", "cnn", "adv") for use in ("infer", "train")]
DLLS = ["cudart64_110.dll", "cudnn64_8.dll", *CUDNN_PARTS]
_TENSORFLOW = """
import ctypes, sys, types

def list_physical_devices(kind):
    names = ("nvcuda.dll", "cudart64_110.dll", "cudnn64_8.dll")
    failed = [name for name in names if not ctypes.windll.kernel32.LoadLibraryExW(name, None, 8)]
    for name in failed:
        print(f"Could not load dynamic library '{name}'; dlerror: {name} not found", file=sys.stderr)
    return [] if failed else ["GPU:0"]

config = types.SimpleNamespace(list_physical_devices=list_physical_devices, set_soft_device_placement=bool)
config.experimental = config
test = types.SimpleNamespace(is_built_with_cuda=lambda: True)
"""


@functools.cache
def empty_dll():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.c").write_text("int nothing;")
        compile_dll(Path(folder, "empty.dll"), Path(folder, "empty.c"), "-s")
        return Path(folder, "empty.dll").read_bytes()


def dll_that_needs(name):
    with tempfile.TemporaryDirectory() as folder:
        needed, source, built = (Path(folder, each) for each in (name, "user.c", "user.dll"))
        source.write_text("int nothing;")
        compile_dll(needed, source)
        source.write_text("__declspec(dllimport) int nothing; int use(void) { return nothing; }")
        compile_dll(built, source, needed)
        return built.read_bytes()


def _windows_wheels():
    cudnn = {f"nvidia/cudnn/bin/{name}": empty_dll() for name in DLLS if name.startswith("cudnn")}
    toolkit = {"nvidia/cuda_nvcc/bin/ptxas.exe": "MZ", "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "BC"}
    wheels = [
        make_wheel("nvidia-cuda-runtime-cu12", "12.1", {"nvidia/cuda_runtime/bin/cudart64_110.dll": empty_dll()}),
        make_wheel("nvidia-cuda-nvcc-cu12", "12.1", toolkit),
        make_wheel("nvidia-cudnn-cu12", "9.1", cudnn),
    ]
    for name, version in itertools.product(("tensorflow", "tensorflow-cpu"), ("3.0.1", "3.1.0")):
        files = {"tensorflow/__init__.py": f"{_TENSORFLOW}\n__version__ = {version!r}\n"}
        files |= {
            "tensorflow/part.py": "def main(): print('ran')\n",
            "tensorflow/native.dll": empty_dll() + version.encode(),
        }
        wheels.append(make_wheel(name, version, files, ["numpy"], {"tf-tool": "tensorflow.part:main"}))
    return wheels


class TinyWindows:
    def __init__(self, wine, name):
        self.wine = wine
        self.root = wine.drive / name
        self.venv = self.root / "my project/.venv"
        self.venv.parent.mkdir(parents=True)
        self.site = self.venv / "Lib/site-packages"
        self.stack = self.venv / "tfsetup/stack"
        self.recipes = self.root / "recipes"
        write_recipes(self.recipes)
        for recipe in self.recipes.iterdir():
            recipe.write_text(recipe.read_text().replace(PLATFORM, "windows-x86_64"))
        self.index = Index([*tiny_wheels(), *_windows_wheels()])
        self.env = {
            "UV_DEFAULT_INDEX": self.index.url,
            "UV_CACHE_DIR": self.root / "cache",
            "NO_PROXY": "127.0.0.1",
            "STANDIN_CC": "8.6",
        }

    def close(self):
        self.index.close()
        shutil.rmtree(self.root)

    def tfsetup(self, *arguments, env=None, **options):
        return self.wine.tfsetup(*arguments, env=self.env | (env or {}), cwd=self.venv.parent, **options)

    def install(self, *arguments, **options):
        return self.tfsetup("install", "--recipes", self.recipes, "--no-verify", "--json", *arguments, **options).json

    def python(self, code, **options):
        return self.wine.python_in(self.venv, code, **options)

    def release(self):
        return self.python("import json, tensorflow; print(json.dumps(tensorflow.__version__))")
