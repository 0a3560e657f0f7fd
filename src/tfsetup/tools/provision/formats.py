"""Wraps the script for a shell, cloud-init, Ansible or Docker."""

import base64
import gzip
import re

from tfsetup.model.errors import BadInput
from tfsetup.tools.provision.script import Provisioning, fill_template, render_script
from tfsetup.tools.provision.source import Location

MAX_USER_DATA_BYTES = 16 * 1024  # AWS's limit, the lowest of the clouds'
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/:@-]{0,500}")
_GPU_VARIABLES = "ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility\n"


def shell(provisioning: Provisioning) -> str:
    return fill_template("shell.sh", script=render_script(provisioning))


def ansible(provisioning: Provisioning) -> str:
    return fill_template("ansible.yaml", script=render_script(provisioning))


def cloud_init(provisioning: Provisioning) -> str:
    if not (isinstance(provisioning.source, Location) and provisioning.source.is_url):
        raise BadInput(
            "source-needed",
            "cloud-init needs a --source URL\ntfsetup itself does not fit into AWS's 16 KB of user data.",
            "Add --source with tfsetup's git URL, or with the URL of its wheel.",
        )
    script = render_script(provisioning)
    packed = base64.b64encode(gzip.compress(f"{script}\n".encode(), mtime=0)).decode()
    for encoding, content in (("text/plain", script), ("gz+b64", packed)):
        text = fill_template("cloud-init.yaml", encoding=encoding, script=content)
        # Some clouds' tools take user data only in ASCII.
        if text.isascii() and len(text) <= MAX_USER_DATA_BYTES:
            return text
    raise BadInput(
        "user-data-too-large",
        f"the user data would be {len(text):,} bytes, and AWS allows {MAX_USER_DATA_BYTES:,}",
        "Use --format shell or ansible, which have no limit. Or give fewer requirements and recipes, and no lock.",
    )


def dockerfile(provisioning: Provisioning, base_image: str, *, for_gpu: bool) -> str:
    if not _IMAGE_NAME.fullmatch(base_image):
        raise BadInput("bad-image", f"--base-image {base_image!r} is not an image's name", "Give one like debian:13.")
    if not provisioning.venv.startswith("/"):
        raise BadInput("bad-venv-path", "in a Dockerfile, --venv must be absolute", "Give one like /opt/venv.")
    if isinstance(provisioning.source, Location) and not provisioning.source.is_url:
        raise BadInput(
            "bad-source", f"--source {provisioning.source.text} does not exist", "Check the path, or give a URL."
        )
    return fill_template(
        "Dockerfile",
        base_image=base_image,
        script=render_script(provisioning),
        venv='"' + re.sub(r'[\\"$]', r"\\\g<0>", provisioning.venv) + '"',
        user=provisioning.user,
        secrets="".join(f"--mount=type=secret,id={name} " for name in provisioning.variables),
        gpu_option="--gpus all " if for_gpu else "",
        gpu_variables=_GPU_VARIABLES if for_gpu else "",
    )
