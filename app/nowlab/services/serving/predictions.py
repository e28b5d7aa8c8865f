"""Estimates and diagnoses, stored before they are answered."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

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
from nowlab.services.ingest.intake import Intake, take_in
from nowlab.services.ingest.samples import commit
from nowlab.services.sensor import Sensor
from nowlab.services.serving import inference, responses
from nowlab.services.serving.bumpless import blended, offset_at
from nowlab.services.serving.inference import Question
from nowlab.services.serving.model_cache import Choice, ModelCache, current_models
from nowlab_models.answers import Estimate
from nowlab_models.reasons import Code, Reason
from nowlab_models.registry import CLASSIFIER
from nowlab_storage.clock import now
from nowlab_storage.estimates.served_estimates import StoredEstimate

Answered = TypeVar("Answered", Prediction, DiagnosisView)

_ONLY_DIAGNOSES = Code.NO_TARGET.reason("This sensor only diagnoses; it estimates nothing.")


def predict(context: ServiceContext, request: PredictRequest) -> Predictions:
    if request.method == CLASSIFIER:
        raise InvalidError(f"{CLASSIFIER} classifies faults. Call /diagnose.", "method")
    with context.database.read() as connection:
        sensor, models, intake, question = _prepare(context, connection, request)
        choice = _choose_estimator(models, request.method)
        own = request.method in (None, sensor.settings.method)
        made = (
            _predictions(question, models, choice, own, request.explain) if intake.indices else []
        )
    if request.store and made:
        _store(context, sensor, intake, made, own)
    ordered = _in_order(intake, made, lambda why: responses.no_prediction(sensor, choice, why))
    return Predictions(predictions=ordered, rejected=intake.rejected)


def diagnose(context: ServiceContext, request: DiagnoseRequest) -> Diagnoses:
    if request.method not in (None, CLASSIFIER):
        raise InvalidError(f"Only {CLASSIFIER} diagnoses. Leave method out.", "method")
    with context.database.read() as connection:
        sensor, models, intake, question = _prepare(context, connection, request)
        if CLASSIFIER not in models.tracks:
            message = (
                'This sensor has no fault labels. POST /labels with "fault" for a few moments '
                'of "normal" running and of each fault.'
            )
            raise ConflictError(message, "sensor")
        choice = models.choose(CLASSIFIER)
        verdicts = inference.diagnose(question, choice) if intake.indices else []
    made = [
        responses.diagnosis(sensor, choice, time, batch, verdict)
        for (time, batch), verdict in zip(
            question.readings.samples.identities(), verdicts, strict=True
        )
    ]
    if request.store and made:
        _store(context, sensor, intake, made, sensor.settings.method == CLASSIFIER)
    ordered = _in_order(intake, made, lambda why: responses.no_diagnosis(sensor, choice, why))
    return Diagnoses(diagnoses=ordered, rejected=intake.rejected)


def _prepare(
    context: ServiceContext, connection: Connection, request: DiagnoseRequest
) -> tuple[Sensor, ModelCache, Intake, Question]:
    sensor = context.sensor(connection, request.sensor)
    intake = take_in(connection, sensor, request.items(), single=request.samples is None)
    question = Question(connection, sensor, context.cache(sensor), intake.readings)
    return sensor, current_models(context, connection, sensor), intake, question


def _choose_estimator(models: ModelCache, method: str | None) -> Choice:
    if method is None and models.settings.method == CLASSIFIER:
        return Choice(CLASSIFIER, None, (_ONLY_DIAGNOSES,))
    return models.choose(method)


def _predictions(
    question: Question, models: ModelCache, choice: Choice, own: bool, explain: bool
) -> list[Prediction]:
    sensor = question.sensor
    estimates = inference.estimate(question, choice, explain)
    verdicts = None
    if CLASSIFIER in models.served:
        verdicts = inference.diagnose(question, models.choose(CLASSIFIER))
    made = []
    for index, (time, batch) in enumerate(question.readings.samples.identities()):
        offset = offset_at(models.blend, time) if own else 0.0
        estimate = blended(estimates[index], offset, sensor.layout.target)
        verdict = verdicts[index] if verdicts else None
        if verdict and verdict.fault != "normal":
            estimate = _with_reason(estimate, responses.fault_reason(verdict))
        made.append(responses.prediction(sensor, choice, time, batch, estimate, verdict, offset))
    return made


def _with_reason(estimate: Estimate, reason: Reason) -> Estimate:
    return replace(estimate, reasons=(*estimate.reasons, reason))


def _store(
    context: ServiceContext, sensor: Sensor, intake: Intake, made: Sequence[Answered], own: bool
) -> None:
    served_at, last_drawn = now(), sensor.state.last_drawn or 0
    served = []
    for time, answer in zip(intake.readings.samples.times.tolist(), made, strict=True):
        if isinstance(answer, Prediction):
            numbers = answer.value, answer.lower, answer.upper
            fault = answer.diagnosis.fault if answer.diagnosis else None
        else:
            numbers, fault = (None, None, None), answer.fault
        served.append(
            StoredEstimate(
                time,
                answer.batch or "",
                answer.model.method,
                answer.model.version,
                *numbers,
                answer.status,
                [reason.model_dump() for reason in answer.reasons],
                fault,
                primary_output=own,
                hindsight=time <= last_drawn,
                served_at=served_at,
            )
        )
    commit(context, sensor, intake.readings, served)


def _in_order(
    intake: Intake, made: list[Answered], refused: Callable[[str], Answered]
) -> list[Answered]:
    """A rejected item keeps its place, so that answers line up with the request."""
    if not intake.rejected:
        return made
    placed = dict(zip(intake.indices, made, strict=True))
    placed |= {item.index: refused(item.detail) for item in intake.rejected}
    return [placed[index] for index in range(len(placed))]
