"""Changes to the tiny world's CUDA build that only today's format of a recipe can hold."""

import hashlib
import io
import tarfile
import zipfile

import msgspec
import tomli_w
from conda_package_streaming.package_streaming import zstd

from support.tiny import shared_library
from tfsetup.recipes.load import read_recipe


def edit_cuda(tiny, version, **keys):
    path = tiny.recipes / f"{version}.toml"
    recipe = msgspec.to_builtins(read_recipe(path)[0]) | {"format": 3}
    cuda = next(build["cuda"] for build in recipe["builds"] if "cuda" in build)
    cuda.update(keys)
    path.write_text(tomli_w.dumps(recipe))


def _tar(files, mode):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def _conda_package(stem, files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"pkg-{stem}.tar.zst", zstd.compress(_tar(files, "w")))
    return content.getvalue()


def with_conda_stack(tiny, version):
    """Gives the release a stack of one package in each of conda's formats. Returns their contents, by file name."""
    toolkit = {
        "lib/libcudart.so.10.0.130": shared_library("libcudart.so.10.0"),
        "lib/libcudart.so.10.0": "libcudart.so.10.0.130",
        "lib/libdevice.10.bc": b"BC",
        "lib/../../../../outside": b"stray",
    }
    cudnn = {"lib/libcudnn.so.7.6.5": shared_library("libcudnn.so.7"), "info/licenses/LICENCE": b"NVIDIA's"}
    files = {
        "cudatoolkit-10.0-0.conda": _conda_package("cudatoolkit-10.0-0", toolkit),
        "cudnn-7.6-0.tar.bz2": _tar(cudnn, "w:bz2"),
    }
    conda = {
        name.partition("-")[0]: {"path": f"linux-64/{name}", "sha256": hashlib.sha256(content).hexdigest()}
        for name, content in files.items()
    }
    stack = {"name": "old", "capabilities": ["7.0", "8.6"], "download_bytes": 10, "evidence": "run", "conda": conda}
    edit_cuda(tiny, version, stacks=[stack | {"packages": {"cudatoolkit": "10.0", "cudnn": "7.6"}}], limits=[])
    return files
