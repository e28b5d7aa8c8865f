"""Works out which lab results the models can learn from, and why not the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.labels.alarms import alarmed
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.result_windows import ResultWindow
from nowlab.services.labels.upstream_columns import history_of
from nowlab.services.sensor import Sensor
from nowlab_models.batch.model import BatchModel
from nowlab_models.batch.table import MAX_LABELED, BatchReader, BatchTable
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.contract import Model, Regressor
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.derived.derivation import Derivation, is_derived
from nowlab_models.preprocessing.alignment import rows_for
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.spectra.paged_history import PagedHistory
from nowlab_models.spectra.reduction import Reduction
from nowlab_storage.clock import EARLIEST
from nowlab_storage.labels.results import StoredResult, Unused

WAITING = "It waits for its sample: none has come for the time that it was drawn."
WHY_UNUSED: Mapping[Unused, str] = {
    "no_sample": "There is no sample at its time, or within three sampling periods before it.",
    "no_readings": "Its sample, or half of its window, has no usable reading.",
    "no_category": "Its grade was not read, is one of too many, or has no two exact results yet.",
    "no_upstream": "A sensor that feeds this one had no estimate when it was drawn.",
    "not_running": "The plant was not running when it was drawn.",
    "in_fault": "It was drawn during a labeled fault. Confirm it to have it used.",
    "in_alarm": "It was drawn while the classifier saw a fault. Confirm it, or label that time "
    "normal, to have it used.",
    "excluded": "It was drawn in an excluded period.",
    "too_old": "It is older than the results that training takes.",
    "superseded": "A later result of its batch is used in its place.",
    "in_process": "It was drawn before its batch was nearly done, so it is not the final quality.",
}
# These change only with the samples, the settings or the drawn time, so they are kept.
_FROM_SAMPLE = None, "no_sample", "no_readings", "not_running"


@dataclass(frozen=True)
class ResultUsage:
    """The changes to store in the marks that say why lab results are not used in training."""

    changed: dict[int, tuple[Unused | None, int | None]]  # by key: why, and the time checked
    oldest: StoredResult | None = None  # that training takes, if it may leave older ones out

    def save(self, connection: Connection, sensor: Sensor) -> None:
        """Stores the changed `unused` marks, and marks the results before `oldest` as too old."""
        store = sensor.results(connection)
        store.change(
            {key: {"unused": why, "checked_drawn": at} for key, (why, at) in self.changed.items()}
        )
        if self.oldest is not None:
            store.mark_too_old(self.oldest)


def check_usage(
    connection: Connection, sensor: Sensor, stored: Sequence[StoredResult], model: Model | None
) -> ResultUsage:
    """Works out why training skips any of these results, and returns the reasons that changed.

    `model` is of the sensor's own method. Except on a batch sensor, a result's sample is checked
    only once, until its drawn time or the samples change. Nothing is stored.
    """
    why, overruled = _ruled_out_reasons(connection, sensor, stored)
    if isinstance(model, Regressor):
        why |= dict.fromkeys((key for key in model.uncategorised if key not in why), "no_category")
    others = [result for result in stored if result.key not in why]
    if sensor.settings.batch is not None:
        why |= _unused_reasons_by_batch(connection, sensor, others, model)
    else:
        unchecked = [
            one
            for one in others
            if one.checked_drawn != one.drawn or one.unused not in _FROM_SAMPLE
        ]
        why |= _unused_reasons_by_sample(
            connection, sensor, list(map(training_labels.as_lab_result, unchecked))
        )
    changed = {}
    for one in (one for one in stored if one.key in why):
        # What overruled an alarm may be withdrawn, so such a result is never settled.
        mark = why[one.key], None if one.key in overruled else one.drawn
        if mark != (one.unused, one.checked_drawn):
            changed[one.key] = mark
    return ResultUsage(changed)


def older_unused_reasons(
    connection: Connection, window: ResultWindow, model: Model, learned: bool
) -> Iterator[ResultUsage]:
    """Yields, page by page, the changed reasons why results before the training window are unused.

    `learned` says that the model learns from such results; if not, all are marked too old. If it
    does, they are checked only when `window.earlier` has been read anyway.
    """
    if not window.before or (learned and not window.has_read_earlier):
        return
    oldest, left = window.stored[0], window.before
    for page in window.earlier_pages() if learned else ():
        oldest, left = page[0], left - len(page)
        if (usage := check_usage(connection, window.sensor, page, model)).changed:
            yield usage
    if left > 0:
        yield ResultUsage({}, oldest)


def evident_unused_reasons(
    connection: Connection, sensor: Sensor, stored: Sequence[StoredResult]
) -> dict[int, Unused | None]:
    """Returns why results will not be trained on, by key, as far as is known without a model.

    A result that looks usable has None, or no entry.
    """
    why, _ = _ruled_out_reasons(connection, sensor, stored)
    others = [result for result in stored if result.key not in why]
    if sensor.settings.batch is None:
        found = _unused_reasons_by_sample(
            connection, sensor, list(map(training_labels.as_lab_result, others))
        )
        return why | {key: one for key, one in found.items() if one != "no_upstream"}  # a job's
    reader = sensor.reader(connection)
    for one in others:
        if not (
            reader.batch_span(one.batch) if one.batch else len(reader.last(EARLIEST, one.last, 1))
        ):
            why[one.key] = "no_sample"
    return why


def _ruled_out_reasons(
    connection: Connection, sensor: Sensor, stored: Sequence[StoredResult]
) -> tuple[dict[int, Unused | None], set[int]]:
    """Finds the results drawn in a labeled fault, an excluded period or a classifier's alarm.

    Returns the reason for each, by key, and the keys of results whose alarm a person has overruled.
    """
    faulted = training_labels.in_fault(connection, sensor, stored)
    why: dict[int, Unused | None] = dict.fromkeys(faulted, "in_fault")
    why |= dict.fromkeys(Excluded.load(connection, sensor).results(stored), "excluded")
    alarms = alarmed(connection, sensor, [one for one in stored if one.key not in why])
    why |= dict.fromkeys(alarms.standing, "in_alarm")
    return why, alarms.overruled


def _plain_inputs(connection: Connection, sensor: Sensor) -> tuple[SensorSpec, History]:
    """Returns the sensor's spec and history, with formulas and spectra turned into plain tags."""
    spec = sensor.layout.spec
    history = history_of(connection, sensor, spec)
    if spec.spectra:
        reduction = Reduction(spec, {})
        spec, history = reduction.plain_spec, PagedHistory(history, reduction.marked)
    derivation = Derivation(spec)
    return (
        (derivation.plain_spec, derivation.history(history))
        if is_derived(spec)
        else (spec, history)
    )


def _unused_reasons_by_sample(
    connection: Connection, sensor: Sensor, results: Sequence[LabResult]
) -> dict[int, Unused | None]:
    """Returns why each result has no usable sample, or None if it has one, by key."""
    spec, history = _plain_inputs(connection, sensor)

    def why_not(result: LabResult) -> Unused:
        """Returns what a result lacks: a sample, a running plant, upstream values or readings."""
        if (
            rows := rows_for(history, replace(result, drawn=result.drawn - result.span / 2))
        ) is None:
            return "no_sample"
        if not running_rows(spec, rows.values[-1:])[0]:
            return "not_running"
        return "no_upstream" if np.isnan(rows.values[-1, spec.estimated]).any() else "no_readings"

    usable = HistoryReader(history, spec).usable(Labels.of(results))
    return {
        one.key: None if used else why_not(one) for one, used in zip(results, usable, strict=True)
    }


def _unused_reasons_by_batch(
    connection: Connection, sensor: Sensor, stored: Sequence[StoredResult], model: Model | None
) -> dict[int, Unused | None]:
    """Returns, by key, why a batch sensor does not train on each result, or None if it does.

    Only a batch's final quality is trained on.
    """
    spec, history = _plain_inputs(connection, sensor)
    results = list(map(training_labels.as_lab_result, stored))
    known = model.table if isinstance(model, BatchModel) else BatchTable()
    table = BatchReader(Unfolder(spec), history, known).table(results, ())
    used, labeled = {one.key for one in table.results}, {one.batch for one in table.labeled}
    batches = {one.key: one.batch or table.owners.get(one.drawn, "") for one in results}
    crowded = len(set(batches.values())) > MAX_LABELED
    first = min(table.drawn.values(), default=0.0)
    reader = sensor.reader(connection)

    def why_not(result: LabResult) -> Unused:
        """Returns why a result is unused: superseded, too old, drawn mid-batch, or no sample."""
        if (batch := batches[result.key]) in labeled:
            return "superseded"
        if crowded and result.drawn < first:
            return "too_old"
        return "in_process" if batch and reader.batch_span(batch) else "no_sample"

    return {one.key: None if one.key in used else why_not(one) for one in results}
