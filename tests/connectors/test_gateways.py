import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event as sql_event

from nowlab.limits import MAX_BODY_BYTES
from nowlab.services.gateways import storing
from tests.connectors.running import database_away
from tests.support.process import START, TAGS, at
from tests.support.site import Site, codes

T0 = int(START.timestamp() * 1000)


def event(tag, value, seconds=0, **more):
    return {"id": tag, "v": value, "q": True, "t": T0 + round(seconds * 1000)} | more


def kepware(site, *events, **query):
    return site.call("POST", "/gateways/kepware", {"timestamp": T0, "values": events}, **query)


def metric(tag, value, seconds=0, quality="OK (0x0)", node=None):
    fields = {"Quality": quality} | ({} if value is None else {tag: value})
    tags = {"id": node or f"ns=3;s={tag}"}
    return {"name": "opcua", "tags": tags, "fields": fields, "timestamp": T0 // 1000 + seconds}


def telegraf(site, *metrics, **query):
    return site.call("POST", "/gateways/telegraf", {"metrics": metrics}, **query)


def rows(site, name="s"):
    samples = site.get(f"/sensors/{name}/samples")["samples"]
    return [list(sample["values"].values()) for sample in samples]


def outcomes(answer):
    return [item["outcome"] for item in answer["items"]]


def incidents(site):
    entries = site.get("/audit")["entries"]
    return [entry for entry in entries if entry["action"].startswith("events.")]


def test_one_scan_gives_the_estimate_of_predict(lite):
    lite.trained()
    wanted = lite.predict(300, store=False)
    values = lite.process.sample(300)["values"]
    events = [event(tag, values[tag], 300 * 60 + 0.004 * n) for n, tag in enumerate(TAGS)]

    (made,) = kepware(lite, *events)["predictions"]

    assert made == wanted
    assert made["value"] is not None
    assert lite.counts()["samples"] == 301
    assert lite.get("/sensors/s/estimates")["estimates"][-1]["value"] == made["value"]


@pytest.mark.parametrize("quality", ["Bad (0x80000000)", "StatusUncertain (0x40900000)", 192])
def test_an_important_input_of_poor_quality_spoils_the_status(lite, quality):
    lite.trained()
    values = lite.process.sample(300)["values"]
    metrics = [metric(tag, values[tag], 300 * 60) for tag in TAGS[1:]]

    answer = telegraf(lite, metric(TAGS[0], values[TAGS[0]], 300 * 60, quality), *metrics)

    assert answer["predictions"][0]["status"] != "good"
    assert "missing" in codes(answer["predictions"][0])


def test_a_scan_in_separate_requests_is_one_sample(site):
    site.put()
    for value, (tag, seconds) in enumerate(zip(TAGS, (10.002, 9.998, 10.3), strict=True)):
        kepware(site, event(tag, value, seconds))
    assert rows(site) == [[0, 1, 2]]


def test_holding_does_not_renew_itself_and_outlives_a_restart(database_url):
    with Site(database_url) as site:
        site.put(hold="10min", inputs=["TI101", "FI102", {"name": "PI103", "hold": "1d"}])
        kepware(site, *(event(tag, 1) for tag in TAGS))
    for minute in (4, 8, 12):
        with Site(database_url) as site:
            kepware(site, event("TI101", minute, minute * 60))
            stored = rows(site)
    assert stored == [[1, 1, 1], [4, 1, 1], [8, 1, 1], [12, None, 1]]


def test_a_bad_report_ends_the_hold_until_a_good_one(lite):
    kepware(lite, event("TI101", 1), event("TI101", 1, 10, q=False))
    kepware(lite, event("FI102", 2, 20), event("TI101", 3, 30))
    assert [row[0] for row in rows(lite)] == [1, None, None, 3]


def test_a_late_event_corrects_later_samples_and_the_newest_estimate(site):
    site.put()
    kepware(site, event("TI101", 1), *(event("FI102", n, 60 * n) for n in range(4)))

    answer = kepware(site, event("TI101", 5, 60))

    assert [row[0] for row in rows(site)] == [1, 5, 5, 5]
    assert [one["time"] for one in answer["predictions"]] == [at(1), at(3)]


def test_a_bad_report_with_the_last_good_time_keeps_the_reading_and_ends_its_hold(site):
    site.put()
    good, bad = metric("TI101", 1), metric("TI101", 1, quality="Bad (0x80000000)")
    telegraf(site, good, metric("FI102", 1), metric("FI102", 2, 60))

    first, *retries = (telegraf(site, one)["items"][0] for one in (bad, good, bad))
    telegraf(site, metric("FI102", 3, 120))

    assert "ends its hold" in first["detail"]
    assert retries == [{"index": 0, "outcome": "unchanged", "sensors": ["s"]}] * 2
    assert rows(site) == [[1, 1, None], [None, 2, None], [None, 3, None]]


def test_a_batch_with_one_bad_item_is_stored_once(site):
    site.put()
    metrics = [metric("TI101", n, n) for n in range(1000)]
    metrics[500]["timestamp"] = 0
    first, second = telegraf(site, *metrics), telegraf(site, *metrics)

    assert first["accepted"] == second["accepted"] == site.counts()["samples"] == 999
    assert "1971" in first["items"][500]["detail"]
    assert set(outcomes(second)) == {"unchanged", "rejected"}
    assert len(site.get("/sensors/s/estimates", limit=5000)["estimates"]) == 999
    assert [entry["action"] for entry in incidents(site)] == ["events.rejected"]


def test_replicas_that_race_keep_every_tag(database_url):
    tags = [f"T{n}" for n in range(8)]
    with Site(database_url) as one, Site(database_url) as two, ThreadPoolExecutor(8) as pool:
        one.put(inputs=tags)
        list(pool.map(lambda n: kepware((one, two)[n % 2], event(tags[n], n, n / 1000)), range(8)))
        assert rows(one) == [list(range(8))]


def test_a_tag_goes_to_every_sensor_that_uses_it_and_the_key_allows(lite):
    lite.put("shared", inputs=["ti101"])
    lite.put("secret", inputs=["TI101", "X"])
    lite.put("batches", inputs=["TI101"], batch={})
    key = {"name": "unit", "role": "gateway", "sensors": ["s", "shared", "batches"]}
    secret = lite.call("POST", "/keys", key)["key"]
    body = {"values": [event("TI101", 1), event("X", 1), event("Ch.X", 1)]}

    answer = lite.http.post(
        "/gateways/kepware", json=body, headers={"Authorization": f"Bearer {secret}"}
    ).json()

    assert answer["items"] == [
        {"index": 0, "outcome": "stored", "sensors": ["s", "shared"]},
        {"index": 1, "outcome": "ignored"},
        {"index": 2, "outcome": "ignored"},
    ]
    assert lite.counts("secret")["samples"] == 0


def test_routes_follow_the_settings(site):
    site.put(inputs=["A"])
    assert outcomes(kepware(site, event("A", 1), event("B", 2))) == ["stored", "ignored"]
    site.put(inputs=["A", "B"])
    assert outcomes(kepware(site, event("B", 2, 5))) == ["stored"]
    assert rows(site) == [[1, None], [1, 2]]
    site.call("DELETE", "/sensors/s")
    assert outcomes(kepware(site, event("B", 2, 9))) == ["ignored"]


def test_more_sensors_add_no_queries(lite):
    def queries(seconds):
        kepware(lite, event("TI101", 1, seconds))
        seen = []

        def count(_connection, _cursor, statement, *_):
            seen.extend([] if "FROM keys" in statement else [statement])

        sql_event.listen(lite.database.engine, "before_cursor_execute", count)
        kepware(lite, event("TI101", 2, seconds + 1))
        sql_event.remove(lite.database.engine, "before_cursor_execute", count)
        return len(seen)

    alone = queries(0)
    for number in range(50):
        lite.put(f"other{number}", inputs=[f"T{number}"])
    assert queries(10) == alone


def test_a_dotted_id_needs_an_address_or_a_prefix(lite):
    lite.put("far", inputs=[{"name": "TI101", "address": "Ch.Far.TI101"}])
    near, far = event("Ch.Dev.TI101", 1), event("Ch.Far.TI101", 2)

    assert "'Ch.Dev.'" in kepware(lite, near)["items"][0]["detail"]
    assert "prefix" in incidents(lite)[0]["detail"]["message"]
    kepware(lite, near, far, prefix="Ch.Dev.")

    assert (rows(lite), rows(lite, "far")) == ([[1, None, None]], [[2]])


def test_two_instruments_of_one_name_give_no_reading(lite):
    answer = telegraf(lite, metric("TI101", 1, node="i=1"), metric("TI101", 2, node="i=2"))
    assert "address" in answer["items"][0]["detail"]
    assert rows(lite) == [[None, None, None]]


def test_two_instruments_that_take_turns_give_no_reading_but_one_may_replace_another(lite):
    for step, node in enumerate("aabbabb"):
        telegraf(lite, metric("TI101", step, 5 * step, node=node))
    telegraf(lite, metric("TI101", 9, 4000, node="b"))
    assert [row[0] for row in rows(lite)] == [0, 1, 2, 3, None, None, None, 9]


def test_a_node_without_a_value_ends_its_hold(lite):
    lite.put("node", inputs=[{"name": "TI101", "address": "ns=3;s=TI101"}])
    telegraf(lite, metric("TI101", 1), metric("TI101", None, 5))
    assert rows(lite, "node") == [[1], [None]]


def test_a_number_as_quality_counts_only_with_its_code_set(lite):
    unclear = kepware(lite, event("TI101", 1, q=0), event("FI102", 1, q=192))
    kepware(lite, event("TI101", 2, 5, q=0), event("FI102", 2, 5, q=192), quality_codes="opcda")
    assert all("quality_codes" in item["detail"] for item in unclear["items"])
    assert rows(lite) == [[None, None, None], [None, 2, None]]


def test_gzip_as_plain_text_with_nan(lite):
    body = json.dumps({"metrics": [metric("TI101", float("nan")), metric("FI102", 2)]})
    headers = {"Content-Type": "text/plain; charset=utf-8", "Content-Encoding": "gzip"}
    lite.http.post("/gateways/telegraf", content=gzip.compress(body.encode()), headers=headers)
    assert rows(lite) == [[None, 2, None]]


@pytest.mark.parametrize(
    "body",
    ["opcua TI101=1 1700000000", "", "null", "[]"],
    ids=["line protocol", "empty", "null", "list"],
)
def test_a_body_that_no_retry_could_mend_is_refused_with_200(lite, body):
    response = lite.http.post("/gateways/telegraf", content=body)
    assert response.status_code == 200
    assert incidents(lite)[0]["detail"]["message"] == response.json()["refused"]


def test_a_body_that_is_only_too_large_is_not_acknowledged(lite):
    response = lite.http.post("/gateways/telegraf", content=b" " * (MAX_BODY_BYTES + 1))
    assert response.status_code == 413
    assert "16 MiB" in incidents(lite)[0]["detail"]["message"]


def test_a_large_backfill_is_stored_and_its_answer_is_bounded(site):
    tags = [f"T{number}" for number in range(16)]
    site.put(inputs=tags)
    kepware(site, *(event(tag, -1, 60 * 1440) for tag in tags))
    events = [event(tag, minute, 60 * minute) for tag in tags for minute in range(1440)]

    answer = kepware(site, *events, event("T0", 1, t="never"))

    assert answer["outcomes"] == {"stored": 23_040, "rejected": 1}
    assert [item["index"] for item in answer["items"]] == [23_040]
    assert rows(site) == [[minute] * 16 for minute in (*range(1440), -1)]
    assert answer["estimated"] == len(site.get("/sensors/s/estimates")["estimates"]) - 1 == 1440


def test_a_backfill_in_pieces_estimates_whole_scans_and_answers_with_the_newest(lite, monkeypatch):
    monkeypatch.setattr(storing, "CELLS_A_COMMIT", 40)
    monkeypatch.setattr(storing, "REPORTS_A_COMMIT", 7)
    monkeypatch.setattr("nowlab.services.gateways.events.MAX_BATCH", 5)
    lite.trained()
    wanted = lite.post("/predict", samples=lite.process.samples(300, 320), store=False)
    events = [
        event(tag, lite.process.values[row, n], 60 * row + 0.004 * n)
        for row in range(300, 320)
        for n, tag in enumerate(TAGS)
    ]

    answer = kepware(lite, *events)

    values = [one["value"] for one in wanted["predictions"]]
    served = lite.get("/sensors/s/estimates")["estimates"]
    assert [one["value"] for one in served] == pytest.approx(values)
    assert [one["time"] for one in answer["predictions"]] == [at(row) for row in range(315, 320)]


def test_a_wrong_key_or_option_is_still_an_error(lite):
    body = {"metrics": [metric("TI101", 1)]}
    stranger = {"Authorization": "Bearer unknown"}
    assert lite.http.post("/gateways/telegraf", json=body, headers=stranger).status_code == 401
    assert lite.http.post("/gateways/telegraf?prefx=A", json=body).status_code == 422


def test_503_while_the_database_is_away(postgres):
    with Site(postgres.new_database()) as site:
        site.put()
        with database_away(postgres, site):
            refused = site.http.post("/gateways/kepware", json={"values": [event("TI101", 1)]})
        assert refused.status_code == 503
        assert outcomes(kepware(site, event("TI101", 1))) == ["stored"]
