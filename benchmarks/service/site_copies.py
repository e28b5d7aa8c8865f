"""Copies one trained asset in PostgreSQL, in seconds where training the copies would take an hour.

Each copy has rows of its own, with ids that lie a multiple of STRIDE above the original's.
"""

from dataclasses import replace

import numpy as np
from sqlalchemy import JSON, Column, Connection, Table, text

from benchmarks.service.site_plant import asset_name
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.labels.training_labels import digest
from nowlab.services.provenance.fingerprints import fingerprints
from nowlab.services.sensor import Sensor
from nowlab_models.contract import Regressor
from nowlab_models.serialization import from_plain, to_plain
from nowlab_storage import sensors
from nowlab_storage.db import tables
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
)


def prepare(connection: Connection) -> None:
    """Before the first lab result is stored."""
    _continue_ids(connection, tables.results, FIRST_KEY)


def copy_asset(connection: Connection, copies: int) -> None:
    """The database holds only asset 0."""
    originals = sensors.list_all(connection)
    for table in _COPIED:
        columns = ", ".join(f'"{column.name}"' for column in table.c)
        values = ", ".join(map(_copied, table.c))
        source = f"{table.name}, generate_series(1, {copies}) AS copy"
        connection.execute(
            text(f"INSERT INTO {table.name} ({columns}) SELECT {values} FROM {source}")
        )
        if table.autoincrement_column is not None:
            first = FIRST_KEY if table is tables.results else 0
            _continue_ids(connection, table, first + (copies + 1) * STRIDE)
    for state in originals:
        _copy_models(connection, Sensor.load(connection, state), copies)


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


def _copy_models(connection: Connection, sensor: Sensor, copies: int) -> None:
    """A model and its version know lab results by their keys, which differ in a copy."""
    [version] = versions.list_versions(connection, sensor.id)
    original = versions.load(connection, version)
    results = TrainingResults(connection, sensor).newest()
    stretches = provenance.stretches(connection, version.id) or b""
    for shift in range(STRIDE, (copies + 1) * STRIDE, STRIDE):
        own = [replace(result, key=result.key + shift) for result in results]
        model = _with_keys_shifted(original, shift)
        assert model.trial_errors().keys() <= {result.key for result in own}
        artefact = artefacts.dump(model)
        copy = version._replace(
            checksum=pieces.checksum(artefact.content), result_digest=digest(own)
        )
        learned = Provenance(fingerprints(own), b"", stretches)
        versions.add(connection, sensor.id + shift, copy, artefact, learned)


def _with_keys_shifted(model: Regressor, shift: int) -> Regressor:
    plain = to_plain(model)
    plain["arrays"] = [
        np.where(array >= FIRST_KEY, array + shift, array) if array.dtype == np.int64 else array
        for array in plain["arrays"]
    ]
    return from_plain(plain)
