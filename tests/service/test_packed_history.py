"""What users see of a history that the worker has packed."""

from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import func, select

from nowlab.services.ingest import retention
from nowlab.services.ingest.packing import pack_history
from nowlab_storage import sensors
from nowlab_storage.admin.backup import back_up
from nowlab_storage.admin.restore import restore_into
from nowlab_storage.clock import SECOND, now, to_iso
from nowlab_storage.db import column_codec, tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.historian import packing
from tests.operations.history import public_view
from tests.support.packing import pack
from tests.support.process import START, TAGS, at
from tests.support.site import Site

LIVE = tables.samples, tables.tag_snapshots, tables.estimates


def row_counts(site):
    with site.database.read() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in LIVE]


def report(site, rows, tags=TAGS):
    """Sends rows of the process as a gateway's tag events."""
    events = [
        {"id": tag, "v": value, "q": True, "t": int(START.timestamp() + 60 * row) * 1000}
        for row in rows
        for tag, value in zip(tags, site.process.values[row].tolist(), strict=False)
    ]
    return site.call("POST", "/gateways/kepware", {"values": events})


def shown(site):
    span = {"start": at(0), "end": at(400)}
    return public_view(site.http) | {
        "trend": site.get("/sensors/s/trend", tag=TAGS[0], bias=True, **span),
        "estimate": site.get("/overview")["sensors"][0]["recent"],
        "next": site.predict(400, store=False),
    }


@pytest.fixture
def served(site):
    """A sensor that has answered requests, and then a gateway, and has been scored."""
    site.trained(rows=150, method="linear")
    site.post("/predict", samples=site.process.samples(150, 300))
    for start in range(300, 400, 25):
        report(site, range(start, start + 25))
    site.post("/labels", labels=site.process.labels(150, 400))
    site.finish_jobs()
    return site


def test_packing_is_no_change_to_users_models_or_backups(served, tmp_path):
    def states():
        with served.database.read() as connection:
            return sensors.list_all(connection)

    before, counters = shown(served), states()
    assert min(row_counts(served)) >= 100
    pack(served.database)
    assert row_counts(served) == [4, 4, 4]
    assert (shown(served), states()) == (before, counters)
    assert pack(served.database) == 0

    # Sending anything again changes nothing, and a job finds that the model has learned it all.
    assert served.post("/samples", samples=served.process.samples(0, 400))["stored"] == 0
    assert shown(served) == before
    with served.database.write() as connection:
        sensors.raise_revisions(connection, counters[0].id, "training_revision", changed_from=0)
    served.finish_jobs()
    assert shown(served) == before

    back_up(served.database, tmp_path / "backup")
    restored = Database(url := sqlite_url(tmp_path / "restored.db"))
    restore_into(restored, tmp_path / "backup", trust_models=True)
    restored.close()
    with Site(url) as copy:
        assert shown(copy) == before

    report(served, range(310, 330))  # a newer model answers these
    assert served.get("/sensors/s/samples") == before["/sensors/s/samples"]


def test_an_answer_that_is_served_again_is_stored_once(site):
    site.put()
    samples = site.process.samples(0, 40)
    site.post("/predict", samples=samples)
    before = site.get("/sensors/s/estimates")
    for _ in range(2):
        pack(site.database)
        site.post("/predict", samples=samples)
        assert site.get("/sensors/s/estimates") == before


def test_late_answers_do_not_hide_a_packed_newest_one_from_the_overview(site):
    site.put()
    site.post("/predict", samples=site.process.samples(100, 200))
    pack(site.database)
    site.post("/predict", samples=site.process.samples(0, 100))
    site.call("DELETE", "/sensors/s/samples", start=at(190), end=at(200))
    assert site.get("/overview")["sensors"][0]["estimate"]["time"] == at(189)


def test_retention_leaves_the_same_of_a_packed_history(site, monkeypatch):
    monkeypatch.setattr(retention, "leading_rows", lambda *_, declared: 20)
    left = []
    for name in ("packed", "plain"):
        site.put(name, method="linear", dynamics=False)
        site.post("/predict", name, samples=site.process.samples(0, 400))
        site.post("/labels", name, **site.process.label(100))
        if name == "packed":
            pack(site.database)
    retention.Retention(site.database, timedelta(minutes=50)).sweep()
    for name, part in (
        (one, part) for one in ("packed", "plain") for part in ("samples", "estimates")
    ):
        left.append([one["time"] for one in site.get(f"/sensors/{name}/{part}")[part]])
    assert left[:2] == left[2:]
    assert all(at(100) in times and at(200) not in times for times in left)
    assert site.counts("packed") == site.counts("plain")


def test_rows_that_are_stamped_ahead_do_not_push_the_newest_into_blocks(site):
    site.put()
    times = now() + 3600 * SECOND * np.r_[-20:0, 1:21]
    site.post(
        "/samples", samples=[site.process.sample(0) | {"time": to_iso(int(one))} for one in times]
    )
    pack(site.database)
    assert row_counts(site)[0] == 4 + 20


def test_wide_rows_are_packed_few_at_a_time(site, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK_BYTES", 20 * 8 * len(TAGS))
    site.put()
    site.post("/samples", samples=site.process.samples(0, 200))
    assert pack(site.database, rows=1000) >= 10


def test_a_sensor_that_is_deleted_meanwhile_is_passed_over(site):
    for name in "ab":
        site.put(name, asset="column")
    site.call("POST", "/predict", {"asset": "column", "samples": site.process.samples(0, 300)})
    next(steps := pack_history(site.database))
    site.call("DELETE", "/sensors/a")
    list(steps)
    assert row_counts(site) == [packing.KEPT_ROWS, 0, packing.KEPT_ROWS]


def test_rows_stay_if_the_codec_would_change_them(site, monkeypatch, caplog):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 40))
    monkeypatch.setattr(column_codec, "_array", lambda _, kind, shape: np.zeros(shape, kind))
    assert pack(site.database) == 0
    assert (row_counts(site)[0], "stay unpacked" in caplog.text) == (40, True)
