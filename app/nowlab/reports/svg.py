"""Axes, ticks and shapes for inline SVG plots, styled by `figures.css`.

matplotlib draws the same two plots in about 60 fewer lines, but it adds 81 MB to an install and
takes 1 s to import, and its SVG makes a year's report 374 kB instead of 138 kB.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape
from zoneinfo import ZoneInfo

from nowlab.reports.markup import FIGURE_STYLE

LEFT, RIGHT, TOP, BOTTOM = 64, 16, 24, 44  # margins, in pixels
NARROWEST = 640  # a wider plot scrolls on a phone, where its text would get too small
_TIME_STEPS = [1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600]
_TIME_STEPS += [days * 86400 for days in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 1820)]

Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    """A linear scale from data values (`low` to `high`) to pixels (`start` to `end`)."""

    low: float
    high: float
    start: float  # in pixels
    end: float

    @staticmethod
    def around(values: Iterable[float | None], start: float, end: float) -> "Axis":
        """Returns an axis that covers the values with a margin of 5%."""
        known = [value for value in values if value is not None]
        low, high = min(known), max(known)
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 1.0
        return Axis(low - margin, high + margin, start, end)

    def at(self, value: float) -> float:
        """Returns the value's pixel position, clamped to the ends of the axis."""
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[Tick]:
        """Returns about seven ticks, at multiples of 1, 2 or 5 times a power of ten."""
        rough = (self.high - self.low) / 7
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(count * step, f"{count * step:.10g}") for count in counts]


def time_ticks(x: Axis, zone: ZoneInfo) -> list[Tick]:
    """Returns ticks at round local times, for an axis in seconds since 1970."""
    step = next((one for one in _TIME_STEPS if (x.high - x.low) / one <= 7), _TIME_STEPS[-1])
    layout = "%Y-%m-%d" if step >= 86400 else "%m-%d %H:%M" if step >= 60 else "%H:%M:%S"
    offset = datetime.fromtimestamp(x.low, zone).utcoffset()
    shift = offset.total_seconds() if offset else 0.0
    counts = range(math.ceil((x.low + shift) / step), math.floor((x.high + shift) / step) + 1)
    times = [count * step - shift for count in counts]
    # Noon names the day rightly also after the clocks have changed.
    noon = 43200 if step >= 86400 else 0
    return [(time, datetime.fromtimestamp(time + noon, zone).strftime(layout)) for time in times]


def grid_and_labels(
    x: Axis, y: Axis, x_ticks: Sequence[Tick], x_title: str, y_title: str
) -> Iterator[str]:
    """Yields the SVG of a plot's grid lines, tick labels and axis titles."""
    for value, label in y.ticks():
        yield f'<path class="grid" d="M{x.start},{y.at(value)}H{x.end}"/>'
        yield text(x.start - 6, y.at(value) + 4, label, "end")
    for value, label in x_ticks:
        yield f'<path class="grid" d="M{x.at(value)},{y.start}V{y.end}"/>'
        near_edge = x.at(value) > x.end - 3 * len(label) + RIGHT
        yield text(x.at(value), y.start + 16, label, "end" if near_edge else "middle")
    yield text((x.start + x.end) / 2, y.start + 36, x_title, "middle")
    yield text(x.start, y.end - 9, y_title, "start")


def text(x: float, y: float, words: str, anchor: str) -> str:
    """Returns an SVG text element at (x, y). `anchor` is "start", "middle" or "end"."""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def circle(x: float, y: float, radius: float, kind: str = "") -> str:
    """Returns an SVG circle element, with the CSS class `kind` if one is given."""
    styled = f' class="{kind}"' if kind else ""
    return f'<circle{styled} cx="{x}" cy="{y}" r="{radius}"/>'


def svg_element(width: int, height: int, title: str, parts: Iterable[str]) -> str:
    """Wraps SVG parts in an `<svg>` element inside a scrolling `<div>`, for an HTML page."""
    opening = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">'
    frame = "scrolls wide" if width > NARROWEST else "scrolls"
    return f'<div class="{frame}">{opening}{"".join(parts)}</svg></div>'


def standalone(element: str) -> str:
    """Converts the HTML from `svg_element` into a standalone SVG image with its own styles.

    The styles are scoped, so they affect nothing around the image.
    """
    found = re.fullmatch(
        r'<div[^>]*><svg (viewBox="0 0 (\d+) (\d+)"[^>]*)>(.*)</div>', element, re.S
    )
    assert found is not None
    attributes, width, height, content = found.groups()
    style = re.sub(r"(?m)^(?=\S.* {$)", ".nowlab-figure ", FIGURE_STYLE)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="nowlab-figure" width="{width}" '
        f'height="{height}" font-family="sans-serif" {attributes}><style>{style}</style>'
        f'<rect width="100%" height="100%" fill="#fff"/>{content}'
    )
