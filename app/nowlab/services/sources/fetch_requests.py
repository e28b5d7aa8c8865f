"""Asks for, lists and cancels fetches. The connector does the work, with its own settings."""

from collections.abc import Collection

from sqlalchemy import Connection

from nowlab.conversion.times import OLDEST, bound_of
from nowlab.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from nowlab.messages.fetches import FetchList, FetchRequest, FetchView, SourceList, SourceView
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.sources.places import ReadingsPlace
from nowlab_storage.admin import audit, connector_states
from nowlab_storage.clock import LATEST, now, to_datetime, to_iso
from nowlab_storage.historian import assets, fetch_log, source_places
from nowlab_storage.historian.fetch_log import StoredFetch
from nowlab_storage.historian.source_places import StoredSource

KEPT_FETCHES = 20  # that have ended, for each asset


def list_sources(context: ServiceContext, allowed: Collection[str] | None) -> SourceList:
    """Returns the running sources of readings, with their tags unless `allowed` limits the key."""
    with context.database.read() as connection:
        found = _running_sources(connection)
    places = {one.name: ReadingsPlace.model_validate(one.place) for one in found}
    return SourceList(
        sources=[
            SourceView(name=name, tags=sorted(place.tags) if allowed is None else [])
            for name, place in places.items()
        ]
    )


def request_fetch(
    context: ServiceContext, actor: str, allowed: Collection[str] | None, request: FetchRequest
) -> FetchList:
    """Queues a fetch of history from the named source, or from each running one; returns them.

    If the same fetch is still running, it is returned instead. Old ended fetches are deleted.
    """
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        asset = context.asset(connection, sensor.state.asset)
        asset.require_open_to(allowed)
        start = max(bound_of(request.start, sensor.layout.zone, OLDEST), OLDEST)
        end = bound_of(request.end, sensor.layout.zone, LATEST)
        if start >= min(end, now()):
            raise InvalidError("start must be before end, and in the past.", "start")
        if not asset.layout.fed_tags:
            raise InvalidError("Its samples need batch ids, which a source lacks.", "sensor")
        wanted = start, end if end < now() else None
        earlier, made = fetch_log.find(connection, asset_id=asset.id), []
        for source in _chosen_sources(_running_sources(connection), request.source):
            same = [
                one
                for one in earlier
                if (one.state, one.source, one.replaces) == ("running", source, request.replace)
                and (one.start_time, one.end_time) == wanted
            ]
            if not same:
                same = [
                    fetch_log.add(connection, asset.id, source, *wanted, actor, request.replace)
                ]
                detail = {"source": source, "start": to_iso(start)}
                audit.record(connection, actor, "history.requested", sensor.name, **detail)
            made.append(same[0])
        for old in [one for one in earlier if one.actor and one.state != "running"][:-KEPT_FETCHES]:
            fetch_log.remove(connection, old.id)
        running = {one.name for one in _running_sources(connection)}
    return FetchList(fetches=[_fetch_view(one, asset, running) for one in made])


def list_fetches(
    context: ServiceContext, allowed: Collection[str] | None, sensor: str | None
) -> FetchList:
    """Lists the fetches of a sensor's asset, or of all assets, as far as `allowed` covers them."""
    with context.database.read() as connection:
        own = {"asset_id": context.sensor(connection, sensor).state.asset.id} if sensor else {}
        return FetchList(fetches=_fetch_views(context, connection, allowed, **own))


def cancel_fetch(
    context: ServiceContext, actor: str, allowed: Collection[str] | None, fetch_id: int
) -> FetchView:
    """Cancels a running fetch, and returns it. Its samples stay until its import is undone."""
    with context.database.write() as connection:
        for view in _fetch_views(context, connection, None, id=fetch_id):
            if not _fetch_views(context, connection, allowed, id=fetch_id):
                raise ForbiddenError("This needs a key that covers every sensor that it is for.")
            if view.state == "running":
                fetch_log.cancel(connection, id=fetch_id)
                for sensor in view.sensors:
                    audit.record(connection, actor, "history.cancelled", sensor, source=view.source)
            return _fetch_views(context, connection, allowed, id=fetch_id)[0]
    raise NotFoundError(f"There is no fetch {fetch_id}.", "fetch_id")


def _running_sources(connection: Connection) -> list[StoredSource]:
    """Returns the sources of readings whose connector is neither stopped nor gone."""
    states = connector_states.list_all(connection)
    alive = {one.name for one in states if one.state not in ("stopped", "gone")}
    found = source_places.list_of_kind(connection, "readings")
    return [one for one in found if one.connector in alive]


def _chosen_sources(sources: list[StoredSource], name: str | None) -> list[str]:
    """Returns the names of the sources to fetch from: the named one, or else all that run."""
    names = [one.name for one in sources]
    if not names:
        raise ConflictError(
            "No connector that can fetch history is running. If one is starting, try again. Else "
            "give nowlab serve --connectors a file with [[sql.readings]] or [pi].",
            "source",
        )
    if name is not None and name not in names:
        raise InvalidError(f"The running sources are {', '.join(names)}.", "source")
    return [name] if name else names


def _fetch_views(
    context: ServiceContext, connection: Connection, allowed: Collection[str] | None, **fields: int
) -> list[FetchView]:
    """Returns views of the fetches with these `fields`, on the assets that `allowed` covers."""
    running, views = {one.name for one in _running_sources(connection)}, []
    for fetch in fetch_log.find(connection, **fields):
        state = assets.get(connection, fetch.asset_id)
        if state and (asset := context.asset(connection, state)).open_to(allowed):
            views.append(_fetch_view(fetch, asset, running))
    return views


def _fetch_view(fetch: StoredFetch, asset: Asset, running: Collection[str]) -> FetchView:
    """Returns a fetch as the API shows it, with its progress and the tags not found so far.

    `running` names the sources whose connectors run.
    """
    tally, start = fetch.tally, fetch.tally.get("first", fetch.start_time)
    share = (fetch.reached - start) / max((fetch.end_time or now()) - start, 1)
    stopped = fetch.state == "running" and fetch.source not in running
    found = set(tally.get("tags", ()))
    return FetchView(
        id=fetch.id,
        source=fetch.source,
        asset=asset.name,
        sensors=sorted(asset.layout.sensors),
        actor=fetch.actor,
        state=fetch.state,
        start=to_datetime(start),
        end=to_datetime(fetch.end_time) if fetch.end_time else None,
        reached=to_datetime(fetch.reached),
        share_done=1.0 if fetch.state == "done" else min(max(share, 0.0), 1.0),
        error="Its connector is not running." if stopped else fetch.error,
        import_id=fetch.import_id,
        samples=tally.get("samples", 0),
        kept_readings=tally.get("kept_readings", 0),
        bad_rows=tally.get("bad_rows", {}),
        missing_tags=[tag.name for tag in asset.layout.fed_tags if tag.name not in found],
    )
