"""Reads a posted label as a change to a lab result or to a fault label."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from nowlab.conversion.times import instant_of
from nowlab.errors import InvalidError
from nowlab.messages.labels import (
    Label,
)
from nowlab.services.labels.editor import Change
from nowlab.services.labels.lab_results import end_and_source
from nowlab.services.labels.lab_values import lab_value
from nowlab.services.sensor import Sensor


@dataclass(frozen=True)
class PostedLabel:
    """A label, read as a change to a lab result, to a fault label, or to whichever it names."""

    id: str | None
    result: Change | None
    fault: Change | None


def parse_label(connection: Connection, sensor: Sensor, label: Label) -> PostedLabel:
    """Reads a posted label as a change to a result, to a fault label, or possibly to either.

    A value makes it a result, and a fault's name a fault label. A bare action, such as retract, may
    mean either, and what is stored decides. With no time, the times of its batch stand in.
    """
    _check_form(label)
    time, end, arrived = (
        None if moment is None else instant_of(moment, sensor.layout.zone, field)
        for field, moment in (("time", label.time), ("end", label.end), ("arrived", label.arrived))
    )
    span = sensor.reader(connection).batch_span(label.batch) if label.batch and not time else None
    if label.id is None and time is None and span is None:
        unknown = f" No sample has the batch {label.batch!r}." if label.batch else ""
        raise InvalidError(f"time is required: when the sample was drawn.{unknown}", "time")
    edits = label.action in (None, "correct")

    def change(fields: dict[str, Any], batch_times: dict[str, int]) -> Change:
        """Returns a Change of the given `fields`, with the label's id, action, batch and note.

        A retraction, restoration or confirmation that names an id carries no fields.
        """
        clears = label.action == "correct" and label.id is not None  # else a blank says nothing
        fields |= {
            "batch": label.batch if clears else label.batch or None,
            "note": label.note if edits else None,
        }
        given = {name: one for name, one in fields.items() if one is not None}
        named_by_id = label.id is not None and not edits
        return Change(
            label.id, {} if named_by_id else given, label.action, label.revision, batch_times
        )

    result = fault = None
    measured = lab_value(label.value)
    if measured or (label.action and label.value is None and not label.fault):
        value, qualifier = measured or (None, None)
        fields = {"drawn": time, "value": value, "qualifier": qualifier} | end_and_source(
            time, end, label.source
        )
        result = change(
            fields | {"arrived": arrived if edits else None}, {"drawn": span[1]} if span else {}
        )
    if label.fault or (label.action and label.value is None and not label.source):
        name = "normal" if (label.fault or "").casefold() == "normal" else label.fault
        keeps_end = label.action == "correct" and label.id is not None
        fault = change(
            {"start_time": time, "end_time": end if keeps_end else end or time, "fault": name},
            {"start_time": span[0], "end_time": span[1]} if span else {},
        )
    return PostedLabel(label.id, result, fault)


def _check_form(label: Label) -> None:
    """Refuses a label whose fields do not go together."""
    action = None if label.action == "correct" else label.action
    if sum(given is not None for given in (label.value, label.fault, action)) > 1:
        raise InvalidError('Give only one of value, fault and an action but "correct".', "value")
    if not (label.fault or label.action or "value" in label.model_fields_set):
        raise InvalidError("Give a value, a fault or an action.", "value")
    if label.source is not None and label.fault:
        raise InvalidError("source belongs to a result, not to a fault label.", "source")
    corrections = [label.value, label.fault, label.note, label.arrived]
    if label.id is not None:  # without one, these say which label is meant
        corrections += [label.time, label.end, label.batch, label.source]
    if label.action == "correct" and all(given is None for given in corrections):
        raise InvalidError("Say what to correct: a value, or the label's id and a time.", "value")
