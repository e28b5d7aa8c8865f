"""HTTP's conditional requests and idempotency keys, as the use cases take them."""

import re
from typing import Annotated, Literal

from fastapi import Depends, Header, Query, Response

from nowlab.errors import InvalidError
from nowlab.messages.settings_files import ABSENT

HEADERS = {"if-match", "if-none-match"}
_LONGEST = 1000


async def _based_on(
    based_on: Annotated[
        str | None, Query(max_length=64, description="As `If-Match`, with `none` for a new name.")
    ] = None,
    if_match: Annotated[
        str | None,
        Header(max_length=_LONGEST, description="The `ETag` that was read. If it has moved: 412."),
    ] = None,
    if_none_match: Annotated[
        Literal["*"] | None, Header(description="`*`, if the name must be new.")
    ] = None,
) -> str | None:
    # A proxy that compresses an answer marks its tag as weak.
    tags = if_match and re.sub(r'W/|["\s]', "", if_match)
    named = [one for one in (based_on, tags, if_none_match and ABSENT) if one is not None]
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
    """The tag is of what can be changed, not of the counts beside it, so no cache may go by it."""
    response.headers.update({"ETag": f'"{etag}"', "Cache-Control": "no-store"})
