"""Shows the imports and removals of samples that are on record."""

from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.messages.imports import ImportList, ImportsQuery, ImportView
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab_storage import sensors
from nowlab_storage.clock import to_datetime
from nowlab_storage.historian import assets, import_log
from nowlab_storage.historian.import_log import LoggedImport


def list_imports(
    context: ServiceContext, allowed: Collection[str] | None, query: ImportsQuery
) -> ImportList:
    """Lists imports and removals of samples, newest first, filtered by the query.

    A key that is limited to the `allowed` sensors gets only records that concern no other sensor.
    """
    with context.database.read() as connection:
        asset_id = context.named_asset(connection, query.asset).id if query.asset else None
        if query.sensor:
            context.sensor(connection, query.sensor)
        views = ImportViews(context, connection)
        found = filter(
            None, map(views.of, import_log.newest_first(connection, asset_id, query.before))
        )
        wanted = (
            one
            for one in found
            if is_open_to(one, allowed) and query.sensor in (None, *one.sensors)
        )
        return ImportList(imports=list(islice(wanted, query.limit)))


def is_open_to(view: ImportView, allowed: Collection[str] | None) -> bool:
    """Says whether a key that is limited to the `allowed` sensors may see this import."""
    return allowed is None or (bool(view.sensors) and set(view.sensors) <= set(allowed))


class ImportViews:
    """Turns import records into API views, with the present names of assets and sensors."""

    def __init__(self, context: ServiceContext, connection: Connection) -> None:
        self._names = {state.id: state.name for state in sensors.list_all(connection)}
        self._context = context
        self._connection = connection
        self._assets: dict[int, Asset] = {}

    def of(self, logged: LoggedImport) -> ImportView | None:
        """Returns a record's view, or None if its asset is gone or it is part of another import."""
        if "part_of" in logged.summary or (asset := self._asset(logged.asset_id)) is None:
            return None
        summary = logged.summary
        names = {self._names[one] for one in summary.get("sensor_ids", ()) if one in self._names}
        # Even an import that only repeated readings concerns all the asset's sensors, since the
        # readings become its own when the import that first gave them is undone.
        if not summary.get("only_labels"):
            names |= asset.layout.sensors.keys()
        return ImportView(
            **summary,
            id=logged.id,
            made_at=to_datetime(logged.started_at),
            asset=asset.name,
            sensors=sorted(names),
            state=logged.state,
        )

    def _asset(self, asset_id: int) -> Asset | None:
        """Returns the asset with this id, cached after the first load, or None if it is gone."""
        if asset_id not in self._assets and (state := assets.get(self._connection, asset_id)):
            with suppress(NotFoundError):
                self._assets[asset_id] = self._context.asset(self._connection, state)
        return self._assets.get(asset_id)
