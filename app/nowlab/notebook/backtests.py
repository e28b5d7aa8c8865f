"""Backtests a frame as `nowlab backtest` does a file, and presents what it found."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from nowlab.backtest.case import read_case
from nowlab.backtest.faults import FaultSummary, backtest_faults
from nowlab.backtest.figures import parity_figure
from nowlab.backtest.findings import findings_of
from nowlab.backtest.report import render_report
from nowlab.backtest.run import run_backtest
from nowlab.backtest.tables import study_tables
from nowlab.conversion.frames import Frame, as_polars
from nowlab.errors import InvalidError
from nowlab.messages.backtests import Findings, Summary
from nowlab.messages.studies import Studies
from nowlab.notebook.fitting import read_source
from nowlab.notebook.keywords import Keywords
from nowlab.notebook.outputs import by_row, in_own_zone, instants, like
from nowlab.notebook.plots import Plot, quantity
from nowlab.reports.markup import bullets, number, paragraph, table
from nowlab.reports.trend_figure import trend_figure
from nowlab.services.ingest.file_selection import FileData


@dataclass(frozen=True, repr=False, eq=False)
class BacktestResult:
    """What a backtest of a frame found: its findings, estimates and scores."""

    findings: Findings
    estimates: Frame  # for each row from the start on
    scores: Frame  # the sensor's errors, and then each baseline's

    @property
    def summary(self) -> Summary:
        """Returns the figures that `nowlab backtest --json` prints, such as `rmse`."""
        return self.findings.summary

    def plot_trend(self) -> Plot:
        """Plots the backtest's estimates and the lab results over time."""
        found, settings = self.findings, self.findings.settings
        zone = ZoneInfo(settings.timezone)
        return Plot.of(trend_figure(found.trend, zone, quantity(settings), found.scale))

    def plot_parity(self) -> Plot:
        """Plots the estimates against the lab results, or against `truth` if that was given."""
        found = self.findings
        reference = found.reference or quantity(found.settings)
        return Plot.of(parity_figure(found.pairs, found.scale, reference, "Estimate"))

    def save_report(self, path: str | Path) -> None:
        """Writes the backtest's HTML report to `path`, as `nowlab backtest --report` does."""
        Path(path).write_text(render_report(self.findings, "A frame"), "utf-8")

    def __repr__(self) -> str:
        return "\n".join([repr(self.summary), *self.findings.notes])

    def _repr_html_(self) -> str:
        """Returns the summary, errors, trend plot, studies and notes as HTML for a notebook."""
        rows = [(name, *map(number, errors)) for name, *errors in _errors(self.summary)]
        parts = [*map(paragraph, repr(self.summary).splitlines())]
        parts += [table(["", "RMSE", "MAE", "R²"], rows), self.plot_trend().as_image()]
        parts += [one.as_html() for one in study_tables(self.summary)]
        return "".join([*parts, bullets(self.findings.notes)])


@dataclass(frozen=True, repr=False, eq=False)
class FaultBacktestResult:
    """What a backtest of a fault classifier found: its summary, diagnoses and scores."""

    summary: FaultSummary
    estimates: Frame  # time, fault and status of each sample from the start on
    scores: Frame  # for each class

    def __repr__(self) -> str:
        return repr(self.summary)


def backtest(
    keywords: Keywords,
    given: Frame,
    results: pl.DataFrame | None,
    source: pl.DataFrame | None,
    start: datetime | None,
    truth: str | None,
    studies: Studies,
) -> tuple[FileData, BacktestResult]:
    """Backtests a regression method on a frame. Returns the data as read, and the result."""
    frame = as_polars(given)
    options = keywords.case_options(results, start=start, truth=truth, studies=studies)
    case = read_case(frame, options, keywords.read_options(frame), transferred=source is not None)
    labeled = None
    if source is not None:
        labeled = read_source(keywords.with_settings(case.settings({})), source)
    done = run_backtest(case, source=labeled)
    trace = done.trace
    numbers = {"value": trace.values, "lower": trace.lower, "upper": trace.upper}
    columns = {"time": instants(trace.times), **numbers, "status": trace.statuses.tolist()}
    answers = pl.DataFrame(columns | {"off_spec": trace.off_spec}, nan_to_null=True)
    estimates = by_row(given, frame, done.case.load, answers, case.timezone, case.start)
    kinds = {"model": str, "rmse": float, "mae": float, "r2": float}
    scores = pl.DataFrame(_errors(done.scores.summary), kinds, orient="row")
    return case.load, BacktestResult(findings_of(done), estimates, like(given, scores))


def backtest_classifier(
    keywords: Keywords, given: Frame, start: datetime | None, truth: str | None
) -> FaultBacktestResult:
    """Backtests a fault classifier on a frame, and returns its diagnoses and scores by class."""
    if not keywords.column:
        raise InvalidError("A backtest needs the column of classes. Name it as target.", "target")
    frame = as_polars(given)
    options = keywords.case_options(start=start, truth=truth)
    reading = keywords.read_options(frame)
    summary, rows = backtest_faults(frame, options, reading, {}, lambda done, total: None)
    answers = pl.DataFrame(rows, ["time", "fault", "status"], orient="row")
    answers = in_own_zone(answers, frame, reading.timezone or "UTC")
    scores = pl.DataFrame([{"fault": name, **dict(one)} for name, one in summary.classes.items()])
    return FaultBacktestResult(summary, like(given, answers), like(given, scores))


def _errors(summary: Summary) -> list[tuple[str, float, float, float | None]]:
    """Returns (name, RMSE, MAE, R²) of the sensor, and then of each baseline."""
    scored = {summary.method: summary, **summary.baselines}
    return [(name, one.rmse, one.mae, one.r2) for name, one in scored.items()]
