"""A trend as plain SVG, since mail programs and previews run no scripts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from zoneinfo import ZoneInfo

from nowlab.messages.trends import Trend
from nowlab.reports.svg import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Axis,
    circle,
    grid_and_labels,
    svg_element,
    time_ticks,
)

GAP_PERIODS = 5  # a longer pause between estimates breaks the line
_STRIP_HEIGHTS = {"uncertain": 5, "bad": 12}


def trend_figure(
    trend: Trend, zone: ZoneInfo, quantity: str, scale: tuple[float, float] | None = None
) -> str:
    """Draws as SVG the estimates with their interval, reference values and statuses over time."""
    width, height, served = 920, 330, trend.estimates
    x = Axis(trend.start.timestamp(), trend.end.timestamp(), LEFT, width - RIGHT)
    lab = [dot.value for dot in trend.labels]
    y = Axis.around(scale or [*served.lower, *served.upper, *lab], height - BOTTOM, TOP)
    x_pixels = [x.at(time.timestamp()) for time in served.times]

    def points(rows: Iterable[int], *columns: Sequence[float | None]) -> str:
        """Returns SVG "x,y" pixel pairs for the value of each column at each of these rows."""
        return " ".join(
            f"{x_pixels[row]},{y.at(column[row] or 0.0)}" for row in rows for column in columns
        )

    marks = []
    for run in _unbroken_runs(trend):
        outline = f"{points(run, served.upper)} {points(reversed(run), served.lower)}"
        marks.append(f'<polygon class="band" points="{outline}"/>')
        marks.append(f'<polyline class="line" points="{points(run, served.low, served.high)}"/>')
    marks += _status_strip(served.status, x_pixels, y.start)
    radius = 2.4 if len(lab) < 400 else 1.2
    marks += [circle(x.at(dot.time.timestamp()), y.at(dot.value), radius) for dot in trend.labels]
    grid = grid_and_labels(x, y, time_ticks(x, zone), f"Time ({zone.key})", quantity)
    return svg_element(width, height, "Estimates and reference values over time", [*grid, *marks])


def _unbroken_runs(trend: Trend) -> list[list[int]]:
    """Splits the trend's estimates into line segments, and returns the row indices of each.

    A missing estimate, a long pause or a new batch ends a segment.
    """
    times = [time.timestamp() for time in trend.estimates.times]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    longest = GAP_PERIODS * median([gap for gap in gaps if gap > 0] or [0.0])
    batches = trend.estimates.batch or [""] * len(times)
    runs: list[list[int]] = [[]]
    for row, value in enumerate(trend.estimates.low):
        if value is None or (row and (gaps[row - 1] > longest or batches[row] != batches[row - 1])):
            runs.append([])
        if value is not None:
            runs[-1].append(row)
    return [run for run in runs if run]


def _status_strip(statuses: Sequence[str], x_pixels: Sequence[float], base: float) -> Iterator[str]:
    """Yields SVG bars along the time axis where estimates were uncertain or bad.

    `base` is the y pixel of the bars' lower edge.
    """
    in_time = sorted(range(len(statuses)), key=x_pixels.__getitem__)  # not batch by batch
    for status, group in groupby(in_time, statuses.__getitem__):
        if height := _STRIP_HEIGHTS.get(status):
            rows = list(group)
            left, width = x_pixels[rows[0]] - 1, x_pixels[rows[-1]] - x_pixels[rows[0]] + 2
            yield (
                f'<rect class="{status}" x="{left:.1f}" y="{base - height}" '
                f'width="{width:.1f}" height="{height}"/>'
            )
