"""The lines of an answer that reports on long work.

Each is a JSON object. Its `event` is `working`, `progress` (with `done` and `total`), and at last
`done` (with the result's fields) or `problem` (with those of a problem document).
"""

from typing import Any

from pydantic_core import to_json


def event_line(event: str, **fields: Any) -> bytes:
    """Encodes an event's name and fields as one line of JSON. NaN and infinity become null."""
    return to_json({"event": event, **fields}, inf_nan_mode="null") + b"\n"
