"""Argument checks for the array functions. Compiled loops do not check shapes themselves."""

import numpy as np
from numpy.typing import ArrayLike

from nowlab_models.core.arrays import Floats

LARGEST = 1e100  # squares of such numbers can still be summed


def as_floats(values: ArrayLike) -> Floats:
    """Returns the values as writable C-order float64, the layout that loops are compiled for."""
    array = np.ascontiguousarray(values, dtype=np.float64)
    return array if array.flags.writeable else array.copy()


def require_finite(values: Floats, name: str) -> None:
    """Raises ValueError if any value is NaN, infinite or larger in size than LARGEST."""
    if values.size and not np.abs(values).max() <= LARGEST:
        raise ValueError(f"{name} must be finite and no larger than {LARGEST:g}")


def require_positive(**settings: float) -> None:
    """Raises ValueError, naming the setting, unless each is finite and above 0."""
    for name, value in settings.items():
        if not 0 < value < np.inf:
            raise ValueError(f"{name} must be a positive number, not {value!r}")


def require_not_negative(**settings: float) -> None:
    """Raises ValueError, naming the setting, unless each is finite and at least 0."""
    for name, value in settings.items():
        if not 0 <= value < np.inf:
            raise ValueError(f"{name} must be zero or a positive number, not {value!r}")


def require_count(least: int, **settings: int) -> None:
    """Raises ValueError, naming the setting, unless each is an integer of at least `least`."""
    for name, value in settings.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def labeled_rows(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """Returns inputs (n, m) and targets (n,) as floats, and raises if their shapes do not fit."""
    x, y = as_floats(x), as_floats(y)
    if x.ndim != 2 or x.size == 0 or y.shape != (len(x),):
        raise ValueError(f"expected inputs (n, m) and targets (n,), got {x.shape} and {y.shape}")
    return x, y


def finite_labeled_rows(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """Returns inputs (n, m) and targets (n,) as floats, after checking shapes and values.

    Raises ValueError if the shapes do not fit, or if a value is NaN, infinite or huge.
    """
    x, y = labeled_rows(x, y)
    require_finite(x, "inputs")
    require_finite(y, "targets")
    return x, y


def rows_of_width(rows: ArrayLike, width: int) -> Floats:
    """Returns the rows as a float array, or raises ValueError unless they are (n, `width`)."""
    rows = as_floats(rows)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"expected rows of shape (n, {width}), got {rows.shape}")
    return rows


def query_of_width(query: ArrayLike, width: int) -> Floats:
    """Returns the query as floats, or raises ValueError unless it is `width` finite numbers."""
    query = as_floats(query)
    if query.shape != (width,):
        raise ValueError(f"expected a query of shape ({width},), got {query.shape}")
    require_finite(query, "the query")
    return query
