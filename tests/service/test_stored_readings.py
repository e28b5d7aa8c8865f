"""No live route replaces a stored reading. An admin can, and can remove samples."""

import pytest

from nowlab_storage.historian import expiry
from tests.connectors.test_gateways import event, kepware, metric, telegraf
from tests.support.process import TAGS, at
from tests.support.site import codes


def scan(site, row, minute, jitter=0.0):
    """Kepware's events of one row of the process, stamped with another time."""
    return [
        event(tag, site.process.values[row, n], 60 * minute + jitter) for n, tag in enumerate(TAGS)
    ]


def remove(site, start, end, path="/sensors/s", **query):
    return site.call("DELETE", f"{path}/samples", start=at(start), end=at(end), **query)["samples"]


def test_the_first_good_reading_stays_and_the_answer_and_the_log_say_so(site):
    site.put()
    first = {"time": at(0), "values": {"TI101": 1, "FI102": 2, "PI103": None}}
    assert site.post("/samples", samples=[first, first])["conflicting"] == 0
    assert site.post("/samples", samples=[first])["conflicting"] == 0
    assert not site.audited("samples.conflict")

    other = {"time": at(0), "values": {"TI101": 5, "FI102": None, "PI103": 3}}
    report = site.post("/samples", samples=["junk", other])
    site.post("/samples", samples=[other])

    assert site.rows() == [[1, 2, 3]]
    assert report["conflicting"] == 2
    assert report["conflicts"] == [{"index": 1, "time": at(0), "tag": tag} for tag in TAGS[:2]]
    [entry] = site.audited("samples.conflict")
    assert (entry["actor"], entry["sensor"], entry["detail"]["count"]) == ("admin", "s", 2)


def test_only_an_admin_replaces_and_it_is_audited(site):
    site.put()
    site.post("/samples", samples=[{"time": at(0), "values": {"TI101": 1, "FI102": 2}}])
    samples = [{"time": at(0), "values": {"TI101": 5, "FI102": None}}]
    body = {"sensor": "s", "samples": samples, "replace": True}

    assert site.http.post("/samples", json=body, headers=site.key("gateway")).status_code == 403
    assert site.call("POST", "/samples", body)["replaced"] == 2

    assert site.rows() == [[5, None, None]]
    assert site.audited("samples.replaced")[0]["detail"]["tags"] == TAGS[:2]


@pytest.mark.parametrize("together", [True, False])
def test_a_stuck_clock_is_answered_from_what_was_sent_and_is_never_good(site, together):
    site.trained()
    samples = [site.process.sample(row) | {"time": at(300)} for row in range(300, 306)]
    trials = [site.post("/predict", **sample, store=False) for sample in samples]

    if together:
        answers = site.post("/predict", samples=samples)["predictions"]
    else:
        answers = [site.post("/predict", **sample) for sample in samples]

    assert [one["value"] for one in answers] == pytest.approx([one["value"] for one in trials])
    assert answers[0]["status"] == "good"
    assert all(one["status"] != "good" and "clock_conflict" in codes(one) for one in answers[1:])
    assert site.rows(start=at(300)) == [site.process.values[300].tolist()]
    assert site.post("/predict", **samples[3], store=False) == trials[3]
    assert site.get("/overview")["sensors"][0]["estimate"]["value"] == answers[-1]["value"]


def test_a_stuck_gateway_is_never_good_even_when_it_repeats_itself(site):
    site.trained()
    trial = site.predict(301, time=at(300), store=False)
    first, second, third = (kepware(site, *scan(site, row, 300)) for row in (300, 301, 300))

    assert first["predictions"][0]["status"] == "good"
    assert second["predictions"][0]["value"] == pytest.approx(trial["value"])
    assert all("clock_conflict" in codes(one["predictions"][0]) for one in (second, third))
    assert (second["conflicting"], third["conflicting"]) == (3, 0)
    assert "clock" in second["items"][0]["detail"]
    assert site.rows(start=at(300)) == [site.process.values[300].tolist()]
    assert site.audited("samples.conflict")


@pytest.mark.parametrize(("history", "jitter"), [("events", 0.2), ("events", -0.2), ("samples", 0)])
def test_a_gateway_clock_that_is_set_back_replaces_nothing(site, history, jitter):
    site.put()
    if history == "events":
        kepware(site, *(one for row in range(20) for one in scan(site, row, row)))
    else:
        site.post("/samples", samples=site.process.samples(0, 20))
    before = site.rows()

    answers = [kepware(site, *scan(site, 20 + row, row, jitter)) for row in range(5, 10)]

    assert site.rows() == before
    assert all("clock_conflict" in codes(answer["predictions"][0]) for answer in answers)


def test_a_held_value_or_a_bad_report_does_not_replace_an_imported_reading(site):
    site.put()
    site.http.post("/sensors/s/import", content=site.process.csv(3))
    before = site.rows()
    telegraf(site, metric("TI101", before[0][0]), metric("FI102", before[1][1], 60))
    telegraf(site, metric("PI103", 0, 120, "Bad (0x80000000)"), metric("TI101", 7, 30))
    assert [site.rows()[row] for row in (0, 2, 3)] == before


@pytest.mark.parametrize("way", ["predict", "events"])
def test_arrival_order_shows_a_clock_set_back_between_samples_but_not_a_backfill(site, way):
    def send(row, minute):
        if way == "events":
            return kepware(site, *scan(site, row, minute))["predictions"][0]
        return site.predict(row, time=at(minute))

    site.put()
    site.post("/samples", samples=site.process.samples(0, 20) + site.process.samples(23, 60))
    assert all("clock_set_back" not in codes(send(row, row)) for row in (20, 22, 21))
    assert all("clock_set_back" in codes(send(row, row - 29.6)) for row in (60, 61, 62))
    assert site.audited("samples.clock_set_back")


def test_a_bad_report_for_the_newest_time_spoils_the_estimate_whatever_is_retried(site):
    site.trained()
    values = site.process.sample(300)["values"]
    good = [metric(tag, values[tag], 300 * 60) for tag in TAGS]
    bad = [metric(tag, values[tag], 300 * 60, "Bad (0x80000000)") for tag in TAGS]
    statuses = [telegraf(site, *sent)["predictions"][0]["status"] for sent in (good, bad, good)]
    assert statuses == ["good", "bad", "bad"]
    assert site.rows(start=at(300)) == [list(values.values())]


def test_removed_samples_leave_the_models_and_the_right_ones_can_be_sent(site, monkeypatch):
    monkeypatch.setattr(expiry, "ROWS_A_TRANSACTION", 7)
    site.trained("clean")
    site.put()
    site.http.post("/sensors/s/import?only=samples", content=site.process.csv(150))
    wrong = [site.process.sample(row + 500) | {"time": at(row)} for row in range(150, 200)]
    site.post("/samples", samples=wrong + site.process.samples(200, 300))
    site.post("/labels", labels=site.process.labels(0, 300))
    site.finish_jobs()

    assert (remove(site, 140, 199), remove(site, 140, 199)) == (60, 0)

    assert site.counts()["samples"] == len(site.rows()) == 240
    assert site.get("/sensors/s")["pending_jobs"] == 1
    assert [one["detail"]["end"] for one in site.audited("samples.removed")] == [at(199)]
    assert site.post("/samples", samples=site.process.samples(140, 200))["conflicting"] == 0
    site.finish_jobs()
    assert site.predict(300)["value"] == pytest.approx(site.predict(300, "clean")["value"])


def test_removing_the_newest_samples_moves_last_sample_back(site):
    site.put()
    site.post("/predict", samples=site.process.samples(0, 5))
    remove(site, 3, 9)
    assert site.get("/sensors/s")["last_sample"] == at(2)
    assert site.get("/overview")["sensors"][0]["estimate"]["time"] == at(2)


def test_a_removed_event_is_no_longer_held_and_can_be_sent_again(site):
    site.put()
    kepware(site, event("TI101", 999, 60), *(event("FI102", n, 60 * n) for n in range(3)))

    assert remove(site, 1, 1, tag="ti101") == 1
    kepware(site, event("FI102", 3, 180))
    assert site.rows() == [[None, n, None] for n in range(4)]

    assert kepware(site, event("TI101", 9, 60))["conflicting"] == 0
    assert [row[0] for row in site.rows()] == [None, 9, 9, 9]


def test_on_a_shared_asset_a_sensor_removes_only_its_inputs(site):
    site.put(asset="column", inputs=["TI101"])
    site.put("other", asset="column", inputs=["FI102"])
    site.http.post("/assets/column/import", content=site.process.csv(3))
    query = {"start": at(1), "end": at(1)}

    limited = site.http.delete("/sensors/s/samples", params=query, headers=site.key("admin", ["s"]))
    assert limited.status_code == 403
    remove(site, 1, 1)
    assert site.rows("/assets/column")[1] == [None, *site.process.values[1, 1:]]
    remove(site, 1, 1, "/assets/column")
    assert len(site.rows("/assets/column")) == site.counts()["samples"] == 2


def test_removing_the_end_of_a_batch_keeps_its_start(site):
    site.put(batch={})
    site.post("/samples", samples=[one | {"batch": "B"} for one in site.process.samples(0, 9)])
    remove(site, 5, 20)
    [receipt] = site.post("/labels", batch="B", value=1)["labels"]
    assert site.get("/sensors/s/labels")["labels"][0]["time"] == at(4), receipt


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"start": at(0)}, "end"),
        ({"start": at(2), "end": at(1)}, "start"),
        ({"start": at(0), "end": at(1), "tag": "typo"}, "tag"),
        ({"start": at(0), "end": at(1), "tags": "TI101"}, "tags"),
    ],
)
def test_an_unclear_removal_removes_nothing(site, query, field):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 3))
    response = site.http.delete("/sensors/s/samples", params=query)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert site.counts()["samples"] == 3
