"""Cuts a history down to what a page can plot, with no spike lost."""

from collections.abc import Mapping, Sequence
from math import isfinite

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files.table import FileResult
from nowlab.messages.screening import ScreeningPlots, TagTrace
from nowlab.messages.sensors import SensorSettings
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.screening.run import Screened
from nowlab_storage.clock import SECOND

CELLS = 150_000  # buckets x tags
FEWEST_BUCKETS, MOST_BUCKETS = 300, 12_000
DETAILED = 20  # the gravest findings, whose ends get finer buckets
AROUND = np.r_[-(2 ** np.arange(8)), 0, 2 ** np.arange(8)]  # rows from such an end
MOST_RESULTS = 10_000


def plots_of(
    settings: SensorSettings,
    times: Floats,
    columns: Mapping[str, Floats],
    lab: Sequence[FileResult],
    found: Screened,
) -> ScreeningPlots:
    """Returns the data for a screening's plots: each tag downsampled, and the lab results."""
    size = -(-len(times) // np.clip(CELLS // (len(found.tags) or 1), FEWEST_BUCKETS, MOST_BUCKETS))
    firsts = _bucket_starts(times, size, found)
    units = {tag_key(tag.name): tag.unit for tag in settings.measured_tags}

    def trace(name: str) -> TagTrace:
        """Returns a tag's plot data: its lowest and highest reading in each bucket of rows.

        The tag's best-fitting delay to the lab results is included, if one was found.
        """
        best, column = found.delays.get(name), np.ascontiguousarray(columns[name])
        return TagTrace(
            name=name,
            unit=units.get(tag_key(name), ""),
            low=_rounded_list(np.fmin.reduceat(column, firsts)),
            high=_rounded_list(np.fmax.reduceat(column, firsts)),
            delay=best.seconds if best else None,
            delayed=_rounded_list(best.readings) if best else [],
        )

    shown = sorted(lab, key=lambda one: one.last)[:: len(lab) // MOST_RESULTS + 1]
    return ScreeningPlots(
        times=times[firsts].tolist(),
        samples_a_bucket=size,
        tags=list(map(trace, found.tags)),
        unit=settings.target_tag.unit if settings.target_tag else "",
        result_times=[one.last / SECOND for one in shown],
        results=[one.value for one in shown],
        paired=found.results.tolist(),
    )


def _bucket_starts(times: Floats, size: int, found: Screened) -> Ints:
    """Returns the first row of each bucket that a plot's readings are downsampled into.

    Buckets have `size` rows, but are smaller where the most serious flaws begin and end.
    """
    ends = times.searchsorted([end for flaw in found.flaws[:DETAILED] for end in flaw.span or ()])
    finer = (ends[:, None] + AROUND).clip(0, len(times) - 1)
    return np.union1d(np.r_[np.arange(0, len(times), size), len(times) - 1], finer)


def _rounded_list(values: Floats) -> list[float | None]:
    """Returns the values as a list, rounded to 7 significant digits, with None if not finite."""
    return [float(f"{one:.7g}") if isfinite(one) else None for one in values.tolist()]
