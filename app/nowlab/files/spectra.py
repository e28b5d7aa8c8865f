"""Finds the spectra among a table's columns, and matches them with those of a sensor."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import count, groupby

import numpy as np

from nowlab.conversion.tag_names import numbered_channels, tag_key
from nowlab.files.table import FileError, Table
from nowlab.limits import MAX_CHANNELS, MIN_CHANNELS
from nowlab_models.core.arrays import Floats

SHORTEST_RUN = 40  # columns; fewer may well be the trays of a column, each with its own delay
EXAMINED_ROWS = 200
LEAST_CORRELATION = 0.5  # of neighbours; it is far from 1 where lines stand in much noise
MOST_ROUGHNESS = 0.5  # neighbours' squared differences, over those of distant channels
FEWEST_ROWS = 5  # with fewer, only the shape of the scans can tell
_NUMBERED = re.compile(r"(.*?)([0-9]+(?:[.,][0-9]+)?)(\D*|\D*(?:cm-1|cm\^-1|1/cm)\W?)")


def with_spectra(table: Table, had_lists: bool) -> Table:
    """Returns the table with its spectra listed, and a sentence on each.

    Unless the file `had_lists`, `Tray[0]`, `Tray[1]` and so on may be a controller's array of tags.
    """
    found: dict[str, tuple[str, ...]] = {}
    said, warnings = [], []
    taken = set(map(tag_key, table.columns))
    for stem, places in _numbered_column_runs(table):
        channels = tuple(table.columns[at] for at in places)
        counted = channels == numbered_channels(stem.removesuffix("["), len(channels))
        listed = counted and had_lists
        if not listed and not (len(places) >= SHORTEST_RUN and _is_smooth(table.values, places)):
            continue
        what = f"The {len(channels)} columns from {channels[0]!r} to {channels[-1]!r}"
        if len(channels) > MAX_CHANNELS:
            warnings.append(f"{what} look like a spectrum, which may have {MAX_CHANNELS} at most.")
            continue
        name = stem.removesuffix("[") if counted else _unused_name(stem, taken)
        found[name] = channels
        taken.add(tag_key(name))
        what = f"The lists of {len(channels)} numbers" if listed else what
        said.append(f"{what} are one spectrum, {name!r}.")
    return replace(
        table,
        spectra=found,
        understood=(*table.understood, *said, *warnings),
        warnings=(*table.warnings, *warnings),
    )


def named_as(table: Table, wanted: Mapping[str, Sequence[str]]) -> Table:
    """Gives spectra the channel names in `wanted`, where either side only numbers its channels.

    `wanted` has those names by spectrum. Raises FileError if the numbers of channels differ.
    """
    names: dict[str, str] = {}
    columns, spectra = set(map(tag_key, table.columns)), dict(table.spectra)
    for name, channels in wanted.items():
        counted = tuple(channels) == numbered_channels(name, len(channels))
        if not counted and not columns.isdisjoint(map(tag_key, channels)):
            continue
        own = [one for one in spectra if tag_key(one) == tag_key(name)]
        if not own and counted and len(wanted) == 1:
            own = [one for one in spectra if len(spectra[one]) == len(channels)] or list(spectra)
        if len(own) != 1:
            continue
        theirs = spectra[own[0]]
        if not counted and theirs != numbered_channels(own[0], len(theirs)):
            continue  # they are other wavelengths
        if len(theirs) != len(channels):
            raise FileError(
                f"The file's scans have {len(theirs)} channels, and {name!r} has {len(channels)}."
            )
        names |= zip(spectra.pop(own[0]), channels, strict=True)
        spectra[name] = tuple(channels)
    return replace(
        table,
        columns=tuple(names.get(one, one) for one in table.columns),
        spectra=spectra,
        not_samples={names.get(one, one): why for one, why in table.not_samples.items()},
    )


def _numbered_column_runs(table: Table) -> Iterator[tuple[str, list[int]]]:
    """Yields the common prefix and positions of adjacent columns with rising or falling numbers."""
    matches = [_NUMBERED.fullmatch(name) for name in table.numeric_columns]
    for around, group in groupby(enumerate(matches), lambda one: one[1] and one[1].group(1, 3)):
        pairs = [(at, float(match[2].replace(",", "."))) for at, match in group if match]
        if around is None or len(pairs) < MIN_CHANNELS:
            continue
        places, numbers = zip(*pairs, strict=True)
        steps = np.sign(np.diff(numbers))
        for run in np.split(places, np.flatnonzero(steps != np.sign(steps.sum())) + 1):
            if len(run) >= MIN_CHANNELS:
                yield around[0], run.tolist()


def _is_smooth(values: Floats, places: list[int]) -> bool:
    """Tells whether neighbouring columns move together and are alike, as a spectrum's are."""
    rows = np.flatnonzero(np.isfinite(values[:, places[len(places) // 2]]))
    scans = values[rows[:: len(rows) // EXAMINED_ROWS + 1]][:, places].clip(-1e30, 1e30)
    scans = scans[:, np.isfinite(scans).any(axis=0)]
    if scans.shape[1] < MIN_CHANNELS:
        return False
    usual = np.nanmedian(scans, axis=0)
    reach = 3 * np.nanmedian(abs(scans - usual), axis=0)  # lest spikes and error codes decide
    moves = np.nan_to_num((scans - usual).clip(-reach, reach))
    together = np.vdot(moves[:, 1:], moves[:, :-1]) > LEAST_CORRELATION * np.vdot(moves, moves)
    scans, far = usual + moves, len(usual) // 8
    near, apart = (np.mean((scans[:, step:] - scans[:, :-step]) ** 2) for step in (1, far))
    return bool((together or len(scans) < FEWEST_ROWS) and near < MOST_ROUGHNESS * apart)


def _unused_name(stem: str, taken: Set[str]) -> str:
    """Returns an unused name for a spectrum: its columns' common prefix, or else "spectrum"."""
    word = stem.strip(" _-.:/[(")
    numbered = (f"spectrum {number}" for number in count(2))
    first = [word] * (len(word) > 2) + ["spectrum"]
    return next(name for names in (first, numbered) for name in names if tag_key(name) not in taken)
