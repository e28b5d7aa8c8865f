"""An import that is published in several parts, as a fetch is, and listed and undone as one."""

from sqlalchemy import Connection

from nowlab_storage.historian import import_log
from nowlab_storage.historian.import_log import LoggedImport

_COUNTS = "samples", "updated_samples", "replaced_readings"


def join(connection: Connection, whole_id: int | None, part_id: int) -> int:
    """Merges one step of a piecewise import into the whole import, and returns the whole's id.

    The part's counts are added to the whole's. If there is no whole yet, the part becomes the
    whole.
    """
    part = import_log.get(connection, part_id)
    whole = import_log.get(connection, whole_id) if whole_id else None
    if whole is None or part is None:
        return part_id
    grown = {name: whole.summary[name] + part.summary[name] for name in _COUNTS}
    grown["last_time"] = part.summary["last_time"]
    grown["parts"] = [*whole.summary.get("parts", ()), part_id]
    import_log.change(connection, whole.id, summary=whole.summary | grown)
    import_log.change(connection, part_id, summary=part.summary | {"part_of": whole.id})
    return whole.id


def later_parts(connection: Connection, whole: LoggedImport) -> list[LoggedImport]:
    """Returns the records of the parts that were joined to an import after its first part."""
    found = (import_log.get(connection, one) for one in whole.summary.get("parts", ()))
    return list(filter(None, found))
