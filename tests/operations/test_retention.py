from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from pydantic import ValidationError
from sqlalchemy import func, insert, select

from nowlab.services.ingest import retention, retention_needs, retention_thinning
from nowlab.services.ingest.retention import Retention
from nowlab.services.training.rebuilding import rebuild_serving_versions
from nowlab.settings import Settings
from nowlab_models.preprocessing.alignment import PERIOD_ROWS
from nowlab_storage import sensors
from nowlab_storage.admin.backup import back_up
from nowlab_storage.admin.restore import restore_into
from nowlab_storage.clock import to_micros
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.historian import block_store, expiry
from tests.operations.processes import Worker
from tests.support.process import START, TAGS, Process, at
from tests.support.server import wait_until
from tests.support.site import Site, codes

WINDOW = 50
ROWS = 1200
KEEP = timedelta(minutes=100)
RECENT = range(ROWS - 101 - WINDOW, ROWS)


@pytest.fixture
def small(monkeypatch):
    """Sizes at which a thousand rows make many blocks, transactions and gaps."""
    monkeypatch.setattr(retention, "leading_rows", lambda *_, declared: WINDOW)
    monkeypatch.setattr(retention_needs, "look_back", lambda *_: 0)
    monkeypatch.setattr(retention_thinning, "look_back", lambda *_: 60 * 12)
    monkeypatch.setattr(expiry, "ROWS_A_TRANSACTION", 70)
    monkeypatch.setattr(expiry, "BLOCKS_A_TRANSACTION", 1)
    monkeypatch.setattr(expiry, "ROWS_AFTER_A_MOMENT", 5)
    monkeypatch.setattr(block_store, "BLOCK_CELLS", 3 * 128)


def load(site, name="s"):
    """Rows up to 700 lie in blocks and those from 500 in rows, so some lie in both."""
    site.put(name)
    sent = site.process.samples(500, ROWS)
    for sample in sent[:200]:  # the import fills in the other tags
        sample["values"] = {TAGS[0]: sample["values"][TAGS[0]]}
    site.post("/samples", name, samples=sent)
    content = site.process.csv(700, every=10**6)
    path = f"/sensors/{name}/import"
    site.http.post(path, content=content, params={"only": "samples"}).raise_for_status()


def kept(site, what="samples", name="s"):
    rows = {at(row): row for row in range(len(site.process.truth))}
    stored = site.get(f"/sensors/{name}/{what}", limit=100_000)[what]
    if what == "samples":
        assert site.counts(name)["samples"] == len(stored)
        assert all(
            one["values"] == site.process.sample(rows[one["time"]])["values"] for one in stored
        )
    return {rows[one["time"]] for one in stored}


def leading_to(row):
    return range(row - WINDOW, row + 1)


def thinned(*rows):
    return {row - lag for row in rows for lag in (*range(8), 9, 11, 13) if lag <= row}


def state(site):
    with site.database.read() as connection:
        return sensors.find(connection, "s")


def test_it_drops_exactly_the_old_samples_that_no_label_needs(site, small):
    load(site)
    site.post("/labels", labels=[site.process.label(row) for row in (200, 230, 620, 900)])
    site.post("/labels", id="S900", action="retract")  # it may be restored
    site.post("/labels", time=at(400), end=at(420), fault="fouling")
    site.post("/labels", time=at(760), fault="trip")
    before = state(site)
    Retention(site.database, KEEP).sweep()

    needed = [*map(leading_to, (200, 230, 400, 620, 760, 900)), range(400, 421), range(760, 765)]
    assert kept(site) == set(RECENT).union(*needed)
    after = state(site)
    assert after.asset.bulk_revision == after.asset.sample_revision > before.asset.sample_revision
    assert after.training_revision == before.training_revision
    Retention(site.database, KEEP).sweep()
    assert state(site) == after


def test_a_shared_asset_keeps_what_any_of_its_sensors_needs(site, small):
    for name in ("s", "t"):
        site.put(name, asset="column")
    site.post("/samples", samples=site.process.samples(0, ROWS))
    site.post("/labels", **site.process.label(200))
    site.post("/labels", "t", **site.process.label(600))
    Retention(site.database, KEEP).sweep()
    assert kept(site) == {*leading_to(200), *leading_to(600), *RECENT}


def test_a_batch_is_kept_whole_or_not_at_all(site, small):
    site.put()
    lots = [
        one | {"batch": f"L{row // 200}"} for row, one in enumerate(site.process.samples(0, ROWS))
    ]
    site.post("/samples", samples=lots)
    site.post("/labels", time=at(ROWS), batch="L2", value=20)  # drawn long after its batch
    site.post("/labels", time=at(690), value=20)  # joined by time alone
    Retention(site.database, KEEP).sweep()
    assert kept(site) == {*range(200, 800), *range(1000, ROWS)}  # L1 leads up to L2
    with site.database.read() as connection:
        assert set(connection.scalars(select(tables.batches.c.batch))) == {"L1", "L2", "L3", "L5"}


def test_old_estimates_go_but_for_those_that_a_result_is_scored_against(site, small):
    site.put()
    site.post("/predict", samples=site.process.samples(0, ROWS))
    site.post("/labels", **site.process.label(300))
    Retention(site.database, KEEP).sweep()
    recent = range(ROWS - 101 - PERIOD_ROWS, ROWS)
    assert kept(site, "estimates") == {*range(300 - PERIOD_ROWS, 301), *recent}


def report(site, rows, tags=TAGS):
    values = [
        {"id": tag, "v": site.process.sample(row)["values"][tag], "q": True, "t": millis(row)}
        for row in rows
        for tag in tags
    ]
    return site.call("POST", "/gateways/kepware", {"values": values})


def millis(row):
    return to_micros(START + timedelta(minutes=row)) // 1000


def test_old_tag_snapshots_go_even_where_their_samples_stay(site):
    site.put()
    report(site, range(300))
    site.post("/labels", labels=site.process.labels(0, 300, every=100))
    Retention(site.database, KEEP).sweep()
    with site.database.read() as connection:
        times = connection.scalars(select(tables.tag_snapshots.c.time)).all()
    assert sorted(times) == [1000 * millis(row) for row in range(199, 300)]
    assert kept(site) == set(range(300))
    report(site, [300], TAGS[:1])
    newest = site.get("/sensors/s/samples", start=at(300))["samples"][0]
    assert newest["values"][TAGS[1]] == site.process.values[299, 1]  # it is still held


def test_a_sample_from_the_future_does_not_move_the_cutoff(site, small):
    load(site)
    ahead = (datetime.now(UTC) + timedelta(hours=20)).isoformat()
    site.post("/samples", samples=[{"time": ahead, "values": {TAGS[0]: 1}}])
    Retention(site.database, KEEP).sweep()
    assert site.counts()["samples"] == len(RECENT) + 1


@pytest.mark.slow
def test_a_normal_sensor_frees_most_samples_and_goes_on_learning(site):
    """A sample a minute and a result every four hours, for half a year."""
    rows, every = 180 * 1440, 240
    site.process = process = Process(rows + 50 * every)
    site.put()
    site.http.post("/sensors/s/import", content=process.csv(rows, every)).raise_for_status()
    site.finish_jobs()

    def error(first):
        asked = process.samples(first, first + 200)
        answers = site.post("/predict", samples=asked, store=False)["predictions"]
        assert sum(one["status"] == "good" for one in answers) > 150
        return np.std([one["value"] for one in answers] - process.truth[first : first + 200])

    sweeper = Retention(site.database, timedelta(days=30))
    sweeper.sweep()
    assert site.counts()["samples"] < 0.5 * rows
    assert site.get("/sensors/s")["pending_jobs"]
    site.finish_jobs()
    assert site.counts()["labels"] == rows // every
    assert error(rows) < 0.07  # the lab's is 0.1

    # Past the next tuning, which must not look for samples that are gone.
    later = rows + 45 * every
    site.post("/samples", samples=process.samples(rows, later))
    site.post("/labels", labels=process.labels(rows, later, every))
    site.finish_jobs()
    assert error(later) < 0.07
    count = site.counts()["samples"]
    sweeper.sweep()
    freed = (count - site.counts()["samples"]) / (retention_needs.RELEASE_STEP * every)
    assert 0.6 < freed < 0.9


@pytest.fixture
def few_results(monkeypatch, small):
    monkeypatch.setattr(retention_needs, "KEPT_RESULTS", 12)
    monkeypatch.setattr(retention_needs, "RELEASE_STEP", 4)


def test_results_that_cannot_be_learned_from_push_out_no_others(site, few_results):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 700) + site.process.samples(1000, ROWS))
    site.post("/labels", labels=site.process.labels(0, 700, 20))
    site.post("/labels", labels=site.process.labels(720, 1000))  # in an outage
    site.post("/labels", labels=[{"id": f"S{row}", "action": "retract"} for row in (660, 680)])
    Retention(site.database, KEEP).sweep()
    assert kept(site) >= set(range(700))  # until its first training
    site.finish_jobs()
    Retention(site.database, KEEP).sweep()
    old = set(range(400 - WINDOW))  # twelve from 420 on are whole, and the rest of a step
    assert set(range(700)) - kept(site) == old - thinned(*range(0, 400, 20))


def test_old_results_are_thinned_once_and_about_their_dead_time(site, few_results):
    load(site)
    site.put(method="linear", inputs=[{"name": TAGS[0], "dead_time": "30min"}, *TAGS[1:]])
    composite = {"time": at(130), "end": at(194), "value": 20}
    old = [site.process.label(row) for row in (60, 420, 620)]
    site.post("/labels", labels=[composite, *old, *site.process.labels(1080, ROWS)])
    site.finish_jobs()
    site.post("/models/pin")
    sweeper = Retention(site.database, KEEP)
    sweeper.sweep()
    ends = 60, 130, 194, 420, 620
    delayed = {row - 30 + shift for row in ends for shift in range(-2, 3)}
    across = range(130, 194, 2)
    assert kept(site) == {*thinned(*ends), *delayed, *across, *range(1080 - WINDOW, ROWS)}
    assert "results_changed" not in codes(site.predict(ROWS - 1, store=False))
    after = state(site)
    for again in (sweeper, Retention(site.database, KEEP)):
        again.sweep()
        assert state(site) == after


def test_a_pinned_version_keeps_its_newest_results_and_can_be_rebuilt(site, few_results):
    site.trained()
    version = site.models(state="serving")[0]["version"]
    site.post("/models/pin", version=version)
    site.post("/samples", samples=site.process.samples(300, ROWS))
    site.post("/labels", labels=site.process.labels(300, ROWS))
    site.finish_jobs()
    Retention(site.database, KEEP).sweep()
    assert kept(site) == {
        *range(160 - WINDOW, 291),
        *range(1080 - WINDOW, ROWS),
        *thinned(*range(0, ROWS, 10)),
    }
    assert "results_changed" not in codes(site.predict(ROWS - 1, store=False))
    with site.database.write() as connection:
        connection.execute(tables.artefacts.delete())
    site.finish_jobs()
    answer = site.predict(ROWS - 1, store=False)
    assert (answer["model"]["version"], answer["value"] is None) == (version, False)
    assert "training_failed" not in codes(answer)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["named", "unnamed", "pinned too late"])
def test_after_a_restore_an_old_version_serves_or_says_that_it_cannot(
    sqlite_site, few_results, tmp_path, monkeypatch, order
):
    site = sqlite_site
    monkeypatch.setattr(retention_needs.Thinning, "of", lambda *_: None)  # as for batches
    site.trained(method="linear")
    version = site.models(state="serving")[0]["version"]
    if order == "named":
        site.post("/models/name", version=version, name="commissioning")
    site.post("/samples", samples=site.process.samples(300, ROWS))
    site.post("/labels", labels=site.process.labels(1000, ROWS))
    site.finish_jobs()
    Retention(site.database, KEEP).sweep()
    if order == "pinned too late":
        site.post("/models/pin", version=version)
    back_up(site.database, tmp_path / "backup")
    with closing(Database(url := sqlite_url(tmp_path / "restored"), durable=False)) as database:
        restore_into(database, tmp_path / "backup")

    with Site(url) as site:
        pin = site.http.post("/models/pin", json={"sensor": "s", "version": version})
        rebuild_serving_versions(site.database)
        answer = site.predict(ROWS - 1, store=False)
        [listed] = site.models(version=version, method="linear")

    assert answer["value"] is not None
    assert (answer["model"]["version"] == version) == pin.is_success == (order == "named")
    states = {"named": "serving", "unnamed": "retired", "pinned too late": "broken"}
    assert listed["state"] == states[order]
    assert ("are gone" in (listed.get("obstacle") or "")) == (order != "named")
    assert ("training_failed" in codes(answer)) == (order == "pinned too late")


def test_a_result_that_arrives_during_a_sweep_keeps_its_samples(site, small, monkeypatch):
    load(site)
    plan = expiry.between_batches

    def plan_then_label(*arguments):
        site.post("/labels", **site.process.label(300))
        return plan(*arguments)

    monkeypatch.setattr(expiry, "between_batches", plan_then_label)
    sweeper = Retention(site.database, KEEP)
    sweeper.sweep()
    sweeper.sweep()
    assert kept(site) == {*leading_to(300), *RECENT}


def test_it_waits_for_an_import_and_leaves_other_sensors_alone(site, small):
    load(site)
    load(site, "busy")
    with site.database.write() as connection:
        busy = sensors.find(connection, "busy")
        connection.execute(insert(tables.imports).values(asset_id=busy.asset.id, started_at=0))
    Retention(site.database, KEEP).sweep()
    assert kept(site) == set(RECENT)
    assert kept(site, name="busy") == set(range(ROWS))


def test_history_that_is_imported_later_is_swept_too(sqlite_site, small):
    site = sqlite_site
    load(site)
    site.post("/labels", **site.process.label(800))
    sweeper = Retention(site.database, KEEP)
    sweeper.sweep()
    site.http.post(
        "/sensors/s/import?only=samples", content=site.process.csv(300)
    ).raise_for_status()
    assert site.counts()["samples"] > 300
    sweeper.sweep()
    assert kept(site) == {*leading_to(800), *RECENT}
    with site.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.blocks)) == 0


def test_a_worker_sweeps_when_the_setting_is_given(sqlite_site, launcher, tmp_path):
    site, rows, drawn = sqlite_site, 20_000, 9000
    lead = 7000 + 272 + 250  # the longest delay, lags of 4 h, and a stretch
    site.process = Process(rows)
    site.put()
    site.http.post(
        "/sensors/s/import?only=samples", content=site.process.csv(rows)
    ).raise_for_status()
    site.post("/labels", **site.process.label(drawn))
    needed = {*range(drawn - lead, drawn + 1), *range(rows - 1441 - lead, rows)}
    with Worker(launcher, tmp_path / "log", str(site.database.url), NOWLAB_RETENTION="1d"):
        wait_until(lambda: site.counts()["samples"] <= len(needed))
    assert kept(site) == needed


def test_it_is_off_by_default_and_a_bare_number_is_refused():
    assert "NOWLAB_RETENTION" not in Settings().environment()
    assert Settings(retention="400d").environment()["NOWLAB_RETENTION"] == "400d"
    with pytest.raises(ValidationError, match="needs a unit"):
        Settings(retention="90")
    with pytest.raises(ValidationError, match="a day or more"):
        Settings(retention="90s")
