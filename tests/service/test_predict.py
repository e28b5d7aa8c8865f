import json

import numpy as np
import pytest

from nowlab.services.ingest import sample_cache
from nowlab.services.serving.model_choice import ModelCache
from tests.support.process import at
from tests.support.site import Site, codes


def values_of(answers):
    return [answer["value"] for answer in answers]


def test_a_young_sensor_says_how_many_results_it_needs(site):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 100))
    site.post("/labels", labels=site.process.labels(0, 70))
    answer = site.predict(100)
    assert (answer["value"], answer["status"]) == (None, "bad")
    assert "needs 3 more" in answer["reasons"][0]["message"]


def test_estimates_follow_the_process_and_lie_in_their_interval(site):
    site.trained(rows=600)
    answers = site.post("/predict", samples=site.process.samples(600, 700))["predictions"]
    errors = np.array(values_of(answers)) - site.process.truth[600:700]
    assert np.sqrt(np.mean(errors**2)) < 0.3 * site.process.truth.std()
    assert all(answer["lower"] < answer["value"] < answer["upper"] for answer in answers)


@pytest.mark.parametrize("reading", ["null", "NaN", "-Infinity", "1e999", '"I/O Timeout"', "[1]"])
def test_a_bad_reading_is_a_reason_not_a_failed_request(site, reading):
    site.trained()
    body = json.dumps({"sensor": "s", **site.process.sample(300)})
    body = body.replace(repr(float(site.process.values[300, 0])), reading)
    answer = site.http.post("/predict", content=body).json()
    assert answer["status"] != "good"
    assert "TI101" in {reason.get("tag") for reason in answer["reasons"]}
    assert site.counts()["samples"] == 301


def test_estimates_stay_within_the_targets_limits(site):
    site.trained(target={"name": "quality", "limits": [10, 30]})
    wild = site.process.sample(300)["values"] | {"FI102": -20}
    answer = site.predict(300, values=wild)
    assert 10 <= answer["lower"] <= answer["value"] <= answer["upper"] <= 30
    assert answer["status"] != "good"


def test_one_absurd_row_leaves_the_rest_of_its_batch_alone(site):
    site.trained()
    samples = site.process.samples(300, 320)
    clean = site.post("/predict", samples=samples, store=False)["predictions"]
    samples[10]["values"]["FI102"] = 9999
    spoiled = site.post("/predict", samples=samples, store=False)["predictions"]
    assert spoiled[:10] == clean[:10]
    assert spoiled[10]["status"] != "good"
    assert values_of(spoiled[11:]) == pytest.approx(values_of(clean[11:]), abs=0.3)


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"sensor": "nobody"}, 404, "sensor"),
        ({"time": "1970-01-01T00:00:01Z"}, 422, "time"),
        ({"time": "2999-01-01T00:00:00Z"}, 422, "time"),
        ({"time": 1700000000}, 422, "time"),
        ({"values": [1, 2, 3]}, 422, "values"),
        ({"stor": False}, 422, "stor"),
        ({"method": "magic"}, 422, "method"),
        ({"method": "tsvr"}, 409, "method"),
    ],
)
def test_a_refusal_names_the_field_and_stores_nothing(site, change, status, field):
    site.put()
    response = site.http.post("/predict", json={"sensor": "s", **site.process.sample(0), **change})
    assert (response.status_code, response.json()["field"]) == (status, field)
    assert site.counts()["samples"] == 0


@pytest.mark.parametrize("path", ["/samples", "/predict"])
def test_a_batch_with_one_bad_item_sent_twice_stores_the_others_once(site, path):
    site.put()
    samples = site.process.samples(0, 1000)
    samples[417]["time"] = "yesterday"
    for _ in range(2):
        [rejected] = site.post(path, samples=samples)["rejected"]
        assert (rejected["index"], rejected["field"]) == (417, "time")
    assert site.counts()["samples"] == 999
    assert len(site.get("/sensors/s/estimates")["estimates"]) == (999 if path == "/predict" else 0)


def test_answers_line_up_with_a_batch_that_has_a_bad_item(site):
    site.trained()
    samples = [site.process.sample(301), "nonsense", site.process.sample(300)]
    answers = site.post("/predict", samples=samples)["predictions"]
    assert [answer["time"] for answer in answers] == [at(301), None, at(300)]
    assert codes(answers[1]) == {"rejected"}


def test_a_batch_gives_the_numbers_of_single_requests_and_may_store_nothing(site):
    site.trained()
    batch = site.post("/predict", samples=site.process.samples(300, 330), store=False)
    assert site.counts()["samples"] == 300
    assert site.get("/sensors/s/estimates")["estimates"] == []
    singles = [site.predict(row) for row in range(300, 330)]
    assert values_of(batch["predictions"]) == pytest.approx(values_of(singles), rel=1e-9)


def test_back_dated_rows_far_apart_see_their_own_past(site, monkeypatch):
    monkeypatch.setattr(sample_cache, "MAX_STRETCH", 50)
    site.trained()
    live = site.post("/predict", samples=site.process.samples(300, 1200))["predictions"]
    rows = [900, 320, 610, 321]
    again = site.post("/predict", samples=[site.process.sample(row) for row in rows])
    expected = [live[row - 300]["value"] for row in rows]
    assert values_of(again["predictions"]) == pytest.approx(expected, rel=1e-9)


def test_a_replica_sees_late_samples_and_imports_of_another(site, database_url):
    site.trained()
    with Site(database_url) as other:
        other.predict(303)
        site.post("/samples", samples=site.process.samples(300, 303))
        assert other.predict(304, store=False) == site.predict(304, store=False)
        site.http.post("/sensors/s/import?only=samples", content=site.process.csv(400))
        assert other.predict(400, store=False) == site.predict(400, store=False)


def test_a_sample_sent_again_merges_its_tags_whatever_their_case(site):
    site.put()
    site.post("/samples", samples=[{"time": at(0), "values": {"TI101": None, "PI103": 3}}])
    again = {"time": at(0), "values": {" ti101 ": 5, "FI102": None, "other": 1}}
    assert site.post("/samples", samples=[again])["ignored_tags"] == ["other"]
    [stored] = site.get("/sensors/s/samples")["samples"]
    assert stored["values"] == {"TI101": 5, "FI102": None, "PI103": 3}


@pytest.mark.parametrize("together", [True, False])
def test_the_hour_that_comes_twice_keeps_both_samples(site, together):
    site.put(timezone="America/Chicago")
    clock = ["00:30", "01:00", "01:30", "01:00", "01:30", "02:00"]
    samples = [{"time": f"2022-11-06 {hm}", "values": {"TI101": n}} for n, hm in enumerate(clock)]
    for _ in range(2):
        for part in [samples] if together else [[sample] for sample in samples]:
            site.post("/samples", samples=part)
    stored = site.get("/sensors/s/samples")["samples"]
    assert [sample["values"]["TI101"] for sample in stored] == [0, 1, 2, 3, 4, 5]
    assert [sample["time"][11:16] for sample in stored[1:5]] == ["06:00", "06:30", "07:00", "07:30"]


def test_an_explanation_adds_up_to_the_estimate(site):
    site.trained()
    answer = site.predict(300, explain=True)
    parts = answer["explanation"]
    total = parts["baseline"] + sum(parts["contributions"].values()) + parts["lab_correction"]
    assert total + parts["smoothing"] == pytest.approx(answer["value"])


def test_a_model_that_fails_is_reported(site, monkeypatch):
    site.trained()
    site.predict(300)
    [cache] = site.service.context._caches.values()
    monkeypatch.setattr(
        type(cache.get(ModelCache).regressors["lwpls"].model), "estimate", lambda *_: 1 / 0
    )
    answer = site.predict(301)
    assert (answer["value"], answer["status"], codes(answer)) == (None, "bad", {"model_failed"})


def test_the_repeated_hour_survives_a_backfill_and_tags_sent_apart(site):
    clock = ["01:00", "01:30", "01:00", "01:30"]

    def samples(tag):
        return [{"time": f"2022-11-06 {hm}", "values": {tag: n}} for n, hm in enumerate(clock)]

    for name in ("backfilled", "apart"):
        site.put(name, timezone="America/Chicago")
    site.predict(0, "backfilled")
    for tag in ("TI101", "FI102"):
        site.post("/samples", "backfilled", samples=samples(tag))
    for pair in zip(samples("TI101"), samples("FI102"), strict=True):
        for sample in pair:
            site.post("/samples", "apart", samples=[sample])
    for name in ("backfilled", "apart"):
        stored = site.get(f"/sensors/{name}/samples", end="2023-01-01")["samples"]
        assert [list(one["values"].values()) for one in stored] == [[n, n, None] for n in range(4)]
