"""A sensor's gains and its response to steps, as plain SVG."""

from collections.abc import Sequence

from nowlab.messages.gains import GainView, ResponsePoint
from nowlab.reports.svg import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Axis,
    circle,
    grid_and_labels,
    svg_element,
    text,
)

WIDTH, ROW_HEIGHT, NAME_WIDTH = 720, 24, 250
SHOWN_GAINS, LONGEST_NAME = 20, 24
_TIME_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def effects_figure(gains: Sequence[GainView], quantity: str) -> str:
    """Draws as SVG the settled effect of a usual step in each input, with its 90% interval.

    The effect is the gain times the step, since gains in different units share no scale. Only the
    SHOWN_GAINS largest effects are drawn.
    """
    shown = sorted(gains, key=lambda one: -abs(one.gain * one.step))[:SHOWN_GAINS]
    effects = [
        [(one.gain if end is None else end) * one.step for end in (one.lower, one.gain, one.upper)]
        for one in shown
    ]
    x = Axis.around([0.0, *(end for row in effects for end in row)], NAME_WIDTH, WIDTH - RIGHT)
    foot = TOP + ROW_HEIGHT * len(shown)
    marks = []
    for value, label in x.ticks():
        marks.append(f'<path class="grid" d="M{x.at(value)},{TOP}V{foot}"/>')
        marks.append(text(x.at(value), foot + 16, label, "middle"))
    marks.append(f'<path class="ideal" d="M{x.at(0)},{TOP}V{foot}"/>')
    for row, (one, (lower, effect, upper)) in enumerate(zip(shown, effects, strict=True)):
        y = TOP + ROW_HEIGHT * (row + 0.5)
        name = one.tag if len(one.tag) <= LONGEST_NAME else f"{one.tag[: LONGEST_NAME - 1]}…"
        marks.append(text(NAME_WIDTH - 8, y + 4, f"{name} ({one.step:+.3g})", "end"))
        marks.append(f'<path class="line" d="M{x.at(lower)},{y}H{x.at(upper)}"/>')
        marks.append(circle(x.at(effect), y, 4, "" if one.identified else "uncertain"))
    part = f" The largest {len(shown)} of {len(gains)}." if len(shown) < len(gains) else ""
    key = f"Lines are 90% intervals. Amber: not identified.{part}"
    marks.append(text(NAME_WIDTH, TOP - 9, key, "start"))
    marks.append(text((x.start + x.end) / 2, foot + 36, f"Settled change of {quantity}", "middle"))
    return svg_element(WIDTH, foot + BOTTOM, "The effect of a step in each input", marks)


def response_figure(response: Sequence[ResponsePoint], title: str) -> str:
    """Draws a step response as SVG: the estimate with the steps, less the estimate without."""
    height, longest = 300, response[-1].after or 1.0
    unit = next((name for name, size in _TIME_UNITS.items() if longest >= 3 * size), "s")
    times = [point.after / _TIME_UNITS[unit] for point in response]
    changes = [point.value - point.unchanged for point in response]
    if len(response) == 1:  # a model with no dynamics answers at once
        times, changes = [0.0, longest], changes * 2
    x = Axis(0, longest / _TIME_UNITS[unit], LEFT, WIDTH - RIGHT)
    y = Axis.around([0.0, *changes], height - BOTTOM, TOP)
    points = " ".join(f"{x.at(t)},{y.at(c)}" for t, c in zip(times, changes, strict=True))
    grid = grid_and_labels(x, y, x.ticks(), f"Time after the step ({unit})", title)
    marks = [*grid, f'<polyline class="line" points="{points}"/>']
    return svg_element(WIDTH, height, "The response to a step", marks)
