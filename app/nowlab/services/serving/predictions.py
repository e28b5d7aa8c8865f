"""/predict and /diagnose: read the models, answer, store, and only then return."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.samples import (
    DiagnoseRequest,
    Diagnoses,
    DiagnosisView,
    Prediction,
    Predictions,
    PredictRequest,
)
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.request_samples import RequestSamples, parse_samples
from nowlab.services.ingest.request_size import check_request_size
from nowlab.services.ingest.samples import ServedBy, addressed, commit
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference, responses
from nowlab.services.serving.bumpless import offset_at, with_offset
from nowlab.services.serving.inference import ModelQuery
from nowlab.services.serving.model_cache import Choice, ModelCache, current_models
from nowlab.services.training_config import check_method
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code
from nowlab_storage.clock import now, to_micros
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian.sample_set import Readings

Answered = TypeVar("Answered", Prediction, DiagnosisView)

_ONLY_DIAGNOSES = Code.NO_TARGET.reason("This sensor only diagnoses; it estimates nothing.")


def predict(
    context: ServiceContext, request: PredictRequest, allowed: Collection[str] | None = None
) -> Predictions:
    """For one sensor, or for all of an asset's. `allowed` are the sensors of the caller's key."""
    if request.method is not None and check_method(request.method, {}).classifies:
        raise InvalidError(f"{request.method} classifies faults. Call /diagnose.", "method")
    by_sensor: list[list[Prediction]] = []
    served: list[ServedBy] = []
    with context.database.read() as connection:
        asset, sensors = addressed(context, connection, request)
        if request.store or request.asset is not None:
            asset.require_open_to(allowed)
        check_request_size(len(request.items()), asset, sensors, request.explain)
        received = parse_samples(connection, asset, request.items(), single=request.samples is None)
        for sensor in sensors:
            models = current_models(context, connection, sensor)
            query = model_query(context, connection, sensor, received.readings)
            made = answer(query, models, request.method, request.explain)
            refused = partial(responses.no_prediction, sensor, _choose(models, request.method))
            by_sensor.append(_in_order(received, made, refused))
            own = request.method in (None, sensor.settings.method)
            kept = made if request.sensor else _concerning(query, made)
            served.append(as_served(sensor, kept, own))
    if request.store and received.indices:
        commit(context, asset, received.readings, served)
    by_item = [one for item in zip(*by_sensor, strict=True) for one in item]
    return Predictions(predictions=by_item, rejected=received.rejected)


def diagnose(
    context: ServiceContext, request: DiagnoseRequest, allowed: Collection[str] | None = None
) -> Diagnoses:
    if request.method is not None and not check_method(request.method, {}).classifies:
        raise InvalidError(f"{request.method} does not diagnose. Leave method out.", "method")
    with context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        asset = context.asset(connection, sensor.state.asset)
        if request.store:
            asset.require_open_to(allowed)
        check_request_size(len(request.items()), asset, [sensor])
        received = parse_samples(connection, asset, request.items(), single=request.samples is None)
        models = current_models(context, connection, sensor)
        methods = [name for name in models.classifier_methods if request.method in (None, name)]
        if not methods:
            message = (
                'This sensor has no fault labels. POST /labels with "fault" for a few moments '
                'of "normal" running and of each fault.'
            )
            raise ConflictError(message, "sensor")
        choice = models.classifier(methods[0])
        query = model_query(context, connection, sensor, received.readings)
        made = [
            responses.diagnosis(sensor, choice, *identity, verdict)
            for piece in query.pieces()
            for identity, verdict in zip(
                piece.identities(), inference.diagnose(piece, choice), strict=True
            )
        ]
    if request.store and made:
        own = choice.method == sensor.settings.method
        commit(context, asset, received.readings, [as_served(sensor, made, own)])
    ordered = _in_order(received, made, partial(responses.no_diagnosis, sensor, choice))
    return Diagnoses(diagnoses=ordered, rejected=received.rejected)


def model_query(
    context: ServiceContext,
    connection: Connection,
    sensor: Sensor,
    readings: Readings,
    asked: Ints | None = None,
) -> ModelQuery:
    """A sensor's view of its asset's new readings. It is asked about all, unless `asked` picks."""
    every = np.arange(len(readings.samples))
    own = readings.columns(sensor.layout.columns)
    return ModelQuery(
        connection, sensor, context.cache(sensor), own, every if asked is None else asked
    )


def answer(
    query: ModelQuery, models: ModelCache, method: str | None = None, explain: bool = False
) -> list[Prediction]:
    """One sensor's estimates, with its classifier's verdicts and any fading offset."""
    return [one for piece in query.pieces() for one in _answer(piece, models, method, explain)]


def _answer(
    query: ModelQuery, models: ModelCache, method: str | None, explain: bool
) -> list[Prediction]:
    sensor, choice = query.sensor, _choose(models, method)
    estimates = inference.estimate(query, choice, explain)
    verdicts = None
    if trained := [name for name in models.classifier_methods if name in models.classifiers]:
        verdicts = inference.diagnose(query, models.classifier(trained[0]))
    made = []
    for index, (time, batch) in enumerate(query.identities()):
        own = method in (None, sensor.settings.method)
        offset = offset_at(models.output_offset, time) if own else 0.0
        estimate = with_offset(estimates[index], offset, sensor.layout.target)
        verdict = verdicts[index] if verdicts else None
        if verdict and verdict.fault != "normal":
            estimate = replace(
                estimate, reasons=(*estimate.reasons, responses.fault_reason(verdict))
            )
        made.append(responses.prediction(sensor, choice, time, batch, estimate, verdict, offset))
    return made


def as_served(sensor: Sensor, answers: Sequence[Answered], own: bool) -> ServedBy:
    """Answers as they are stored. `own` says that they are by the sensor's own method."""
    served_at, last_drawn = now(), sensor.state.last_drawn or 0
    served = []
    for one in answers:
        if isinstance(one, Prediction):
            numbers = one.value, one.lower, one.upper
            fault = one.diagnosis.fault if one.diagnosis else None
        else:
            numbers, fault = (None, None, None), one.fault
        assert one.time is not None  # only a rejected item has none
        time = to_micros(one.time)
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
            )
        )
    return sensor, served


def _choose(models: ModelCache, method: str | None) -> Choice[Regressor]:
    if method is None and models.settings.method in models.classifier_methods:
        return Choice(models.settings.method, None, (_ONLY_DIAGNOSES,))
    return models.regressor(method)


def _concerning(query: ModelQuery, made: list[Prediction]) -> list[Prediction]:
    """A sample of other sensors' tags is no news for this one, and must not end its output."""
    sent = query.readings.sent
    if sent is None:
        return made
    touched = np.asarray(sent[:, query.sensor.layout.input_slots].any(axis=1))
    return [one for one, own in zip(made, touched, strict=True) if own or one.value is not None]


def _in_order(
    received: RequestSamples, made: list[Answered], refused: Callable[[str], Answered]
) -> list[Answered]:
    """A rejected item keeps its place, so that answers line up with the request."""
    if not received.rejected:
        return made
    placed = dict(zip(received.indices, made, strict=True))
    placed |= {item.index: refused(item.detail) for item in received.rejected}
    return [placed[index] for index in range(len(placed))]
