"""POST /labels: parses each item, and hands it to the editor of results or of fault labels."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError, NotFoundError, RefusalError
from nowlab.messages.base import AllRejectedError, Rejection, parse_item
from nowlab.messages.labels import Label, LabelReceipt, LabelsReport, LabelsRequest
from nowlab.services.context import ServiceContext
from nowlab.services.labels.editor import Change
from nowlab.services.labels.fault_labels import FaultLabelEditor
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.labels.parsing import PostedLabel, parse_label
from nowlab.services.preconditions import require_as_seen
from nowlab.services.sensor import Sensor
from nowlab_storage.labels.results import ResultStore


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
            posted[index] = parse_label(connection, sensor, parse_item(Label, item))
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


def _with_stored_ids(store: ResultStore, posted: dict[int, PostedLabel]) -> dict[int, PostedLabel]:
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


def _apply_label(
    lab: ResultEditor, faults: FaultLabelEditor, index: int, one: PostedLabel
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
