"""The settings that all connectors share, and the types of secrets and files."""

import os
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from nowlab.messages.base import Duration, Message, Word

FRESH_INTERVALS = 3


def _existing_path(path: Path, info: ValidationInfo) -> Path:
    """Returns the path, taken relative to the settings file's folder. The file must exist."""
    found = Path((info.context or {}).get("folder", ""), path)
    if not found.is_file():
        raise ValueError(f"there is no file {found}")
    return found


def _read_secret(given: Any, info: ValidationInfo) -> Any:
    """Returns a secret that is given as text, as {env = "NAME"} or as {file = "PATH"}."""
    match given:
        case {"env": str(name), **others} if not others:
            if not os.environ.get(name):
                raise ValueError(f"set the environment variable {name}")
            return os.environ[name]
        case {"file": str(path), **others} if not others:
            return _existing_path(Path(path), info).read_text().rstrip("\r\n")
        case str():
            return given
    raise ValueError('write the secret as text, as {env = "NAME"} or as {file = "PATH"}')


def listed(tables: Any) -> Any:
    """Wraps a single TOML [table] in a list, so that it reads as [[table]] does."""
    return [tables] if isinstance(tables, dict) else tables


def first_repeated(names: list[str]) -> str | None:
    """Returns the first name that occurs more than once, or None if all differ."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


File = Annotated[Path, AfterValidator(_existing_path)]
Secret = Annotated[SecretStr, BeforeValidator(_read_secret)]


class ConnectorSettings(Message):
    """The settings that all connectors share."""

    name: Word | None = None
    interval: Duration = Field(timedelta(seconds=10), ge=timedelta(seconds=0.1))
    max_age: Duration | None = None
    takeover: Duration = Field(timedelta(seconds=15), ge=timedelta(seconds=3))
    username: Word | None = None
    password: Secret | None = None
    certificate: File | None = None
    private_key: File | None = None
    private_key_password: Secret | None = None

    @property
    def label(self) -> str:
        """Returns the connector's name. Replicas elect one leader for each label."""
        raise NotImplementedError

    @property
    def kind(self) -> str:
        """Returns the kind of connector, such as "mqtt": its table's name in the settings file."""
        return type(self).__name__.removesuffix("Settings").lower()

    @property
    def fresh_for(self) -> timedelta:
        """Returns how old a reading or an estimate may get: `max_age`, or a few intervals."""
        return self.max_age or FRESH_INTERVALS * self.interval

    @model_validator(mode="after")
    def _check_credentials_and_max_age(self) -> Self:
        """Checks that credentials come in pairs, and that `max_age` is longer than `interval`."""
        self._require("password", "username")
        self._require("certificate", "private_key")
        self._require("private_key", "certificate")
        if self.max_age is not None and self.max_age <= self.interval:
            raise ValueError("max_age must be longer than interval")
        return self

    def _require(self, given: str, needed: str) -> None:
        """Raises ValueError if the setting named `given` is set, but the one `needed` is not."""
        if getattr(self, given) is not None and getattr(self, needed) is None:
            raise ValueError(f"{given} needs {needed}")
