"""Works out what follows from a change of a sensor's settings, from its state before and after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nowlab.messages.change_reports import Consequence, ConsequenceCode, SettingChange
from nowlab.services.asset import Asset
from nowlab.services.configuration.grades import grades_read
from nowlab.services.labels import training_labels
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import is_held, obstacle
from nowlab.services.training.catalog import serving_versions
from nowlab_storage.admin import keys
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels import fault_labels
from nowlab_storage.registry import approvals, deployments

_Found = Iterator[tuple[ConsequenceCode, str]]


@dataclass(frozen=True)
class Snapshot:
    """A sensor as one connection sees it."""

    connection: Connection
    sensor: Sensor


def consequences(
    before: Snapshot | None, after: Snapshot, changes: Sequence[SettingChange]
) -> list[Consequence]:
    """Lists the effects of a change that a user should know of, such as a retraining."""
    found = [*_history_warnings(before, after), *_spec_warnings(before, after)]
    if before is None or before.sensor.layout.asset_id != after.sensor.layout.asset_id:
        found += [
            ("keys_shut_out", one) for one in lost_access_warnings(after.connection, after.sensor)
        ]
    if before is not None:
        found += [*_lab_result_warnings(before, after), *_fault_label_warnings(before, after)]
        found += [*_model_warnings(before, after), *_unit_warnings(changes)]
    return [Consequence(code=code, message=message) for code, message in found]


def inputs_without_history(connection: Connection, sensor: Sensor) -> list[str]:
    """Returns the inputs that have no reading in samples picked from across the history.

    With no samples at all, it returns no inputs.
    """
    layout, asset = sensor.layout, sensor.state.asset
    found = SampleReader(connection, asset.id, max(layout.columns) + 1).spread()
    return [
        name
        for name, slot in layout.inputs.items()
        if len(found) and not found.has_reading([layout.columns[slot]]).any()
    ]


def lost_access_warnings(connection: Connection, joined: Sensor) -> list[str]:
    """Returns a warning for each gateway key that can no longer feed the asset of a new sensor.

    Such a key covers all the asset's sensors except the one that has just `joined`.
    """
    others = set(Asset.load(connection, joined.state.asset).layout.sensors) - {joined.name}
    return [
        f"The key {key.name!r} does not cover this sensor, so its gateway can no longer feed the "
        "asset. Give the gateway a key for all the asset's sensors."
        for key in keys.list_all(connection)
        if key.role == "gateway" and key.revoked_at is None and key.sensors and others
        if others <= set(key.sensors) and joined.name not in key.sensors
    ]


def _history_warnings(before: Snapshot | None, after: Snapshot) -> _Found:
    """Yields warnings that the sensor will read other samples, or has inputs with no history."""
    new = after.sensor
    empty = inputs_without_history(after.connection, new)
    if before is not None:
        old = before.sensor
        moves = old.layout.asset_id != new.layout.asset_id
        if moves and old.layout.shares_asset:
            count, asset = new.state.asset.sample_count, new.settings.asset
            yield (
                "other_samples",
                f"It reads the {count} samples of {asset!r}, not its present ones.",
            )
        else:  # samples of its own go with it
            empty = [name for name in empty if old.layout.input_slot(name) is None]
    if empty:
        yield "no_history", f"No history: {', '.join(empty)}."


def _spec_warnings(before: Snapshot | None, after: Snapshot) -> _Found:
    """Yields warnings of grades that have no spec, and of specs for grades never seen."""
    named = after.sensor.layout.specs.grades
    if before is not None and before.sensor.layout.specs.grades.keys() == named.keys():
        return
    read = grades_read(after.connection, after.sensor)
    if lacking := sorted(name for code, name in read.items() if code not in named):
        yield "grade_without_spec", f"These grades have no spec: {', '.join(lacking[:10])}."
    if read and (unread := [name for code, name in named.items() if code not in read]):
        yield (
            "unseen_grade",
            f"Check the spelling of {', '.join(unread[:10])}: not seen in the history.",
        )


def _lab_result_warnings(before: Snapshot, after: Snapshot) -> _Found:
    """Yields warnings that lab results are left behind, move to a new target, or become suspect."""
    old, new = (one.sensor.results(one.connection) for one in (before, after))
    had, has = old.count(), new.count()
    old_newest, new_newest = ([one.key for one in store.newest_known(1)] for store in (old, new))
    retargeted = before.sensor.settings.target_key != after.sensor.settings.target_key
    if not retargeted and old_newest != new_newest and _changes_asset(before, after):
        yield (
            "other_results",
            f"Its {had} lab results stay with the asset {before.sensor.settings.asset!r}, "
            f"and return if it moves back. Here it has {has}.",
        )
    elif retargeted and old_newest != new_newest:
        yield (
            "other_results",
            f"Its {had} lab results stay with the old target, unless that is renamed. "
            f"The new target has {has}.",
        )
    elif retargeted and had and (was := before.sensor.settings.target_tag):
        now = after.sensor.settings.target_tag
        yield (
            "results_renamed",
            f"Its {had} lab results of {was.name!r} become results of {now.name if now else ''!r}. "
            "That is right only if both name one quality.",
        )
    if old_newest == new_newest and (more := new.count_suspect() - old.count_suspect()) > 0:
        yield "suspect_results", f"Lab results that become suspect, outside the limits: {more}."


def _fault_label_warnings(before: Snapshot, after: Snapshot) -> _Found:
    """Yields a warning if fault labels are retracted."""
    had, has = (
        len(fault_labels.list_all(one.connection, one.sensor.id)) for one in (before, after)
    )
    if has < had:
        yield "other_results", f"Its {had} fault labels are of other equipment, and are retracted."


def _changes_asset(before: Snapshot, after: Snapshot) -> bool:
    return before.sensor.layout.asset_id != after.sensor.layout.asset_id


def _model_warnings(before: Snapshot, after: Snapshot) -> _Found:
    """Yields warnings of a retraining, and of any pin, held gains or approval that ends."""
    old, new = before.sensor, after.sensor
    was, now = (deployments.list_all(one.connection, old.id) for one in (before, after))
    for method, deployment in was.items():
        replaced = method == old.settings.method != new.settings.method
        if deployment.pinned and (replaced or not now[method].pinned):
            yield "pin_ends", f"The pin of {method} to version {deployment.serving} ends."
    serving = serving_versions(before.connection, old).get(old.settings.method)
    if serving is None:
        return
    moves = old.layout.asset_id != new.layout.asset_id
    unfit = old.settings.method != new.settings.method or obstacle(new.settings, serving)
    lost = (moves and old.layout.shares_asset) or old.settings.target_key != new.settings.target_key
    if lost:
        yield "retraining", "It is trained anew, and has no estimate until then."
    elif unfit:
        yield "retraining", f"It is retrained. Until then version {serving.version} is uncertain."
    elif moves or _training_results_digest(before) != _training_results_digest(after):
        yield "retraining", "It is retrained, since what it learns from changes."
    approval = approvals.approval(before.connection, old.id)
    if is_held(old, serving) and new.settings.adapt != "bias":
        yield "gains_released", "Its gains are no longer held: each lab result may change them."
    elif (lost or unfit) and approval is not None and approval.version == serving.version:
        until = " Estimates are uncertain until you approve the next." * is_held(old, serving)
        yield "approval_lapses", f"The approval of version {approval.version} lapses.{until}"
    elif (lost or unfit) and is_held(old, serving):
        yield "gains_released", f"New gains replace those of the held version {serving.version}."


def _training_results_digest(snapshot: Snapshot) -> str:
    """Returns a digest of the lab results that the sensor would train on."""
    results = TrainingResults(snapshot.connection, snapshot.sensor).newest()
    return training_labels.digest(results)


def _unit_warnings(changes: Sequence[SettingChange]) -> _Found:
    """Yields a warning if a unit of measure changes, since stored numbers are not converted."""
    if any(one.setting.endswith(".unit") and one.old and one.new for one in changes):
        yield "unit_changed", "A unit is only a label: stored numbers are not converted."
