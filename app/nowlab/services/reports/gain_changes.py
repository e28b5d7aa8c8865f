"""The gains of the versions that served over a period."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.messages.reports import VersionGains
from nowlab.services.reports.thinning import evenly
from nowlab.services.sensor import Sensor
from nowlab.services.training.catalog import open_regressor
from nowlab_models.contract import NotApplicableError
from nowlab_storage.clock import to_datetime
from nowlab_storage.estimates.periods import OutputRow
from nowlab_storage.registry import versions
from nowlab_storage.registry.versions import Version

SHOWN_VERSIONS = 5


def served_gains(
    connection: Connection, sensor: Sensor, rows: Sequence[OutputRow]
) -> list[VersionGains]:
    """Returns the gains of the first and last version that served `rows`, and a few between.

    The nearest stored version stands in for one that is no longer stored. `rows` are in time order.
    """
    served = [row for row in rows if row.version is not None]
    turns = [
        row
        for row, earlier in zip(served, [None, *served], strict=False)
        if earlier is None or earlier.version != row.version
    ]
    stored = versions.list_versions(connection, sensor.id)
    kept = [one for one in stored if one.loadable and not one.rejected]
    found: list[VersionGains] = []
    for row in evenly(turns, SHOWN_VERSIONS):
        version = _nearest_kept_version(kept, row)
        if version is None or (found and found[-1].version == version.version):
            continue
        with suppress(ConflictError, NotApplicableError):  # a classifier, or a batch model
            gains = open_regressor(connection, version).gains(row.method)
            found.append(
                VersionGains(
                    version=version.version,
                    method=row.method,
                    time=to_datetime(row.time),
                    stands_for=None if version.version == row.version else row.version,
                    gains={one.tag: one.gain for one in gains},
                )
            )
    return found


def _nearest_kept_version(kept: Sequence[Version], row: OutputRow) -> Version | None:
    """Returns the kept version nearest to the one that served a row, an earlier one if possible."""
    served = row.version or 0
    return min(
        (one for one in kept if row.method in one.summary["methods"]),
        key=lambda one: (one.version > served, abs(one.version - served)),
        default=None,
    )
