"""The user's and the system's settings for pip and for uv. Those of a nearby project are never read."""

import configparser
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfsetup.model.errors import BadInput
from tfsetup.system.files import parse_toml, read_user_text

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


def _pip_files(venv: Path | None) -> list[Path]:
    """From the weakest to the strongest, as pip orders them."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        name = "pip.ini"
        system = [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
        user = [home / "pip", Path(os.environ.get("APPDATA", home), "pip")]
    else:
        name = "pip.conf"
        system = [Path(base, "pip") for base in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
        system.append(Path("/etc"))
        user = [home / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
        if sys.platform == "darwin":
            system.append(Path("/Library/Application Support/pip"))
            user.append(home / "Library/Application Support/pip")
    folders = system + ([] if named and os.path.exists(named) else user) + ([venv] if venv else [])
    return [folder / name for folder in folders] + ([Path(named)] if named else [])


def _key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(key, key)


def read_pip_settings(venv: Path | None) -> dict[str, str]:
    """From pip's files and its variables. uv reads neither."""
    return _settings_in(_pip_files(venv)) | pip_variable_settings()


def origin_of(key: str, venv: Path | None) -> str:
    """The variable or the file that gives a setting."""
    if key not in pip_variable_settings():
        for path in reversed(_pip_files(venv)):
            if key in _settings_in([path]):
                return str(path)
    return f"PIP_{key.upper().replace('-', '_')}"


def _settings_in(paths: list[Path]) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in paths:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            continue
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_user_text(path, "pip configuration"))
        except configparser.Error:
            # The parser's own message would quote the line, which may hold a password.
            raise BadInput("malformed-file", f"{path} is not a valid pip configuration", "Correct it.") from None
        for section, settings in sections.items():
            if parser.has_section(section):
                settings.update((_key(name), value) for name, value in parser.items(section))
    return sections["global"] | sections["install"]


def pip_variable_settings() -> dict[str, str]:
    return {_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_") and value}


@dataclass
class UvConfig:
    files: list[Path] = field(default_factory=list)  # the strongest first
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    keyring_provider: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make uv read these files and no others."""
        if len(self.files) > 1:  # uv takes only one by name. Started at the root, it finds both and no project
            return {"UV_PROJECT": Path.cwd().anchor}
        return {"UV_CONFIG_FILE": str(self.files[0])} if self.files else {"UV_NO_CONFIG": "1"}


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on")


def read_uv_config() -> UvConfig:
    config = UvConfig(_uv_files())
    for path in config.files:
        data: dict[str, Any] = parse_toml(path, "uv configuration", "Correct that file.")
        try:
            data = data | data.get("pip", {})
            indexes = [(index, _with_login(index.get("name"), index["url"])) for index in data.get("index", [])]
            default = next((url for index, url in indexes if index.get("default")), data.get("index-url"))
            others = [url for index, url in indexes if not index.get("default") and not index.get("explicit")]
            config.extra_index_urls += others + data.get("extra-index-url", [])
        except (TypeError, KeyError, AttributeError):
            continue  # uv will say what is wrong with it
        config.index_url = config.index_url or default
        config.keyring_provider = config.keyring_provider or data.get("keyring-provider")
    return config


def plain_url(index: str) -> str:
    """uv's variables allow `name=URL`, where the name selects a login."""
    name, sign, url = index.partition("=")
    return _with_login(name, url) if sign and "/" not in name else index


def _with_login(name: str | None, url: str) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}"
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in url:
        return url
    return url.replace("://", f"://{user}:{password}@" if password else f"://{user}@", 1)


def _uv_files() -> list[Path]:
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named).absolute()]
    if sys.platform == "win32":
        user, system = os.environ.get("APPDATA", ""), [os.environ.get("PROGRAMDATA", "")]
    else:
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    found = (
        next(filter(os.path.isfile, (Path(folder, "uv", "uv.toml") for folder in folders if folder)), None)
        for folders in ([user], system)
    )
    return [path for path in found if path]
