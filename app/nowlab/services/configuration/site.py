"""The settings of all assets and sensors, as one document."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import SiteSettings, digest_of
from nowlab.services.asset import Asset, shown_settings
from nowlab.services.configuration import dry_runs
from nowlab.services.configuration.assets import change_asset, list_assets
from nowlab.services.configuration.sensors import change_sensor
from nowlab.services.configuration.upstream_links import require_sound_links, upstream_first
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import etag_of, require_etag
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.historian import assets


def get_site(context: ServiceContext) -> SiteSettings:
    """Returns the settings of all named assets and all sensors, by name, with no runtime state."""
    with context.database.read() as connection:
        found = sorted(context.sensors(connection, None), key=lambda sensor: sensor.name)
    return SiteSettings(
        assets={view.name: view.settings() for view in list_assets(context, None)},
        sensors={sensor.name: sensor.settings for sensor in found},
    )


def read_etag(context: ServiceContext) -> str:
    """Returns the site's ETag, which changes with the settings of any asset or sensor."""
    with context.database.read() as connection:
        named = [context.asset(connection, one) for one in assets.list_all(connection) if one.name]
        return _combined_etag(connection, named, context.sensors(connection, None))


def put_site(
    context: ServiceContext, actor: str, site: SiteSettings, based_on: str | None = None
) -> ChangeReport:
    """Applies all the site's settings or none, and returns a report of what changed.

    Assets and sensors that `site` does not name stay as they are.
    """
    with context.database.alone() as connection:
        _change_site(connection, actor, site, based_on)
        return dry_runs.uncommitted_changes(context, connection)


def try_site(
    context: ServiceContext, site: SiteSettings, based_on: str | None = None
) -> ChangeReport:
    """Returns what `put_site` would change or why it would refuse, and changes nothing."""
    try:
        return dry_runs.dry_run(
            context,
            lambda trial: _change_site(trial, dry_runs.ACTOR, site, based_on),
            _uncached_etag,
        )
    except (ConflictError, InvalidError) as error:
        return dry_runs.refusal_report(error, [])


def _uncached_etag(connection: Connection) -> str:
    """Returns the site's ETag without the caches, which must never see uncommitted changes."""
    named = [Asset.load(connection, one) for one in assets.list_all(connection) if one.name]
    every = [Sensor.load(connection, state) for state in sensors.list_all(connection)]
    return _combined_etag(connection, named, every)


def _combined_etag(connection: Connection, named: Iterable[Asset], every: Iterable[Sensor]) -> str:
    """Returns one ETag over the settings of all named assets and all sensors."""
    tags = [(one.name, digest_of(shown_settings(one))) for one in named]
    tags += [(one.name, etag_of(connection, one)) for one in every]
    return hashlib.sha256(repr(tags).encode()).hexdigest()[:16]


def _change_site(
    connection: Connection, actor: str, site: SiteSettings, based_on: str | None
) -> None:
    """Applies a site file's assets and sensors in one transaction, with every asset locked."""
    # Every writer locks in this order.
    locked = [assets.get(connection, one.id, lock=True) for one in assets.list_all(connection)]
    revisions = {one.id: one.settings_revision for one in locked if one}
    if based_on is not None:
        require_etag("site", _uncached_etag(connection), based_on)
    for name, asset in site.assets.items():
        with _prefixing_errors("assets", name):
            change_asset(connection, actor, name, asset)
    for name in upstream_first(site.sensors):
        if _is_unchanged(connection, name, site.sensors[name], revisions):
            continue
        with _prefixing_errors("sensors", name):
            change_sensor(connection, actor, name, site.sensors[name], with_others=True)
    for state in assets.list_all(connection):
        require_sound_links(Asset.load(connection, state).layout.sensors)


def _is_unchanged(
    connection: Connection, name: str, settings: SensorSettings, revisions: Mapping[int, int]
) -> bool:
    """Says whether a sensor already has these settings, and its asset's are unchanged too.

    `revisions` has each asset's settings revision from before the change, by id.
    """
    state = sensors.find(connection, name)
    if state is None or state.asset.settings_revision != revisions.get(state.asset.id):
        return False
    setup = sensors.setup(connection, state.id)
    return setup is not None and SensorSettings.model_validate(setup.settings) == settings


@contextmanager
def _prefixing_errors(kind: str, name: str) -> Iterator[None]:
    """Prefixes `kind.name` to the message and field of a conflict or invalid-input error inside."""
    try:
        yield
    except (ConflictError, InvalidError) as error:
        field = ".".join(filter(None, [kind, name, error.field]))
        raise type(error)(f"{kind}.{name}: {error.detail}", field) from None
