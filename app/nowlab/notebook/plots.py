"""Plots that a notebook shows by itself. They are the reports' SVG, so they need no library."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from nowlab.backtest.findings import BUCKETS, batch_rows, estimate_envelope
from nowlab.backtest.play import EstimateSeries
from nowlab.errors import ConflictError
from nowlab.messages.gains import GainList, WhatIf
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.trends import LabDot, Trend
from nowlab.reports.gain_figures import effects_figure, response_figure
from nowlab.reports.markup import with_unit
from nowlab.reports.svg import standalone
from nowlab.reports.trend_figure import trend_figure
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.monitoring.downsampling import bucket_width
from nowlab_storage.clock import SECOND, to_datetime


@dataclass(frozen=True)
class Plot:
    """An SVG plot, which a notebook shows when it is a cell's last value."""

    svg: str = field(repr=False)

    @staticmethod
    def of(figure: str) -> "Plot":
        """Makes a Plot from a report's figure, which becomes a standalone SVG document."""
        return Plot(standalone(figure))

    def save(self, path: str | Path) -> None:
        """Writes the plot as an SVG file."""
        Path(path).write_text(self.svg, "utf-8")

    def as_image(self) -> str:
        """Returns the plot as an HTML `<img>`, since some notebooks strip inline SVG."""
        content = base64.b64encode(self.svg.encode()).decode()
        return f'<img alt="Plot" style="max-width:100%" src="data:image/svg+xml;base64,{content}">'

    def _repr_svg_(self) -> str:
        return self.svg


def quantity(settings: SensorSettings) -> str:
    """Returns the target's name with its unit, for an axis."""
    target = settings.target_tag
    return with_unit(target.name, target.unit) if target else "Estimate"


def trend_plot(settings: SensorSettings, load: FileData, answers: pl.DataFrame) -> Plot:
    """Plots the estimates and the lab's results over time. `answers` are for `load.rows`."""
    if answers["value"].is_null().all():
        raise ConflictError("No row got an estimate, so there is nothing to plot.")
    times = load.table.times[load.rows]
    start, end = int(times[0]), max(int(times[-1]), int(times[0]) + SECOND)
    value, lower, upper, off_spec = answers["value", "lower", "upper", "off_spec"].to_numpy().T
    series = EstimateSeries(times, value, lower, upper, off_spec, answers["status"].to_numpy(), {})
    width = bucket_width(start, end, BUCKETS)
    batches = batch_rows(load, len(times), settings.batch is not None)
    trend = Trend(
        start=to_datetime(start),
        end=to_datetime(end),
        bucket=width / SECOND,
        estimates=estimate_envelope(series, width, batches),
        labels=[
            LabDot(time=to_datetime(one.drawn), value=one.value)
            for one in load.lab
            if start <= one.drawn <= end
        ],
    )
    return Plot.of(trend_figure(trend, ZoneInfo(settings.timezone), quantity(settings)))


def gains_plot(settings: SensorSettings, gains: GainList) -> Plot:
    """Plots each input's effect on the estimate: its gain times a typical step of that input."""
    # A category's value is no input by its own name, and it moves from 0 to 1 or not at all.
    whole = [
        one if settings.input_tag(one.tag) else one.model_copy(update={"step": 1.0})
        for one in gains.gains
    ]
    return Plot.of(effects_figure(whole, quantity(settings)))


def response_plot(settings: SensorSettings, changes: Mapping[str, float], found: WhatIf) -> Plot:
    """Plots the estimate's response over time to the steps in `changes`, as a what-if found it."""
    if not found.response:
        raise ConflictError(f"The last sample has no estimate. {found.reasons[0].message}")
    steps = ", ".join(f"{tag} {step:+g}" for tag, step in changes.items())
    title = f"Change of {quantity(settings)} after {steps}"
    return Plot.of(response_figure(found.response, title))
