"""A package's files on the index, with the sizes and days that only the JSON Simple API gives."""

import datetime
import functools
from urllib.parse import urljoin

import msgspec
from mousebender.simple import ACCEPT_JSON_V1
from msgspec.structs import replace
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tfsetup.packages.http import IndexSession
from tfsetup.packages.indexes import load_index_settings
from tfsetup.packages.simple_api import Index


class File(msgspec.Struct, frozen=True, rename="kebab"):
    filename: str
    url: str
    size: int
    upload_time: datetime.datetime
    yanked: bool | str | None = False

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def version(self) -> Version | None:
        """None for an egg, an installer or a malformed name."""
        try:
            return (parse_wheel_filename if self.is_wheel else parse_sdist_filename)(self.filename)[1]
        except ValueError:
            return None


@functools.cache
def session() -> IndexSession:
    return IndexSession(load_index_settings(), seconds=60, retries=5)


def files_of(name: str) -> list[File]:
    reply = session().get(f"{Index(load_index_settings()).url}/{name}/", headers={"Accept": ACCEPT_JSON_V1})
    reply.raise_for_status()
    files = msgspec.convert(reply.json()["files"], list[File])
    return [replace(file, url=urljoin(reply.url, file.url)) for file in files]
