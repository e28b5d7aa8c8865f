"""Reads a database's address. PostgreSQL's follows libpq's rules, which SQLAlchemy's do not."""

import re
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

_POSTGRES = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://"
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<hosts>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]+):\d+")
_FORM = "postgresql://user:password@host:5432,standby:5432/database?option=value"


def parse_url(text: str) -> URL:
    """Parses a database's address.

    For PostgreSQL, the URL's query has libpq's keywords, hosts and ports included.

    Raises ArgumentError, whose message never holds the password.
    """
    if text.startswith("sqlite"):
        return make_url(text)
    parts = _POSTGRES.fullmatch(text)
    if parts is None:
        raise ArgumentError(f"Its address must have the form {_FORM}.")
    if "@" in text[parts.start("hosts") :].partition("?")[0]:
        raise ArgumentError("Write an @ in its password or its name as %40.")
    pairs = (one.partition("=") for one in (parts["query"] or "").split("&") if one)
    options = [(unquote(key), unquote(value)) for key, _, value in pairs]
    named = {key: unquote(parts[key]) for key in ("user", "password", "dbname") if parts[key]}
    named |= options
    hosts = parts["hosts"]
    # SQLAlchemy's way to list servers. libpq would take the last, port and all, for a name.
    listed = [value for key, value in options if key == "host"]
    if len(listed) > 1 or any(map(_HOST_AND_PORT.fullmatch, listed)):
        hosts = quote(",".join(listed), safe=",:[]")
        del named["host"]
    user, password, name = (named.pop(key, None) for key in ("user", "password", "dbname"))
    return URL.create(
        "postgresql", user, password, database=name, query=_libpq_keywords(hosts, named)
    )


def _libpq_keywords(hosts: str, options: dict[str, str]) -> dict[str, str]:
    """Parses an address's hosts and options with libpq, and returns libpq's connection keywords."""
    from psycopg import ProgrammingError  # late, since it is an extra
    from psycopg.conninfo import conninfo_to_dict

    # libpq quotes the whole address when its hosts are malformed, so they go alone.
    query = "&".join(f"{quote(key)}={quote(value)}" for key, value in options.items())
    try:
        found = conninfo_to_dict(f"postgresql://{hosts}")
        found |= conninfo_to_dict(f"postgresql://?{query}")
    except ProgrammingError as error:
        raise ArgumentError(f"Its address has a fault: {str(error).strip()}.") from None
    return {key: str(value) for key, value in found.items()}
