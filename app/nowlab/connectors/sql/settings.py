"""The settings of the SQL connector."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)
from sqlalchemy import URL, make_url, text
from sqlalchemy.exc import ArgumentError

from nowlab.connectors.base_settings import Secret, listed
from nowlab.connectors.polling_settings import PollingSettings
from nowlab.messages.base import Duration, Message, Name, Word
from nowlab.messages.events import QualityCodes
from nowlab.messages.sensors import Zone

RECHECK_INTERVALS = 30
# Those of nowlab's extras, for a URL that names no driver.
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}


class QuerySettings(Message):
    query: Annotated[str, AfterValidator(lambda query: query.strip().rstrip(";"))]
    params: dict[Word, str | int | float | bool] = Field({})

    @property
    def bound_names(self) -> set[str]:
        """Returns the names of the query's :parameters."""
        return set(text(self.query).compile().params)

    def _require_values(self, *supplied: str) -> None:
        """Refuses a :name that neither `params` nor nowlab (`supplied`) gives a value.

        It also refuses `since` and `until` among the params.
        """
        if unknown := self.bound_names - {*supplied, *self.params}:
            raise ValueError(
                f"the query has :{min(unknown)}, which is not in params. Write a colon of its own "
                "as \\:, and a cast of a parameter as cast(:since as date)"
            )
        if taken := self.params.keys() & {"since", "until"}:
            raise ValueError(f"nowlab sets :{min(taken)} itself, so take it out of params")


class ResultsQuery(QuerySettings):
    sensor: Name

    @model_validator(mode="after")
    def _all_bound(self) -> Self:
        """Checks that each :parameter of the query is `since` or has a value in `params`."""
        self._require_values("since")
        return self


class ReadingsQuery(QuerySettings):
    quality_codes: QualityCodes | None = None

    @model_validator(mode="after")
    def _all_bound(self) -> Self:
        """Checks that the query uses :since, and that `params` has all others but :until."""
        self._require_values("since", "until")
        if "since" not in self.bound_names:
            raise ValueError("the query needs a condition such as time >= :since")
        return self


class SqlSettings(PollingSettings):
    url: Secret
    timezone: Zone | None = None
    recheck: Duration | None = None
    results: Annotated[list[ResultsQuery], BeforeValidator(listed)] = Field([])
    readings: Annotated[list[ReadingsQuery], BeforeValidator(listed)] = Field([])
    _address: URL = PrivateAttr()

    @property
    def address(self) -> URL:
        """Returns the URL to connect to, which may hold secrets."""
        return self._address

    @property
    def label(self) -> str:
        """Returns the connector's `name`, or else its database's URL without credentials."""
        url = self._address
        port = f":{url.port}" if url.port else ""
        return (
            self.name or f"{url.get_backend_name()}://{url.host or ''}{port}/{url.database or ''}"
        )

    @property
    def recheck_after(self) -> timedelta:
        """Returns the time between full rereads of the results: `recheck`, or else 30 intervals."""
        return RECHECK_INTERVALS * self.interval if self.recheck is None else self.recheck

    def _require(self, given: str, needed: str) -> None:
        """Checks that a setting comes with the one it needs, but allows a password with no user."""
        if given != "password":  # its user may stand in the url
            super()._require(given, needed)

    @model_validator(mode="after")
    def _check_and_build_url(self, info: ValidationInfo) -> Self:
        """Checks the settings, and builds the URL with its driver, user and full SQLite path."""
        if not self.results and not self.readings:
            raise ValueError("add a table [[sql.results]] or [[sql.readings]]")
        if self.certificate or self.max_age:
            raise ValueError("it takes no max_age, and certificates only as options of its url")
        url = _parse_url(self.url.get_secret_value())
        password = self.password.get_secret_value() if self.password else None
        url = url.set(_DRIVERS.get(url.drivername), self.username, password)
        if url.get_backend_name() == "sqlite" and not url.query:
            file = Path((info.context or {}).get("folder", ""), url.database or "")
            url = url.set(database=str(file.absolute()))
        self._address = url
        return self


def _parse_url(given: str) -> URL:
    """Parses a database URL. Raises ValueError, without quoting the URL, if it is malformed."""
    try:
        url = make_url(given.strip())
    except (ArgumentError, ValueError):
        raise ValueError("write its url as postgresql://user@host:5432/database") from None
    if url.host and "@" in f"{url.host}{url.database}":  # the rest of a password would be shown
        raise ValueError("write an @ in its url's password as %40, or give password as a key")
    return url
