"""Turns the shared options into a Request."""

from msgspec.structs import replace

from tfsetup.cli.options import RequestOptions, SettingsOptions
from tfsetup.model.machine import Gpu
from tfsetup.model.request import Request, Settings
from tfsetup.request.requirements import RequirementList
from tfsetup.request.values import (
    parse_devices,
    parse_driver,
    parse_memory_limit,
    parse_python,
    parse_release,
    refuse_together,
)


def parse_settings(options: SettingsOptions) -> Settings:
    return Settings(
        devices=None if options.devices is None else parse_devices(options.devices),
        memory_growth=options.memory_growth,
        memory_limit=None if options.memory_limit is None else parse_memory_limit(options.memory_limit),
        threads=options.threads,
        quiet_logs=options.quiet_logs,
    )


def parse_request(options: RequestOptions, settings: SettingsOptions) -> Request:
    for_a_gpu = {
        "--gpu": options.gpu,
        "--devices": settings.devices,
        "--assume-gpu": options.assume_gpu,
        "--assume-driver": options.assume_driver,
    }
    refuse_together({"--cpu": options.cpu}, for_a_gpu)
    wanted = RequirementList(options.extras or ())
    for path in options.requirement_files or ():
        wanted.add_file(path)
    for text in options.with_ or ():
        wanted.add_argument(text)
    for location in options.editables or ():
        wanted.add_argument(f"-e {location}")
    return replace(
        wanted.as_request(),
        target="gpu" if options.gpu else "cpu" if options.cpu else None,
        tensorflow=None if options.tf is None else parse_release(options.tf),
        python=None if options.python is None else parse_python(options.python),
        only_wheels=options.only_wheels,
        assume_gpus=tuple(_parse_gpu(text) for text in options.assume_gpu or ()),
        assume_driver=None if options.assume_driver is None else parse_driver(options.assume_driver),
        allow_unsupported=options.allow_unsupported or None,
        tensorboard=options.tensorboard,
        legacy_keras=options.legacy_keras,
        settings=parse_settings(settings),
    )


def _parse_gpu(text: str) -> Gpu:
    from tfsetup.recipes.gpus import parse_gpu

    return parse_gpu(text)
