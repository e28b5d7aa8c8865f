"""Converts the models' estimates and diagnoses to the API's messages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nowlab.limits import MAX_TAG_REASONS
from nowlab.messages import samples as public
from nowlab.services.sensor import Sensor
from nowlab.services.serving.adjustments import Draft
from nowlab.services.serving.model_choice import Choice
from nowlab_models.answers import Diagnosis, Estimate, Explanation
from nowlab_models.contract import Model
from nowlab_models.off_spec import off_spec
from nowlab_models.reasons import Code, Reason, status_of
from nowlab_storage.clock import from_seconds, to_datetime

_GRAVEST_FIRST = {"bad": 0, "uncertain": 1, "good": 2}


def prediction(
    sensor: Sensor,
    choice: Choice[Model],
    time: int | None,
    batch: str,
    draft: Draft,
) -> public.Prediction:
    """Applies a draft's adjustments, and returns the API's prediction for one sample."""
    estimate = draft.finished(sensor.layout)
    why = estimate.explanation
    return public.Prediction(
        **answer_fields(sensor, _name(choice), time, batch, estimate.reasons),
        value=estimate.value,
        lower=estimate.lower,
        upper=estimate.upper,
        unbiased=estimate.unbiased,
        bias=estimate.bias,
        heading=estimate.heading,
        off_spec=off_spec(estimate, sensor.layout.spec),
        diagnosis=verdict_of(draft),
        explanation=_explanation(why, draft.smoothing) if why else None,
    )


def verdict_of(draft: Draft) -> public.Verdict | None:
    """Returns the draft's fault diagnosis in the API's form, or None if it has none."""
    return public.Verdict(**_verdict(draft.verdict)) if draft.verdict else None


def diagnosis(
    sensor: Sensor, choice: Choice[Model], time: int | None, batch: str, verdict: Diagnosis
) -> public.DiagnosisView:
    """Returns a classifier's verdict on one sample as the API's diagnosis."""
    return public.DiagnosisView(
        **answer_fields(sensor, _name(choice), time, batch, verdict.reasons), **_verdict(verdict)
    )


def no_prediction(sensor: Sensor, choice: Choice[Model], why: str) -> public.Prediction:
    """Returns the bad prediction for a request's item that was rejected, with `why` as reason."""
    return prediction(sensor, choice, None, "", Draft(Estimate(None, None, None, _rejected(why))))


def no_diagnosis(sensor: Sensor, choice: Choice[Model], why: str) -> public.DiagnosisView:
    """Returns the "unknown" diagnosis for a request's item that was rejected."""
    return diagnosis(sensor, choice, None, "", Diagnosis("unknown", {}, (), _rejected(why)))


def unestimated(
    sensor: Sensor, choice: Choice[Model], time: int, batch: str, why: Reason
) -> public.Prediction:
    """Returns a bad answer for a sample that was not put to the model."""
    return prediction(sensor, choice, time, batch, Draft(Estimate(None, None, None, (why,))))


def undiagnosed(
    sensor: Sensor, choice: Choice[Model], time: int, batch: str, why: Reason
) -> public.DiagnosisView:
    """Returns an "unknown" diagnosis for a sample that was not put to the classifier."""
    return diagnosis(sensor, choice, time, batch, Diagnosis("unknown", {}, (), (why,)))


def add_reason(answer: public.Answer, reason: Reason) -> None:
    """Adds a reason to an answer and updates its status, unless it has that code already.

    The reason goes first among those of its severity.
    """
    if all(one.code != reason.code for one in answer.reasons):
        reasons = [public.ReasonView(**vars(reason)), *answer.reasons]
        answer.reasons = sorted(reasons, key=lambda one: _GRAVEST_FIRST[one.severity])
        answer.status = answer.reasons[0].severity


def add_scan_reason(answer: public.Answer, sensor: Sensor, reason: Reason) -> None:
    """Adds the reason for a spectrum's bad scan to an answer, if the sensor depends on it.

    Where the spectrum is its own input, this replaces the answer's other reasons about it, and
    takes the gravest severity among them. Where an upstream sensor reads it, the reason is just
    added.
    """
    if own := sensor.settings.input_tag(reason.tag or ""):
        others = [one for one in answer.reasons if one.tag != own.name]
        gravest = status_of(
            [
                reason,
                *(Reason("", "", one.severity) for one in answer.reasons if one.tag == own.name),
            ]
        )
        view = public.ReasonView(**vars(reason) | {"tag": own.name, "severity": gravest})
        answer.reasons = sorted([view, *others], key=lambda one: _GRAVEST_FIRST[one.severity])
        answer.status = answer.reasons[0].severity
    elif any(one.layout.settings.input_tag(reason.tag or "") for one in sensor.layout.all_upstream):
        add_reason(answer, reason)


def fault_reason(verdict: Diagnosis) -> Reason:
    """Returns the reason that an estimate gets when its sample is not diagnosed as normal."""
    tag = verdict.tags[0][0] if verdict.tags else None
    if verdict.fault != "unknown":
        message = (
            f"The readings look like the fault {verdict.fault!r}. Lab results drawn now are not "
            "used, unless they are confirmed or this time is labeled normal."
        )
        return Code.FAULT.reason(message, tag=tag)
    if not verdict.probabilities:
        return Code.NOT_DIAGNOSED.reason("The fault classifier gave no verdict.")
    # While much of the healthy history fits no class either, "unknown" says little.
    thin = any(reason.code == "few_labels" for reason in verdict.reasons)
    message = "The readings fit no labeled class, not even normal."
    return Code.UNKNOWN_STATE.reason(message, "good" if thin else "uncertain", tag)


def _rejected(why: str) -> tuple[Reason, ...]:
    return (Code.REJECTED.reason(why),)


def _name(choice: Choice[Model]) -> public.ModelName:
    """Returns the chosen method's name, and its version if a model is loaded."""
    version = choice.loaded.version.version if choice.loaded else None
    return public.ModelName(method=choice.method, version=version)


def answer_fields(
    sensor: Sensor, model: public.ModelName, time: int | None, batch: str, reasons: Sequence[Reason]
) -> dict[str, Any]:
    """Returns the fields that predictions and diagnoses share, with a status from `reasons`."""
    return {
        "sensor": sensor.name,
        "time": None if time is None else to_datetime(time),
        "batch": batch or None,
        "status": status_of(reasons),
        "reasons": _listed(reasons),
        "model": model,
    }


def _listed(reasons: Sequence[Reason]) -> list[dict[str, Any]]:
    """Lists reasons gravest first, with about MAX_TAG_REASONS at most that name a tag.

    Beyond that number, only the first of each code is listed, and it counts the tags left out.
    """
    listed: list[dict[str, Any]] = []
    summaries: dict[str, dict[str, Any]] = {}
    unlisted: Counter[str] = Counter()
    room = MAX_TAG_REASONS
    for reason in sorted(reasons, key=lambda reason: _GRAVEST_FIRST[reason.severity]):
        if reason.tag is None or room:
            listed.append(vars(reason))
            room -= reason.tag is not None
        elif reason.code in summaries:
            unlisted[reason.code] += 1
        else:
            summaries[reason.code] = dict(vars(reason))
            listed.append(summaries[reason.code])
    for code, count in unlisted.items():
        summaries[code]["message"] += f" And {count} more tag{'s' * (count > 1)}."
        summaries[code]["more_tags"] = count
    return listed


def _verdict(verdict: Diagnosis) -> dict[str, Any]:
    """Returns the API's fields of a diagnosis: the fault, probabilities and contributing tags."""
    return {
        "fault": verdict.fault,
        "probabilities": verdict.probabilities,
        "tags": [
            {"tag": tag, "contribution": contribution, "z_score": z_score}
            for tag, contribution, z_score in verdict.tags
        ],
    }


def _explanation(explanation: Explanation, offset: float) -> public.ExplanationView:
    """Converts a model's explanation to the API's form, with `offset` as its smoothing."""
    return public.ExplanationView(
        baseline=explanation.baseline,
        contributions=dict(explanation.contributions),
        lab_correction=explanation.lab_correction,
        smoothing=offset,
        members=dict(explanation.members),
        similar=[
            public.SimilarSample(time=to_datetime(from_seconds(time)), value=value)
            for time, value in explanation.similar
        ],
    )
