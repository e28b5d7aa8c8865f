"""A key for one sensor neither reads nor changes a neighbour's data, and does its own work."""

import json

import pytest

from tests.connectors.test_gateways import event, kepware
from tests.support.process import SETTINGS, at

OWN = SETTINGS | {"inputs": ["A"]}
THEIRS = ["secret", {"name": "named", "address": "unit2.hidden"}]
CLAIMS = [
    {"inputs": [{"name": "A", "address": "SECRET"}]},
    {"inputs": [{"name": "A", "address": "unit2.hidden"}]},
    {"inputs": [{"name": "A", "address": "ns=2;s=secret"}]},
    {"inputs": ["A", "secret"]},
    {"inputs": ["A", "hidden"]},
    {"inputs": ["A", "named"]},
    {"inputs": ["A", {"name": "twice", "formula": "2 * secret"}]},
    {"running": {"tag": "secret", "above": 0}},
    {"analysers": ["secret"]},
]


def test_a_limited_admin_cannot_draw_a_neighbours_feed_by_any_setting(site):
    site.put("neighbour", inputs=THEIRS)
    site.put(**OWN)
    site.put("t", asset="unit", inputs=["B"])
    headers = site.key("admin", ["s", "t", "new"])

    def status(verb, path, body=None, content=None, **query):
        request = {"json": body, "content": content, "params": query, "headers": headers}
        return site.http.request(verb, path, **request).status_code

    for claim in CLAIMS:
        assert status("PUT", "/sensors/s", OWN | claim) == 403, claim
        assert status("PUT", "/sensors/s", OWN | claim, dry_run=True) == 403, claim
        assert status("PUT", "/sensors/new", OWN | claim) == 403, claim
    assert status("PUT", "/sensors/s", OWN, rename_input="A:secret") == 403
    assert status("PUT", "/assets/unit", {"tags": ["secret"]}) == 403
    assert status("PUT", "/assets/unit", {"tags": [{"name": "B", "address": "secret"}]}) == 403
    assert status("PUT", "/assets/unit", {}, rename_tag="B:secret") == 403
    history = f"time,secret,quality\n{at(0)},1,2\n{at(1)},2,3\n"
    assert status("POST", "/assets/unit/import", content=history) == 403
    head = json.dumps(OWN | {"inputs": ["secret"]})
    assert status("POST", "/sensors/new", content=f"{head}\n{history}") == 403

    assert status("PUT", "/sensors/s", OWN | {"inputs": ["A", "B", "unit1.hidden"]}) == 200
    answer = kepware(site, event("secret", 1), event("unit2.hidden", 2))
    assert [item["sensors"] for item in answer["items"]] == [["neighbour"]] * 2


def test_a_feed_that_the_sites_admin_has_shared_does_not_hinder_a_limited_one(site):
    site.put("neighbour")
    site.put()
    body = SETTINGS | {"coverage": 0.8, "asset": "unit"}
    assert site.http.put("/sensors/s", json=body, headers=site.key("admin", ["s"])).is_success


def test_a_limited_viewers_log_and_report_name_no_tag_of_a_neighbour(site):
    site.put(inputs=["secret of old"])
    site.call("DELETE", "/sensors/s")
    site.put(**OWN, asset="unit")
    site.put("neighbour", asset="unit", inputs=["secret"])
    site.call("PUT", "/assets/unit", {"tags": ["secret spare"]})
    for value, replace in ((1, False), (2, False), (3, True)):
        samples = [{"time": at(0), "values": {"secret spare": value, "secret": value, "A": value}}]
        site.call("POST", "/samples", {"asset": "unit", "samples": samples, "replace": replace})
    site.call("DELETE", "/assets/unit/samples", start=at(0), end=at(0), tag=["secret", "A"])
    site.call("PUT", "/assets/unit", {}, rename_tag="secret:secret too")
    headers = site.key("viewer", ["s"])

    log = site.http.get("/audit", headers=headers)
    report = site.http.get("/sensors/s/report", params={"end": "2100-01-01"}, headers=headers)

    assert "secret" not in log.text + report.raise_for_status().text
    told = {one["action"]: one["detail"] for one in log.json()["entries"]}
    assert told["samples.conflict"]["message"].startswith("'A'")
    assert told["samples.replaced"]["tags"] == told["samples.removed"]["tags"] == ["A"]
    assert {one["sensor"] for one in site.audited("samples.conflict")} == {"s", "neighbour", None}
    assert "secret of old" in site.http.get("/audit?sensor=s").text


def test_only_a_field_that_names_a_sensor_is_taken_for_one(site):
    site.put()
    result = {"sensor": "s", "time": at(0), "value": 1, "source": "AI101"}
    assert site.http.post("/labels", json=result, headers=site.key("lab", ["s"])).is_success
    payload = {"values": [event("TI101", 1)], "source": "plant", "sensor": "cabinet 3"}
    answer = site.http.post("/gateways/kepware", json=payload, headers=site.key("gateway", ["s"]))
    assert answer.json()["accepted"] == 1


@pytest.mark.parametrize("neighbour", [None, "unit"])
def test_a_key_is_told_which_sensors_it_can_make_and_change(site, neighbour):
    site.put(asset="unit")
    site.put("neighbour", asset=neighbour)
    headers = site.key("admin", ["s", "new"])

    me = site.http.get("/me", headers=headers).json()

    assert (me["unmade"], me.get("shared")) == (["new"], neighbour and ["s"])
    deletion = site.http.delete("/sensors/s", headers=headers)
    assert deletion.status_code == (403 if neighbour else 204)
