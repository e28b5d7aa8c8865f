"""The parity plot of a backtest's report, as plain SVG."""

from collections.abc import Sequence

from nowlab.messages.backtests import ParityPoint
from nowlab.reports.svg import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Axis,
    circle,
    grid_and_labels,
    svg_element,
)


def parity_figure(
    pairs: Sequence[ParityPoint], values: tuple[float, float], reference: str, estimate: str
) -> str:
    """Draws estimates against reference values as SVG, on a scale that spans `values`."""
    size = 400
    x, y = Axis.around(values, LEFT, size - RIGHT), Axis.around(values, size - BOTTOM, TOP)
    diagonal = f'<path class="ideal" d="M{x.start},{y.start}L{x.end},{y.end}"/>'
    dots = [circle(x.at(pair.reference), y.at(pair.estimate), 2.2) for pair in pairs]
    grid = grid_and_labels(x, y, x.ticks(), reference, estimate)
    return svg_element(size, size, "Estimates against reference values", [*grid, diagonal, *dots])
