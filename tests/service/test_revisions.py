"""Retries, corrections and conflicts of lab results and fault labels."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nowlab.connectors.mqtt_messages import InboundMessage, handle_message
from nowlab.limits import MAX_LABEL_CHANGES
from tests.support.process import at


@pytest.fixture
def site(site):
    site.put()
    return site


def send(site, **label):
    return site.post("/labels", **label)["labels"][0]


def refused(site, status, **label):
    response = site.http.post("/labels", json={"sensor": "s", **label})
    assert response.status_code == status, response.text
    return response.json()["detail"]


def results(site):
    return site.get("/sensors/s/labels")["labels"]


def facts(site):
    return [(one["time"], one["value"], one["state"] == "retracted") for one in results(site)]


def load(site, *rows, header="Sample ID,time,quality"):
    content = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    return site.http.post("/sensors/s/import", content=content).raise_for_status().json()


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


@pytest.mark.parametrize("named", [{"id": "a"}, {}])
def test_a_retry_undoes_neither_a_correction_nor_a_retraction(site, named):
    first = {"time": at(0), "value": 55, **named}
    send(site, **first)
    assert "detail" not in send(site, **first)
    send(site, **first | {"value": 53})
    receipt = send(site, **first)
    assert (receipt["outcome"], receipt["revision"]) == ("unchanged", 2)
    assert '"action": "correct"' in receipt["detail"]
    send(site, time=at(0), action="retract", **named)
    assert '"restore"' in send(site, **first)["detail"]
    assert facts(site) == [(at(0), 53, True)]
    assert "Restore it" in refused(site, 409, **first | {"value": 54})


def test_going_back_is_done_on_purpose_and_its_retry_is_harmless_too(site):
    back = {"id": "a", "value": 55, "action": "correct"}
    for label in ({"id": "a", "time": at(0), "value": 55}, {"id": "a", "value": 53}, back):
        send(site, **label)
    assert facts(site) == [(at(0), 55, False)]
    send(site, id="a", value=54)
    assert send(site, **back)["outcome"] == "unchanged"
    assert send(site, **back, revision=4)["outcome"] == "corrected"
    assert results(site)[0]["superseded"] == ["55.0", "53.0", "55.0", "54.0"]


def test_a_message_that_found_nothing_to_change_stays_harmless(site):
    send(site, id="a", time=at(0), value=55)
    same = {"id": "a", "value": 55, "action": "correct"}
    for label in (same, {"id": "a", "value": 53}, same):
        send(site, **label)
    assert facts(site) == [(at(0), 53, False)]


def test_a_retained_mqtt_message_changes_nothing_at_a_reconnect(site):
    payload = json.dumps({"id": "a", "time": at(0), "value": 55}).encode()
    ingest = SimpleNamespace(context=site.service.context)
    settings = SimpleNamespace(sensors=None, label="mqtt")
    for _ in range(2):
        outcome = handle_message(ingest, settings, InboundMessage("labels", "s", payload, False))
        assert outcome.problems == []
        send(site, id="a", value=53)
    assert [one["value"] for one in results(site)[0]["revisions"]] == [55, 53]


def test_a_reused_id_is_refused_and_names_the_stored_result(site):
    send(site, id="a", time=at(0), value=55)
    other = {"id": "a", "time": at(60), "value": 48}
    assert "55, drawn 2024-01-01 00:00:00 UTC" in refused(site, 409, **other)
    report = site.post("/labels", labels=[other, other | {"id": "b"}])
    assert (report["accepted"], report["rejected"][0]["index"]) == (1, 0)
    report = load(site, ("a", at(90), 47), ("c", at(120), 46))
    assert (report["labels"], report["skipped"]) == (1, 1)
    assert "55, drawn 2024-01-01 00:00:00 UTC" in report["rejected"][0]
    assert facts(site)[0] == (at(0), 55, False)
    assert send(site, **other, action="correct")["outcome"] == "corrected"


def test_a_new_result_at_a_corrected_time_is_a_second_one(site):
    first = send(site, time=at(0), value=55)["id"]
    send(site, id=first, time=at(10), action="correct")
    assert send(site, time=at(0), value=55)["outcome"] == "unchanged"
    assert send(site, time=at(0), value=60)["id"] == f"{first} #2"
    send(site, time=at(10), value=56)
    assert load(site, (at(0), 55), (at(10), 55), header="time,quality")["labels"] == 0
    assert facts(site) == [(at(0), 60, False), (at(10), 56, False)]


def test_a_stale_correction_is_a_conflict_that_names_who_changed_what(site):
    key = site.call("POST", "/keys", {"name": "anna", "role": "lab"})["key"]
    send(site, id="a", time=at(0), value=55)
    hers = [{"value": 53, "revision": 1}, {"action": "retract", "revision": 2}]
    for label in hers:
        body = {"sensor": "s", "id": "a", **label}
        site.http.post("/labels", json=body, headers={"Authorization": f"Bearer {key}"})
    detail = refused(site, 409, id="a", value=54, action="correct", revision=1)
    assert "anna corrected it" in detail
    assert "anna retracted it" in detail
    assert send(site, id="a", **hers[0])["outcome"] == "unchanged"
    assert "admin stored it" in refused(site, 409, id="a", time=at(0), value=1, revision=0)
    revisions = results(site)[0]["revisions"]
    assert [(one["actor"], one["action"], one["value"]) for one in revisions] == [
        ("admin", "enter", 55),
        ("anna", "correct", 53),
        ("anna", "retract", 53),
    ]
    assert all(one["made_at"] and one["time"] == at(0) for one in revisions)
    header = site.http.get("/sensors/s/labels?format=csv").text.splitlines()[0]
    assert header.endswith("superseded,reason,revision,end,source")


def test_a_retry_by_batch_is_known_after_the_batch_has_gone_on(site):
    labels = [{"batch": "L1", "value": 5}, {"batch": "L1", "fault": "foam"}]
    for row in (0, 1):
        site.post("/samples", samples=[site.process.sample(row) | {"batch": "L1"}])
        site.post("/labels", labels=labels)
    assert (site.counts()["labels"], site.counts()["fault_labels"]) == (1, 1)


def test_fault_labels_are_protected_alike(site):
    first = {"id": "f", "time": at(0), "end": at(9), "fault": "leak"}
    retract = {"id": "f", "action": "retract"}
    sent = [first, first | {"fault": "foam"}, retract, {"id": "f", "action": "restore"}]
    site.post("/labels", labels=sent)
    assert {one["outcome"] for one in site.post("/labels", labels=sent[:3])["labels"]} == {
        "unchanged"
    }
    assert "foam" in refused(site, 409, id="f", time=at(20), end=at(30), fault="surge")
    refused(site, 409, **retract, revision=2)
    send(site, id="f", end=at(12), action="correct", revision=4)
    [label] = site.get("/sensors/s/faults")["faults"]
    assert (label["fault"], label["end"], label["retracted"]) == ("foam", at(12), False)
    assert label["revisions"][0]["fault"] == "leak"


def test_a_label_in_the_future_is_refused_with_the_clock_and_the_zone(site):
    site.put(timezone="Asia/Tokyo")
    send(site, id="a", time=in_hours(1 / 60), value=1)
    for label in (
        {"time": in_hours(22), "value": 1},
        {"id": "a", "time": in_hours(1), "action": "correct"},
        {"time": in_hours(1), "fault": "leak"},
        {"time": at(0), "end": in_hours(1), "fault": "leak"},
    ):
        detail = refused(site, 422, **label)
        assert "server's clock" in detail
        assert "Asia/Tokyo" in detail
    report = load(site, ("b", in_hours(-1), 2), ("c", in_hours(22), 3))
    assert report["skipped_why"] == {"lab result drawn in the future": 1}


def test_a_label_can_be_changed_only_so_often_but_always_retracted(site):
    labels = [{"id": "a", "time": at(0), "value": one} for one in range(MAX_LABEL_CHANGES + 1)]
    [rejected] = site.post("/labels", labels=labels)["rejected"]
    assert "limit" in rejected["detail"]
    assert send(site, id="a", action="retract")["outcome"] == "retracted"
