"""Large arrays are stored once for a sensor, and loaded once in a process."""

from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import func, select, update

from nowlab.services.sensor import Sensor
from nowlab_storage.db import tables
from nowlab_storage.registry import artefacts, pieces, versions
from nowlab_storage.registry.pieces import PIECE_BYTES
from nowlab_storage.registry.provenance import Provenance
from tests.support.site import Site, codes

ROWS = np.random.default_rng(0).normal(size=(PIECE_BYTES // 8, 4))  # four pieces


def stored_bytes(site):
    with site.database.read() as connection:
        return connection.scalar(select(func.sum(func.length(tables.pieces.c.content)))) or 0


def add(site, array):
    """Stores version 1 again, as a further one that holds this array too."""
    with site.database.write() as connection:
        sensor = Sensor.find(connection, "s")
        newest, *_, first = 2 * versions.list_versions(connection, sensor.id)
        artefact = artefacts.dump(replace(versions.load(connection, first), usable=array))
        version = first._replace(version=newest.version + 1)
        version = version._replace(checksum=pieces.checksum(artefact.content))
        versions.add(connection, sensor.id, version, artefact, Provenance(b"", b"", b""))
        artefacts._in_memory.clear()
        return versions.find(connection, sensor.id, version.version)


def test_versions_share_what_is_unchanged_until_none_needs_it(site, monkeypatch):
    site.trained(method="linear", rows=120)
    alone = stored_bytes(site)
    first, same, grown, turned = (
        add(site, one) for one in (ROWS[:-9], ROWS[:-9].copy(), ROWS, np.asfortranarray(ROWS))
    )
    assert stored_bytes(site) - alone == ROWS[:-9].nbytes + PIECE_BYTES + ROWS.nbytes

    sizes, read = [], pieces.read
    monkeypatch.setattr(pieces, "read", lambda *a: sizes.append(len(got := read(*a))) or got)
    with site.database.read() as connection:
        loaded = versions.load(connection, first)
        sizes.clear()
        assert versions.load(connection, same).usable is loaded.usable
        assert np.array_equal(versions.load(connection, grown).usable, ROWS)
        assert sizes == [1]
        found = versions.load(connection, turned).usable
        assert np.array_equal(found, ROWS) and np.isfortran(found)

    monkeypatch.setattr(versions, "KEPT_VERSIONS", 1)
    for name in ("KEPT_TUNED", "KEPT_DAYS"):
        monkeypatch.setattr(versions, name, 1)
    with site.database.write() as connection:
        versions.prune(connection, Sensor.find(connection, "s").id, "linear", serving=1)
    assert stored_bytes(site) - alone == ROWS.nbytes
    site.call("DELETE", "/sensors/s", confirm="s")
    assert stored_bytes(site) == 0


def test_a_damaged_piece_is_never_used_and_is_mended(site, database_url, monkeypatch):
    monkeypatch.setattr(artefacts, "LARGE_BYTES", 500)
    site.trained(method="linear", rows=120)
    before = site.predict(120, store=False)["value"]
    with site.database.write() as connection:
        connection.execute(update(tables.pieces).values(content=b"noise"))
    for known in (artefacts._in_memory, artefacts._arrays, artefacts._array_of_piece):
        known.clear()
    with Site(database_url) as restarted:
        assert codes(restarted.predict(120, store=False)) == {"rebuilding"}
        restarted.finish_jobs()
        artefacts._in_memory.clear()
        assert restarted.predict(120, store=False)["value"] == pytest.approx(before)
