import io
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
from sqlalchemy import select, update

from nowlab.services.serving import model_loading
from nowlab.services.training import trainer
from nowlab.services.training.gate import objection
from nowlab_models.serialization import FORMAT
from nowlab_storage.db import tables
from nowlab_storage.registry import versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.versions import KEPT_VERSIONS
from tests.support.site import Site, codes


def add_result(site, row):
    site.post("/predict", samples=site.process.samples(row - 9, row + 1))
    site.post("/labels", **site.process.label(row))
    site.finish_jobs()


def serving(site, method="lwpls"):
    [model] = site.models(method=method, state="serving")
    return model


def spoil(site, table, **fields):
    with site.database.write() as connection:
        connection.execute(update(table).values(**fields))


def test_each_result_makes_a_version_and_old_ones_are_pruned(site):
    site.trained()
    site.post("/models/pin")
    for row in range(309, 460, 10):
        add_result(site, row)
    numbers = [model["version"] for model in site.models(method="lwpls")]
    assert numbers[0] == 1
    assert len(numbers) == KEPT_VERSIONS + 2 < max(numbers)  # the pinned one, and a tuned one
    assert site.predict(460)["model"]["version"] == 1
    site.post("/models/unpin")
    assert site.predict(461)["model"]["version"] == max(numbers)


def test_models_show_live_error_beside_the_last_lab_value(site):
    site.trained()
    rows = range(309, 400, 10)
    for row in rows:
        add_result(site, row)
    served = {one["time"]: one["value"] for one in site.get("/sensors/s/estimates")["estimates"]}
    errors = [served[site.process.label(row)["time"]] - site.process.lab[row] for row in rows]
    last_lab = np.diff(site.process.lab[[290, *rows]])
    live = serving(site)["metrics"]["live"]
    assert live["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert live["last_lab_rmse"] == pytest.approx(np.sqrt(np.mean(last_lab**2)))
    assert serving(site)["kind"] == "just-in-time"


def test_estimates_made_with_hindsight_are_never_scored(site):
    site.trained()
    site.post("/predict", samples=site.process.samples(0, 291))
    site.post("/labels", id="S290", action="confirm")
    site.finish_jobs()
    assert serving(site)["metrics"]["live"]["results"] == 0


def test_a_worse_version_is_rejected_until_an_operator_promotes_it(site):
    site.trained(method="tsvr", rows=600)
    job = site.post("/models", method="tsvr", params={"ridge": 1e6})
    site.finish_jobs()
    [rejected] = site.models(state="rejected")
    assert "RMSE" in rejected["detail"]
    assert "rejected" in site.get(f"/sensors/s/models/tsvr/jobs/{job['id']}")["detail"]
    add_result(site, 609)
    assert serving(site, "tsvr")["params"]["ridge"] != 1e6
    site.post("/models/promote", version=rejected["version"])
    add_result(site, 619)
    assert serving(site, "tsvr")["params"]["ridge"] == 1e6


def test_results_still_act_when_a_retune_is_rejected(site, monkeypatch):
    site.trained(rows=100)
    monkeypatch.setattr(trainer, "objection", lambda *_: "It is worse.")
    for row in range(109, 170, 10):
        add_result(site, row)
    assert site.models(state="rejected")
    assert serving(site)["labels"] == 17


@pytest.mark.parametrize(("factor", "rejected"), [(0.5, False), (1.0, False), (1.1, True)])
def test_the_gate_objects_to_a_consistently_larger_error(factor, rejected):
    errors = dict(enumerate(np.random.default_rng(0).normal(size=40)))
    scaled = {key: factor * error for key, error in errors.items()}
    assert bool(objection(scaled, errors)) is rejected


def test_a_rollback_pins_and_fades_in_without_a_step(site, database_url):
    site.trained()
    site.process.lab[300:] += 0.5
    for row in (309, 319):
        add_result(site, row)
    site.post("/predict", samples=site.process.samples(320, 340))
    before = site.predict(339)
    site.post("/models/rollback", version=1)
    after = site.predict(339, explain=True)
    assert (after["model"]["version"], serving(site)["pinned"]) == (1, True)
    assert after["explanation"]["smoothing"] != 0
    assert after["value"] == pytest.approx(before["value"], rel=1e-9)
    with Site(database_url) as replica:
        assert replica.predict(340, store=False) == site.predict(340, store=False)
    later = site.post("/predict", samples=site.process.samples(340, 350), explain=True)
    offsets = [abs(one["explanation"]["smoothing"]) for one in later["predictions"]]
    assert offsets == sorted(offsets, reverse=True)
    assert offsets[-1] == 0
    entry = site.get("/audit", sensor="s")["entries"][0]
    assert (entry["actor"], entry["action"]) == ("admin", "model.rollback")


def test_pseudo_labels_are_listed_and_give_way_to_a_lab_result(site):
    site.trained(method="htsvr")
    listed = site.get("/sensors/s/pseudo-labels")["pseudo_labels"]
    assert site.counts()["pseudo_labels"] >= serving(site, "htsvr")["pseudo_labels"] >= len(listed)
    assert listed == site.get("/sensors/s/pseudo-labels", version=1)["pseudo_labels"]
    time = listed[0]["time"]
    row = next(row for row in range(300) if site.process.sample(row)["time"] == time)
    site.post("/labels", time=time, value=site.process.lab[row])
    site.finish_jobs()
    assert time not in {
        one["time"] for one in site.get("/sensors/s/pseudo-labels")["pseudo_labels"]
    }


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        (tables.artefacts, {"content": b"not a model"}),
        (tables.versions, {"format": 0}),
    ],
)
@pytest.mark.parametrize("pinned", [False, True])
def test_an_untrustworthy_artefact_is_rebuilt(site, database_url, table, damage, pinned):
    site.trained()
    if pinned:
        site.post("/models/pin")
    add_result(site, 309)
    site.post("/samples", samples=site.process.samples(310, 330))
    before = site.predict(330, store=False)
    spoil(site, table, **damage)
    with Site(database_url) as restarted:
        assert codes(restarted.predict(330, store=False)) == {"rebuilding"}
        restarted.finish_jobs()
        after = restarted.predict(330, store=False)
    assert after["value"] == pytest.approx(before["value"], rel=1e-9)
    assert after["model"] == before["model"]
    assert serving(site)["pinned"] is pinned


def test_an_artefact_outlives_other_library_versions(site, database_url):
    site.trained()
    before = site.predict(300, store=False)
    spoil(site, tables.versions, libraries={"joblib": "0.1", "numpy": "9"})
    with Site(database_url) as restarted:
        assert restarted.predict(300, store=False) == before
        assert restarted.get("/sensors/s")["pending_jobs"] == 0


def test_an_artefact_is_plain_arrays_and_settings(site):
    site.trained(method="auto")
    with site.database.read() as connection:
        content = connection.scalar(select(tables.artefacts.c.content))
    plain = joblib.load(io.BytesIO(content))
    assert (plain["format"], type(plain["settings"])) == (FORMAT, str)
    assert {type(one) for one in plain.values()} == {int, str, bytes}
    assert b"nowlab" not in content


def test_a_process_that_cannot_read_a_version_asks_for_one_job_only(site, monkeypatch):
    site.trained()
    monkeypatch.setattr(model_loading, "versions", Mock(wraps=versions))
    model_loading.versions.load.side_effect = BrokenArtefactError("not here")
    for _ in range(2):
        assert site.predict(300, store=False)["status"] == "bad"
        site.finish_jobs()
    site.predict(300, store=False)
    assert site.get("/sensors/s")["pending_jobs"] == 0
    assert [(one["version"], one["state"]) for one in site.models(method="lwpls")] == [
        (1, "serving")
    ]


def test_a_rollback_to_a_version_with_no_artefact_rebuilds_it(site):
    site.trained()
    site.post("/samples", samples=site.process.samples(300, 330))
    first = site.predict(330, store=False)
    site.post("/labels", **site.process.label(309))
    site.finish_jobs()
    site.predict(330, store=False)  # so that version 1 is no longer in memory
    with site.database.write() as connection:
        connection.execute(
            update(tables.versions).where(tables.versions.c.version == 1).values(format=0)
        )
    site.post("/models/rollback")
    meanwhile = site.predict(330, store=False)
    assert (meanwhile["model"]["version"], meanwhile["status"]) == (2, "uncertain")
    site.finish_jobs()
    after = site.predict(330, store=False)
    assert (after["model"], after["value"]) == (first["model"], pytest.approx(first["value"]))


def test_an_earlier_version_stands_in_for_a_corrupt_one(site, database_url):
    site.trained()
    add_result(site, 309)
    with site.database.write() as connection:
        newest = update(tables.versions).where(tables.versions.c.version == 2)
        connection.execute(newest.values(checksum="0"))
    with Site(database_url) as restarted:
        answer = restarted.predict(310)
    assert (answer["model"]["version"], answer["status"]) == (1, "uncertain")


def test_failed_training_is_reported_and_the_old_version_serves(site, monkeypatch):
    site.trained()
    monkeypatch.setattr(trainer, "train_regressor", lambda _: 1 / 0)
    add_result(site, 309)
    answer = site.predict(310)
    assert (answer["model"]["version"], answer["status"]) == (1, "uncertain")
    assert "ZeroDivisionError" in serving(site)["detail"]
    monkeypatch.undo()
    add_result(site, 319)
    assert "training_failed" not in codes(site.predict(320))


def test_a_further_method_is_kept_trained_until_it_is_dropped(site):
    site.trained()
    site.post("/models", method="tsvr")
    site.finish_jobs()
    add_result(site, 309)
    assert serving(site, "tsvr")["labels"] == 31
    assert site.predict(310, method="tsvr")["model"]["method"] == "tsvr"
    site.call("DELETE", "/sensors/s/models/tsvr")
    assert site.models(method="tsvr") == []


def test_a_pinned_version_says_when_its_results_were_retracted(site):
    site.trained()
    site.post("/models/pin")
    assert "results_changed" not in codes(site.predict(300))
    site.post("/labels", id="S200", action="retract")
    site.finish_jobs()
    answer = site.predict(301)
    assert (answer["status"], "results_changed" in codes(answer)) == ("uncertain", True)


def test_importing_older_history_puts_no_step_in_the_output(site):
    site.put()
    site.post("/samples", samples=site.process.samples(200, 400))
    site.post("/labels", labels=site.process.labels(200, 390))
    site.finish_jobs()
    site.predict(400)
    site.http.post("/sensors/s/import", content=site.process.csv(200))
    before = site.predict(400)  # with the new results, which are never smoothed
    site.finish_jobs()
    after = site.predict(400)
    assert after["model"]["version"] > before["model"]["version"]
    assert after["value"] == pytest.approx(before["value"], rel=1e-9)


def test_a_source_stays_while_a_sensor_transfers_from_it(site):
    site.trained("old")
    site.put(method="auto")
    site.post("/samples", samples=site.process.samples(400, 500))
    site.post("/models", method="lle-gfk", source="old")
    site.finish_jobs()
    assert site.http.delete("/sensors/old").status_code == 409
    assert site.http.put("/sensors/old", json={"inputs": ["TI101"]}).status_code == 409
    site.call("DELETE", "/sensors/s/models/lle-gfk")
    site.call("DELETE", "/sensors/old")
