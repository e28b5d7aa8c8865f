"""Copies one trained asset in PostgreSQL, in minutes where training the copies would take hours.

Each copy has rows of its own, with ids that lie a multiple of STRIDE above the original's.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
from sqlalchemy import JSON, Column, Connection, Table, text

from benchmarks.service.site_plant import asset_name
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.labels.training_labels import digest
from nowlab.services.provenance.fingerprints import fingerprints
from nowlab.services.sensor import Sensor
from nowlab_models.serialization import to_plain
from nowlab_storage import sensors
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database
from nowlab_storage.registry import artefacts, pieces, provenance, versions
from nowlab_storage.registry.provenance import Provenance

STRIDE = 10**6
FIRST_KEY = 10**12  # of lab results; no other whole number in a model is as large
_COPIED = (
    tables.assets,
    tables.sensors,
    tables.samples,
    tables.imports,
    tables.blocks,
    tables.results,
    tables.result_revisions,
    tables.deployments,
    tables.scores,
    tables.estimates,
)


def prepare(connection: Connection) -> None:
    """Before the first lab result is stored."""
    _continue_ids(connection, tables.results, FIRST_KEY)


def copy_asset(url: str, copies: int) -> None:
    """The database holds only asset 0."""
    with closing(Database(url)) as database, database.write() as connection:
        names = [state.name for state in sensors.list_all(connection)]
        for table in _COPIED:
            _copy_rows(connection, table, copies)
    for name in names:
        _copy_models(url, name, copies)


def _copy_rows(connection: Connection, table: Table, copies: int) -> None:
    columns = ", ".join(f'"{column.name}"' for column in table.c)
    values = ", ".join(map(_copied, table.c))
    source = f"{table.name}, generate_series(1, {copies}) AS copy"
    connection.execute(text(f"INSERT INTO {table.name} ({columns}) SELECT {values} FROM {source}"))
    if table.autoincrement_column is not None:
        first = FIRST_KEY if table is tables.results else 0
        _continue_ids(connection, table, first + (copies + 1) * STRIDE)


def _copied(column: Column[object]) -> str:
    """SQL for a column's value in the copy numbered `copy`."""
    name = f'"{column.name}"'
    if column.foreign_keys or column is column.table.autoincrement_column:
        return f"{name} + copy * {STRIDE}"
    if column.name not in ("name", "settings"):
        return name
    renamed = f"replace({name}::text, '{asset_name(0)}', 'unit' || to_char(copy, 'FM000'))"
    return f"{renamed}::json" if isinstance(column.type, JSON) else renamed


def _continue_ids(connection: Connection, table: Table, last: int) -> None:
    sequence = f"pg_get_serial_sequence('{table.name}', '{table.autoincrement_column.name}')"
    connection.execute(text(f"SELECT setval({sequence}, {last})"))


def _copy_models(url: str, name: str, copies: int) -> None:
    """A model and its version know lab results by their keys, which differ in a copy."""
    with closing(Database(url)) as database, database.write() as connection:
        sensor = Sensor.find(connection, name)
        [version] = versions.list_versions(connection, sensor.id)
        plain = to_plain(versions.load(connection, version))
        results = TrainingResults(connection, sensor).newest()
        stretches = provenance.stretches(connection, version.id) or b""
        for number in range(1, copies + 1):
            own = [replace(result, key=result.key + number * STRIDE) for result in results]
            arrays = [_in_copy(array, number) for array in plain["arrays"]]
            artefact = artefacts.packed(plain | {"arrays": arrays})
            copy = version._replace(
                settings=version.settings | {"asset": asset_name(number)},
                checksum=pieces.checksum(artefact.content),
                result_digest=digest(own),
            )
            learned = Provenance(fingerprints(own), b"", stretches)
            versions.add(connection, sensor.id + number * STRIDE, copy, artefact, learned)


def _in_copy(array: np.ndarray, number: int) -> np.ndarray:
    """Shifts lab results' keys, and changes the last digits of one number of a large array.

    Loaded models share large arrays that are equal, which would flatter the memory.
    """
    if array.dtype == np.int64:
        return np.where(array >= FIRST_KEY, array + number * STRIDE, array)
    if array.nbytes < artefacts.LARGE_BYTES:
        return array
    changed = array.copy("K")
    changed.flat[0] += number * np.spacing(array.flat[0])
    return changed
