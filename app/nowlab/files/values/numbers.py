"""Cells to numbers: decimal and thousands marks, censored values, states and units."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nowlab.files.table import FileError
from nowlab.files.vocabulary import UNIT_PATTERN
from nowlab_models.core.arrays import Bools, Floats, Ints

Kinds = NDArray[np.int8]
BLANK, NUMBER, BELOW, ABOVE, WORD, SWITCH = range(6)

_MARKS = {"point": ".", "comma": ","}
_KNOWN_STATES = 100
_SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_NOTHING = r"(?i)^(?:[-\u2013\u2014]*|nan|null|none)$"
_DRESSED = (
    r"^(?P<limit>[<>≤≥])?=? ?(?P<open>\()?(?P<sign>[-+])?[$€£]? ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<close>[-)])?(?: ?(?P<unit>%|°\w?)| (?P<word>{UNIT_PATTERN}))?$"
)
_SPACED = r"^[0-9]{1,3}(?:[ '][0-9]{3})+(?:[.,][0-9]+)?$"
# Thousands marks that cannot be decimal marks, by the decimal mark that they imply.
_GROUPED = {
    "point": r"^[1-9][0-9]{0,2}(?:(?:,[0-9]{2,3})*,[0-9]{3}\.[0-9]+|(?:,[0-9]{2,3})+,[0-9]{3})$",
    "comma": r"^[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})$",
}
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass(frozen=True)
class NumberCells:
    """A column's cells. `values` holds the limit where `kinds` is BELOW or ABOVE."""

    values: Floats
    kinds: Kinds

    def __getitem__(self, rows: Ints | Bools | slice) -> "NumberCells":
        return NumberCells(self.values[rows], self.kinds[rows])

    @property
    def measured(self) -> Bools:
        return (self.kinds >= NUMBER) & (self.kinds <= ABOVE)

    def with_switches_settled(self) -> "NumberCells":
        """On and off are 1 and 0 in a digital tag, but states in a tag that has numbers."""
        switches = self.kinds == SWITCH
        if switches.any():
            self.kinds[switches] = WORD if self.measured.any() else NUMBER
        return self


class NumberParser:
    """Reads a column chunk by chunk. Cells such as 1,234 wait for the whole file's evidence."""

    def __init__(self, one_unit: bool = True) -> None:
        self.marks: set[str] = set()  # the decimal marks that some cell proves
        self.hints: set[str] = set()  # those implied by 1,234,567, which may be a mangled cell
        self.unit = ""
        self._one_unit = one_unit
        # These grow in place. Joining chunks at the end would leave the heap full of holes.
        self._values = bytearray()
        self._kinds = bytearray()
        self._height = 0
        self._states: set[str] = set()
        self._doubts: list[tuple[str, int, Bools]] = []  # mark, first row, cells in doubt
        self._grouped: list[tuple[str, Ints]] = []  # implied mark, rows
        self._examples: dict[str, tuple[int, str]] = {}  # mark -> row, cell

    @property
    def doubted(self) -> set[str]:
        """The marks of cells such as 1,234, which prove nothing."""
        return set(self._examples)

    def add(self, cells: pl.Series) -> None:
        """Read the next cells, taking any lone mark as a decimal mark for now."""
        digits = cells.str.replace(",", ".", literal=True) if "comma" in self.marks else cells
        values = digits.cast(pl.Float64, strict=False).to_numpy().copy()
        finite = np.isfinite(values)
        kinds = finite.astype(np.int8)
        odd = np.flatnonzero(~finite & cells.is_not_null().to_numpy())
        if cells.dtype == pl.String and self.marks != {"point"}:
            self._weigh(cells.set(pl.Series(~finite), None) if odd.size else cells, slice(None))
        if odd.size:
            values[odd], kinds[odd] = self._read_odd(cells.gather(odd).cast(pl.String), odd)
        self._values += values.data
        self._kinds += kinds.data
        self._height += len(cells)

    def _read_odd(self, cells: pl.Series, rows: Ints) -> tuple[Floats, Kinds]:
        """Cells that are no plain number. Most are the same few historian states."""
        distinct = cells.unique().head(_KNOWN_STATES + 1)
        if self._states.issuperset(distinct):
            return np.full(len(cells), np.nan), np.full(len(cells), WORD, np.int8)
        values, kinds = self._read_dressed(cells, rows)
        states = self._states.union(cells.filter(kinds == WORD).unique().head(_KNOWN_STATES + 1))
        if len(states) <= _KNOWN_STATES:
            self._states = states
        return values, kinds

    def _read_dressed(self, cells: pl.Series, rows: Ints) -> tuple[Floats, Kinds]:
        text = cells.str.normalize("NFKC").str.strip_chars()
        text = text.str.replace_many(["\u2212", "\u2019"], ["-", "'"])
        parts = text.str.extract_groups(_DRESSED).struct.unnest()
        digits = self._ungrouped(parts["digits"].set(~self._well_formed(parts), None), rows)
        size = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        negative = (parts["sign"].eq_missing("-") | parts["close"].is_not_null()).to_numpy()
        values = np.where(negative, -size.to_numpy(), size.to_numpy())
        finite = np.isfinite(values)
        self._weigh(digits.set(pl.Series(~finite), None), rows)
        switch = text.str.to_lowercase().replace_strict(_SWITCHES, default=None).to_numpy()
        limit = parts["limit"].fill_null("")
        tests = {
            BELOW: finite & limit.is_in(["<", "≤"]).to_numpy(),
            ABOVE: finite & limit.is_in([">", "≥"]).to_numpy(),
            NUMBER: finite,
            SWITCH: ~np.isnan(switch),
            BLANK: text.str.contains(_NOTHING).to_numpy(),
        }
        kinds = np.select(list(tests.values()), list(tests), WORD).astype(np.int8)
        return np.where(finite, values, switch), kinds

    def _well_formed(self, parts: pl.DataFrame) -> pl.Series:
        """Brackets must pair up, and a column keeps to the first unit that it shows."""
        paired = parts["open"].is_not_null() == parts["close"].eq_missing(")")
        units = parts["unit"].fill_null(parts["word"])
        if not self._one_unit or units.null_count() == len(units):
            return paired
        self.unit = self.unit or units.drop_nulls()[0]
        return paired & (units.fill_null(self.unit) == self.unit)

    def _ungrouped(self, digits: pl.Series, rows: Ints) -> pl.Series:
        digits = digits.str.replace_all("[ ']", "").zip_with(digits.str.contains(_SPACED), digits)
        for mark, pattern in _GROUPED.items():
            grouped = digits.str.contains(pattern).fill_null(False)
            if grouped.any():
                whole = (grouped & ~digits.str.contains(_MARKS[mark], literal=True)).to_numpy()
                (self.hints if whole.sum() == grouped.sum() else self.marks).add(mark)
                self._grouped.append((mark, self._height + rows[whole]))
                thousands = "," if mark == "point" else "."
                bare = digits.str.replace_all(thousands, "", literal=True)
                digits = bare.zip_with(grouped, digits)
        return digits

    def _weigh(self, numbers: pl.Series, rows: Ints | slice) -> None:
        """Note the decimal marks that these numbers prove, and the cells that prove neither."""
        for mark, sign in _MARKS.items():
            if self.marks == {mark}:
                continue
            marked = numbers.str.contains(sign, literal=True).fill_null(False)
            if not marked.any():
                continue
            doubtful = marked & numbers.str.contains(_EITHER).fill_null(False)
            # A workbook's stored numbers end in e0 and say nothing of how its text was typed.
            if (marked & ~doubtful & ~numbers.str.ends_with("e0")).any():
                self.marks.add(mark)
            if doubtful.any():
                self._note_doubts(mark, numbers, doubtful.to_numpy(), rows)

    def _note_doubts(
        self, mark: str, numbers: pl.Series, doubts: Bools, rows: Ints | slice
    ) -> None:
        example = numbers[int(doubts.argmax())]
        if not isinstance(rows, slice):
            spread = np.zeros(rows[-1] + 1, dtype=np.bool_)
            spread[rows] = doubts
            doubts = spread
        self._examples.setdefault(mark, (self._height + int(doubts.argmax()), example))
        self._doubts.append((mark, self._height, doubts))

    def finish(self, chosen: str | None, elsewhere: Collection[str], lines: Ints) -> NumberCells:
        """All the cells. The option decides doubts, else this column, else the rest of the file."""
        values, kinds = np.frombuffer(self._values), np.frombuffer(self._kinds, np.int8)
        marks = {chosen} if chosen else self.marks or set(elsewhere)
        for mark, first, doubts in self._doubts:
            if len(marks) != 1:
                raise self._ambiguity(mark, lines)
            if mark not in marks:
                rows = first + np.flatnonzero(doubts)
                values[rows] = np.round(values[rows] * 1000)
        for mark, rows in self._grouped:
            if marks and mark not in marks:
                kinds[rows] = WORD  # 3,288,555 is no number where commas mark decimals
        return NumberCells(values, kinds)

    def _ambiguity(self, mark: str, lines: Ints) -> FileError:
        row, cell = self._examples[mark]
        whole = cell.replace(_MARKS[mark], "")
        return FileError(
            f"Line {lines[row]}: {cell!r} may be a decimal fraction or {whole}. "
            "Set decimal to point or comma, whichever marks decimals in this file.",
            "decimal",
        )


def rough_readings(cells: pl.Series) -> NumberCells:
    """Readings good enough to tell numbers from words."""
    column = NumberParser(one_unit=False)
    column.add(cells)
    return column.finish("point", (), np.empty(0, np.int64))
