"""Parses numbers, with decimal and thousands marks, censored values, states and units."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nowlab.files.table import FileError
from nowlab.files.values.categorical import Categorical, CategoricalParser
from nowlab.files.vocabulary import UNIT_PATTERN
from nowlab_models.core.arrays import Bools, Floats, Ints

Kinds = NDArray[np.int8]
# BELOW and ABOVE are censored values, such as "<0.5". WORD is other text, such as "Bad Input".
BLANK, NUMBER, BELOW, ABOVE, WORD, BOOLEAN = range(6)

_MARKS = {"point": ".", "comma": ","}
_KNOWN_STATES = 100
_BOOLEANS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_BLANK_TEXT = r"(?i)^(?:[-\u2013\u2014]*|nan|null|none)$"
_FORMATTED = (
    r"^(?P<limit>[<>≤≥])?=? ?(?P<open>\()?(?P<sign>[-+])?[$€£]? ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<close>[-)])?(?: ?(?P<unit>%|°\w?)| (?P<word>{UNIT_PATTERN}|[MB]il))?$"
)
_SPACED = r"^[0-9]{1,3}(?:[ '][0-9]{3})+(?:[.,][0-9]+)?$"
# Thousands marks that cannot be decimal marks, by the decimal mark that they imply.
_GROUPED = {
    "point": r"^[1-9][0-9]{0,2}(?:(?:,[0-9]{2,3})*,[0-9]{3}\.[0-9]+|(?:,[0-9]{2,3})+,[0-9]{3})$",
    "comma": r"^[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})$",
}
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass(frozen=True)
class NumberCells:
    """Holds each cell's value and kind. A censored cell's value is its limit."""

    values: Floats
    kinds: Kinds
    units: Categorical | None = None  # if some cells carry one
    column: int = 0  # its place in the file
    unit: str = ""
    is_category: bool = False  # its values are codes for words

    def __getitem__(self, rows: Ints | Bools | slice) -> "NumberCells":
        return NumberCells(self.values[rows], self.kinds[rows])

    @property
    def measured(self) -> Bools:
        """Tells which cells hold a number, censored or not."""
        return (self.kinds >= NUMBER) & (self.kinds <= ABOVE)

    @property
    def numbers(self) -> Floats:
        """Returns the values of only the cells that hold a number, censored or not."""
        return self.values[self.measured]

    def with_booleans_resolved(self) -> "NumberCells":
        """Treats on/off as 1/0 if the column has no numbers, and else as text. Works in place."""
        booleans = self.kinds == BOOLEAN
        if booleans.any():
            self.kinds[booleans] = WORD if self.measured.any() else NUMBER
        return self


class NumberParser:
    """Parses a column chunk by chunk. Ambiguous cells such as 1,234 wait until `finish`."""

    def __init__(self) -> None:
        self.marks: set[str] = set()  # the decimal marks that some cell proves
        self.hints: set[str] = set()  # those implied by 1,234,567, which may be a mangled cell
        self._units = CategoricalParser()
        self._unit_rows: list[Ints] = []
        # These grow in place. Joining chunks at the end would leave the heap full of holes.
        self._values = bytearray()
        self._kinds = bytearray()
        self._height = 0
        self._states: set[str] = set()
        self._ambiguous: list[tuple[str, int, Bools]] = []  # mark, first row, mask of cells
        self._grouped: list[tuple[str, Ints]] = []  # implied mark, rows
        self.unclear: dict[str, tuple[int, str]] = {}  # mark -> an ambiguous row and cell

    @property
    def has_words(self) -> bool:
        return WORD in self._kinds

    def add(self, cells: pl.Series) -> None:
        """Parses and keeps more cells. A lone point or comma counts as a decimal mark for now."""
        digits = cells.str.replace(",", ".", literal=True) if "comma" in self.marks else cells
        values = digits.cast(pl.Float64, strict=False).to_numpy().copy()
        finite = np.isfinite(values)
        kinds = finite.astype(np.int8)
        irregular = np.flatnonzero(~finite)
        if irregular.size and cells.has_nulls():
            irregular = irregular[cells.is_not_null().to_numpy()[irregular]]
        if cells.dtype == pl.String and self.marks != {"point"}:
            numbers = cells.set(pl.Series(~finite), None) if irregular.size else cells
            # An export with three decimals is ambiguous throughout, and one search shows that.
            suspected = set(self.unclear) == {"point"} and not self.marks and finite.any()
            if suspected and numbers.str.contains(_AMBIGUOUS).all():
                self._ambiguous.append(("point", self._height, finite))
            else:
                self._detect_marks(numbers, slice(None))
        if irregular.size:
            values[irregular], kinds[irregular] = self._parse_irregular(
                cells.gather(irregular).cast(pl.String), irregular
            )
        self._values += values.data
        self._kinds += kinds.data
        self._height += len(cells)

    def _parse_irregular(self, cells: pl.Series, rows: Ints) -> tuple[Floats, Kinds]:
        """Parses cells that are not plain numbers, with a shortcut for known historian states."""
        distinct = cells.unique().head(_KNOWN_STATES + 1)
        if self._states.issuperset(distinct):
            return np.full(len(cells), np.nan), np.full(len(cells), WORD, np.int8)
        values, kinds = self._parse_formatted(cells, rows)
        states = self._states.union(cells.filter(kinds == WORD).unique().head(_KNOWN_STATES + 1))
        if len(states) <= _KNOWN_STATES:
            self._states = states
        return values, kinds

    def _parse_formatted(self, cells: pl.Series, rows: Ints) -> tuple[Floats, Kinds]:
        """Parses cells such as "<0.5", "(1,200.5)", "12 kg/h" and "on"."""
        text = cells.str.normalize("NFKC").str.strip_chars()
        text = text.str.replace_many(["\u2212", "\u2019"], ["-", "'"])
        boolean = text.str.to_lowercase().replace_strict(_BOOLEANS, default=None).to_numpy()
        blank = text.str.contains(_BLANK_TEXT).to_numpy()
        words = np.select([~np.isnan(boolean), blank], [BOOLEAN, BLANK], WORD).astype(np.int8)
        parts = text.str.extract_groups(_FORMATTED).struct.unnest()
        if parts["digits"].null_count() == len(parts):
            return boolean, words
        paired = parts["open"].is_not_null() == parts["close"].eq_missing(")")
        digits = self._ungrouped(parts["digits"].set(~paired, None), rows)
        units = parts["unit"].fill_null(parts["word"])
        if units.null_count() < len(units):
            self._units.add(units)
            self._unit_rows.append(self._height + rows)
        size = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        negative = (parts["sign"].eq_missing("-") | parts["close"].is_not_null()).to_numpy()
        values = np.where(negative, -size.to_numpy(), size.to_numpy())
        finite = np.isfinite(values)
        self._detect_marks(digits.set(pl.Series(~finite), None), rows)
        limit = parts["limit"].fill_null("")
        tests = {
            BELOW: finite & limit.is_in(["<", "≤"]).to_numpy(),
            ABOVE: finite & limit.is_in([">", "≥"]).to_numpy(),
            NUMBER: finite,
        }
        kinds = np.select(list(tests.values()), list(tests), words).astype(np.int8)
        return np.where(finite, values, boolean), kinds

    def _ungrouped(self, digits: pl.Series, rows: Ints) -> pl.Series:
        """Removes unambiguous thousands marks, and records the decimal mark that they imply."""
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

    def _detect_marks(self, numbers: pl.Series, rows: Ints | slice) -> None:
        """Records the decimal marks that these numbers prove, and which cells are ambiguous."""
        for mark, sign in _MARKS.items():
            if self.marks == {mark}:
                continue
            marked = numbers.str.contains(sign, literal=True)
            if not marked.any():
                continue
            ambiguous = marked & numbers.str.contains(_AMBIGUOUS)
            # A workbook's stored numbers end in e0 and say nothing of how its text was typed.
            if (marked & ~ambiguous & ~numbers.str.ends_with("e0")).any():
                self.marks.add(mark)
            if ambiguous.any():
                self._note_ambiguous(mark, numbers, ambiguous.fill_null(False).to_numpy(), rows)

    def _note_ambiguous(
        self, mark: str, numbers: pl.Series, ambiguous: Bools, rows: Ints | slice
    ) -> None:
        example = numbers[int(ambiguous.argmax())]
        if not isinstance(rows, slice):
            spread = np.zeros(rows[-1] + 1, dtype=np.bool_)
            spread[rows] = ambiguous
            ambiguous = spread
        self.unclear.setdefault(mark, (self._height + int(ambiguous.argmax()), example))
        self._ambiguous.append((mark, self._height, ambiguous))

    def finish(self, chosen: str | None, elsewhere: Collection[str], lines: Ints) -> NumberCells:
        """Resolves ambiguous cells and returns the column.

        The decimal mark is the caller's `chosen` one, else the one that this column proves, else
        the one proved `elsewhere` in the file.
        """
        values, kinds = np.frombuffer(self._values), np.frombuffer(self._kinds, np.int8)
        marks = {chosen} if chosen else self.marks or set(elsewhere)
        for mark, first, ambiguous in self._ambiguous:
            if len(marks) != 1:
                row, cell = self.unclear[mark]
                raise FileError(
                    f"Line {lines[row]}: {cell!r} may be a decimal fraction or "
                    f"{cell.replace(_MARKS[mark], '')}. "
                    "Set decimal to point or comma, whichever marks decimals in this file.",
                    "decimal",
                )
            if mark not in marks:
                rows = first + np.flatnonzero(ambiguous)
                values[rows] = np.round(values[rows] * 1000)
        for mark, rows in self._grouped:
            if marks and mark not in marks:
                kinds[rows] = WORD  # 3,288,555 is no number where commas mark decimals
        if not self._unit_rows:
            return NumberCells(values, kinds)
        units, codes = self._units.finish(), np.zeros(len(values), np.int32)
        codes[np.concatenate(self._unit_rows)] = units.codes
        return NumberCells(values, kinds, Categorical(codes, units.labels))


def parse_roughly(cells: pl.Series) -> NumberCells:
    """Parses cells as numbers, taking the point as the decimal mark without asking."""
    column = NumberParser()
    column.add(cells)
    return column.finish("point", (), np.empty(0, np.int64))
