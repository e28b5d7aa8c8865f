"""POST /labels: parses each item, and hands it to the editor of results or of fault labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from nowlab.conversion.times import instant_of
from nowlab.errors import ConflictError, InvalidError, NotFoundError, RefusalError
from nowlab.messages.base import AllRejectedError, Rejection, parse_item
from nowlab.messages.labels import (
    Label,
    LabelReceipt,
    LabelsReport,
    LabelsRequest,
    MatchReport,
    MatchRequest,
    ResultMatch,
)
from nowlab.services.context import ServiceContext
from nowlab.services.labels.editor import Change
from nowlab.services.labels.fault_labels import FaultLabelEditor
from nowlab.services.labels.lab_results import ResultEditor, end_and_source
from nowlab.services.labels.lab_values import lab_value
from nowlab.services.labels.repeats import match_file_rows
from nowlab.services.preconditions import require_as_seen
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import to_datetime
from nowlab_storage.labels.results import ResultStore


@dataclass(frozen=True)
class _Posted:
    """A label, read as a change to a lab result, to a fault label, or to whichever it names."""

    id: str | None
    result: Change | None
    fault: Change | None


def post_labels(
    context: ServiceContext, actor: str, request: LabelsRequest, based_on: str | None = None
) -> LabelsReport:
    """Stores a request's lab results and fault labels, and reports the accepted and rejected.

    It raises if every label is refused.
    """
    items = [request] if request.labels is None else request.labels
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        require_as_seen(connection, sensor, based_on)
        receipts, refusals = enter_labels(connection, actor, sensor, items)
    if refusals and request.labels is None:
        raise refusals[0]
    rejected = [
        Rejection(index=index, field=error.field, detail=error.detail)
        for index, error in sorted(refusals.items())
    ]
    if rejected and not receipts:
        raise AllRejectedError(rejected, "labels")
    return LabelsReport(accepted=len(receipts), labels=receipts, rejected=rejected)


def enter_labels(
    connection: Connection, actor: str, sensor: Sensor, items: Sequence[Label]
) -> tuple[list[LabelReceipt], dict[int, RefusalError]]:
    """Stores the valid labels for a locked sensor; returns their receipts, and errors by index."""
    refusals: dict[int, RefusalError] = {}
    posted, receipts = {}, []
    for index, item in enumerate(items):
        try:
            posted[index] = _parse_label(connection, sensor, parse_item(Label, item))
        except InvalidError as error:
            refusals[index] = error
    posted = _with_stored_ids(sensor.results(connection), posted)
    every = posted.values()
    lab = ResultEditor(connection, sensor, actor, [one.result for one in every if one.result])
    faults = FaultLabelEditor(connection, sensor, actor, any(one.fault for one in every))
    for index, one in posted.items():
        try:
            receipts.append(_apply_label(lab, faults, index, one))
        except (ConflictError, InvalidError, NotFoundError) as error:
            refusals[index] = error
    lab.save()
    faults.save()
    faults.warn_of_contradictions([one for one in receipts if posted[one.index].fault])
    return receipts, refusals


def match_results(context: ServiceContext, actor: str, request: MatchRequest) -> MatchReport:
    """Tells which of a file's lab results are stored already, by the rules of an import.

    It enters and corrects none. As in an import, the ids of matched rows are kept as aliases.
    """
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        rows = {}
        for index, label in enumerate(request.labels):
            if label.action or label.revision is not None or label.fault or not label.time:
                raise InvalidError(f"Label {index + 1} is no result with a time.", "labels")
            if change := _parse_label(connection, sensor, label).result:
                rows[index] = change
        changes = match_file_rows(sensor.results(connection), [*rows.values()], save=True)
        editor = ResultEditor(connection, sensor, actor, changes)
    matches = [
        ResultMatch(
            index=index,
            id=stored.id,
            time=to_datetime(change.fields["drawn"]),
            differs=not editor.has_had(stored, change),
        )
        for index, change in zip(rows, changes, strict=True)
        if (stored := editor.find(change))
    ]
    return MatchReport(matches=matches)


def _with_stored_ids(store: ResultStore, posted: dict[int, _Posted]) -> dict[int, _Posted]:
    """Returns the posted labels with each alias replaced by the id of its stored result.

    An id that is sent with revision 0 is meant for a new result, so it is no alias.
    """
    changes = {index: one.result for index, one in posted.items() if one.result}
    new_ids = {one.id for one in changes.values() if one.revision == 0}
    ids = {one.id for one in changes.values() if one.id and one.id not in new_ids}
    aliased = store.find_by_alias(sorted(ids))
    return posted | {
        index: replace(posted[index], result=replace(one, id=aliased[one.id].id))
        for index, one in changes.items()
        if one.id in aliased
    }


def _parse_label(connection: Connection, sensor: Sensor, label: Label) -> _Posted:
    """Reads a posted label as a change to a result, to a fault label, or possibly to either.

    A value makes it a result, and a fault's name a fault label. A bare action, such as retract, may
    mean either, and `_means_result` decides. With no time, the times of its batch stand in.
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
    return _Posted(label.id, result, fault)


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


def _apply_label(
    lab: ResultEditor, faults: FaultLabelEditor, index: int, one: _Posted
) -> LabelReceipt:
    """Applies one posted label with the result editor or the fault editor; returns its receipt."""
    if one.fault and not (one.result and _means_result(lab, faults, one.result, one.fault)):
        return LabelReceipt(index=index, **faults.apply(one.fault)._asdict())
    if one.result is None:
        return LabelReceipt(index=index, id=one.id, outcome="no_result")
    applied = lab.apply(one.result)
    result = lab.get(applied.id)
    return LabelReceipt(
        index=index, suspect=result.suspect if result else None, **applied._asdict()
    )


def _means_result(
    lab: ResultEditor, faults: FaultLabelEditor, to_result: Change, to_fault: Change
) -> bool:
    """Says whether an action such as retract is aimed at a lab result, not at a fault label.

    If it matches both, the fault label wins if the message is a repeat for it. Otherwise the result
    wins if it is named by id or batch, or the message is a repeat for it. Anything else raises.
    """
    result, fault = lab.find(to_result), faults.find(to_fault)
    if fault is None or result is None:
        return fault is None
    if faults.has_had(fault, to_fault):
        return False
    if to_result.id or to_result.batch_times or lab.has_had(result, to_result):
        return True
    raise InvalidError(
        f"A result and a fault share that time. Give the id {result.id!r} or {fault.id!r}.", "id"
    )
