"""Checks, over the whole file, the columns whose titles gave them no role.

One that plainly has a role gets it. One that bears on the values in another way is asked about.
"""

import re
from collections.abc import Iterable

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.layout.roles import split_title, stems_of
from nowlab.files.layout.time_columns import has_time_of_day
from nowlab.files.reshape.duplicates import clashes
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import SECOND, FileError
from nowlab.files.times.sources import TimeSource
from nowlab.files.values.categorical import Categorical, Codes
from nowlab.files.values.numbers import BLANK, NUMBER, WORD, NumberCells
from nowlab_models.core.arrays import Bools, Floats, Ints

_NEARLY_ALL = 0.9
_JUMP = 5  # readings that differ so many times more between values than within one are two things
_MOST_CODES = 24  # a column with more numbers is a measurement
_MOST_COLUMNS, _MOST_ROWS = 50, 4000  # that are compared with each tag
_FEWEST_ROWS = 10  # with fewer, a measurement may look like an id or a flag by chance
_LONGEST_TURN = 7200 * SECOND  # of an analyser at one point; a grade runs for longer


def _undecided_columns(file: ParsedFile, *roles: str) -> list[int]:
    """Returns the columns with these roles that the caller has neither set nor asked for."""
    layout, known = file.layout, {*file.layout.expected, *file.wanted.named, *file.wanted.numeric}
    columns = (at for at in layout.columns(*roles) if at not in layout.given)
    return [at for at in columns if layout.keys[at] not in known]


def _raise_or_warn(file: ParsedFile, column: int, question: FileError, refuse: bool = True) -> None:
    """Raises a question about a column's role if the file has one value column, or else warns."""
    if refuse and len(file.layout.columns("value")) == 1:
        raise question
    file.warn(str(question))
    file.layout.given[column] = ""


def question_about(file: ParsedFile, column: int, problem: str, rows: Ints | Bools) -> FileError:
    """Returns an error that states `problem`, and asks the user what role the column has."""
    name, words = file.layout.names[column], file.words[column]
    usual = words.labels[np.bincount(words.codes[rows]).argmax()]
    harmless = "value" if file.layout.roles[column] == "value" else "unused"
    return FileError(
        f"{problem} {name!r}, which has {', '.join(words.values(rows)[:10])}. If it tells things "
        f"apart, set where to {name}={usual} or the like, or set roles to {name}=series for a tag "
        f"each. If it marks bad readings, set good_quality to {name}={usual} or the like. Else "
        f"set roles to {name}=qualifier if it marks limits, or to {name}={harmless}.",
        "where",
    )


def take_plain_roles(file: ParsedFile) -> None:
    """Gives unused columns the qualifier or unit role, and drops wrong series and source roles."""
    layout, single = file.layout, len(file.layout.columns("value")) == 1
    for at in filter(
        file.words.__contains__, _undecided_columns(file, "unused", "series", "source")
    ):
        name, cells = layout.names[at], file.words[at].values(file.chosen)
        signs = [cell for cell in cells if re.match("[<>≤≥](?!.*>$|[a-z]+>)", cell)]
        # A sign on every row, or one with a number, may be that of a specification.
        some = len(signs) < len(cells) or not file.words[at].codes.all()
        if layout.roles[at] == "series":
            layout.roles[at] = "series" if len(cells) > 1 else "unused"
        elif layout.roles[at] == "source":  # one that names no lab and no analyser is a place
            known = any(map(names.names_the_lab, cells)) or any(map(names.names_an_analyser, cells))
            layout.roles[at] = "source" if known and not file.options.result_source else "unused"
        elif signs and (name in names.QUALIFIER or (some and not re.search(r"\d", "".join(signs)))):
            layout.roles[at] = "qualifier"
        elif signs:
            advice = f"If it marks limits, set roles to {name}=qualifier, else to {name}=unused."
            _raise_or_warn(file, at, FileError(f"{name!r} holds {signs[0]!r}. {advice}", "roles"))
        elif names.are_units(cells) and (single or names.mentions(name, names.UNIT)):
            layout.roles[at] = "unit"


def assign_series_role(file: ParsedFile, all_series: list[TimeSeries]) -> bool:
    """Looks for a column that splits a tag's rows, as by sample point. Tells if it found one."""
    layout, candidates = file.layout, _series_candidates(file, all_series)
    tags = [(one, name) for one in all_series for name in one.columns if candidates]
    numeric = [(one, name) for one, name in tags if not one.columns[name].is_category]
    pairs = [(one, clashes(one, name, True, True)) for one, name in numeric]
    telling = [at for at in candidates if layout.titles[at] not in names.ASIDES]
    verdicts = {at: _clash_verdict(file, at, pairs) for at in telling}
    best = max(verdicts, key=verdicts.__getitem__, default=0)
    as_a_rule, doubtful, *_ = verdicts.get(best, (False, False))
    if as_a_rule:
        layout.attach(best, "series", {one.columns[name].column for one, name in tags})
    elif doubtful:
        raise question_about(file, best, "Some readings of a tag and time differ in", file.chosen)
    others = [(one, name) for one, name in numeric if one.columns[name].column not in candidates]
    return as_a_rule or any(_splits_levels(file, at, others) for at in candidates[:_MOST_COLUMNS])


def _caller_needs(file: ParsedFile, name: str) -> bool:
    return not file.layout.expected or file.is_wanted(name)


def _series_candidates(file: ParsedFile, all_series: list[TimeSeries]) -> list[int]:
    """Returns the columns of words or codes that may split a tag, and puts them in `file.words`."""
    tags = {c.column: c for one in all_series for c in one.columns.values() if not c.is_category}
    found = {}
    for at in _undecided_columns(file, "unused", "id", "value"):
        cells, first = tags.get(at), file.layout.body.numbers(at)
        if at in file.words and (not cells or (file.words[at].is_switch and len(tags) > 1)):
            found[at] = file.words[at].by_key()
        elif cells and len(tags) > 1 and _are_codes(first) and _are_codes(cells.numbers):
            distinct = np.unique(cells.numbers)
            codes = (distinct.searchsorted(cells.values) + 1) * cells.measured
            labels = ["", *(f"{one:.15g}" for one in distinct)]
            found[at] = Categorical(codes.astype(np.int32), labels)
    file.words |= found
    return [at for at in found if np.ptp(file.words[at].codes)]


def _are_codes(numbers: Floats) -> bool:
    """Tells whether the numbers take few values, and are whole or mostly the same."""
    distinct, counts = np.unique(numbers, return_counts=True)
    plain = not (distinct % 1).any() or counts.max() > 0.8 * len(numbers)
    return bool(plain and len(distinct) <= _MOST_CODES)


def _clash_verdict(
    file: ParsedFile, column: int, pairs: list[tuple[TimeSeries, Ints]]
) -> tuple[bool, bool, bool, int]:
    """Rates how well a column explains readings that share a time, as a key to sort by.

    The key says whether it explains nearly all of them, whether it is worth a question, whether it
    holds text, and how many pairs it tells apart.
    """
    words, is_id = file.words[column], file.layout.roles[column] == "id"
    is_text, told, rare, explained, doubtful = words.has_text, 0, 0, 0, False
    for one, clashing in (pair for pair in pairs if pair[1].size):
        apart, codes = np.count_nonzero(np.diff(words.codes[clashing.T])), words.codes[one.rows]
        by_chance = not is_text and apart < _NEARLY_ALL * clashing.shape[1]
        if apart and not by_chance and _values_recur(codes, one.times, is_text, is_id):
            unusual = codes != np.bincount(codes).argmax()
            told, rare = told + int(apart), rare + unusual.sum()
            explained += unusual[one.sharing_a_time].sum()
            doubtful |= is_text and (not one.tag or _caller_needs(file, one.tag))
    return bool(told and explained >= _NEARLY_ALL * rare), doubtful, is_text, told


def _values_recur(codes: Codes, times: Ints, is_text: bool, is_id: bool) -> bool:
    """Tells whether a column's values come back at other times, as names do and ids do not."""
    moments, at_once = np.unique(times, return_inverse=True, return_counts=True)[1:]
    distinct = len(np.unique(codes))
    occasions = len(np.unique(moments * (int(codes.max()) + 1) + codes))
    if is_text:
        return occasions >= 1.5 * distinct or (len(at_once) == 1 and not is_id)
    return bool(occasions >= 2 * distinct and distinct <= at_once.max())


def _splits_levels(file: ParsedFile, column: int, tags: list[tuple[TimeSeries, str]]) -> bool:
    """Gives a column the series role if readings differ in level by its value. Tells if it did.

    If a tag only jumps or alternates with the column, it warns or raises FileError.
    """
    layout, words, single = file.layout, file.words[column], len(file.layout.columns("value")) == 1
    title, is_tag = layout.titles[column], layout.roles[column] == "value"
    grade = title in names.GRADE and not single
    if (grade and is_tag) or (layout.roles[column] == "id" and len(words.labels) > _MOST_CODES):
        return False  # a model knows of its grades, and an id tells only which row it is
    aside, split, doubts = grade or title in names.ASIDES, set(), []
    may_split = not (aside or words.is_switch or layout.columns("batch"))
    changes = {one: np.diff(words.codes[one.rows], append=-1).nonzero()[0][0] for one in dict(tags)}
    for one, name in tags:
        cells, first = one.columns[name], max(changes[one] - _MOST_ROWS // 2, 0)
        near = np.arange(first, min(first + _MOST_ROWS, len(one.rows)))
        near = near[cells.kinds[one.rows[near]] == NUMBER]
        rows, times = one.rows[near], one.times[near]
        values, codes = cells.values[rows], words.codes[rows]
        turns = may_split and _is_cyclic(codes, times, single and words.has_text)
        alternates = turns and single and np.mean(np.diff(codes) != 0) >= _NEARLY_ALL
        if turns and _has_levels(values, codes):
            split.add(cells.column)
        elif _caller_needs(file, one.tag or name) and (
            alternates or _marks_odd_rows(values, codes, is_tag)
        ):
            problem = "Readings alternate in" if alternates else f"{one.tag or name!r} jumps with"
            doubts.append((question_about(file, column, problem, rows), not (aside or alternates)))
    if split:
        layout.attach(column, "series", split)
    elif doubts:
        _raise_or_warn(file, column, *doubts[0])
    return bool(split)


def _is_cyclic(codes: Codes, times: Ints, in_any_order: bool) -> bool:
    """Tells whether a column cycles through its values, row by row or in short and equal runs."""
    changes, counts = np.flatnonzero(np.diff(codes)), np.unique(codes, return_counts=True)[1]
    if len(changes) < 2 * len(counts) - 1 or not 0 < counts.max(initial=0) <= 0.8 * len(codes):
        return False
    turns = np.diff(changes)
    short = turns.max() == 1 or np.ptp(times) <= _LONGEST_TURN * len(changes)
    mixed = in_any_order and len(changes) >= len(codes) - counts.max()
    return bool(mixed or (short and turns.std() <= turns.mean() / 4))


def _has_levels(values: Floats, codes: Codes) -> bool:
    """Tells whether the values differ far more between the codes than within each code."""
    each = [values[codes == code] for code in np.unique(codes)]
    within = np.abs(np.concatenate(list(map(np.diff, each)))).mean()
    between = np.median(np.abs(np.diff(values))[np.diff(codes) != 0])
    # With no change within a value, the column only names the reading, as a state's text does.
    return bool(0 < _JUMP * within < min(between, np.ptp(list(map(np.median, each)))))


def _marks_odd_rows(values: Floats, codes: Codes, is_tag: bool) -> bool:
    """Tells whether some code marks rows whose `values` jump far from their usual range."""
    counts = np.bincount(codes, minlength=1)
    usual = values[codes == counts.argmax()]
    if not max(3, len(values) / 10) <= len(usual) < len(values):
        return False
    low, high = np.sort(usual)[[len(usual) // 20, -1 - len(usual) // 20]]
    far = (values < 2 * low - high) | (values > 2 * high - low)
    marked = (np.bincount(codes, far) >= _NEARLY_ALL * counts)[codes]
    jumps = np.abs(np.diff(values))[(np.diff(codes) != 0) & (marked[1:] | marked[:-1])]
    # A tag moves others when the plant changes its state. A flag or a sampling point does no more.
    brief = marked.sum() <= 3 or jumps.size > 3
    if is_tag and not (brief and 2 * marked.sum() >= len(values) - len(usual)):
        return False
    return bool(high > low and jumps.size and np.median(jumps) > _JUMP * abs(np.diff(usual)).mean())


def warn_of_unused(file: ParsedFile, all_series: list[TimeSeries]) -> None:
    """Warns of the unused columns that vary, unless their titles say what they are."""
    layout, varying = file.layout, []
    timed = any(has_time_of_day(one, layout) for one in layout.tables if one)
    for at in _undecided_columns(file, "unused"):
        finer = not timed and has_time_of_day(TimeSource("", at), layout)  # than the rows' dates
        kinds = (names.ASIDES, names.GRADE, *([] if finer else [names.ANY_TIME]))
        codes = [file.words[at].codes[one.rows] for one in all_series if at in file.words]
        varies = any(map(np.ptp, codes)) if codes else len(set(layout.body.cells[:, at])) > 1
        if at in layout.grid.unread or (varies and not any(layout.titles[at] in k for k in kinds)):
            varying.append(layout.names[at])
    if varying:
        file.warn(
            f"Not used: {', '.join(map(repr, varying[:20]))}. If one bears on the values, set "
            f"its role with roles. {varying[0]}=unused there says that it does not."
        )


def warn_of_doubtful_tags(file: ParsedFile, columns: Iterable[NumberCells]) -> None:
    """Warns of a wide file's value columns that may be batch numbers, ids or quality flags."""
    layout, values, doubtful = file.layout, file.layout.columns("value"), []
    undecided, stems = set(_undecided_columns(file, "value")), stems_of(layout, values)
    # If the rows name their tags, as in a long file, only one of the columns may be their value.
    by_tag = any(names.TAG.rank(layout.titles[at]) == 0 for at in layout.columns("series"))
    for cells in (one for one in columns if one.column in undecided and len(values) > 1):
        title, fractions = layout.titles[cells.column], layout.body.numbers(cells.column) % 1
        whole = not (fractions.any() or cells.is_category or title in names.GRADE)
        numbers = cells.values[~np.isin(cells.kinds, (BLANK, WORD))] if whole else np.empty(0)
        of_another = len(values) == 2 or split_title(title, stems)[0]
        is_flag = of_another and len(numbers) >= _FEWEST_ROWS and len(np.unique(numbers)) == 2
        if by_tag or is_flag or (whole and title in names.IDENTIFIER) or _are_serials(numbers):
            doubtful.append(layout.names[cells.column])
    if doubtful:
        file.warn(
            f"Read as tags, but perhaps no measurements: {', '.join(map(repr, doubtful[:20]))}. "
            f"Set roles to {doubtful[0]}=batch, id, quality or unused, or to {doubtful[0]}=value."
        )


def _are_serials(numbers: Floats) -> bool:
    """Tells whether numbers count up or change seldom, and never return, as ids and batches do."""
    runs = numbers[np.diff(numbers, prepend=np.nan) != 0]
    if len(numbers) < _FEWEST_ROWS or not 2 < len(runs) == len(np.unique(runs)):
        return False
    return bool(2 * len(runs) <= len(numbers) or abs(np.sign(np.diff(runs)).mean()) > 0.6)
