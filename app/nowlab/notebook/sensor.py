"""The class that a notebook uses. It only converts frames and hands the work on."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy, deepcopy
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

import polars as pl

from nowlab.client import Client
from nowlab.client.bodies import Batch, label_items
from nowlab.client.transport import key_from_environment
from nowlab.conversion.frames import Frame, as_pandas, as_polars, is_pandas
from nowlab.conversion.times import local_text
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.base import parse_item
from nowlab.messages.files import ImportOptions
from nowlab.messages.gains import GainList, ModelChoice, WhatIf, WhatIfRequest
from nowlab.messages.models import TimeRange
from nowlab.messages.samples import Addressed
from nowlab.messages.screening import Remedy, ScreeningFinding
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.studies import NO_STUDIES, Studies
from nowlab.notebook import backtests, deployment, fitting, playing, plots, screenings
from nowlab.notebook.backtests import BacktestResult, FaultBacktestResult
from nowlab.notebook.guards import guarded, warn
from nowlab.notebook.keywords import Keywords
from nowlab.notebook.outputs import by_row, in_own_zone, on_index
from nowlab.notebook.plots import Plot
from nowlab.notebook.screenings import ScreeningResult
from nowlab.notebook.state import NAME, Fitted
from nowlab.services.control.gains import get_gains
from nowlab.services.control.what_if import what_if
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.training.catalog import list_serving

SHOWN_INPUTS = 12


class SoftSensor:
    """Estimates a lab value from process tags, on pandas or Polars frames, as the service would.

    `target` is the column of lab results, each on the row of the time when it was drawn. For a
    method that classifies, it is the column of fault classes. It and all further keywords are a
    sensor's settings, such as `lab_delay="2h"`, `inputs=[...]` and `method="linear"`.

    A frame is read as a file is. `reading` takes the options for that, and `lab_reading` those of a
    separate lab frame. `exclude` lists periods to keep out, as (start, end) or (start, end, tag).

    An input such as `{"name": "t90", "sensor": "t90"}` is the estimate of a second sensor, whose
    lab results are that column. `upstream` may give its settings, by its name.

    >>> from nowlab.demo.history import simulated_history
    >>> plant = simulated_history(days=3).drop("truth")
    >>> history, later = plant[:-3], plant[-3:]
    >>> sensor = SoftSensor(target="lab", lab_delay="2h", method="linear").fit(history)
    >>> estimates = sensor.predict(later)
    >>> estimates.columns[:5]
    ['time', 'value', 'lower', 'upper', 'status']
    >>> estimates["value"].is_between(estimates["lower"], estimates["upper"]).to_list()
    [True, True, True]
    """

    def __init__(
        self,
        target: str | int | Mapping[str, Any] | None = None,
        *,
        reading: Mapping[str, Any] | None = None,
        lab_reading: Mapping[str, Any] | None = None,
        exclude: Iterable[Mapping[str, Any] | Sequence[Any]] = (),
        upstream: Mapping[str, Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> None:
        with guarded():
            given = {"target": target, **settings}
            self._given = Keywords.of(given, reading, lab_reading, exclude, upstream or {})
        self._fitted: Fitted | None = None
        self._pandas = False  # the kind of frame that it was fitted on

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the settings that were given, or after `fit` all settings.

        They are in the form that `nowlab sensors set` takes.
        """
        return deepcopy(self._keywords.settings)

    @property
    def notes(self) -> list[str]:
        """Returns what `fit` found in the data, such as a column that it left out."""
        with guarded():
            return list(self._state.notes)

    @property
    def roles(self) -> dict[str, str]:
        """Returns the role that `fit` gave each column, such as time or batch.

        `reading={"roles": "Lot=batch"}` sets a column's role.
        """
        with guarded():
            return dict(self._state.roles)

    def fit(
        self,
        history: Frame,
        results: Frame | None = None,
        *,
        source: Frame | None = None,
        faults: Batch = (),
    ) -> Self:
        """Trains the sensor on a history in place of any earlier fit, and returns the sensor.

        `results` is a separate frame of lab results, `source` a labeled history to transfer from,
        and `faults` are fault labels with `time`, `fault` and perhaps `end`.
        """
        with guarded():
            frames = as_polars(history), _optional(results), _optional(source)
            self._fitted = fitting.fit(self._given, *frames, list(label_items(faults)))
        self._pandas = is_pandas(history)
        return self

    def predict(self, later: Frame, results: Frame | None = None) -> Frame:
        """Returns what a live sensor would have answered to each row. The sensor stays as it is.

        Lab results in `later` or in `results` act from when they would have arrived, never sooner.
        Rows that are not after the history are at best `uncertain`, with the reason `in_sample`.
        """
        with guarded():
            frame, state = as_polars(later), self._state
            zone, time_column = state.view.timezone, state.keywords.time_column
            if frame.is_empty():
                answers = in_own_zone(playing.no_answers(state), frame, zone, time_column)
                return on_index(later, answers, slice(0))
            return by_row(later, frame, *self._predict(frame, results), zone)

    def update(
        self, later: Frame | None = None, results: Frame | None = None, *, faults: Batch = ()
    ) -> Self:
        """Adds new samples, lab results or fault labels, learns from them, and returns the sensor.

        Giving the same data again changes nothing.
        """
        with guarded():
            frames = _filled(later), _filled(results)
            self._fitted = playing.update(self._state, *frames, list(label_items(faults)))
        return self

    def screen(self, frame: Frame, results: Frame | None = None) -> ScreeningResult:
        """Returns the flaws in a history, each with a remedy, for a sensor with these settings."""
        with guarded():
            if self._given.classifies:
                raise ConflictError("This sensor only diagnoses, and faults are what it learns.")
            return screenings.screen(self._keywords, frame, _optional(results))

    def remedied(self, findings: ScreeningResult | Iterable[ScreeningFinding]) -> "SoftSensor":
        """Returns a new, unfitted sensor whose settings have these findings' remedies applied."""
        chosen = findings.findings if isinstance(findings, ScreeningResult) else findings
        mended = copy(self)
        with guarded():
            remedy = Remedy.joined(one.remedy for one in chosen)
            mended._given, mended._fitted = screenings.remedied(self._given, remedy), None
        return mended

    def backtest(
        self,
        frame: Frame,
        results: Frame | None = None,
        *,
        start: datetime | str | None = None,
        truth: str | int | None = None,
        source: Frame | None = None,
        select: int | None = None,
        force: Iterable[str] | str = (),
        forbid: Iterable[str] | str = (),
        lab_rates: bool = False,
    ) -> BacktestResult | FaultBacktestResult:
        """Replays a history to a new sensor with these settings, and scores it from `start` on.

        `truth` is a column to score against in place of the lab results. It is never an input.
        `select` chooses at most so many inputs, with those in `force` and none in `forbid`.
        `lab_rates` also gives the error with a half, a quarter and an eighth of the results.
        """
        keywords, column = self._keywords, None if truth is None else str(truth)
        with guarded():
            first = parse_item(TimeRange, {"start": start}).start
            wishes = {"force": _names(force), "forbid": _names(forbid)}
            studies = parse_item(Studies, {"select": select, "lab_rates": lab_rates, **wishes})
            if not keywords.classifies:
                frames = _optional(results), _optional(source)
                load, found = backtests.backtest(keywords, frame, *frames, first, column, studies)
                self._warn_of_no_delay(load)
                return found
            if results is not None or source is not None:
                raise InvalidError("A classifier takes neither results nor a source.")
            if studies != NO_STUDIES:
                raise InvalidError("A classifier has no shortlist and no lab rates.")
            return backtests.backtest_classifier(keywords, frame, first, column)

    def serving(self) -> Frame:
        """Returns a frame of the serving models, with their error and number of training rows.

        `mix` shows the member models that a combined model is made of.
        """
        with guarded(), self._state.shared() as sensor:
            return self._own_kind(list_serving(sensor.context, NAME, None).to_polars())

    def gains(self) -> Frame:
        """Returns each input's steady-state gain with its 90% interval, and delays in seconds."""
        with guarded():
            return self._own_kind(self._gains().to_polars())

    def what_if(self, changes: Mapping[str, float]) -> Frame:
        """Returns the estimate's course after steps in the inputs, as in `{"TI101": 0.5}`.

        It starts from the last sample. `after` is in seconds, and `unchanged` is without the steps.
        """
        with guarded():
            return self._own_kind(self._what_if(changes).to_polars())

    def plot_trend(self, later: Frame, results: Frame | None = None) -> Plot:
        """Plots the estimates of `predict` with their interval and status, and the lab results."""
        with guarded():
            if self._given.classifies:
                raise ConflictError("This sensor only diagnoses; it estimates nothing.")
            return plots.trend_plot(self._state.view, *self._predict(as_polars(later), results))

    def plot_gains(self) -> Plot:
        """Plots each input's gain times a typical step of that input, with the 90% interval."""
        with guarded():
            return plots.gains_plot(self._state.view, self._gains())

    def plot_step_response(self, changes: Mapping[str, float]) -> Plot:
        """Plots the estimate's response to steps in the inputs, as in `{"TI101": 0.5}`."""
        with guarded():
            return plots.response_plot(self._state.view, changes, self._what_if(changes))

    def deploy(
        self,
        server: Client | str,
        name: str,
        *,
        key: str | None = None,
        wait: bool = True,
        replace: bool = False,
        keep_shifted: bool = False,
    ) -> SensorView:
        """Creates the sensor on a server, with its samples and results. A taken name is refused.

        With a URL, the key is `key`, else NOWLAB_KEY, else NOWLAB_ADMIN_KEY. `wait` waits for
        training. `replace` may overwrite the asset's stored data, and `keep_shifted` keeps stored
        history that equals this sensor's at other times.
        """
        with guarded():
            parse_item(Addressed, {"sensor": name})
            state, zone_given = self._state, "timezone" in self._given.settings
            with _client(server, key) if isinstance(server, str) else nullcontext(server) as client:
                may = ImportOptions(replace=replace, keep_shifted=keep_shifted)
                return deployment.deploy(state, client, name, zone_given, wait, may)

    def __repr__(self) -> str:
        """Returns the constructor's call and, once fitted, a summary of the data and inputs."""
        given = {"target": self._given.column} | self._given.settings
        call = f"SoftSensor({', '.join(f'{name}={one!r}' for name, one in given.items())})"
        if (state := self._fitted) is None:
            return f"{call}, not fitted"
        view, names = state.view, [tag.name for tag in state.view.input_tags]
        more = f" and {len(names) - SHOWN_INPUTS} more" if names[SHOWN_INPUTS:] else ""
        labels = f"{view.counts.labels} lab results"
        if self._given.classifies:
            labels = f"{view.counts.fault_labels} fault labels"
        last = local_text(state.last_sample, ZoneInfo(view.timezone))
        waiting = f" Still in the lab: {len(state.pending)}." if state.pending else ""
        lines = [
            call,
            f"{view.method} on {view.counts.samples} samples and {labels}, to {last}.{waiting}",
            f"Inputs: {', '.join(names[:SHOWN_INPUTS])}{more}.",
        ]
        return "\n  ".join([*lines, *state.notes])

    @property
    def _keywords(self) -> Keywords:
        """Returns the constructor's parsed arguments, as completed by `fit` once it has run."""
        return self._fitted.keywords if self._fitted else self._given

    @property
    def _state(self) -> Fitted:
        """Returns the fitted state. Raises ConflictError if the sensor is not fitted."""
        if self._fitted is None:
            raise ConflictError("The sensor is not fitted. Call fit(history) first.")
        return self._fitted

    def _predict(self, frame: pl.DataFrame, results: Frame | None) -> tuple[FileData, pl.DataFrame]:
        """Returns (data as read, answers) for a frame, and warns if a lab delay seems missing."""
        load, answers = playing.predict(self._state, frame, _filled(results))
        self._warn_of_no_delay(load)
        return load, answers

    def _warn_of_no_delay(self, load: FileData) -> None:
        """Warns if no `lab_delay` was given and a lab result arrives the moment it is drawn."""
        if "lab_delay" not in self._given.settings and any(
            one.arrived == one.last for one in load.lab
        ):
            warn(
                "With no lab_delay, each lab result is used from the next row on, which flatters "
                'the estimates. Give the real delay, or lab_delay="0s".'
            )

    def _gains(self) -> GainList:
        """Returns the gains of the fitted sensor's serving model."""
        with self._state.shared() as sensor:
            return get_gains(sensor.context, NAME, ModelChoice())

    def _what_if(self, changes: Mapping[str, float]) -> WhatIf:
        """Returns the fitted sensor's predicted response to these steps in its inputs."""
        steps = {str(tag): step for tag, step in changes.items()}
        request = parse_item(WhatIfRequest, {"sensor": NAME, "changes": steps})
        with self._state.shared() as sensor:
            return what_if(sensor.context, request)

    def _own_kind(self, frame: pl.DataFrame) -> Frame:
        """Returns the frame as the kind, pandas or Polars, that the sensor was fitted on."""
        return as_pandas(frame) if self._pandas else frame


def _names(given: Iterable[str] | str) -> list[str]:
    """Returns one name, or an iterable of names, as a list of strings."""
    return [given] if isinstance(given, str) else list(map(str, given))


def _optional(frame: Frame | None) -> pl.DataFrame | None:
    """Returns the frame as Polars, or None if there is no frame."""
    return None if frame is None else as_polars(frame)


def _filled(frame: Frame | None) -> pl.DataFrame | None:
    """Returns the frame as Polars, or None if it is absent or has no rows."""
    table = _optional(frame)
    return None if table is None or table.is_empty() else table


def _client(url: str, key: str | None) -> Client:
    """Returns a client for `url` with `key`, or else the environment's key. Raises with neither."""
    if not (key := key or key_from_environment()):
        raise InvalidError("The service needs a key. Set NOWLAB_KEY, or give key.")
    return Client(url, key)
