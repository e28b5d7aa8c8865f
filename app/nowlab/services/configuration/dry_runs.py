"""Shows what a change of settings would do, by making it in a transaction that is undone."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.assets import AssetSettings
from nowlab.messages.change_reports import Changed, ChangeReport, Refusal
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import digest_of
from nowlab.services.asset import Asset, shown_settings
from nowlab.services.configuration import placement
from nowlab.services.configuration.assets import change_asset
from nowlab.services.configuration.consequences import Snapshot, consequences
from nowlab.services.configuration.differences import Renamed, differences
from nowlab.services.configuration.sensors import change_sensor
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import etag_of
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.historian import assets

ACTOR = "dry run"


class _UndoError(Exception):
    """Ends a transaction without its commit."""


def try_sensor(
    context: ServiceContext,
    name: str,
    settings: SensorSettings,
    rename_target: bool = False,
    allowed: Collection[str] | None = None,
    rename_input: Sequence[str] = (),
    based_on: str | None = None,
) -> ChangeReport:
    """Returns what `put_sensor` would change or why it would refuse, and changes nothing."""
    try:
        with placement.copied_samples(
            context.database, name, settings, allowed, dry_run=True
        ) as copy:
            options = rename_target, allowed, rename_input, based_on, copy
            return dry_run(
                context,
                lambda trial: change_sensor(trial, ACTOR, name, settings, *options),
                lambda trial: etag_of(trial, Sensor.find(trial, name)),
            )
    except (ConflictError, InvalidError) as error:
        with context.database.read() as connection:
            old = Sensor.find(connection, name)
        return refusal_report(
            error, [_report_entry("sensor", name, old.settings if old else None, settings)]
        )


def try_asset(
    context: ServiceContext,
    name: str,
    settings: AssetSettings,
    allowed: Collection[str] | None = None,
    rename_tag: Sequence[str] = (),
    based_on: str | None = None,
) -> ChangeReport:
    """Returns what `put_asset` would change or why it would refuse, and changes nothing."""
    options = allowed, rename_tag, based_on

    def etag(trial: Connection) -> str:
        """Returns the digest of the asset's settings, or of None if there is no such asset."""
        state = assets.find(trial, name)
        return digest_of(shown_settings(Asset.load(trial, state)) if state else None)

    try:
        return dry_run(
            context, lambda trial: change_asset(trial, ACTOR, name, settings, *options), etag
        )
    except (ConflictError, InvalidError) as error:
        return refusal_report(error, [])


def dry_run(
    context: ServiceContext,
    change: Callable[[Connection], object],
    etag: Callable[[Connection], str],
) -> ChangeReport:
    """Runs `change` in a transaction, rolls it back, and returns a report of what it changed.

    If anything changed, the report has the ETag that `etag` gave before the change.
    """
    try:
        with context.database.alone() as trial:
            seen = etag(trial)
            change(trial)
            report = uncommitted_changes(context, trial)
            report.etag = seen if report.changed else None
            raise _UndoError
    except _UndoError:
        return report


def refusal_report(error: ConflictError | InvalidError, asked: list[Changed]) -> ChangeReport:
    """Returns the report of a dry run that would be refused with this error."""
    return ChangeReport(changed=asked, refusal=Refusal(detail=error.detail, field=error.field))


def uncommitted_changes(context: ServiceContext, changing: Connection) -> ChangeReport:
    """Reports what an open transaction has changed, by comparing it with a second connection."""
    with context.database.read() as committed:
        found = [*_changed_assets(committed, changing), *_changed_sensors(committed, changing)]
    return ChangeReport(changed=[one for one in found if one.created or one.changes])


def _changed_assets(committed: Connection, changing: Connection) -> Iterator[Changed]:
    """Yields each asset that the open transaction has changed, with its changes."""
    named = {state.name: state for state in assets.list_all(committed)}
    for state in assets.list_all(changing):
        old = named.get(state.name)
        if state.name and (old is None or old.settings_revision != state.settings_revision):
            before, after = Asset.load(committed, old) if old else None, Asset.load(changing, state)
            names = zip(before.layout.slots if before else (), after.layout.slots, strict=False)
            renamed = {tag_key(was): tag_key(now) for was, now in names}
            settings = shown_settings(before) if before else None
            yield _report_entry("asset", state.name, settings, shown_settings(after), renamed)


def _changed_sensors(committed: Connection, changing: Connection) -> Iterator[Changed]:
    """Yields each sensor that the open transaction has changed, with what would follow."""
    named = {state.name: state for state in sensors.list_all(committed)}
    for state in sensors.list_all(changing):
        old = named.get(state.name)
        if old is None or old.settings_revision != state.settings_revision:
            before = Snapshot(committed, Sensor.load(committed, old)) if old else None
            after = Snapshot(changing, Sensor.load(changing, state))
            settings = before.sensor.settings if before else None
            renamed = _renamed_keys(before.sensor, after.sensor) if before else {}
            changed = _report_entry("sensor", state.name, settings, after.sensor.settings, renamed)
            changed.consequences = consequences(before, after, changed.changes)
            yield changed


def _renamed_keys(old: Sensor, new: Sensor) -> Renamed:
    """Maps each old tag key to its new one, for the tags renamed between `old` and `new`.

    A calculated input counts as renamed if the same formula appears under a new name.
    """
    renamed = dict(new.layout.former_keys.items() - old.layout.former_keys.items())
    before, after = (
        {tag_key(tag.name): tag.formula for tag in one.settings.input_tags if tag.formula}
        for one in (old, new)
    )
    added = {formula: key for key, formula in after.items() if key not in before}
    for key in (key for key in before if key not in after and before[key] in added):
        renamed[key] = added.pop(before[key])
    return renamed


def _report_entry(
    kind: Literal["sensor", "asset"],
    name: str,
    old: BaseModel | None,
    new: BaseModel,
    renamed: Renamed | None = None,
) -> Changed:
    """Returns the report entry for one sensor or asset: whether it is new, and what differs."""
    return Changed(
        kind=kind, name=name, created=old is None, changes=differences(old, new, renamed)
    )
