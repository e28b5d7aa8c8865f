"""Puts entries of the audit log into words, with their times in the plant's zone."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from nowlab.conversion.times import local_text
from nowlab_storage.clock import to_micros

_ACTIONS = {
    "model.approve": "version approved",
    "model.promote": "model promoted",
    "model.pin": "model pinned",
    "model.unpin": "model unpinned",
    "model.rollback": "model rolled back",
    "model.requested": "training requested",
    "model.dropped": "method dropped",
}
_UTC_TIME = re.compile(r"\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
_BLANK: tuple[Any, ...] = None, "", [], {}, [None, None]


def action_in_words(action: str) -> str:
    """Returns an audit action's code as words, such as "model pinned" for "model.pin"."""
    return _ACTIONS.get(action) or action.replace(".", " ").replace("_", " ")


def detail_in_words(detail: Mapping[str, Any], zone: ZoneInfo) -> str:
    """Words an audit entry's detail in the plant's time zone, with a line for each change."""

    def in_zone(found: re.Match[str]) -> str:
        """Rewrites a matched UTC time as local time, or leaves it if it is no valid time."""
        with suppress(ValueError, OverflowError):  # an id or a note may only look like a time
            return local_text(to_micros(datetime.fromisoformat(found[0])), zone)
        return found[0]

    changes = detail.get("changes")
    text = "\n".join(map(_change_in_words, changes)) if changes else _mapping_in_words(detail)
    return _UTC_TIME.sub(in_zone, text)


def _change_in_words(text: str) -> str:
    """Rewords `setting: old -> new`, whose values are JSON, with plain values and an arrow.

    It tries each split, since a name may contain ": " or " -> ". Other text is returned unchanged.
    """
    for colon in re.finditer(": ", text):
        for arrow in re.compile(" -> ").finditer(text, colon.end()):
            values = text[colon.end() : arrow.start()], text[arrow.end() :]
            with suppress(ValueError):
                old, new = (
                    _value_in_words(None if one == "none" else json.loads(one)) for one in values
                )
                return f"{text[: colon.start()]}: {old} → {new}"
    return text


def _mapping_in_words(entries: Mapping[str, Any]) -> str:
    """Formats a mapping as "name: value; name: value", leaving out blank values."""
    given = ((name, value) for name, value in entries.items() if value not in _BLANK)
    return "; ".join(f"{name.replace('_', ' ')}: {_value_in_words(value)}" for name, value in given)


def _value_in_words(value: Any) -> str:
    """Words a JSON value for a reader, with no quotes or braces, and yes or no for a boolean."""
    if isinstance(value, dict):
        rest = _mapping_in_words({key: one for key, one in value.items() if key != "name"})
        return f"{value.get('name', '')} {rest and f'({rest})'}".strip() or "on"
    if isinstance(value, list):
        return ", ".join(map(_value_in_words, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in _BLANK:
        return "none"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
