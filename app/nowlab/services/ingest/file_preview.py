"""Outlines what a history file has, so that a person can pick a target and inputs."""

from pathlib import Path

import numpy as np

from nowlab.conversion.times import CLOCK_SLACK, OLDEST
from nowlab.files.table import (
    COLUMN_OPTIONS,
    NO_TIME,
    FileResult,
    ReadOptions,
    Table,
    WantedCategories,
)
from nowlab.messages.previews import (
    FileCategory,
    FileColumn,
    FileOutline,
    FileSpectrum,
    OutlineQuery,
)
from nowlab.services.ingest.file_grades import why_no_grade
from nowlab.services.ingest.file_pairs import about_lab_file, options_for_pair
from nowlab.services.ingest.file_selection import options_for, read_plant_file, require_samples
from nowlab.services.ingest.lab_copies import TELLING_VALUES, Steps, column_steps, find_copies
from nowlab_storage.clock import now, to_datetime

COMPARED_COLUMNS = 30  # so many possible lab columns are looked for in the history


def outline_files(path: Path, lab: Path | None, query: OutlineQuery) -> FileOutline:
    """Describes the columns of a history file, and of its lab file if it has one."""
    if lab is None:
        options = options_for(path, query) if query.role else query
        table = _read_for_preview(path, options, samples=query.role != "lab")
        return _describe_table(table, options, _possible_lab_columns(table))
    options, lab_options = options_for_pair(path, lab, query, query.lab_reading)
    table = _read_for_preview(path, options, samples=True)
    with about_lab_file():
        lab_table = _read_for_preview(lab, lab_options, samples=False)
    labs = _lab_columns(lab_table, table)
    outline = _describe_table(table, options, labs)
    return outline.model_copy(update={"lab": _describe_table(lab_table, lab_options, {})})


def _read_for_preview(path: Path, options: ReadOptions, samples: bool) -> Table:
    """Reads a file into a table for a preview.

    With `samples`, text columns may become categories, and a file without times is refused.
    """
    table = read_plant_file(path, options, categories=WantedCategories(search=samples))
    if samples and not table.dated:
        require_samples(table, table.columns)
    return table


def _possible_lab_columns(table: Table) -> dict[str, Steps]:
    """Returns the columns that could be the lab's, since they change far less often than others."""
    later = set[str]().union(*(channels[1:] for channels in table.spectra.values()))
    names = [name for name in table.numeric_columns if name not in later]
    changes = {name: len(column_steps(table, name).times) for name in names}
    most = max(changes.values(), default=0)
    slow = [name for name, count in changes.items() if TELLING_VALUES <= count <= most / 2]
    return {name: column_steps(table, name) for name in slow[-COMPARED_COLUMNS:]}


def _lab_columns(lab: Table, history: Table) -> dict[str, Steps]:
    """Returns the lab file's first COMPARED_COLUMNS columns as series of value changes, by name.

    Undated results are dated at their batches' ends in `history`.
    """
    if not lab.dated and lab.batches is not None and history.batches is not None:
        ends = dict(zip(history.batches, history.times.tolist(), strict=True))
        times = np.array([ends.get(batch, NO_TIME) for batch in lab.batches], np.int64)
        order = np.argsort(times)
        lab = Table(times[order], lab.columns, lab.values[order])
    return {name: column_steps(lab, name) for name in lab.columns[:COMPARED_COLUMNS]}


def _describe_table(table: Table, options: ReadOptions, labs: dict[str, Steps]) -> FileOutline:
    """Describes a table's columns and time range. `labs` are the columns that may be the target."""
    copies = find_copies(table, table.numeric_columns, labs)
    times = table.times[(table.times >= OLDEST) & (table.times <= now() + CLOCK_SLACK)]
    channels = set[str]().union(*table.spectra.values())
    return FileOutline(
        rows=len(table.times),
        first_time=to_datetime(int(times[0])) if len(times) else None,
        last_time=to_datetime(int(times[-1])) if len(times) else None,
        columns=[
            _describe_column(table, at, copies.get(name, {}))
            for at, name in enumerate(table.numeric_columns)
            if name not in channels
        ],
        spectra=[_describe_spectrum(table, name) for name in table.spectra],
        categories=[_describe_category(table, name, labs) for name in table.categories],
        roles=dict(table.roles),
        understood=list(table.understood),
        left_out=dict(table.left_out),
        options={name: getattr(options, name) for name in COLUMN_OPTIONS},
        zone_question=table.zone_question,
    )


def _describe_category(table: Table, name: str, labs: dict[str, Steps]) -> FileCategory:
    """Describes a category's values, with the first reason to doubt that it is a grade.

    The target is not chosen yet, so the category is judged against each candidate in `labs`.
    """
    cells, texts = table.own_clock[name].values[:, 0], table.categories[name]
    codes, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    each = [list(map(FileResult, one.times.tolist(), one.values.tolist())) for one in labs.values()]
    doubts = (why_no_grade(table, name, lab) for lab in each or [[]])
    return FileCategory(
        name=name,
        count=int(counts.sum()),
        values=[texts.get(code, f"{code:.15g}") for code in codes[np.argsort(-counts)].tolist()],
        doubt=next(filter(None, doubts), None),
    )


def _describe_spectrum(table: Table, name: str) -> FileSpectrum:
    """Describes a spectrum: its number of scans and channels, and its first and last column."""
    channels = table.spectra[name]
    middle = table.values[:, table.columns.index(channels[len(channels) // 2])]
    count = int(np.isfinite(middle).sum())
    return FileSpectrum(
        name=name, count=count, channels=len(channels), ends=(channels[0], channels[-1])
    )


def _describe_column(table: Table, at: int, copies: dict[str, str]) -> FileColumn:
    """Describes the numeric column at index `at`: its unit, count of numbers and range."""
    name = table.columns[at]
    own = table.own_clock.get(name)
    cells = table.values[:, at] if own is None else own.values[:, 0]
    good = cells[np.isfinite(cells)]
    return FileColumn(
        name=name,
        unit=table.units.get(name, ""),
        count=len(good),
        low=float(good.min()) if len(good) else None,
        high=float(good.max()) if len(good) else None,
        copies=copies,
    )
