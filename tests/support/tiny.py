"""A world in miniature: releases 3.0 and 3.1 of a tiny "tensorflow", their recipes, an index, and a venv."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w
from uv import find_uv_bin

from support.index import Index
from support.running import TFSETUP, environment, python_in, run, tfsetup
from support.wheels import make_wheel
from tfsetup.detect.host import host_platform

PLATFORM = "-".join(host_platform())
PYTHON = "{}.{}".format(*sys.version_info)
CUDA_PINS = {"nvidia-cuda-runtime-cu12": "12.1", "nvidia-cudnn-cu12": "9.1", "nvidia-cuda-nvcc-cu12": "12.1"}
NUMPY_PINS = {"3.0.1": "1.0", "3.1.0": "2.0"}
_FOREIGN = ("PIP_", "UV_", "SSL_CERT_")  # this machine's settings for reaching a real index


@functools.cache
def shared_library(soname):
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-xc", "-o", f"{folder}/lib", "-"]
        subprocess.run(command, input=b"int nothing;", check=True)
        return Path(folder, "lib").read_bytes()


def _nvidia(name, version, folder, libraries=(), files=None):
    content = {"nvidia/__init__.py": "", f"nvidia/{folder}/include/{folder}.h": f"// {name} {version}"}
    content |= {f"nvidia/{folder}/lib/{soname}": shared_library(soname) for soname in libraries}
    return make_wheel(name, version, content | (files or {}))


def _tensorflow(name, version):
    files = {
        "tensorflow/__init__.py": f"import numpy\nfrom . import part\n__version__ = {version!r}\nBUILD = {name!r}\n",
        "tensorflow/part.py": "def main():\n    import tensorflow.never_imported\n",
        "tensorflow/never_imported.py": "print('ran')\n",
        f"tensorflow/only_in_{name.replace('-', '_')}.py": "pass\n",
    }
    requires = ["numpy", *(f"{each}; extra == 'and-cuda'" for each in CUDA_PINS)]
    return make_wheel(name, version, files, requires, {"tf-tool": "tensorflow.part:main"}, ["and-cuda"])


@functools.cache
def tiny_wheels():
    toolkit = {"nvidia/cuda_nvcc/bin/ptxas": "#!/bin/sh\n", "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "BC"}
    cudnn = ["libcudnn.so.9", "libcudnn_ops.so.9"]
    return [
        *(_tensorflow(name, v) for name in ("tensorflow", "tensorflow-cpu") for v in ("3.0.0", "3.0.1", "3.1.0")),
        *(make_wheel("numpy", version) for version in ("0.9", "1.0", "1.5", "2.0", "2.5", "3.0")),
        _tensorflow("tensorflow-rocm", "3.1.0"),
        make_wheel("pip", "1.0"),
        _nvidia("nvidia-cuda-runtime-cu12", "12.1", "cuda_runtime", ["libcudart.so.12"]),
        _nvidia("nvidia-cuda-nvcc-cu12", "12.1", "cuda_nvcc", files=toolkit),
        *(_nvidia("nvidia-cudnn-cu12", version, "cudnn", cudnn) for version in ("9.0", "9.1", "9.5")),
        _nvidia("nvidia-cudnn-cu13", "9.5", "cudnn", cudnn),
        make_wheel("torch", "1.0", requires=["nvidia-cudnn-cu12==9.0"]),
        make_wheel("torch", "2.0", requires=["nvidia-cudnn-cu12==9.5"]),
        make_wheel("torch", "3.0", requires=["nvidia-cudnn-cu13==9.5"]),
        make_wheel("pandas", "1.0", requires=["numpy<2"]),
        make_wheel("ancient", "1.0", requires=["numpy<1"]),
        make_wheel("friend", "1.0", requires=["numpy"], scripts={"friend": "friend:main"}),
        make_wheel("laggard", "1.0", requires=["tensorflow<3.1"]),
        make_wheel("squatter", "1.0", {"tensorflow/part.py": "mine = True\n"}),
        make_wheel("tensorflow-text", "3.0.0", requires=["tensorflow>=3.0,<3.1"]),
        make_wheel("tensorflow-text", "3.1.0", requires=["tensorflow>=3.1,<3.2"]),
    ]


def _limit(package, versions, **more):
    return {"package": package, "versions": versions, "reason": f"the {package} limit", "evidence": "run", **more}


def write_recipes(folder, capabilities=("7.0", "8.6")):
    folder.mkdir()
    for version, numpy in NUMPY_PINS.items():
        stack = {"name": "tiny", "capabilities": capabilities, "download_bytes": 10, "evidence": "run"}
        recipe = {
            "format": 1,
            "version": version,
            "other_patches": ["3.0.0"] if version == "3.0.1" else [],
            "limits": [_limit("numpy", ">=1,<3"), _limit("tensorflow-text", f"=={version[:3]}.*")],
            "platforms": [
                {
                    "name": PLATFORM,
                    "pythons": [f"3.{minor}" for minor in range(9, 16)],
                    "evidence": "run",
                    "download_bytes": {"cpu-build": 10, "full-build": 20},
                }
            ],
            "pins": [
                {"packages": {"numpy": numpy, "pip": "1.0"}},
                {"feature": "cpu-build", "packages": {"tensorflow-cpu": version}},
                {"feature": "full-build", "packages": {"tensorflow": version}},
            ],
            "cuda": {
                "version": "12.5",
                "cudnn": "9.1",
                "platforms": [PLATFORM],
                "machine_code": ["7.0", "8.0"],
                "ptx": [],
                "evidence": "run",
                "stacks": [stack | {"packages": CUDA_PINS}],
                "limits": [_limit("nvidia-cudnn-cu12", ">=9.1"), _limit("nvidia-cudnn-cu12", "<9.2", gpus="<7.5")],
            },
        }
        (folder / f"{version}.toml").write_text(tomli_w.dumps(recipe))


@functools.cache
def _interpreter_cache():
    """The files in which uv notes what it has learnt about the Python that runs the tests."""
    with tempfile.TemporaryDirectory() as folder:
        env = {"UV_CACHE_DIR": folder, "UV_PYTHON_SEARCH_PATH": Path(sys.base_prefix, "bin")}
        run(find_uv_bin(), "python", "list", "--only-installed", "--no-config", "--offline", env=env, cwd="/")
        return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob("interpreter-*/*/*")}


def new_uv_cache(folder):
    """A cache with no package in it. In a wholly empty one, asking Python about itself is 40% of a tiny install."""
    for path, content in _interpreter_cache().items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


class Tiny:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.project = root / "project"
        self.project.mkdir()
        self.venv = self.project / "venv"
        self.recipes = root / "recipes"
        write_recipes(self.recipes)
        self.index = Index(tiny_wheels())
        foreign = {name: None for name in os.environ if name.startswith(_FOREIGN) or "proxy" in name.lower()}
        self.env = foreign | {
            "UV_CACHE_DIR": new_uv_cache(root / "cache"),
            "UV_DEFAULT_INDEX": self.index.url,
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PYTHON_SEARCH_PATH": Path(sys.executable).parent,
            "PIP_CONFIG_FILE": os.devnull,
        }

    @property
    def site(self):
        return next(self.venv.glob("lib/python*/site-packages"))

    @property
    def manifest(self):
        return json.loads((self.venv / "tfsetup/manifest.json").read_text())

    def tfsetup(self, *arguments, env=None, cwd=None, **options):
        return tfsetup(*arguments, env=self.env | (env or {}), cwd=cwd or self.project, **options)

    def install_arguments(self, *arguments, verify=False):
        skip = [] if verify else ["--no-verify"]
        return ["install", "--venv", self.venv, "--recipes", self.recipes, "--json", *skip, *arguments]

    def install(self, *arguments, verify=False, **options):
        return self.tfsetup(*self.install_arguments(*arguments, verify=verify), **options).json

    def start_install(self, *arguments, command=TFSETUP):
        words = [str(word) for word in (*command, *self.install_arguments(*arguments))]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, env=environment(self.env), cwd=self.project, text=True, **pipes)

    def by_hand(self, *arguments):
        """What a user does with uv, apart from tfsetup."""
        return run(find_uv_bin(), "pip", *arguments, "--python", self.venv / "bin/python", env=self.env)

    def make_plain_venv(self):
        run(sys.executable, "-m", "venv", "--without-pip", self.venv)

    def python(self, code, **options):
        return python_in(self.venv, code, **options).stdout.strip()

    def release(self):
        return self.python("import tensorflow as tf; print(tf.BUILD, tf.__version__)")

    def packages(self):
        return _versions_in(self.site)

    def stack(self):
        return _versions_in(self.venv / "tfsetup/stack")

    def litter(self):
        return [path for folder in (self.venv.parent, self.venv) for path in folder.glob(".tfsetup*")]


def _versions_in(folder):
    stems = (path.name.removesuffix(".dist-info").partition("-") for path in folder.glob("*.dist-info"))
    return {name.replace("_", "-"): version for name, _, version in stems}


def contents(folder):
    """Every file and link below `folder`, to show that nothing has changed."""
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if (path.is_symlink() or path.is_file()) and "__pycache__" not in path.parts
    }
