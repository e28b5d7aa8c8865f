"""Lab results and fault labels as they are shown, with their state and their revisions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection

from nowlab.messages.labels import LAB, FaultLabelView, ResultState, ResultView
from nowlab.services.labels.fault_overlaps import FaultOverlaps
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.labels.usage import WAITING, WHY_UNUSED
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import EARLIEST, to_datetime
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.fault_labels import StoredFaultLabel
from nowlab_storage.labels.results import StoredResult
from nowlab_storage.labels.revisions import Revision

# The stored fields that are times, and the names that they are shown under.
_TIMES = {
    "drawn": "time",
    "arrived": "arrived",
    "start_time": "time",
    "end_time": "end",
    "made_at": "made_at",
}


def result_views(
    connection: Connection, sensor: Sensor, results: Sequence[StoredResult]
) -> list[ResultView]:
    """Returns lab results as the API shows them, each with its state and its revisions."""
    revisions = sensor.results(connection).revisions.find([one.key for one in results])
    views = []
    for result in results:
        own, (state, reason) = revisions[result.key], state_of(sensor, result)
        more = {"state": state, "reason": reason, "superseded": _superseded_values(own)}
        views.append(
            ResultView.model_validate(_api_fields(result._asdict()) | _revision_fields(own) | more)
        )
    return views


def fault_label_views(
    connection: Connection,
    sensor: Sensor,
    labels: Sequence[StoredFaultLabel],
    overlaps: FaultOverlaps,
) -> list[FaultLabelView]:
    """Returns fault labels as the API shows them, with revisions and any contradicting label."""
    revisions = fault_labels.revisions(connection, sensor.id).find([one.id for one in labels])
    views = []
    for label in labels:
        other = overlaps.contradicting(label)
        more = _revision_fields(revisions[label.id]) | {"contradicts": other and other.id}
        views.append(FaultLabelView.model_validate(_api_fields(label._asdict()) | more))
    return views


def state_of(sensor: Sensor, result: StoredResult) -> tuple[ResultState, str | None]:
    """Returns a lab result's state, such as "accepted", and why it is not used, or None."""
    if result.retracted:
        return "retracted", "It was retracted."
    waits = result.unused == "no_sample" and result.last > (sensor.last_sample or EARLIEST)
    why = WAITING if waits else WHY_UNUSED[result.unused] if result.unused else None
    if result.unused == "no_sample" and result.batch and sensor.settings.batch is not None:
        why = f"There is no sample of the batch {result.batch!r}{' yet' * waits}. Check its id."
    if result.suspect and not result.confirmed:
        return "suspect", " ".join(filter(None, [result.suspect, why]))
    if why:
        return "waiting" if waits else "unused", why
    return "confirmed" if result.confirmed else "accepted", None


def _superseded_values(revisions: Sequence[Revision]) -> list[str]:
    """Returns the values that a result had before each correction."""
    facts = ResultEditor.PLACE + ResultEditor.FINDING
    return [
        f"{old['qualifier']}{old['value']!r}"
        for old, new in pairwise(one.content for one in revisions)
        if old["drawn"] is None or any(old[name] != new[name] for name in facts)
    ]


def _revision_fields(revisions: Sequence[Revision]) -> dict[str, Any]:
    """Returns a view's fields `revision`, the latest number, and `revisions`, the full list."""
    return {
        "revision": len(revisions),
        "revisions": [
            _api_fields(one._asdict() | one.content) | {"revision": one.number} for one in revisions
        ],
    }


def _api_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns stored fields plus the API's times as datetimes, with a blank source as the lab."""
    return (
        fields
        | {
            shown: to_datetime(fields[name]) if fields[name] else None
            for name, shown in _TIMES.items()
            if name in fields
        }
        | {"source": fields.get("source") or LAB}
    )
