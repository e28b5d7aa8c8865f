"""What an import did to each lab result, as an undo needs to know it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class ImportMark(NamedTuple):
    """What an import did to one lab result, so that an undo can reverse it."""

    revision: int  # that it made, or 0 if it only repeated the result
    before: dict[str, Any] | None = None  # the fields to put back; None if it entered the result


ENTERED, ONLY_REPEATED = ImportMark(1), ImportMark(0)

Marks = dict[int, ImportMark]  # by the result's key


def stored_form(marks: Mapping[int, ImportMark]) -> dict[str, Any] | None:
    """Returns the record of what an import did to each lab result as JSON data, or None.

    Results that were entered or only repeated, which are nearly all, are stored as bare keys.
    """
    if not marks:
        return None
    return {
        "entered": [key for key, mark in marks.items() if mark == ENTERED],
        "repeated": [key for key, mark in marks.items() if mark == ONLY_REPEATED],
        "others": [
            [key, *one] for key, one in marks.items() if one not in (ENTERED, ONLY_REPEATED)
        ],
    }


def marks_from(stored: Mapping[str, Any] | None) -> Marks:
    """Parses the stored record of what an import did to each lab result."""
    if stored is None:
        return {}
    return (
        dict.fromkeys(stored["entered"], ENTERED)
        | dict.fromkeys(stored["repeated"], ONLY_REPEATED)
        | {key: ImportMark(*mark) for key, *mark in stored["others"]}
    )
