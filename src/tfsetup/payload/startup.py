"""The start-up hook. It waits for `import tensorflow`, then applies the venv's settings and loads its CUDA libraries.

tfsetup copies this file into the venv, and ends it with a call of `install`. Every start of Python runs it, so it
imports only what is loaded already, and its annotations are strings.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from typing import Any

MARKER = "TFSETUP_SET_"
ROOT_PLACEHOLDER = "$VIRTUAL_ENV"  # at the start of a variable's value
_MAX_WINDOWS_PATH = 32768
_SECONDS_FOR_DRIVER = 1
_SYSTEM_FOLDERS = ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"]


def users_environment(environment: "Mapping[str, str]") -> "dict[str, str]":
    """`environment` without what a hook put there. A value that differs from its marker is the user's."""
    result = dict(environment)
    for marker in [name for name in result if name.startswith(MARKER)]:
        name, ours = marker[len(MARKER) :], result.pop(marker)
        if result.get(name) == ours:
            del result[name]
        elif name == "XLA_FLAGS" and ours in result.get(name, ""):
            result[name] = result[name].replace(ours, "").strip()
    return result


def _warn(text: str) -> None:
    if sys.stderr:
        sys.stderr.write("tfsetup: " + text + "\n")


def with_variables(environment: "Mapping[str, str]", variables: "Mapping[str, str]", root: str) -> "dict[str, str]":
    """`environment` with a plan's variables. A value that the user has set wins."""
    wanted = users_environment(environment)
    ours = dict(variables)
    if "CUDA_VISIBLE_DEVICES" in wanted:
        ours.pop("CUDA_DEVICE_ORDER", None)  # it would renumber the user's list
    for name, value in ours.items():
        if name not in wanted:
            if value.startswith(ROOT_PLACEHOLDER):
                value = root + value[len(ROOT_PLACEHOLDER) :].replace("/", os.sep)
            wanted[name] = wanted[MARKER + name] = value
    return wanted


def _put_first(folders: "list[str]", search_path: str) -> str:
    """It adds no folder twice, because a child process runs this hook again and Windows limits PATH's length."""
    return os.pathsep.join(folders + [folder for folder in search_path.split(os.pathsep) if folder not in folders])


def _short_name(folder: str) -> str:
    """Its 8.3 name on Windows, which is ASCII. Some drives keep none."""
    if sys.platform == "win32" and not folder.isascii():
        import ctypes

        short = ctypes.create_unicode_buffer(_MAX_WINDOWS_PATH)
        if ctypes.WinDLL("kernel32").GetShortPathNameW(folder, short, len(short)):
            return short.value
    return folder


def _toolkit_flag(toolkit: str) -> str:
    """On Windows, XLA gets its flags in the ANSI code page and reads them as UTF-8."""
    flag = '--xla_gpu_cuda_data_dir="' + _short_name(toolkit).replace("\\", "\\\\").replace('"', '\\"') + '"'
    if sys.platform == "win32":
        return flag.encode("utf-8", "replace").decode("mbcs", "replace")
    return flag


def _apply_settings(root: str, config: "dict[str, Any]") -> None:
    wanted = with_variables(os.environ, config["env"], root)
    toolkit = os.path.join(root, "cuda")
    if config["libraries"] and "--xla_gpu_cuda_data_dir" not in wanted.get("XLA_FLAGS", ""):
        flag = _toolkit_flag(toolkit)
        wanted[MARKER + "XLA_FLAGS"] = flag
        wanted["XLA_FLAGS"] = (wanted.get("XLA_FLAGS", "") + " " + flag).strip()
    if config["ptxas_on_path"]:
        wanted["PATH"] = _put_first([os.path.join(toolkit, "bin")], wanted.get("PATH", os.defpath))
    for name in set(os.environ) - set(wanted):
        del os.environ[name]
    os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})


def _failure_to_load(path: str) -> "str | None":
    import ctypes

    try:
        ctypes.CDLL(path, getattr(os, "RTLD_LAZY", 0))
    except OSError as error:
        return str(error)
    return None


def _has_newer_nccl(site: str, own_version: str) -> bool:
    """`pip install torch` may add a newer NCCL. Importing torch then fails if an older one is loaded."""

    def numbers(version: str) -> "list[int]":
        return [int(part) for part in version.split(".") if part.isdigit()]

    versions = [name.partition("-")[2] for name in os.listdir(site) if name.startswith("nvidia_nccl_cu")]
    return any(numbers(version) > numbers(own_version) for version in versions)


def _offer_dll_folders(paths: "list[str]") -> None:
    """cuDNN opens its parts by bare name, which finds PATH. The Store's Python looks in added folders alone."""
    folders = sorted(set(filter(os.path.isdir, map(os.path.dirname, paths))))
    os.environ["PATH"] = _put_first(folders, os.environ.get("PATH", os.defpath))
    add_dll_directory = getattr(os, "add_dll_directory", None)  # from Python 3.8
    for folder in folders if add_dll_directory else ():
        add_dll_directory(folder)  # type: ignore[misc]


def _load_driver(folders: "list[str]") -> None:
    for folder in filter(os.path.isdir, folders):
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            if _failure_to_load(name):
                _failure_to_load(os.path.join(folder, name))


def _load_libraries(site: str, config: "dict[str, Any]") -> None:
    """Once a library is loaded, the loader answers every later request for its name with that copy."""
    _load_driver(config["driver_folders"])
    libraries, parts = config["libraries"], config["cudnn_parts"]
    if config["private_nccl"] and _has_newer_nccl(site, config["private_nccl"]):
        libraries = [path for path in libraries if "/libnccl.so" not in path]
    # On Linux cuDNN finds its own parts when it needs them, unless the machine offers others first.
    # Windows would prefer a stray copy in System32, beside python.exe or in the working folder.
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    shadowed = _is_in(folders, parts) or _is_in(folders + _SYSTEM_FOLDERS, config["cudnn_aliases"])
    wanted = libraries + (parts + config["cudnn_aliases"] if shadowed or os.name == "nt" else [])
    paths = [os.path.normpath(os.path.join(site, path)) for path in wanted]
    if os.name == "nt":
        _offer_dll_folders(paths)
    failures = [text for text in map(_failure_to_load, paths) if text]
    if failures:
        _warn(f"{len(failures)} of this venv's CUDA libraries did not load ({failures[0]}). Run: tfsetup install")
    for alias in config["aliases"]:
        _failure_to_load(os.path.normpath(os.path.join(site, alias)))  # the driver's fails where there is no GPU


def _is_in(folders: "list[str]", paths: "list[str]") -> bool:
    return any(os.path.exists(os.path.join(folder, os.path.basename(path))) for folder in folders for path in paths)


def _for_installed_release(site: str, config: "dict[str, Any]") -> "dict[str, Any]":
    """Without the stack, if TensorFlow is no longer the release that the stack was chosen for."""
    names = [name.split("-") for name in os.listdir(site) if name.endswith(".dist-info")] if "release" in config else []
    versions = [parts[1] for parts in names if parts[0] in ("tensorflow", "tensorflow_gpu")]
    if not versions or any(version.startswith(config["release"] + ".") for version in versions):
        return config
    _warn(f"this venv's CUDA stack is for TensorFlow {config['release']}, so it is not used. Run: tfsetup install")
    env = {name: value for name, value in config["env"].items() if name != "CUDA_HOME"}
    return {**config, "env": env, "libraries": [], "ptxas_on_path": False}


def _import_beside(check: "Any", execute: "Any", module: "Any", served: "list[str]") -> None:
    """The check has a thread of its own, since a driver may be slow to answer, or hang."""
    import threading

    thread = threading.Thread(target=_guarded, args=(check, served, _warn), daemon=True)
    thread.start()
    execute(module)
    thread.join(_SECONDS_FOR_DRIVER)


def _has_limit(options: "Any") -> bool:
    return bool(options.per_process_gpu_memory_fraction or options.experimental.virtual_devices)


def _fill_in_limit(options: "Any", limit: str) -> None:
    """`options` are GPUOptions that name their GPUs."""
    if limit.endswith("%"):
        options.per_process_gpu_memory_fraction = float(limit[:-1]) / 100
        return
    for _ in filter(None, options.visible_device_list.split(",")):
        options.experimental.virtual_devices.add().memory_limit_mb.append(float(limit.replace("MiB", "")))


def _limit_memory(limit: str) -> None:
    """TensorFlow has no variable for this. The limit is filled in last, so that a program's own settings win."""
    float(limit[:-1] if limit.endswith("%") else limit.replace("MiB", ""))  # a bad one fails here, with a warning
    context = sys.modules["tensorflow.python.eager.context"]
    compute = context.Context._compute_gpu_options

    def compute_with_limit(self: "Any") -> "Any":
        options = compute(self)
        asked = self._config is not None and self._config.gpu_options.per_process_gpu_memory_fraction
        if not asked and not _has_limit(options):
            _fill_in_limit(options, limit)
        return options

    context.Context._compute_gpu_options = compute_with_limit
    _limit_graph_mode(context, limit)


def _with_limit(config: "Any", context: "Any", limit: str) -> "Any":
    """A copy of a program's ConfigProto, with the limit on each GPU that it uses."""
    if not hasattr(config, "gpu_options") or _has_limit(config.gpu_options):
        return config
    present = [str(index) for index in range(len(context.context().list_physical_devices("GPU")))]
    visible = config.gpu_options.visible_device_list.split(",") if config.gpu_options.visible_device_list else present
    used = visible[: config.device_count.get("GPU", len(visible))]
    if not used or not present:
        return config
    limited = type(config)()
    limited.CopyFrom(config)
    limited.gpu_options.visible_device_list = ",".join(used)
    _fill_in_limit(limited.gpu_options, limit)
    return limited


def _limit_graph_mode(context: "Any", limit: str) -> None:
    """A session and `list_local_devices` open the GPUs without the context. The first to open one sets its limit."""
    from tensorflow.python.client import device_lib, session

    open_session, list_devices = session.BaseSession.__init__, device_lib.list_local_devices

    def open_with_limit(self: "Any", target: "Any" = "", graph: "Any" = None, config: "Any" = None) -> None:
        open_session(self, target, graph, config if target else _with_limit(config, context, limit))

    def list_with_limit(session_config: "Any" = None) -> "Any":
        config = context.config_pb2.ConfigProto() if session_config is None else session_config
        return list_devices(_with_limit(config, context, limit))

    session.BaseSession.__init__ = open_with_limit
    device_lib.list_local_devices = list_with_limit


def _quiet_python_log() -> None:
    """TF_CPP_MIN_LOG_LEVEL does not reach it, and graph mode code fills it with notes on deprecation."""
    if hasattr(sys.modules["tensorflow"], "get_logger"):
        sys.modules["tensorflow"].get_logger().setLevel("ERROR")


def _hide_apple_gpu() -> None:
    sys.modules["tensorflow"].config.set_visible_devices([], "GPU")


class _Watcher:
    """Acts when TensorFlow is really imported, and not when a program only asks whether it is there."""

    def __init__(self, config: "dict[str, Any]", check_gpus: "Any") -> None:
        self._config, self._check_gpus = config, check_gpus

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "tensorflow":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    self._wrap(spec.loader)
                return spec
        return None

    def _wrap(self, loader: "Any") -> None:
        execute = loader.exec_module

        def exec_module(module: "Any") -> None:
            del loader.exec_module
            site = os.path.dirname(os.path.abspath(__file__))
            config = _guarded(_for_installed_release, site, self._config) or self._config
            _guarded(_apply_settings, os.path.normpath(os.path.join(site, config["root"])), config)
            if config["libraries"]:
                _guarded(_load_libraries, site, config)
            if self._check_gpus and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
                _import_beside(self._check_gpus, execute, module, self._config["capabilities"])
            else:
                execute(module)
            if os.environ.get("TFSETUP_MEMORY_LIMIT"):
                _guarded(_limit_memory, os.environ["TFSETUP_MEMORY_LIMIT"])
            if MARKER + "TF_CPP_MIN_LOG_LEVEL" in os.environ:
                _guarded(_quiet_python_log)
            if self._config["metal"] and os.environ.get("CUDA_VISIBLE_DEVICES") == "-1":
                _guarded(_hide_apple_gpu)

        loader.exec_module = exec_module


def _guarded(step: "Any", *arguments: "Any") -> "Any":
    try:
        return step(*arguments)
    except Exception as error:  # a hook must never be why an import fails
        _warn(f"could not {step.__name__.strip('_').replace('_', ' ')}: {error!r}. Run: tfsetup doctor")
        return None


def install(config: "dict[str, Any]", check_gpus: "Any" = None) -> None:
    sys.meta_path.insert(0, _Watcher(config, check_gpus))
