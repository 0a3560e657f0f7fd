"""The variables that a plan's hooks set."""

from tfsetup.model.request import Settings
from tfsetup.payload.startup import ROOT_PLACEHOLDER

CUDA_HOME = f"{ROOT_PLACEHOLDER}/cuda"
DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
SETTING_VARIABLES = {
    "devices": DEVICE_VARIABLES,
    "memory_growth": ("TF_FORCE_GPU_ALLOW_GROWTH",),
    "memory_limit": ("TFSETUP_MEMORY_LIMIT",),
    "threads": ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
    "quiet_logs": ("TF_CPP_MIN_LOG_LEVEL",),
}
# Every hook first undoes all of these, because the venv that was active before may have set different ones.
KNOWN_VARIABLES = (
    *("CUDA_HOME", "CUDA_CACHE_MAXSIZE", "TF_USE_LEGACY_KERAS"),
    *(name for names in SETTING_VARIABLES.values() for name in names),
)


def device_environment(devices: tuple[str, ...] | None) -> dict[str, str]:
    if not devices or devices == ("all",):
        return {}
    return dict(zip(DEVICE_VARIABLES, (",".join(devices), "PCI_BUS_ID"), strict=True))


def settings_environment(settings: Settings) -> dict[str, str]:
    """All settings but the devices. "Off" sets nothing: a `false` would overrule a program's own calls."""
    values = {
        "memory_growth": "true" if settings.memory_growth else None,
        "memory_limit": settings.memory_limit,
        "threads": str(settings.threads) if settings.threads else None,
        "quiet_logs": "2" if settings.quiet_logs else None,
    }
    return {name: value for setting, value in values.items() if value for name in SETTING_VARIABLES[setting]}
