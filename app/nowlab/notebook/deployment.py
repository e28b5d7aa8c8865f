"""Makes a fitted sensor on a server, which trains the same model from the same data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import httpx
import polars as pl

from nowlab.backtest.play import require_all
from nowlab.backtest.reading import usable_from
from nowlab.backtest.run import ScratchSensor
from nowlab.backtest.timeline import as_labels
from nowlab.client import Client, ServiceError
from nowlab.client.bodies import sample_items
from nowlab.errors import ConflictError
from nowlab.files.table import FileResult
from nowlab.messages.files import ImportReport
from nowlab.messages.history import ResultPage
from nowlab.messages.labels import LAB, ResultView
from nowlab.messages.samples import Prediction
from nowlab.messages.sensor_views import SensorView
from nowlab.notebook.export import Export, export
from nowlab.notebook.guards import warn
from nowlab.notebook.state import NAME, Fitted
from nowlab.services.training.publishing import ACTOR as WORKER
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, LATEST, to_micros

SAME_ESTIMATE = 0.01  # of the interval's width; rounding differs between machines, but by far less


def deploy(fitted: Fitted, client: Client, name: str, zone_given: bool, wait: bool) -> SensorView:
    """What one request cannot carry follows it, and a failure there deletes the sensor again."""
    transfer = fitted.transfer
    with fitted.copy() as sensor:
        own = export(sensor.context, NAME)
        for labels in _in_steps(fitted.pending, own.samples["time"]):
            require_all(sensor.label(labels).rejected)
            sensor.finish_jobs()
        own = export(sensor.context, NAME) if fitted.pending else own
        source = export(sensor.context, transfer.source) if transfer and transfer.source else None
        until = fitted.history_end + 1 if wait and _order_matters(sensor, own) else LATEST
        [expected] = sensor.predict(sample_items(own.samples[-1])).predictions
    first = [one for one in own.results if usable_from(_as_result(one)) <= until]
    rest = [one for one in map(_as_result, own.results) if usable_from(one) > until]
    # The results come last, so that no model is trained without what else it must know.
    results_wait = bool(own.exclusions or own.faults or source)
    with ExitStack() as undo:

        def create(called: str, stored: Export, results: list[ResultView]) -> None:
            settings = stored.settings.model_dump(mode="json")
            if settings["asset"] and not zone_given:
                del settings["timezone"]  # it takes its asset's
            lab = _lab_frame(results) if results else None
            made = client.create_sensor(called, settings, stored.samples, lab)
            undo.callback(_delete, client, called)
            _require_whole(made.imports[-1])

        create(name, own, [] if results_wait else first)
        for period in own.exclusions:
            client.exclude(name, period.start, period.end, period.tag, period.note)
        if own.faults:
            require_all(client.label_batch(name, own.faults).rejected)
        if transfer and source:
            create(f"{name}-source", source, source.results)
            client.train(name, transfer.method, source=f"{name}-source")
        if results_wait and first:
            _require_whole(client.import_file(name, _lab_frame(first), only="labels"))
        if transfer and not source:
            client.train(name, transfer.method, source_range=transfer.source_range)
        for labels in _in_steps(rest, own.samples["time"]):
            client.wait_for_jobs(name)
            require_all(client.label_batch(name, labels).rejected)
        undo.pop_all()
    if not wait:
        return client.sensor(name)
    view = client.wait_for_jobs(name)
    _compare(expected, client.predict_batch(name, own.samples[-1], store=False).predictions[0])
    return view


def _order_matters(sensor: ScratchSensor, own: Export) -> bool:
    """Whether all results at once would give another model than they did step by step."""
    with sensor.context.database.read() as connection:
        done = audit.counts_of(connection, NAME, EARLIEST, LATEST, WORKER)
    return own.settings.adapt == "bias" or "model.rejected" in done


def _in_steps(results: Iterable[FileResult], times: pl.Series) -> list[list[dict[str, Any]]]:
    """The labels that arrive between two samples make one step, as in a backtest."""
    samples = times.dt.epoch("us").to_numpy()
    steps = defaultdict(list)
    for one in sorted(results, key=usable_from):
        following, step = samples.searchsorted(usable_from(one)), usable_from(one)
        if following < len(samples):
            step = samples[following]
        elif one.last > samples[-1]:  # no model can learn it yet
            step = LATEST
        steps[step].append(one)
    return [as_labels(steps[step]) for step in sorted(steps)]


def _as_result(view: ResultView) -> FileResult:
    qualifier: Any = view.qualifier
    times = to_micros(view.arrived), to_micros(view.end) if view.end else None
    source = "" if view.source == LAB else view.source
    return FileResult(
        to_micros(view.time), view.value, qualifier, view.batch, view.id, *times, source
    )


def _lab_frame(results: Sequence[ResultView]) -> pl.DataFrame:
    return ResultPage(labels=list(results), next=None).to_polars()


def _require_whole(report: ImportReport) -> None:
    if report.rejected:
        raise ConflictError(f"The server refused a lab result. {report.rejected[0]}")


def _compare(own: Prediction, served: Prediction) -> None:
    """By `unbiased`, since `value` may hold the fading offset of a recent retune."""
    if own.unbiased is None or own.lower is None or own.upper is None:
        return
    tolerance = SAME_ESTIMATE * (own.upper - own.lower)
    if served.unbiased is None or abs(served.unbiased - own.unbiased) > tolerance:
        warn(
            f"It is deployed, but the server's model is not the same: for the last sample it gives "
            f"{served.value}, and this one {own.value}. The server may run another release, or "
            "its asset may have more history."
        )


def _delete(client: Client, name: str) -> None:
    try:
        client.delete_sensor(name)
    except (ServiceError, httpx.TransportError) as error:
        warn(f"The sensor {name!r} is incomplete, and could not be deleted: {error}")
