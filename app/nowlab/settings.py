"""How one installation runs. Each field is also the environment variable NOWLAB_<FIELD>."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from nowlab.conversion.times import format_duration
from nowlab.messages.base import Duration
from nowlab.runtime.ports import DEFAULT_PORT, own_port


def _a_day_or_more(duration: timedelta) -> timedelta:
    """Returns the duration, but raises ValueError if it is shorter than a day."""
    if duration < timedelta(days=1):
        raise ValueError("keep a day or more, such as 400d")
    return duration


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NOWLAB_", env_ignore_empty=True)

    data_dir: Path = Field(Path("nowlab-data"), description="The folder of the SQLite database.")
    database_url: SecretStr | None = Field(
        None, description="The address of a PostgreSQL database, in place of SQLite."
    )
    admin_key: SecretStr | None = Field(
        None,
        description="The key named `admin`. Without it, the first start makes one and prints it.",
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: Annotated[int, BeforeValidator(own_port)] = Field(
        DEFAULT_PORT, ge=1, le=65535, description="The port to listen on."
    )
    workers: int = Field(1, ge=1, description="The number of API processes.")
    job_workers: int = Field(
        1, ge=0, description="The number of training workers that `serve` keeps alive."
    )
    tls: Path | None = Field(None, description="A PEM file with the certificate chain and its key.")
    connectors: Path | None = Field(
        None, description="The settings file for connectors and notifications."
    )
    rate_limit: float = Field(
        5000, gt=0, description="Requests a second, for each key and API process."
    )
    max_in_flight: int = Field(512, ge=1, description="Requests that an API process holds at once.")
    retention: Annotated[Duration, AfterValidator(_a_day_or_more)] | None = Field(
        None,
        description="How much history workers keep, such as `400d`, and at least a day. Without "
        "it, they keep all.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="How much is logged."
    )
    metrics_dir: Path | None = None  # set by `serve`, for its API processes to share their counts

    def address(self, host: str) -> str:
        """Returns the service's base URL, with `host` as the machine's name or address."""
        name = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls else 'http'}://{name}:{self.port}/"

    def environment(self) -> dict[str, str]:
        """Returns these settings, except the admin key, as NOWLAB_ variables for a child process.

        Secrets must not go on a child's command line.
        """
        return {
            f"NOWLAB_{name.upper()}": _as_text(value)
            for name, value in self
            if value is not None and name != "admin_key"
        }


def _as_text(value: object) -> str:
    """Returns a setting's value as an environment variable's text, with a secret revealed."""
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return format_duration(value) if isinstance(value, timedelta) else str(value)
