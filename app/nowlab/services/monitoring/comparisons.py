"""The newest lab results, each beside the estimate that was served when it was drawn."""

from collections.abc import Sequence

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.messages.labels import LAB
from nowlab.messages.trends import ComparedResult, ComparisonQuery, Comparisons, ServedEstimate
from nowlab.services.context import ServiceContext
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.scoring import served_for
from nowlab.services.labels.views import result_views
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.estimates.served_estimates import Origin
from nowlab_storage.labels.results import ResultStore, StoredResult


def read_comparisons(context: ServiceContext, name: str, query: ComparisonQuery) -> Comparisons:
    """Returns a range's newest results of one source, newest first, with their served estimates."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        zone, store = sensor.layout.zone, sensor.results(connection)
        start, end = bound_of(query.start, zone, EARLIEST), bound_of(query.end, zone, LATEST)
        source = _stored_source(store, query.source)
        found = store.drawn_between(
            start, end, query.limit + 1, newest=True, retracted=True, source=source
        )
        shown = found[-query.limit :]
        labels = compared(connection, sensor, shown)
    return Comparisons(labels=labels[::-1], more=len(found) > len(shown))


def compared(
    connection: Connection, sensor: Sensor, shown: Sequence[StoredResult]
) -> list[ComparedResult]:
    """Returns a view of each result, with its served estimate and whether it can be confirmed."""
    [estimates] = served_for(connection, sensor, [Origin()], shown).values()
    excluded = Excluded.load(connection, sensor).results(shown)
    views = result_views(connection, sensor, shown)
    served = {
        key: ServedEstimate.model_validate(one._asdict())
        for key, one in estimates.items()
        if one.value is not None
    }
    return [
        ComparedResult(
            **dict(view),
            estimate=served.get(result.key),
            confirmable=result.key not in excluded and _is_confirmable(result),
        )
        for result, view in zip(shown, views, strict=True)
    ]


def _is_confirmable(result: StoredResult) -> bool:
    """Says whether confirming a result would make the models use it.

    Confirming overrules suspicion, a labeled fault and an alarm, and nothing else.
    """
    if result.retracted or result.confirmed:
        return False
    return result.unused in ("in_fault", "in_alarm") if result.unused else bool(result.suspect)


def _stored_source(store: ResultStore, name: str) -> str:
    """Returns a source's name as it is stored, which is "" for the lab."""
    if tag_key(name) == LAB:
        return ""
    return next((one for one in store.analysers() if tag_key(one) == tag_key(name)), name)
