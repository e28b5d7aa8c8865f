"""Makes, changes, shows and deletes assets."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.messages.assets import AssetCounts, AssetSettings, AssetView
from nowlab.messages.settings_files import digest_of
from nowlab.services.asset import Asset, AssetLayout, shown_settings
from nowlab.services.configuration.joining import staged_join
from nowlab.services.configuration.renaming import Rename
from nowlab.services.configuration.sensors import rename_tags
from nowlab.services.context import ServiceContext
from nowlab.services.feed_access import OwnFeeds
from nowlab.services.preconditions import require_etag
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import to_datetime
from nowlab_storage.historian import assets

Allowed = Collection[str] | None  # the sensors of the caller's key; None is all


def put_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    settings: AssetSettings,
    allowed: Allowed = None,
    rename_tag: Sequence[str] = (),
    based_on: str | None = None,
) -> AssetView:
    """Makes or changes an asset, with any renames of its tags, and returns it."""
    with context.database.read() as connection:
        found = assets.find(connection, name) if rename_tag else None
        present = None if found is None else context.asset(connection, found)
    with (
        staged_join(context.database, present, rename_tag, allowed) as join,
        context.database.alone() as connection,
    ):
        changed = change_asset(connection, actor, name, settings, allowed, rename_tag, based_on)
        join.publish(connection, *changed)
    return get_asset(context, name)


def change_asset(
    connection: Connection,
    actor: str,
    name: str,
    settings: AssetSettings,
    allowed: Allowed = None,
    rename_tag: Sequence[str] = (),
    based_on: str | None = None,
) -> tuple[Asset, list[Rename]]:
    """Makes or changes an asset, and returns it as loaded before the save, with its tag renames.

    Call it inside `Database.alone`. It renames tags first, passes the time zone on to the asset's
    sensors, and audits any change.
    """
    asset = Asset.find_or_make(connection, name)
    asset.require_open_to(allowed)
    feeds = OwnFeeds(connection, allowed)
    created = not asset.state.settings_revision
    if based_on is not None:
        present = digest_of(None if created else shown_settings(asset))
        if present != digest_of(settings):  # a retry finds its own there
            require_etag(f"asset {name!r}", present, based_on)
    asset, renames = rename_tags(connection, actor, asset, rename_tag, "rename_tag")
    for rename in renames:
        settings = rename.applied_to(settings)
    old = asset.layout
    slots = old.slots_with(tag.name for tag in settings.tag_objects)
    # A bare name says no more than its slot does.
    described = [tag for tag in settings.tags if not isinstance(tag, str)]
    zone = settings.timezone or old.settings.timezone
    settings = settings.model_copy(update={"tags": described, "timezone": zone})
    AssetLayout(asset.state, settings, slots, old.sensors)  # refuses a second address
    if created or (settings, slots) != (old.settings, old.slots):
        stored = settings.model_dump(mode="json")
        assets.change_setup(connection, asset.id, settings=stored, slots=slots)
        if zone is not None:
            _share_timezone(connection, asset, zone)
        action = "asset.created" if created else "asset.changed"
        new_tags = len(slots) - old.width
        audit.record(connection, actor, action, None, asset=name, new_tags=new_tags, **stored)
    feeds.require_no_others()
    return asset, renames


def get_asset(context: ServiceContext, name: str, allowed: Allowed = None) -> AssetView:
    """Returns an asset's settings and counts, or raises unless `allowed` covers all its sensors."""
    with context.database.read() as connection:
        asset = context.named_asset(connection, name)
    asset.require_open_to(allowed)
    return _asset_view(asset)


def list_assets(context: ServiceContext, allowed: Allowed) -> list[AssetView]:
    """Lists the named assets whose sensors are all in `allowed`, sorted by name."""
    with context.database.read() as connection:
        named = [context.asset(connection, one) for one in assets.list_all(connection) if one.name]
    return sorted(
        (_asset_view(one) for one in named if one.open_to(allowed)), key=lambda one: one.name
    )


def delete_asset(
    context: ServiceContext,
    actor: str,
    name: str,
    allowed: Allowed = None,
    based_on: str | None = None,
) -> None:
    """Deletes an asset with its samples, and audits that. Refuses while a sensor reads it."""
    with context.database.alone() as connection:
        asset = context.refreshed(connection, context.named_asset(connection, name), lock=True)
        asset.require_open_to(allowed)
        require_etag(f"asset {name!r}", digest_of(shown_settings(asset)), based_on)
        if asset.layout.sensors:
            message = (
                f"Sensors read this asset: {', '.join(asset.layout.sensors)}. Delete them first."
            )
            raise ConflictError(message, "asset")
        assets.remove(connection, asset.id)
        samples = asset.state.sample_count
        audit.record(connection, actor, "asset.deleted", None, asset=name, samples=samples)


def _share_timezone(connection: Connection, asset: Asset, zone: str) -> None:
    """Gives the asset's time zone to all its sensors, so that samples and results agree."""
    for state in sensors.list_of_asset(connection, asset.id):
        settings = asset.layout.sensors[state.name]
        if settings.timezone != zone:
            stored = settings.model_dump(mode="json") | {"timezone": zone}
            sensors.raise_revisions(connection, state.id, "settings_revision", settings=stored)


def _asset_view(asset: Asset) -> AssetView:
    """Returns the asset as the API shows it, with its sensors, sample count and last sample."""
    settings, last = shown_settings(asset), asset.state.last_sample
    return AssetView(
        **dict(settings),
        name=asset.name or "",
        digest=digest_of(settings),
        sensors=list(asset.layout.sensors),
        counts=AssetCounts(samples=asset.state.sample_count),
        last_sample=None if last is None else to_datetime(last),
    )
