"""/predict and /diagnose: read the models, answer, store, and only then return."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Generic, TypeVar

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.limits import LIVE_BATCH
from nowlab.messages.samples import (
    Addressed,
    DiagnoseRequest,
    Diagnoses,
    DiagnosisView,
    Prediction,
    Predictions,
    PredictRequest,
    SampleQuery,
)
from nowlab.services.access import IN_PROCESS, Caller
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.clock_checks import fast_inputs
from nowlab.services.ingest.request_samples import RequestSamples, parse_samples
from nowlab.services.ingest.request_size import check_request_size
from nowlab.services.ingest.samples import Doubts, ServedBy, addressed, ahead_doubts, commit
from nowlab.services.ingest.setting_aside import make_way
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference, responses
from nowlab.services.serving.inference import ModelQuery
from nowlab.services.serving.model_cache import current_models
from nowlab.services.serving.model_choice import Choice, ModelCache
from nowlab.services.serving.repeated_times import each_as_sent
from nowlab.services.serving.upstream import SharedDrafts
from nowlab.services.training_config import check_method
from nowlab_models.contract import Classifier, Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code
from nowlab_storage.clock import now, to_micros
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian.sample_reader import SharedReads
from nowlab_storage.historian.sample_set import Readings

Answered = TypeVar("Answered", Prediction, DiagnosisView)

_ONLY_DIAGNOSES = Code.NO_TARGET.reason("This sensor only diagnoses; it estimates nothing.")


@dataclass(frozen=True)
class _SensorAnswers(Generic[Answered]):
    sensor: Sensor
    made: list[Answered]  # one for each row of the readings
    own: bool  # by the sensor's own method
    kept: Sequence[int]  # the rows whose answers are stored
    refused: Callable[[str], Answered]  # the answer to a rejected item


def predict(
    context: ServiceContext, request: PredictRequest, caller: Caller = IN_PROCESS
) -> Predictions:
    """Estimates a request's samples for one sensor, or for all of an asset's sensors.

    The samples and the estimates are stored, unless the request says not to.
    """
    if request.method is not None and check_method(request.method, {}).classifies:
        raise InvalidError(f"{request.method} classifies faults. Call /diagnose.", "method")
    database, is_live = context.database, len(request.samples or ()) <= LIVE_BATCH
    with database.time_slice() if is_live else nullcontext(), database.read() as connection:
        asset, sensors, received = _receive(context, connection, request, request, caller)
        shared, drafts = SharedReads(), SharedDrafts(sensors)
        answered = [
            _sensor_answers(
                current_models(context, connection, sensor),
                model_query(context, connection, sensor, received.readings, shared, drafts),
                request,
            )
            for sensor in sensors
        ]
    by_sensor = _finish(context, caller, asset, received, answered, request.store)
    by_item = [one for item in zip(*by_sensor, strict=True) for one in item]
    return Predictions(predictions=by_item, rejected=received.rejected)


def _sensor_answers(
    models: ModelCache, query: ModelQuery, request: PredictRequest
) -> _SensorAnswers[Prediction]:
    """Estimates a request's samples for one sensor, and picks the answers to store."""
    sensor, choice = query.sensor, _choose(models, request.method)
    ask = partial(answer, models=models, method=request.method, explain=request.explain)
    made = each_as_sent(query, ask, partial(responses.unestimated, sensor, choice))
    own = request.method in (None, sensor.settings.method)
    kept = range(len(made)) if request.sensor else _rows_to_store(query, made)
    return _SensorAnswers(sensor, made, own, kept, partial(responses.no_prediction, sensor, choice))


def diagnose(
    context: ServiceContext, request: DiagnoseRequest, caller: Caller = IN_PROCESS
) -> Diagnoses:
    """Diagnoses a request's samples with the sensor's fault classifier.

    The samples and the diagnoses are stored if the request asks for that.
    """
    if request.method is not None and not check_method(request.method, {}).classifies:
        raise InvalidError(f"{request.method} does not diagnose. Leave method out.", "method")
    with context.database.read() as connection:
        address = Addressed(sensor=request.sensor)
        asset, [sensor], received = _receive(context, connection, address, request, caller)
        models = current_models(context, connection, sensor)
        methods = [name for name in models.classifier_methods if request.method in (None, name)]
        if not methods:
            message = (
                "This sensor has no fault labels. Label a few moments "
                'of "normal" running and of each fault.'
            )
            raise ConflictError(message, "sensor")
        choice = models.classifier(methods[0])
        query = model_query(context, connection, sensor, received.readings)
        undiagnosed = partial(responses.undiagnosed, sensor, choice)
        made = each_as_sent(query, partial(_verdicts, choice), undiagnosed)
    own = choice.method == sensor.settings.method
    refused = partial(responses.no_diagnosis, sensor, choice)
    answers = _SensorAnswers(sensor, made, own, range(len(made)), refused)
    [ordered] = _finish(context, caller, asset, received, [answers], request.store)
    return Diagnoses(diagnoses=ordered, rejected=received.rejected)


def _receive(
    context: ServiceContext,
    connection: Connection,
    address: Addressed,
    request: SampleQuery,
    caller: Caller,
) -> tuple[Asset, list[Sensor], RequestSamples]:
    """Checks a request's rights and size, and returns its asset, sensors and parsed samples.

    If the samples are to be stored, it also sets aside readings that a fast clock stamped with
    future times, once the new samples have reached those times.
    """
    asset, sensors = addressed(context, connection, address)
    if request.store or address.asset is not None:
        asset.require_open_to(caller.sensors)
    explain = isinstance(request, PredictRequest) and request.explain
    items = request.items()
    check_request_size(len(items), asset, sensors, explain)
    received = parse_samples(connection, asset, items, single=request.samples is None)
    if request.store and make_way(context, caller.name, asset, received.readings):
        asset, sensors = addressed(context, connection, address)
    return asset, sensors, received


def _finish(
    context: ServiceContext,
    caller: Caller,
    asset: Asset,
    received: RequestSamples,
    answered: Sequence[_SensorAnswers[Answered]],
    store: bool,
) -> list[list[Answered]]:
    """Completes the answers, and stores them with the samples if `store` is set.

    It adds the reasons about bad spectrum scans and the sender's clock. Returns a list for each
    sensor, with an answer for every item of the request, also the rejected ones.
    """
    control, present = caller.role == "gateway", now()

    def add(doubts: Doubts) -> None:
        """Adds each row's reason in `doubts` to every sensor's answer for that row."""
        for row, reason in doubts.items():
            for one in answered:
                responses.add_reason(one.made[row], reason)

    def served(doubts: Doubts) -> list[ServedBy]:
        """Adds the reasons in `doubts`, and returns each sensor's answers in their stored form."""
        add(doubts)
        return [
            as_served(one.sensor, [one.made[row] for row in one.kept], one.own, control, present)
            for one in answered
        ]

    for (row, reason), one in product(received.bad_scans, answered):
        responses.add_scan_reason(one.made[row], one.sensor, reason)
    add(ahead_doubts(received.readings, present))
    if store and received.indices:
        commit(context, caller.name, asset, received, served)
    return [_in_order(received, one.made, one.refused) for one in answered]


def _verdicts(choice: Choice[Classifier], query: ModelQuery) -> list[DiagnosisView]:
    """Returns the classifier's diagnosis of each sample of the query."""
    made = [
        responses.diagnosis(query.sensor, choice, time, batch, verdict)
        for piece in query.pieces()
        for (time, batch), verdict in zip(
            piece.identities(), inference.diagnose(piece, choice), strict=True
        )
    ]
    return _with_fast_inputs(query, made)


def model_query(
    context: ServiceContext,
    connection: Connection,
    sensor: Sensor,
    readings: Readings,
    shared: SharedReads | None = None,
    drafts: SharedDrafts | None = None,
    asked: Ints | None = None,
) -> ModelQuery:
    """Builds the query for a sensor's models from its asset's new readings.

    `asked` has the indices of the rows to answer, and is all rows by default.
    """
    every = np.arange(len(readings.samples))
    own = readings.columns(sensor.layout.columns)
    asked = every if asked is None else asked
    return ModelQuery(
        connection, sensor, context.cache(sensor), own, asked, shared, context, drafts
    )


def answer(
    query: ModelQuery, models: ModelCache, method: str | None = None, explain: bool = False
) -> list[Prediction]:
    """Runs one sensor's models on a query, and returns the API's predictions. Nothing is stored."""
    sensor, choice = query.sensor, _choose(models, method)
    made = [
        responses.prediction(sensor, choice, time, batch, draft)
        for piece in query.pieces()
        for (time, batch), draft in zip(
            piece.identities(), inference.drafts(piece, models, choice, explain), strict=True
        )
    ]
    return _with_fast_inputs(query, _with_hints(query, made))


def _with_hints(query: ModelQuery, made: list[Prediction]) -> list[Prediction]:
    """Returns the predictions, with a hint in each reason about an input that was never read.

    A hint is added only where the input is named like the target of another sensor on the asset,
    whose estimate was probably meant.
    """
    unread = [one for own in made for one in own.reasons if one.code == Code.NO_HISTORY]
    if unread and query.context:
        asset = query.context.asset(query.connection, query.sensor.state.asset).layout
        hints = {
            tag: asset.probably_meant(query.sensor.name, tag or "")
            for tag in {one.tag for one in unread}
        }
        for reason in (one for own in made for one in own.reasons if hints.get(one.tag)):
            reason.message += f" {hints[reason.tag]}"
    return made


def _with_fast_inputs(query: ModelQuery, made: list[Answered]) -> list[Answered]:
    """Returns the answers, with a reason added to each that may use a reading from a fast clock."""
    if query.sensor.state.asset.fast_tags is not None:
        for row, reason in fast_inputs(query.sensor, query.readings.samples.times[query.asked]):
            responses.add_reason(made[row], reason)
    return made


def as_served(
    sensor: Sensor, answers: Sequence[Answered], own: bool, control: bool, present: int
) -> ServedBy:
    """Returns the sensor, and its answers in the form in which they are stored.

    `own` says that they are by the sensor's own method, and `control` that connectors may write
    them out. `present` is the time of serving.
    """
    last_drawn = sensor.state.last_drawn or 0
    earlier: Counter[int] = Counter()  # several answers for one time must keep their order
    served = []
    for one in answers:
        if isinstance(one, Prediction):
            numbers = one.value, one.lower, one.upper
            fault = one.diagnosis.fault if one.diagnosis else None
            parts = one.unbiased, one.bias, one.heading, one.off_spec
        else:
            numbers, parts = (None, None, None), (None, None, None, None)
            fault = one.fault
        assert one.time is not None  # only a rejected item has none
        time = to_micros(one.time)
        served_at = present + earlier[time]
        earlier[time] += 1
        served.append(
            StoredEstimate(
                time,
                one.batch or "",
                one.model.method,
                one.model.version,
                *numbers,
                one.status,
                [reason.model_dump() for reason in one.reasons],
                fault,
                primary_output=own,
                hindsight=time <= last_drawn,
                served_at=served_at,
                output_at=served_at if control else None,
                unbiased=parts[0],
                bias=parts[1],
                heading=parts[2],
                off_spec=parts[3],
            )
        )
    return sensor, served


def _choose(models: ModelCache, method: str | None) -> Choice[Regressor]:
    """Returns the regressor for `method`, or a choice of none if the sensor only diagnoses."""
    if method is None and models.settings.method in models.classifier_methods:
        return Choice(models.settings.method, None, (_ONLY_DIAGNOSES,))
    return models.regressor(method)


def _rows_to_store(query: ModelQuery, made: list[Prediction]) -> list[int]:
    """Returns the rows whose answers are stored: those with an estimate or an input's reading.

    A sample of only other sensors' tags is no news for this sensor, and must not end its output.
    """
    if all(one.value is not None for one in made):
        return list(range(len(made)))
    touched = np.asarray(query.readings.cells[:, query.sensor.layout.input_slots].any(axis=1))
    return [row for row, one in enumerate(made) if touched[row] or one.value is not None]


def _in_order(
    received: RequestSamples, made: list[Answered], refused: Callable[[str], Answered]
) -> list[Answered]:
    """Returns the answers with one for each rejected item too, in the order of the request."""
    if not received.rejected:
        return made
    placed = dict(zip(received.indices, made, strict=True))
    placed |= {item.index: refused(item.detail) for item in received.rejected}
    return [placed[index] for index in range(len(placed))]
