"""Which versions are kept, and which may serve again."""

import pytest
from sqlalchemy import update

from nowlab.services.training import trainer
from nowlab_models.contract import NotEnoughDataError
from nowlab_storage.clock import SECOND
from nowlab_storage.db import tables
from nowlab_storage.registry import versions
from tests.service.test_lifecycle import add_result, serving
from tests.support import plants
from tests.support.site import codes


def numbers(site, **wanted):
    return sorted(one["version"] for one in site.models(member_of=None, **wanted))


def refused(site, action, **body):
    response = site.http.post(f"/models/{action}", json={"sensor": "s", **body})
    assert response.status_code == 409, response.text
    return response.json()["detail"]


def test_the_old_method_serves_and_learns_until_the_new_one_has_a_version(site, monkeypatch):
    def never(data):
        raise NotEnoughDataError("Not yet.")

    site.trained(params={"components": 1})
    monkeypatch.setattr(trainer, "train", never)
    site.put(method="tsvr")
    add_result(site, 309)
    answer = site.predict(310)
    assert (answer["model"], answer["status"]) == ({"method": "lwpls", "version": 2}, "uncertain")
    assert (serving(site)["labels"], serving(site)["params"]["components"]) == (31, 1)
    monkeypatch.undo()
    add_result(site, 319)
    assert site.predict(320)["model"] == {"method": "tsvr", "version": 3}
    assert numbers(site, state="retired") == [1, 2]


def test_a_sensor_goes_back_to_its_old_method_and_its_pinned_version(site):
    site.trained()
    site.post("/models/pin")
    for method in ("tsvr", "lwpls"):
        site.put(method=method)
        site.finish_jobs()
    answer = site.predict(300)
    assert (answer["model"], "retraining" in codes(answer)) == (
        {"method": "lwpls", "version": 1},
        False,
    )
    assert serving(site)["protected"]
    site.post("/models/promote", version=2)
    assert site.predict(301, method="tsvr")["model"] == {"method": "tsvr", "version": 2}
    site.call("DELETE", "/sensors/s/models/tsvr")
    assert numbers(site) == [1]


def test_tuned_versions_and_those_that_people_chose_outlive_the_updates(site, monkeypatch):
    monkeypatch.setattr(versions, "KEPT_VERSIONS", 2)
    monkeypatch.setattr(trainer, "objection", lambda *_: None)
    site.trained(rows=160)  # it is retuned at 20 and at 25 results
    for row in (169, 179, 189):
        add_result(site, row)
        if row == 169:
            site.post("/models/name", version=2, name="approved")
        if row == 179:
            site.post("/models/promote", version=3)
    for row in range(199, 280, 10):
        add_result(site, row)
    assert numbers(site, tuned=True) == [1, 5, 10]
    assert numbers(site, tuned=False) == [2, 3, 12, 13]
    assert {one["version"] for one in site.models() if one["name"] == "approved"} == {2}
    site.post("/models/rollback")
    assert serving(site)["version"] == 10

    monkeypatch.setattr(versions, "KEPT_TUNED", 1)
    site.post("/models/name", version=2, name=None)
    with site.database.write() as connection:
        old = update(tables.versions).where(tables.versions.c.version <= 5)
        connection.execute(old.values(trained_at=1000 * SECOND))
    add_result(site, 289)
    assert numbers(site) == [3, 5, 10, 13, 14]


@pytest.mark.parametrize("undo", [{"action": "retract"}, {"value": 20.0}])
def test_a_version_that_learned_a_withdrawn_result_serves_only_by_force(site, undo):
    site.trained(rows=290)  # it is retuned at 31 results
    add_result(site, 299)
    site.process.lab[309] += 0.4
    add_result(site, 309)
    add_result(site, 319)
    site.post("/labels", id="S309", **undo)
    site.post("/labels", **site.process.label(5))  # late, and no reason to distrust a version
    site.finish_jobs()
    for action in ("rollback", "pin", "promote"):
        assert "'S309'" in refused(site, action, version=3)
    site.post("/models/rollback")
    assert serving(site)["version"] == 1
    site.post("/models/pin", version=3, force=True)
    assert "results_changed" in codes(site.predict(320))
    assert "S309" in site.get("/audit")["entries"][0]["detail"]["despite"]


def test_a_rollback_with_no_clean_version_says_why(site):
    site.trained()
    site.post("/labels", id="S100", action="retract")
    site.finish_jobs()
    assert "'S100', since retracted" in refused(site, "rollback")


def test_a_classifier_that_learned_a_retracted_label_is_not_rolled_back_to(site):
    rows = plants.faulty(0)
    site.put(inputs=plants.TAGS, target=None, method="ddlp-sfda")
    site.post("/samples", samples=plants.as_samples(rows)[:620])
    for first, last, fault in ((0, 190, "normal"), (210, 290, "leak"), (510, 590, "shake")):
        start, end = map(plants.iso, rows.times[[first, last]])
        site.post("/labels", id=fault, time=start, end=end, fault=fault)
        site.finish_jobs()
    site.post("/labels", id="shake", action="retract")
    assert "fault label" in refused(site, "pin", version=2)
    site.post("/models/pin", version=1)


def test_promoting_does_not_end_a_pin_unasked(site):
    site.trained()
    site.post("/models/pin")
    add_result(site, 309)
    assert "pinned to version 1" in refused(site, "promote", version=2)
    assert serving(site)["pinned"]
    site.post("/models/promote", version=2, force=True)
    assert (serving(site)["version"], serving(site)["pinned"]) == (2, False)
