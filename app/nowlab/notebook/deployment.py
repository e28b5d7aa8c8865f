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
from nowlab.client.bodies import pieces, sample_items
from nowlab.files.table import FileResult
from nowlab.messages.extras import NewTransfer, SensorExtras, SourceSensor
from nowlab.messages.files import ImportOptions, NewSensorReport
from nowlab.messages.history import ResultPage
from nowlab.messages.labels import LAB, ExclusionRequest, ResultView
from nowlab.messages.models import TrainRequest
from nowlab.messages.samples import Prediction
from nowlab.messages.sensor_views import SensorView
from nowlab.notebook.export import Export, export
from nowlab.notebook.guards import warn
from nowlab.notebook.state import NAME, Fitted
from nowlab.services.training.publishing import ACTOR as WORKER
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, LATEST, to_micros

SAME_ESTIMATE = 0.01  # of the interval's width; rounding differs between machines, but by far less


def deploy(
    fitted: Fitted, client: Client, name: str, zone_given: bool, wait: bool, may: ImportOptions
) -> SensorView:
    """Creates the fitted sensor, its data and upstream sensors on the server. Returns its view.

    With `wait`, it waits for training, and sends lab results later than `fit`'s history in steps if
    their order shaped the model. A failure deletes what was made. `zone_given` says that the user
    named a time zone, and `may` what the import may replace.
    """
    transfer = fitted.transfer
    with fitted.copy() as sensor:
        own = export(sensor.context, NAME)
        for labels in _in_steps(fitted.pending, own.samples["time"]):
            require_all(sensor.label(labels).rejected)
            sensor.finish_jobs()
        own = export(sensor.context, NAME) if fitted.pending else own
        source = export(sensor.context, transfer.source) if transfer and transfer.source else None
        upstream = {one.name: export(sensor.context, one.name) for one in fitted.upstream}
        until = fitted.history_end + 1 if wait and _order_matters(sensor, own) else LATEST
        [expected] = sensor.predict(sample_items(own.samples[-1])).predictions
    sent_at_once = [one for one in own.results if usable_from(_as_result(one)) <= until]
    sent_in_steps = [one for one in map(_as_result, own.results) if usable_from(one) > until]
    settings = own.settings.model_dump(mode="json")
    served = {one: found for one in upstream if (found := client.find_sensor(one))}
    if upstream:
        upstream_asset = next((one.asset for one in served.values()), None)
        settings["asset"] = fitted.keywords.outline.asset or upstream_asset or name
    if settings["asset"] and not zone_given and (served or not upstream):
        del settings["timezone"]  # it takes its asset's
    with ExitStack() as undo:
        for other, exported in upstream.items():
            if other not in served:
                shared = {key: settings[key] for key in ("asset", "timezone") if key in settings}
                given = exported.settings.model_dump(mode="json", exclude={"timezone"}) | shared
                extras, lab = _extras(other, exported, None, None)[0], _lab_frame(exported.results)
                made = client.create_sensor(
                    other, given, exported.samples, lab, extras=extras, **may.model_dump()
                )
                undo.callback(_take_back, client, made, extras)
        extras, source_files = _extras(name, own, transfer, source)
        made = client.create_sensor(
            name,
            settings,
            own.samples,
            _lab_frame(sent_at_once),
            extras=extras,
            source_files=source_files,
            **may.model_dump(),
        )
        undo.callback(_take_back, client, made, extras)
        for labels in _in_steps(sent_in_steps, own.samples["time"]):
            client.wait_for_jobs(name)
            require_all(client.label_batch(name, labels).rejected)
        undo.pop_all()
    if not wait:
        return client.sensor(name)
    view = [client.wait_for_jobs(one) for one in (*upstream, name)][-1]
    _warn_if_different(
        expected, client.predict_batch(name, own.samples[-1], store=False).predictions[0]
    )
    return view


def _extras(
    name: str, own: Export, transfer: TrainRequest | None, source: Export | None
) -> tuple[SensorExtras, bytes]:
    """Returns (extras, source files) for the request that makes a sensor on a server.

    The extras are its exclusions, fault labels and transfer learning. The bytes are the history
    file and then the lab file of the transfer's source, or empty without a source.
    """
    periods = [one.model_dump(include=set(ExclusionRequest.model_fields)) for one in own.exclusions]
    extras = SensorExtras.model_validate({"exclusions": periods, "faults": own.faults})
    if transfer:
        extras.transfer = NewTransfer(method=transfer.method, source_range=transfer.source_range)
    if not (extras.transfer and source):
        return extras, b""
    frames = source.samples, _lab_frame(source.results)
    history, lab = (b"" if frame is None else b"".join(pieces(frame)) for frame in frames)
    extras.transfer.source = SourceSensor(
        name=f"{name}-source",
        settings=source.settings,
        history_bytes=len(history),
        lab_bytes=len(lab),
    )
    return extras, history + lab


def _order_matters(sensor: ScratchSensor, own: Export) -> bool:
    """Returns whether the server must get the lab results in steps to reach the notebook's model.

    That is so if only the bias adapts, or if a retrained version was ever rejected as worse.
    """
    with sensor.context.database.read() as connection:
        done = audit.counts_of(connection, NAME, EARLIEST, LATEST, WORKER)
    return own.settings.adapt == "bias" or "model.rejected" in done


def _in_steps(results: Iterable[FileResult], times: pl.Series) -> list[list[dict[str, Any]]]:
    """Returns the lab results as lists of labels to send in turn, in their order of arrival.

    Results that arrive between the same two sample `times` share a list, as in a backtest.
    """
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
    """Converts a lab result from the API's form to a FileResult, with times in microseconds."""
    qualifier: Any = view.qualifier
    times = to_micros(view.arrived), to_micros(view.end) if view.end else None
    source = "" if view.source == LAB else view.source
    return FileResult(
        to_micros(view.time), view.value, qualifier, view.batch, view.id, *times, source
    )


def _lab_frame(results: Sequence[ResultView]) -> pl.DataFrame | None:
    """Returns the lab results as a Polars frame, or None if there are none."""
    return ResultPage(labels=list(results), next=None).to_polars() if results else None


def _warn_if_different(own: Prediction, served: Prediction) -> None:
    """Warns if the server's estimate, `served`, differs from the notebook's, `own`.

    It compares them before bias correction, since a recent retraining may still offset `value`.
    """
    if own.unbiased is None or own.lower is None or own.upper is None:
        return
    tolerance = SAME_ESTIMATE * (own.upper - own.lower)
    if served.unbiased is None or abs(served.unbiased - own.unbiased) > tolerance:
        warn(
            f"It is deployed, but the server's model is not the same: for the last sample it gives "
            f"{served.value}, and this one {own.value}. The server may run another release, or "
            "its asset may have more history."
        )


def _take_back(client: Client, made: NewSensorReport, extras: SensorExtras) -> None:
    """Deletes a partly deployed sensor, with its import and its source. Warns if that fails."""
    name = made.sensor.name
    try:
        if made.sensor.asset and (import_id := made.imports[0].import_id):
            client.undo_import(import_id)
        client.delete_sensor(name)
        if extras.source:
            client.delete_sensor(extras.source.name)
    except (ServiceError, httpx.TransportError) as error:
        warn(f"The sensor {name!r} lacks its last results, and could not be deleted: {error}")
