"""Turns the files, paths and frames that a caller gives into what the API takes."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.files import vocabulary
from nowlab.runtime.cpu_features import require_polars

if TYPE_CHECKING:
    import polars as pl

PIECE_BYTES = 2**20


class Frame(Protocol):
    """A pandas or Polars DataFrame."""

    @property
    def columns(self) -> Any: ...


File = str | os.PathLike[str] | bytes | Iterable[bytes] | Frame
Batch = Sequence[Mapping[str, Any] | BaseModel] | Frame


@contextmanager
def opened(content: Any) -> Iterator[bytes | Iterable[bytes]]:
    """Yields a request body: the open file for a path, or Parquet bytes for a frame.

    Any other content is yielded unchanged.
    """
    if isinstance(content, str | os.PathLike):
        with Path(content).open("rb") as file:
            yield file
    elif _is_frame(content):
        buffer = io.BytesIO()
        _as_polars(content).write_parquet(buffer)
        yield buffer.getvalue()
    else:
        yield content


def file_name(content: File | None) -> str | None:
    """Returns the last part of the path if `content` is a path, and else None."""
    if not isinstance(content, str | os.PathLike):
        return None
    return Path(content).name.encode(errors="replace").decode()


def pieces(content: File) -> Iterator[bytes]:
    """Yields a file's or frame's bytes in chunks, so that a large file is never all in memory."""
    with opened(content) as body:
        if isinstance(body, io.BufferedReader):
            yield from iter(lambda: body.read(PIECE_BYTES), b"")
        else:
            yield from [body] if isinstance(body, bytes) else body


def sample_items(samples: Batch) -> Any:
    """Converts a frame to the API's list of samples, and returns a list unchanged.

    Each row becomes a dict of `time`, `batch` and `values`, which holds all other columns.
    """
    if not _is_frame(samples):
        return _refuse_path(samples)
    table = _as_polars(samples)
    time = _time_column(table)
    if time is None:
        raise InvalidError("No one column holds the frame's times. Call it 'time'.", "time")
    batch = next((name for name in table.columns if name in vocabulary.BATCH), "")
    return [
        {"time": row.pop(time, "no time"), "batch": row.pop(batch, None), "values": row}
        for row in _rows(table)
    ]


def label_items(labels: Batch) -> Any:
    """Converts a frame to the API's list of labels, and returns a list unchanged.

    Each row becomes a dict with the columns as its fields, and the time column called `time`.
    """
    if not _is_frame(labels):
        return _refuse_path(labels)
    table = _as_polars(labels)
    if time := _time_column(table):
        table = table.rename({time: "time"})
    blank = {"value": None} if "value" in table.columns else {}  # it is "no result", not a mistake
    return [blank | row for row in _rows(table)]


def _is_frame(content: object) -> bool:
    """Returns whether `content` is a pandas or Polars frame, or a series.

    A series counts, so that it is either converted or refused with its type's name.
    """
    return hasattr(type(content), "columns") or hasattr(type(content), "to_frame")


def _as_polars(frame: object) -> "pl.DataFrame":
    """Converts a frame to Polars, after checking that Polars runs on this processor."""
    require_polars()
    from nowlab.conversion.frames import as_polars

    return as_polars(frame)


def _refuse_path(items: Batch) -> Batch:
    """Returns the items as they are, but refuses a path that was given by mistake."""
    if isinstance(items, str | os.PathLike):
        raise TypeError("A batch is a list or a frame. To send a file, import it.")
    return items


def _time_column(table: "pl.DataFrame") -> str | None:
    """Returns the name of the frame's column of times, or None.

    It is the one called `time`, else the first with a like title, else the only one whose type
    is a date or a time.
    """
    import polars as pl

    named = [name for name in table.columns if tag_key(name) == "time"]
    titled = [name for name in table.columns if vocabulary.TIME.rank(name) == 0]
    typed = [
        name
        for name, kind in table.schema.items()
        if kind in (pl.Datetime, pl.Date) and tag_key(name) not in ("end", "arrived")
    ]
    return next(iter(named + titled), typed[0] if len(typed) == 1 else None)


def _rows(table: "pl.DataFrame") -> Iterator[dict[str, Any]]:
    """Yields each row as a dict, without its blank cells."""
    import polars as pl

    # By way of text, as in a file, a Float32's 0.1 stays 0.1.
    exact = table.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
    for row in exact.iter_rows(named=True):
        yield {
            name: cell
            for name, cell in row.items()
            if cell is not None and not (isinstance(cell, float) and math.isnan(cell))
        }
