"""Goes through a file's rows, and parses each column into compact arrays."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import FIRST_ROWS, LINE, stripped
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.table import FileError, WantedCategories, terms
from nowlab.files.times.sources import TimeSourceParser
from nowlab.files.values.categorical import Categorical, CategoricalParser
from nowlab.files.values.missing_codes import mark_missing
from nowlab.files.values.numbers import NumberCells, NumberParser
from nowlab_models.core.arrays import Bools

_REPEATED, _RAGGED = "a repeated header", "more cells than the header has"
_OF_WORDS = ("tag", "unit", "quality", "qualifier", "series", "batch", "id", "source")


class ParsedFile:
    """Holds a file's parsed columns, and collects the `Table` fields that report on it."""

    def __init__(self, layout: FileLayout, wanted: WantedCategories) -> None:
        self.layout, self.options, self.wanted = layout, layout.options, wanted
        self.understood = [layout.grid.description, f"Data start on line {layout.body.lines[0]}."]
        self.warnings: list[str] = []
        self.skipped: Counter[str] = Counter()
        self.left_out: dict[str, str] = {}
        self.not_samples: dict[str, FileError] = {}
        self.zone_question: str | None = None

        textual, shift = layout.body.mostly(layout.body.is_word), layout.grid.serial_shift
        worded = layout.columns(*_OF_WORDS) + [at for at in layout.columns("value") if textual[at]]
        for at in layout.columns("unused"):  # one of ids or of measurements is costly to read
            few = len(set(layout.body.cells[:, at])) < FIRST_ROWS / 2
            is_time = layout.body.is_date[:, at].any() or layout.titles[at] in names.ANY_TIME
            worded += [at] if few and not (is_time or layout.given.get(at) == "") else []
        times = {source: TimeSourceParser(source, shift) for source in layout.time_sources}
        self.numbers = {at: NumberParser() for at in layout.columns("value", "elapsed")}
        words, lines = {at: CategoricalParser() for at in worded}, []
        for chunk in _data_chunks(layout, self.skipped):
            lines.append(chunk[LINE].to_numpy())
            for source in times.values():
                source.add(chunk)
            for parsers in (self.numbers, words):
                for at, column in parsers.items():
                    column.add(chunk[str(at)])
        if not lines:
            raise FileError("The file has no rows of data.")
        if self.skipped[_REPEATED] and not layout.columns("tag"):
            advice = "If they are of other tags, save each table as a file of its own."
            self.warn(f"The header comes again, and the rows below it are read on. {advice}")
        self.lines = np.concatenate(lines)
        self.stamps = {source: one.stamps.finish(self.lines) for source, one in times.items()}
        self.words = {at: column.finish() for at, column in words.items()}
        self.words |= {at: self.words[at].by_key() for at in layout.columns("tag", "source")}
        self.marks = _proven_marks(list(self.numbers.values()), layout.grid.point_is_decimal)
        self.chosen = self._chosen()

    def warn(self, sentence: str) -> None:
        self.understood.append(sentence)
        self.warnings.append(sentence)

    def leave_out(self, column: int, why: str) -> None:
        self.layout.roles[column], self.layout.given[column] = "unused", ""
        self.left_out[self.layout.names[column]] = why
        self.understood.append(f"The column {self.layout.names[column]!r} is left out. {why}")

    def is_wanted(self, name: str) -> bool:
        """Tells whether the caller expects this tag, or has named it as a category."""
        return tag_key(name) in self.layout.expected or tag_key(name) in self.wanted.named

    def readings(self, column: int) -> NumberCells:
        """Returns a column's numbers. Call it once: it resolves ambiguous cells in place."""
        cells = self.numbers[column].finish(self.options.decimal, self.marks, self.lines)
        mark_missing(cells, self.options.missing_values)
        return cells

    def read_words(self, columns: Iterable[int], rows: Bools | None = None) -> list[Categorical]:
        """Returns columns as text, rereading the file if need be. Only `rows` need be filled."""
        columns, first = list(columns), 0
        parsers = {at: CategoricalParser() for at in columns if at not in self.words}
        for chunk in _data_chunks(self.layout, Counter()) if parsers else ():
            for at, parser in parsers.items():
                cells = chunk[str(at)].cast(pl.String)
                if rows is not None:
                    cells = cells.set(pl.Series(~rows[first : first + len(chunk)]), None)
                parser.add(cells)
            first += len(chunk)
        found = {at: parser.finish() for at, parser in parsers.items()}
        self.words |= found if rows is None else {}
        return [found.get(at) or self.words[at] for at in columns]

    def _chosen(self) -> Bools:
        """Returns a mask of the rows that pass the `where` option and are not retracted."""
        chosen = np.ones(len(self.lines), np.bool_)
        for term in terms(self.options.where):
            name, equals, listed = term.partition("=")
            if not equals:
                raise FileError(f"Write where as COLUMN=VALUE, not as {term!r}.", "where")
            cells = self.read_words(self.layout.require(name.strip(), "where"))[0]
            matches = chosen & cells.where(listed_in(listed, cells.labels))
            if not matches.any():
                there = ", ".join(cells.values(chosen)[:20])
                raise FileError(f"No row matches where. {name.strip()!r} has: {there}.", "where")
            chosen = matches
        self.skipped["not chosen by where"] += int((~chosen).sum())
        if self.layout.exported:
            retracted = self.read_words(self.layout.called("state"))[0].texts() == "retracted"
            self.skipped["retracted lab result"] += int((chosen & retracted).sum())
            chosen &= ~retracted
        return chosen


def listed_in(option: str, cells: list[str]) -> list[bool]:
    """Tells for each cell whether it is in a list such as "A,B", or above a bound such as ">75"."""
    listed = {tag_key(one).removesuffix(".0") for one in (option, *option.split(","))}
    if option.startswith(">") and len(option) > 1:
        texts = pl.Series([option[1:], *cells]).str.replace(",", ".").str.strip_chars(" %")
        numbers = texts.cast(pl.Float64, strict=False).to_numpy()
        return list(numbers[1:] > numbers[0])
    return [tag_key(cell).removesuffix(".0") in listed for cell in cells]


def _proven_marks(columns: list[NumberParser], point_is_decimal: bool) -> set[str]:
    """Returns the decimal marks, "point" or "comma", that the cells or the file's format imply."""
    marks = {mark for column in columns for mark in column.marks}
    marks = marks or {mark for column in columns for mark in column.hints}
    only_points = all("comma" not in column.unclear for column in columns)
    return marks or ({"point"} if point_is_decimal and only_points else set())


def _data_chunks(layout: FileLayout, skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    """Yields the data rows, without titles, blanks, repeated headers, totals and overlong rows."""
    checks = {_REPEATED: _repeats_header, _RAGGED: _has_extra_cells, "a total": _is_total}
    for whole in layout.grid.chunks():
        chunk = whole.filter(pl.col(LINE) >= layout.body.lines[0])
        if (first := stripped(chunk["0"])).has_nulls():
            others = pl.any_horizontal(False, pl.exclude("0", LINE).is_not_null())
            chunk = chunk.filter(first.is_not_null() | others)
        for why, check in checks.items():
            if (unwanted := check(chunk, layout)) is not None and unwanted.any():
                skipped[why] += int(unwanted.sum())
                chunk = chunk.filter(~unwanted)
        if not chunk.is_empty():
            yield chunk


def _has_extra_cells(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """Finds rows longer than the header, in which a stray separator has shifted the values."""
    if layout.header.row is None or not layout.grid.cells_in_line:
        return None
    named = max((at + 1 for at, title in enumerate(layout.titles) if title), default=0)
    width = max(layout.grid.cells_in_line[layout.header.row], named)
    spare = [stripped(cells).is_not_null() for cells in chunk.get_columns()[width:-1]]
    over = pl.select(pl.any_horizontal(spare)).to_series()
    if 2 * over.sum() > len(over):
        raise FileError(
            f"Line {chunk[LINE].filter(over)[0]} and most others have {_RAGGED}. If commas are "
            "both the separator and the decimal mark, export the file with semicolons."
        )
    return over


def _repeats_header(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """Marks the rows that repeat the header, and refuses a header with other names."""
    written = [" ".join(name.split()) for name in layout.header.written]
    at = layout.time_sources[0].column if layout.time_sources else 0
    if layout.grid.named or not written[at]:
        return None
    times = stripped(chunk[str(at)])
    again, timed = times.eq_missing(written[at]), times.str.contains("[0-9].*[0-9].*[0-9]")
    odd = again | (~timed & timed.shift(-1) & bool(layout.time_sources)).fill_null(False)
    for *cells, line in chunk.filter(odd).iter_rows():
        row = [" ".join(str(cell or "").split()) for cell in cells]
        words = [cell for cell in row if cell]
        is_names = len(set(words)) > 1 and all(any(map(str.isalpha, word)) for word in words)
        is_header = row[at] == written[at] or (is_names and any(w in names.TIME for w in words))
        if is_header and row != written:
            raise FileError(
                f"Line {line} starts a second table with other columns, stacked below the one "
                f"from line {layout.body.lines[0]}. Save each table as a file of its own."
            )
    return again


def _is_total(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """Finds rows such as "Total". With a time column they are dropped later, as untimed."""
    if layout.time_sources or chunk["0"].dtype != pl.String:
        return None
    words = chunk["0"].filter(~chunk["0"].str.contains("[0-9]")).unique()
    return chunk["0"].is_in([word for word in words if word in names.SUMMARY]).fill_null(False)
