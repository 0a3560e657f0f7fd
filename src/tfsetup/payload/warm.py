"""Compiles, on all cores, the modules that importing the named ones will load.

Usage: warm.py SITE_PACKAGES CACHE MODULE...

That is under half of what is installed. Bytecode is kept in CACHE, unless that is empty, under the hash of its source,
so the next venv only copies it. It names no venv: Python puts in the real path when it imports.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import importlib.util
import marshal
import os
import re
import sys
import warnings

_IMPORT = re.compile(r"^[ \t]*(?:import[ \t]+([\w., \t]+)|from[ \t]+(\.*)([\w.]*)[ \t]+import[ \t]*(\([^)]*|.*))", re.M)
_MOST_WORKERS = 16
_BATCH = 8
_UNREADABLE = (OSError, ValueError, EOFError, TypeError)


def _file_of(site: str, module: str) -> str | None:
    base = os.path.join(site, *module.split("."))
    return next(filter(os.path.isfile, (os.path.join(base, "__init__.py"), base + ".py")), None)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    """Writes by rename, because the old file may be a hard link, and another install may be reading it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.getpid()}"
    with open(partial, "wb") as file:
        file.write(content)
    os.replace(partial, path)


def _header(file: str) -> bytes:
    status = os.stat(file)
    fields = (0, int(status.st_mtime), status.st_size)
    return importlib.util.MAGIC_NUMBER + b"".join((field & 0xFFFFFFFF).to_bytes(4, "little") for field in fields)


def _imports_of(module: str, is_package: bool, source: bytes, names: set[str]) -> set[str]:
    """The import statements whose names the module's own code uses, which leaves out those inside functions."""
    package = module.split(".") if is_package else module.split(".")[:-1]
    found = set()
    for plain, dots, origin, members in _IMPORT.findall(source.decode("utf-8", "replace")):
        if plain:
            found |= names.intersection(re.findall(r"[\w.]+", plain))
        elif origin in names:
            parts = (package[: len(package) - len(dots) + 1] if dots else []) + ([origin] if origin else [])
            found.add(".".join(parts))
            found |= {".".join([*parts, member]) for member in re.findall(r"\w+", members) if member in names}
    return found


def _compiled(module: str, name: str, source: bytes, cache: str) -> tuple[bytes, set[str]]:
    """The bytecode, and the modules that it imports. `name` is the file's path below site-packages."""
    key = hashlib.sha256(b"\0".join([importlib.util.MAGIC_NUMBER, os.fsencode(name), source])).hexdigest()
    entry = os.path.join(cache, sys.implementation.cache_tag, key)
    if cache:
        with contextlib.suppress(*_UNREADABLE):
            bytecode, imports = marshal.loads(_read(entry))
            return bytecode, imports
    code = compile(source, name, "exec", dont_inherit=True)
    compiled = marshal.dumps(code), _imports_of(module, name.endswith("__init__.py"), source, set(code.co_names))
    if cache:
        with contextlib.suppress(OSError):  # a full or read-only cache only costs time
            _write(entry, marshal.dumps(compiled))
    return compiled


def _is_current(bytecode_file: str, header: bytes) -> bool:
    try:
        with open(bytecode_file, "rb") as file:
            return file.read(len(header)) == header
    except OSError:
        return False


def compile_modules(site: str, cache: str, modules: list[tuple[str, str]]) -> set[str]:
    gc.disable()
    warnings.simplefilter("ignore")
    imported: set[str] = set()
    for module, file in modules:
        # Python reports a broken module if it is ever imported.
        with contextlib.suppress(SyntaxError, RecursionError, *_UNREADABLE):
            header, bytecode_file = _header(file), importlib.util.cache_from_source(file)
            bytecode, imports = _compiled(module, file[len(site) + 1 :], _read(file), cache)
            imported |= imports
            if not _is_current(bytecode_file, header):
                _write(bytecode_file, header + bytecode)
    return imported


def _unseen(site: str, named: set[str], seen: set[str]) -> list[tuple[str, str]]:
    """The modules with their files. Adds to `seen`."""
    fresh = []
    for module in named:
        while module not in seen:  # importing a module imports its parents
            seen.add(module)
            file = _file_of(site, module)
            if file:
                fresh.append((module, file))
            module = module.rpartition(".")[0]
    return fresh


def _end_with(parent: int) -> None:
    """A worker would otherwise wait for ever after the pool's process is killed."""
    import multiprocessing
    import threading
    import time

    def watch() -> None:
        process = getattr(multiprocessing, "parent_process", lambda: None)()  # since Python 3.8
        if process:
            process.join()
        while not process and os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_all_cores(site: str, cache: str, fresh: list[tuple[str, str]], seen: set[str]) -> None:
    from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    running: set[Future[set[str]]] = set()
    with ProcessPoolExecutor(min(cores, _MOST_WORKERS), initializer=_end_with, initargs=(os.getpid(),)) as pool:
        while fresh or running:
            for start in range(0, len(fresh), _BATCH):
                running.add(pool.submit(compile_modules, site, cache, fresh[start : start + _BATCH]))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            fresh = _unseen(site, {module for future in done for module in future.result()}, seen)


def main(site: str, cache: str, *roots: str) -> None:
    seen = {""}
    fresh = _unseen(site, set(roots), seen)
    while 0 < len(fresh) <= _BATCH:  # not worth starting workers for
        fresh = _unseen(site, compile_modules(site, cache, fresh), seen)
    if fresh:
        _on_all_cores(site, cache, fresh, seen)


if __name__ == "__main__":
    main(*sys.argv[1:])
