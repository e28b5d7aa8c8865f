"""The control chart and the bias trend of a sensor's report, as plain SVG."""

from collections.abc import Iterable
from math import inf
from zoneinfo import ZoneInfo

from nowlab.messages.reports import ChartPoint, ControlLimits, LabComparison
from nowlab.messages.trends import Envelope, Trend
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

WIDTH, HEIGHT = 920, 240


def is_outside(point: ChartPoint, limits: ControlLimits | None) -> bool:
    """Returns whether the point's error lies outside the control limits, if there are any."""
    return limits is not None and not limits.lower <= point.error <= limits.upper


def control_chart(found: LabComparison, trend: Trend, zone: ZoneInfo, quantity: str) -> str:
    """Draws as SVG each error over time with the control limits, marking errors outside them."""
    limits, levels = found.limits, [("ideal", 0.0)]
    if limits is not None:
        levels += [("centre", limits.centre), ("limit", limits.lower), ("limit", limits.upper)]
    errors = [one.error for one in found.points]
    if limits is not None:  # a typo must not flatten the rest, so it is drawn at the edge
        reach = 2 * (limits.upper - limits.lower) or inf
        errors = [min(max(one, limits.lower - reach), limits.upper + reach) for one in errors]
    x, y = _axes(trend, [*errors, *(level for _, level in levels)])
    marks = [_horizontal_line(kind, x, y.at(level)) for kind, level in levels]
    radius = 2.4 if len(found.points) < 400 else 1.4
    for point in found.points:
        at = x.at(point.time.timestamp()), y.at(point.error)
        marks.append(circle(*at, 3.2, "bad") if is_outside(point, limits) else circle(*at, radius))
    grid = grid_and_labels(x, y, time_ticks(x, zone), f"Time ({zone.key})", quantity)
    return svg_element(WIDTH, HEIGHT, "Control chart of the errors", [*grid, *marks])


def bias_figure(bias: Envelope, trend: Trend, zone: ZoneInfo, quantity: str) -> str:
    """Draws as SVG the bias, which is the lab's correction to the model, over time."""
    x, y = _axes(trend, [*bias.low, *bias.high, 0.0])
    in_time = sorted(range(len(bias.times)), key=bias.times.__getitem__)  # not batch by batch
    points = " ".join(
        f"{x.at(bias.times[row].timestamp())},{y.at(value)}"
        for row in in_time
        for value in (bias.low[row], bias.high[row])
        if value is not None
    )
    marks = [_horizontal_line("ideal", x, y.at(0)), f'<polyline class="line" points="{points}"/>']
    grid = grid_and_labels(x, y, time_ticks(x, zone), f"Time ({zone.key})", quantity)
    return svg_element(WIDTH, HEIGHT, "The bias over time", [*grid, *marks])


def _axes(trend: Trend, values: Iterable[float | None]) -> tuple[Axis, Axis]:
    """Returns an x axis over the trend's time range, and a y axis that covers the values."""
    x = Axis(trend.start.timestamp(), trend.end.timestamp(), LEFT, WIDTH - RIGHT)
    return x, Axis.around(values, HEIGHT - BOTTOM, TOP)


def _horizontal_line(kind: str, x: Axis, pixel: float) -> str:
    """Returns an SVG horizontal line across the plot at height `pixel`, with CSS class `kind`."""
    return f'<path class="{kind}" d="M{x.start},{pixel}H{x.end}"/>'
