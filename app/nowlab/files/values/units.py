"""Brings the readings of one tag into one unit."""

import re
from collections.abc import Callable
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import polars as pl

from nowlab.files.table import FileError
from nowlab.files.values.numbers import WORD, NumberCells
from nowlab_models.core.arrays import Floats, Ints

_PREFIXES = {"n": -9, "m": -3, "c": -2, "": 0, "k": 3, "K": 3, "M": 6, "G": 9}
_PREFIXES |= dict.fromkeys("uµμ", -6)
_PREFIXED = re.compile(
    rf"([{''.join(_PREFIXES)}]?)((?:Wh?|VA?|A|Pa|bar|g|[Llm]|Hz|J|S|mol)(?:/.+)?)"
)
_MULTIPLIERS = {"": 0, "k": 3, "K": 3, "M": 6, "Mil": 6, "Bil": 9}  # as dashboards shorten numbers


def to_one_unit(
    name: str, cells: NumberCells, rows: Ints, warn: Callable[[str], None]
) -> NumberCells:
    """Converts these rows in place, to the header's unit or else to the first that they show.

    Only prefixes are converted. A reading in an unrelated unit becomes a bad one.
    """
    if cells.units is None:
        return cells
    declared = cells.unit
    rows = rows[cells[rows].measured]
    found = dict(sorted(cells.units.groups(rows).items(), key=lambda group: group[1].min()))
    if _are_multipliers(name, {unit: cells.values[at] for unit, at in found.items()}):
        unit, powers = declared, {other: _MULTIPLIERS[other] for other in found if other}
    else:
        shown = [unit for unit in found if unit]
        fits = any(_power_of_ten_between(other, declared) is not None for other in shown)
        unit = declared if fits or not shown else shown[0]
        powers = {
            other: power
            for other in shown
            if (power := _power_of_ten_between(other, unit)) is not None
        }
    for other, at in found.items():
        if powers.get(other):
            scaled = pl.Series(cells.values[at] * 10.0 ** powers[other])
            cells.values[at] = scaled.round_sig_figs(15).to_numpy()
            warn(f"Readings of {name!r} in {other} are converted to {unit or 'plain numbers'}.")
        elif other and other not in powers:
            cells.kinds[at] = WORD
    if lost := [other for other in found if other and other not in powers]:
        warn(f"{name!r} is in {unit}, so its readings in {', '.join(lost[:10])} count as bad.")
    return replace(cells, unit=unit)


def _are_multipliers(name: str, values: dict[str, Floats]) -> bool:
    """Tells whether a suffix is a multiplier, so that 1.2 K means 1200 and not kelvin."""
    suffixes = [unit for unit in values if unit]
    if not suffixes or not set(suffixes) <= set(_MULTIPLIERS):
        return False
    if len(set(map(_MULTIPLIERS.get, suffixes))) > 1 or suffixes[0] in ("Mil", "Bil"):
        return True
    if "" not in values:
        return False
    bare, marked = (float(np.median(np.abs(values[unit]))) for unit in ("", suffixes[0]))
    if marked / 2 <= bare <= 2 * marked:
        return False
    if bare > 30 * marked:  # nearer to a thousand times than to once
        return True
    raise FileError(
        f"{name!r} has numbers with {suffixes[0]!r} and without, and that may be a unit or a "
        "multiplier. Export it with plain numbers."
    )


def _power_of_ten_between(unit: str, target: str) -> int | None:
    """Returns the power of ten that turns `unit` into `target`, or None if they are unrelated."""
    one, other = _PREFIXED.fullmatch(unit), _PREFIXED.fullmatch(target)
    if one and other and one[2].lower() == other[2].lower():
        return _PREFIXES[one[1]] - _PREFIXES[other[1]]
    return 0 if _spelling(unit) == _spelling(target) else None


def _spelling(unit: str) -> str:
    return re.sub(r"deg|[\s°.]", "", normalize("NFKC", unit.replace("º", "")).casefold())
