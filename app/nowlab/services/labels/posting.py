"""POST /labels: parses each item, and hands it to the editor of results or of fault labels."""

import re
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import Connection

from nowlab.errors import InvalidError, NotFoundError, RefusalError
from nowlab.messages.base import AllRejectedError, Rejection, as_reading, parse_item
from nowlab.messages.labels import Label, LabelReceipt, LabelsReport, LabelsRequest, Outcome
from nowlab.services.context import ServiceContext
from nowlab.services.labels.fault_labels import FaultLabelEditor, implied_fault_id
from nowlab.services.labels.lab_results import ResultEditor, ResultEntry, implied_id
from nowlab.services.sensor import Sensor
from nowlab.times import instant_of
from nowlab_models.data import Qualifier
from nowlab_storage.labels.fault_labels import StoredFaultLabel

_LAB_TEXT = re.compile(r"([<>≤≥]?)=?\s*([-+]?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUALIFIERS = {"≤": "<", "≥": ">"}
_LARGEST = 1e100


@dataclass(frozen=True)
class _Posted:
    """A label with its times read and its id settled."""

    label: Label
    id: str
    time: int | None
    end: int | None
    arrived: int | None


def post_labels(context: ServiceContext, actor: str, request: LabelsRequest) -> LabelsReport:
    items = [request] if request.labels is None else request.labels
    refusals: dict[int, RefusalError] = {}
    posted, receipts = {}, []
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        for index, item in enumerate(items):
            try:
                posted[index] = _read(connection, sensor, parse_item(Label, item))
            except InvalidError as error:
                refusals[index] = error
        lab = ResultEditor(connection, sensor, actor, [one.id for one in posted.values()])
        faults = FaultLabelEditor(connection, sensor, actor)
        for index, one in posted.items():
            try:
                outcome = _apply(lab, faults, one)
            except (InvalidError, NotFoundError) as error:
                refusals[index] = error
                continue
            result = lab.get(one.id)
            suspect = result.suspect if result else None
            receipts.append(LabelReceipt(index=index, id=one.id, outcome=outcome, suspect=suspect))
        lab.save()
        faults.save()
    if refusals and request.labels is None:
        raise refusals[0]
    rejected = [
        Rejection(index=index, field=error.field, detail=error.detail)
        for index, error in sorted(refusals.items())
    ]
    if rejected and not receipts:
        raise AllRejectedError(rejected, "labels")
    return LabelsReport(accepted=len(receipts), labels=receipts, rejected=rejected)


def _read(connection: Connection, sensor: Sensor, label: Label) -> _Posted:
    time, end, arrived = (
        None if moment is None else instant_of(moment, sensor.layout.zone, field)
        for field, moment in (("time", label.time), ("end", label.end), ("arrived", label.arrived))
    )
    if sum(given is not None for given in (label.value, label.fault, label.action)) > 1:
        raise InvalidError("Give only one of value, fault and action.", "value")
    if not (label.fault or label.action or "value" in label.model_fields_set):
        raise InvalidError("Give a value, a fault or an action.", "value")
    if end is not None and not (label.fault or label.action):
        raise InvalidError("end belongs to a fault label, not to a lab result.", "end")
    if time is None and label.batch and (span := sensor.reader(connection).batch_span(label.batch)):
        time, end = span if label.fault else (span[1], None)
    if label.id is not None:
        return _Posted(label, label.id, time, end, arrived)
    if time is None:
        raise InvalidError("time is required: when the sample was drawn.", "time")
    batch = label.batch or ""
    is_fault = label.fault or end is not None
    implied = implied_fault_id(time, end or time, batch) if is_fault else implied_id(time, batch)
    return _Posted(label, implied, time, end, arrived)


def _apply(lab: ResultEditor, faults: FaultLabelEditor, one: _Posted) -> Outcome:
    label = one.label
    if label.action is not None:
        result, fault = lab.get(one.id), faults.get(one.id) or faults.get(f"fault {one.id}")
        if result and fault and label.id is None:
            message = (
                f"A result and a fault share that time. Give the id {result.id!r} or {fault.id!r}."
            )
            raise InvalidError(message, "id")
        if result:
            return lab.act(label.action, result)
        if fault:
            return faults.act(label.action, fault)
        raise NotFoundError(f"There is no label {one.id!r} to {label.action}.", "id")
    if label.fault is not None:
        if one.time is None:
            raise InvalidError("time is required: when the plant was in that state.", "time")
        span = one.time, one.end or one.time
        fault = StoredFaultLabel(
            one.id, *span, label.batch or "", label.fault, label.note or "", False
        )
        return faults.enter(fault)
    measured = _lab_value(label.value)
    if measured is None:
        return "no_result"
    return lab.enter(ResultEntry(one.id, *measured, one.time, one.arrived, label.batch, label.note))


def _lab_value(value: Any) -> tuple[float, Qualifier] | None:
    qualifier = ""
    if isinstance(value, str):
        if value.strip() in ("", "-"):
            return None
        if found := _LAB_TEXT.fullmatch(value.strip()):
            qualifier, digits = _QUALIFIERS.get(found[1], found[1]), found[2]
            if _THOUSANDS_OR_DECIMALS.fullmatch(digits):
                message = f"The comma in {digits} could mark decimals or thousands. Use a point."
                raise InvalidError(message, "value")
            value = digits.replace(",", ".")
    if value is None:
        return None
    number = as_reading(value)
    if isinstance(value, bool) or not abs(number) <= _LARGEST:
        raise InvalidError('value must be a finite number, or a limit such as "<0.5".', "value")
    return number, cast(Qualifier, qualifier)
