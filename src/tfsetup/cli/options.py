"""Options that several commands share."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from tfsetup.model.request import Settings
from tfsetup.request.values import parse_devices, parse_memory_limit, refuse_together

if TYPE_CHECKING:
    from tfsetup.request.options import InstallOptions

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
NoVerify = Annotated[bool, Option("--no-verify", help="Skip the ops, and record the venv as unverified.")]
NoRetry = Annotated[bool, Option("--no-retry", help="Stop at the first failed verification.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would change.")]
Packages = Annotated[
    list[str] | None, Argument(metavar="[REQ]...", show_default=False, help="Your own packages, as with --with.")
]
VenvFolder = Annotated[
    Path | None, Option("--venv", metavar="DIR", help="The environment. Default: the active venv, else ./.venv.")
]
Devices = Annotated[
    str | None, Option("--devices", metavar="LIST", help="GPUs by nvidia-smi index or UUID (0,1), or all.")
]
MachineFile = Annotated[
    Path | None, Option("--machine", metavar="FILE", help="A machine from `detect --json` in place of this one.")
]
MachineFiles = Annotated[
    list[Path] | None,
    Option("--machine", metavar="FILE", help="A machine from `detect --json` in place of this one. Repeatable."),
]
RecipeFolders = Annotated[
    list[Path] | None, Option("--recipes", metavar="DIR", help="A folder of your site's own recipes. Repeatable.")
]


def given_options(group: Any) -> dict[str, Any]:
    """The options of a group that the user gave, under names such as "memory-growth"."""
    given = (field.name for field in dataclasses.fields(group) if getattr(group, field.name) != field.default)
    return {name.replace("_", "-"): getattr(group, name) for name in given}


@dataclass(frozen=True)
class RequestOptions:
    """What to install. `cli.planning.parse_request` turns it into a Request."""

    gpu: Annotated[bool, Option("--gpu", help="Use the GPU, or fail. Default: the GPU if possible.")] = False
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU only.")] = False
    tf: Annotated[
        str | None, Option("--tf", metavar="SPEC", help="2.19, 2.19.1, '>=2.18,<2.21', latest or nightly.")
    ] = None
    python: Annotated[str | None, Option("--python", metavar="X", help="A Python version or path.")] = None
    with_: Annotated[
        list[str] | None, Option("--with", metavar="REQ", help="Another package to install. Repeatable.")
    ] = None
    requirement_files: Annotated[
        list[Path] | None,
        Option(
            "--requirements",
            "-r",
            metavar="FILE",
            help="requirements.txt, pyproject.toml, Pipfile or environment.yml. Repeatable.",
        ),
    ] = None
    editables: Annotated[
        list[str] | None, Option("--editable", "-e", metavar="PATH", help="A project to work on. Repeatable.")
    ] = None
    extras: Annotated[
        list[str] | None, Option("--extra", metavar="NAME", help="An extra or group of the file after -r. Repeatable.")
    ] = None
    only_wheels: Annotated[
        bool | None, Option("--only-wheels/--no-only-wheels", help="Build none of your packages from source.")
    ] = None
    tensorboard: Annotated[
        bool | None, Option("--tensorboard/--no-tensorboard", help="TensorBoard, which a new venv gets by default.")
    ] = None
    legacy_keras: Annotated[bool | None, Option("--legacy-keras/--no-legacy-keras", help="Make tf.keras Keras 2.")] = (
        None
    )
    keras: Annotated[
        Literal["2", "3"] | None, Option("--keras", help="The Keras that both tf.keras and `import keras` are.")
    ] = None
    assume_gpu: Annotated[
        list[str] | None,
        Option("--assume-gpu", metavar="X", help="A GPU that is absent now: T4, 'RTX 4090', 8.6. Repeatable."),
    ] = None
    assume_driver: Annotated[
        str | None, Option("--assume-driver", metavar="V", help="The driver version of the assumed GPUs.")
    ] = None
    allow_unsupported: Annotated[
        bool, Option("--allow-unsupported", help="Take a release that a hardware rule rejects, or that has no recipe.")
    ] = False
    recipes: RecipeFolders = None

    @property
    def target(self) -> Literal["gpu", "cpu"] | None:
        return "gpu" if self.gpu else "cpu" if self.cpu else None

    @property
    def choosing_packages(self) -> dict[str, object]:
        """The options that choose packages. They are refused when a lock or another tool decides the packages."""
        requirements = {"--with": self.with_, "-r": self.requirement_files, "-e": self.editables}
        return {"--tf": self.tf, **requirements, "--tensorboard": self.tensorboard}

    def with_packages(self, packages: list[str] | None) -> "RequestOptions":
        """Packages that are named without an option count as --with."""
        return dataclasses.replace(self, with_=[*(self.with_ or ()), *(packages or ())])


@dataclass(frozen=True)
class SettingsOptions:
    """How TensorFlow runs."""

    devices: Devices = None
    memory_growth: Annotated[
        bool | None, Option("--memory-growth/--no-memory-growth", help="Take GPU memory only as it is needed.")
    ] = None
    memory_limit: Annotated[
        str | None, Option("--memory-limit", metavar="SIZE", help="The most memory per GPU: 4GiB or 50%.")
    ] = None
    threads: Annotated[int | None, Option("--threads", metavar="N", min=1, max=65536, help="CPU threads per op.")] = (
        None
    )
    quiet_logs: Annotated[
        bool | None, Option("--quiet-logs/--no-quiet-logs", help="Hide TensorFlow's notes and warnings.")
    ] = None

    def parsed(self) -> Settings:
        return Settings(
            devices=None if self.devices is None else parse_devices(self.devices),
            memory_growth=self.memory_growth,
            memory_limit=None if self.memory_limit is None else parse_memory_limit(self.memory_limit),
            threads=self.threads,
            quiet_logs=self.quiet_logs,
        )


@dataclass(frozen=True)
class SourceOptions:
    """Where wheels come from and where they are kept."""

    index_url: Annotated[
        str | None, Option("--index-url", metavar="URL", help="The package index. Default: as set for uv or pip.")
    ] = None
    cache_dir: Annotated[Path | None, Option("--cache-dir", metavar="DIR", help="Where downloads are kept.")] = None
    no_cache: Annotated[bool, Option("--no-cache", help="Keep no downloads afterwards.")] = False

    def __post_init__(self) -> None:
        refuse_together({"--no-cache": self.no_cache, "--cache-dir": self.cache_dir})

    def applied_to(self, options: "InstallOptions") -> "InstallOptions":
        cache_dir = Path(os.path.abspath(self.cache_dir)) if self.cache_dir else None
        return dataclasses.replace(options, index_url=self.index_url, cache_dir=cache_dir, no_cache=self.no_cache)
