"""Stored readings as people see them: numbers, a category's text, or None."""

from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.readings import LEAST_CODE, is_code
from nowlab_models.core.arrays import Floats
from nowlab_storage.historian import texts


def shown_readings(connection: Connection, values: Floats) -> list[list[float | str | None]]:
    """Returns stored rows (n, tags) with texts for category codes, and None for bad readings."""
    by_code = texts.look_up(connection, np.unique(values[values >= LEAST_CODE]).tolist())
    shown: Any = np.where(np.isnan(values), None, values)  # type: ignore[call-overload]
    for code, text in by_code.items():
        shown[values == code] = text
    rows: list[list[float | str | None]] = shown.tolist()
    return rows


def text_of(connection: Connection, reading: float) -> str:
    """Returns a category's reading as text, whether it is a text's code or a number."""
    found = texts.look_up(connection, [reading]) if is_code(reading) else {}
    return found.get(reading, f"{reading:.15g}")
