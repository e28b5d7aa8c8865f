"""HTTP's conditional requests and idempotency keys, as the use cases take them."""

import re
from typing import Annotated, Literal, TypeVar

from fastapi import Depends, Header, Query, Response

from nowlab.errors import InvalidError
from nowlab.messages.base import ConditionalQuery
from nowlab.messages.settings_files import ABSENT

HEADERS = {"if-match", "if-none-match"}
_LONGEST = 1000

Conditioned = TypeVar("Conditioned", bound=ConditionalQuery)


async def _in_headers(
    if_match: Annotated[
        str | None,
        Header(max_length=_LONGEST, description="The `ETag` that was read. If it has moved: 412."),
    ] = None,
    if_none_match: Annotated[
        Literal["*"] | None, Header(description="`*`, if the name must be new.")
    ] = None,
) -> str | None:
    """Returns the ETag in If-Match, or ABSENT for `If-None-Match: *`, or None with neither."""
    # A proxy that compresses an answer marks its tag as weak.
    tags = if_match and re.sub(r'W/|["\s]', "", if_match)
    return _only(tags, if_none_match and ABSENT)


# For a route whose query is a message, which has `based_on` itself.
IfMatch = Annotated[str | None, Depends(_in_headers)]


async def _based_on(
    if_match: IfMatch,
    based_on: Annotated[
        str | None, Query(max_length=64, description="As `If-Match`, with `none` for a new name.")
    ] = None,
) -> str | None:
    """Returns the ETag that a change is conditional on, from the query or a header, or None."""
    return _only(based_on, if_match)


def conditional(query: Conditioned, if_match: str | None) -> Conditioned:
    """Returns the query with `based_on` filled in from If-Match or If-None-Match, if sent.

    `based_on` is the ETag that the caller last read: the change is refused if it is stale.
    """
    return query.model_copy(update={"based_on": _only(query.based_on, if_match)})


def _only(*ways: str | None) -> str | None:
    """Returns the single argument that is not None, or None. Raises if several are not None."""
    named = [one for one in ways if one is not None]
    if len(named) > 1:
        raise InvalidError("Give only one of based_on, If-Match and If-None-Match.", "based_on")
    return next(iter(named), None)


BasedOn = Annotated[str | None, Depends(_based_on)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="Random text. The same request with the same key makes nothing twice.",
    ),
]


def set_etag(response: Response, etag: str) -> None:
    """Sets the ETag header, and forbids caching: the body's counts can change under one ETag."""
    response.headers.update({"ETag": f'"{etag}"', "Cache-Control": "no-store"})
