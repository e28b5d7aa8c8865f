"""A renamed input keeps its history, and a renamed sensor its estimates."""

import pytest

from nowlab.services.configuration import joining, placement
from nowlab.services.gateways import storing
from nowlab.services.serving import predictions
from nowlab_storage import sensors
from nowlab_storage.historian import misdated
from nowlab_storage.historian.staging import StagedImport
from nowlab_storage.registry import deployments
from tests.connectors.test_gateways import event, kepware
from tests.support.interruptions import before
from tests.support.process import SETTINGS, TAGS, at
from tests.support.site import Site, codes

NEW = "ns=2;s:TI101"
RENAMED = [NEW, *TAGS[1:]]


def renamed_sample(site, row):
    return {"time": at(row), "values": dict(zip(RENAMED, site.process.values[row], strict=True))}


def rename(site, text=f"TI101:{NEW}", **settings):
    body = SETTINGS | {"inputs": RENAMED} | settings
    return site.http.put("/sensors/s", json=body, params={"rename_input": text})


def test_a_renamed_input_gives_the_same_estimates(site):
    site.trained(running={"tag": "TI101", "above": 0})
    before, rows = site.predict(300, store=False), site.rows()

    for _ in range(2):
        view = rename(site, running={"tag": NEW, "above": 0}).raise_for_status().json()
    meanwhile = site.post("/predict", **renamed_sample(site, 300), store=False)
    site.finish_jobs()
    after = site.post("/predict", **renamed_sample(site, 300), store=False)

    assert "inputs_without_history" not in view
    assert site.rows() == rows
    assert [meanwhile["value"], after["value"]] == pytest.approx([before["value"]] * 2)
    assert ("retraining" in codes(meanwhile), after["status"]) == (True, "good")
    assert len(site.audited("tag.renamed")) == 1


def test_put_names_an_input_without_history_and_a_rename_mends_it_later(site):
    site.trained("same", rows=310)
    site.trained()
    assert site.put(inputs=RENAMED)["inputs_without_history"] == [NEW]
    site.post("/samples", samples=[renamed_sample(site, row) for row in range(300, 310)])
    site.post("/labels", **site.process.label(300))
    site.finish_jobs()

    rename(site).raise_for_status()
    site.finish_jobs()

    assert [row[:3] for row in site.rows()] == site.rows("/sensors/same")
    value = site.post("/predict", **renamed_sample(site, 310))["value"]
    assert value == pytest.approx(site.predict(310, "same")["value"])


def test_an_assets_tag_is_renamed_in_all_its_sensors(site):
    site.put(asset="column", running={"tag": "ti101", "above": 0})
    site.put("other", asset="column", inputs=[{"name": "TI101", "unit": "K"}])
    kepware(site, event("TI101", 1))
    body = {"tags": [{"name": "TI101", "hold": "1d"}]}

    view = site.call("PUT", "/assets/column", body, rename_tag=f'["TI101", "{NEW}"]')
    kepware(site, event("FI102", 2, 60), event(NEW, 3, 120))

    assert view["tags"] == [{"name": NEW, "unit": "", "hold": "1d"}, *TAGS[1:]]
    assert site.get("/sensors/s")["running"]["tag"] == NEW
    assert site.get("/sensors/other")["inputs"][0].items() >= {"name": NEW, "unit": "K"}.items()
    assert site.rows("/sensors/other") == [[1], [1], [3]]


@pytest.mark.parametrize(
    ("text", "inputs", "status"),
    [
        ("typo:FI102", TAGS, 422),
        ("TI101", RENAMED, 422),
        ("TI101:unused", RENAMED, 422),
        ("TI101:FI102", TAGS[1:], 409),
        (f"TI101:{NEW}", [*TAGS, NEW], 409),
        ("TI101:quality", TAGS, 422),
    ],
)
def test_a_rename_that_makes_no_sense_changes_nothing(site, text, inputs, status):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 3))
    before = site.get("/sensors/s")
    assert rename(site, text, inputs=inputs).status_code == status
    assert site.get("/sensors/s") == before


@pytest.fixture
def two_histories(site, monkeypatch):
    """The tag has readings 0 to 9 under its old name, and 10 to 59 under its new one."""
    monkeypatch.setattr(joining, "CHUNK_CELLS", 40)
    site.put()
    site.post("/samples", samples=site.process.samples(0, 10))
    site.put(inputs=RENAMED)
    site.post("/samples", samples=[renamed_sample(site, row) for row in range(10, 60)])


def whole(site, rows):
    return [row[:3] for row in site.rows()] == site.process.values[:rows].tolist()


@pytest.mark.usefixtures("two_histories")
@pytest.mark.parametrize("step", [(StagedImport, "add", 3), (misdated, "hand_over", 1)])
def test_a_rename_that_is_cut_off_has_changed_nothing_and_can_be_sent_again(
    site, monkeypatch, step
):
    def kill():
        monkeypatch.setattr(StagedImport, "discard", lambda _: None)
        raise RuntimeError("killed")

    rows = site.rows()
    before(monkeypatch, *step[:2], kill, step[2])
    with pytest.raises(RuntimeError, match="killed"):
        rename(site)
    assert site.rows() == rows

    assert rename(site).status_code == rename(site).status_code == 200
    assert whole(site, 60)
    assert site.counts()["samples"] == 60


@pytest.mark.usefixtures("two_histories")
def test_what_is_sent_while_a_history_is_copied_is_joined_too(site, monkeypatch):
    def send():
        with Site(site.database.url) as other:
            other.post("/samples", samples=[renamed_sample(site, 60)])
            other.post("/samples", samples=[{"time": at(60), "values": {NEW: 7}}])

    before(monkeypatch, placement, "copied_samples", send)  # the step after the copy
    rename(site).raise_for_status()
    assert whole(site, 61)
    assert site.get("/sensors/s/misdated")["misdated"][0]["values"][NEW] == 7


@pytest.mark.usefixtures("two_histories")
@pytest.mark.parametrize("way", ["predict", "events"])
def test_a_reading_that_a_rename_overtakes_follows_its_name(site, monkeypatch, way):
    sample = renamed_sample(site, 60)
    with Site(site.database.url) as other:
        step = (predictions, "commit") if way == "predict" else (storing, "_commit")
        before(monkeypatch, *step, lambda: rename(other).raise_for_status())
        if way == "predict":
            site.post("/predict", **sample)
        else:
            kepware(site, *(event(tag, value, 3600) for tag, value in sample["values"].items()))
    assert whole(site, 61)


def test_a_sensor_that_is_renamed_while_it_answers_keeps_the_estimates(site, monkeypatch):
    site.put()
    renaming = "POST", "/sensors/s/rename", {"name": "t"}
    with Site(site.database.url) as other:
        before(monkeypatch, predictions, "commit", lambda: other.call(*renaming))
        site.post("/predict", samples=site.process.samples(0, 60))
    assert len(site.get("/sensors/t/estimates")["estimates"]) == 60


def test_a_transfer_within_a_sensor_follows_its_new_name(site):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 400))
    site.post("/labels", labels=site.process.labels(0, 200, 4))
    site.post("/models", method="lle-gfk", source_range={"end": at(199)})

    site.call("POST", "/sensors/s/rename", {"name": "t"})

    with site.database.read() as connection:
        transfer = deployments.list_all(connection, sensors.find(connection, "t").id)["lle-gfk"]
    assert transfer.request["source"] == "t"
