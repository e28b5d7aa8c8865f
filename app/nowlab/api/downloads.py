"""History as one JSON page, or as a CSV download."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel

from nowlab.api.context import as_json
from nowlab.conversion.spreadsheets import csv_text, in_zone
from nowlab.messages.history import HistoryQuery, Page

ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
_ROWS_A_PIECE = 5000


def page_or_csv(read: Callable[[HistoryQuery], Page], query: HistoryQuery, name: str) -> Response:
    """Answers with one page of history as JSON, or with all pages as a CSV download.

    `read` gets a page. `name` is the page's field that holds the rows, and the download's name. For
    CSV, the first page is read at once, so that a refusal is still a problem document.
    """
    if query.format != "csv":
        return as_json(read(query))
    return _download(_pages(read, query, read(query), name), name)


def rows_as_csv(rows: Iterator[list[Any]], name: str) -> Response:
    """Returns a response that streams the rows as the download NAME.csv."""
    pieces = iter(lambda: csv_text(islice(rows, _ROWS_A_PIECE)), "")
    return _download(pieces, name)


def _download(pieces: Iterator[str], name: str) -> Response:
    """Returns a response that streams pieces of CSV text as the download NAME.csv."""
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(pieces, 200, headers, "text/csv")


def _pages(
    read: Callable[[HistoryQuery], Page], query: HistoryQuery, page: Page, name: str
) -> Iterator[str]:
    """Yields CSV text: the header, the rows of `page`, and those of each following page."""
    items, zone = getattr(page, name), ZoneInfo(query.timezone)
    header = [column for column, _ in _columns(items[0])] if items else ["time"]
    yield csv_text([header])
    while True:
        rows = (
            in_zone((value for _, value in _columns(item)), zone)[: len(header)]
            for item in getattr(page, name)
        )
        yield csv_text(rows)
        if page.next is None:
            return
        page = read(query.model_copy(update={"start": page.next}))


def _columns(item: BaseModel) -> Iterator[tuple[str, Any]]:
    """Yields (column name, cell) for each field of an item, flattened for one CSV row.

    Nested fields get a column each, lists are joined by "; ", and `revisions` is left out.
    """
    for name, value in item:
        if name == "revisions":
            continue
        if name == "reasons":
            yield name, "; ".join(f"{one.code} {one.tag or ''}".strip() for one in value)
        elif isinstance(value, dict | BaseModel):
            yield from dict(value).items()
        else:
            yield name, "; ".join(value) if isinstance(value, list) else value
