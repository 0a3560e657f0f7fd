"""Which ptxas and libdevice XLA will take, and whether they suit the GPU. data/xla.toml has its search order."""

import functools
import os
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from tfsetup.model.base import Dotted, Strict, numbers
from tfsetup.model.codes import FindingCode, stored_code
from tfsetup.model.findings import finding
from tfsetup.model.report import Finding
from tfsetup.system.files import load_data
from tfsetup.system.process import run
from tfsetup.tools.doctor.context import Context
from tfsetup.tools.doctor.hardware import describe_gpus
from tfsetup.tools.doctor.import_probe import ImportProbe

_SECONDS_FOR_PTXAS = 20
_DATA_DIR_FLAG = re.compile(r"""--xla_gpu_cuda_data_dir=(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(\S*))""")
_VERSION = re.compile(r"\bV([0-9]+\.[0-9]+\.[0-9]+)\b")
_PTXAS = "ptxas.exe" if os.name == "nt" else "ptxas"
_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


class _Root(Strict, frozen=True):
    folder: str
    since: Dotted


class _Refusal(Strict, frozen=True):
    ptxas: str
    since: Dotted
    skipped_since: Dotted
    code: str


class _SearchRules(Strict, frozen=True):
    format: Literal[1]
    roots: tuple[_Root, ...]
    refused: tuple[_Refusal, ...]


@dataclass(frozen=True)
class Compiler:
    ptxas: Path | None
    version: str | None
    refused_as: FindingCode | None  # the finding's code, if XLA will not use this ptxas and has no other
    libdevice: Path | None


@functools.cache
def _search_rules() -> _SearchRules:
    return load_data(Path(__file__).parent / "data" / "xla.toml", _SearchRules)


def find_compiler(context: Context, probe: ImportProbe, release: tuple[int, ...]) -> Compiler:
    data_dirs, roots = _data_dirs(probe), list(_roots(context, probe, release))
    libdevice = next(filter(os.path.isfile, (root / _LIBDEVICE for root in (*data_dirs, *roots))), None)
    on_path = [Path(folder) for folder in probe.variables.get("PATH", "").split(os.pathsep) if folder]
    # Activation would put the venv's bin on PATH, and TensorFlow's own guide links ptxas there.
    folders = [*(root / "bin" for root in data_dirs), *on_path, *(root / "bin" for root in roots), context.target.bin]
    skipped = None
    for ptxas in dict.fromkeys(folder / _PTXAS for folder in folders):
        if not (version := _version_of(ptxas)):
            continue
        refusal = _refusal(version, release)
        compiler = Compiler(ptxas, version, stored_code(refusal.code) if refusal else None, libdevice)
        if refusal is None or release < numbers(refusal.skipped_since):
            return compiler
        skipped = skipped or compiler
    return skipped or Compiler(None, None, None, libdevice)


def _data_dirs(probe: ImportProbe) -> list[Path]:
    """The folder of the last --xla_gpu_cuda_data_dir, if XLA_FLAGS has one."""
    flags = _DATA_DIR_FLAG.findall(probe.variables.get("XLA_FLAGS", ""))
    return [Path(re.sub(r"\\(.)", r"\1", double) or single or bare) for double, single, bare in flags[-1:]]


def _refusal(ptxas_version: str, release: tuple[int, ...]) -> _Refusal | None:
    rules = (rule for rule in _search_rules().refused if release >= numbers(rule.since))
    return next((rule for rule in rules if ptxas_version in SpecifierSet(rule.ptxas)), None)


def _roots(context: Context, probe: ImportProbe, release: tuple[int, ...]) -> Iterator[Path]:
    places = {"PREFIX": context.inventory.prefix, "CUDA_HOME": probe.variables.get("CUDA_HOME")}
    places["SITE_PACKAGES"] = context.tensorflow.folder if context.tensorflow else None
    for root in _search_rules().roots:
        try:
            folder = string.Template(root.folder).substitute({name: value for name, value in places.items() if value})
        except KeyError:
            continue
        if release >= numbers(root.since):
            yield Path(folder)


def _version_of(ptxas: Path) -> str | None:
    match = os.path.isfile(ptxas) and _VERSION.search(run([ptxas, "--version"], timeout=_SECONDS_FOR_PTXAS).stdout)
    return match[1] if match else None


def check_compiler(context: Context, compiler: Compiler) -> Iterator[Finding]:
    # A build without a recipe may have a toolkit's path compiled in. Only its ops can show that a file is missing.
    if context.recipe and compiler.libdevice is None:
        yield finding("libdevice-missing", f"None of the folders that XLA searches holds {_LIBDEVICE}.")
    if compiler.ptxas is None:
        if context.recipe:
            yield finding("ptxas-missing", "There is no working ptxas on PATH or in the folders that XLA searches.")
        return
    taken = f"XLA takes {compiler.ptxas}, version {compiler.version}"
    if compiler.refused_as:
        yield finding(compiler.refused_as, f"{taken}, and refuses it.")
    for gpu in {gpu.compute_capability: gpu for gpu in context.served_gpus}.values():
        architecture = f"sm_{(gpu.compute_capability or '').replace('.', '')}"
        answer = run([compiler.ptxas, f"-arch={architecture}", "--version"], timeout=_SECONDS_FOR_PTXAS)
        if not answer.ok:
            yield finding("ptxas-wrong-version", f"{taken}, which does not know the {describe_gpus((gpu,))}.")
