import tracemalloc
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
from sqlalchemy import text

from nowlab.files.table import Table
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.ingest.imports import import_data
from nowlab.services.monitoring import input_trends
from nowlab_storage import sensors
from nowlab_storage.clock import SECOND, to_micros
from nowlab_storage.estimates import buckets
from nowlab_storage.historian.sample_reader import SampleReader
from tests.support.control import column, run
from tests.support.process import START, TAGS, at

YEAR = 365 * 24 * 60  # minutes
PEAK, DIP, OUTAGE = 123_457, 400_001, 300_003

_A_YEAR_OF_ESTIMATES = text(f"""
    INSERT INTO estimates (sensor_id, time, batch, digest, served_at, method, version,
                           primary_output, hindsight, value, lower, upper, status, reasons)
    WITH RECURSIVE minutes(n) AS (
        SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM minutes WHERE n + 1 < {YEAR}
    ), made AS (
        SELECT n, CASE n WHEN {PEAK} THEN 99 WHEN {DIP} THEN -50 WHEN {OUTAGE} THEN NULL
                         ELSE 20 + n % 7 END AS value FROM minutes
    )
    SELECT :sensor, :start + n * 60000000, '', 0, :start + n * 60000000, 'lwpls', 1, TRUE, FALSE,
           value, value - 1, value + 1, CASE n WHEN {OUTAGE} THEN 'bad' ELSE 'good' END, '[]'
    FROM made
""")


def minute_of(time):
    return (datetime.fromisoformat(time) - START) / timedelta(minutes=1)


def year_trend(site, **query):
    """The answer, its size, and the most memory that Python held for it."""
    site.get("/sensors/s/trend", span="1h")  # so that one-time set-up is not counted
    tracemalloc.start()
    response = site.http.get("/sensors/s/trend", params={"start": at(0), "end": at(YEAR), **query})
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return response.json(), len(response.content), held


def test_a_year_of_estimates_is_small_and_keeps_its_spikes(site):
    site.put()
    with site.database.write() as connection:
        values = {"sensor": sensors.find(connection, "s").id, "start": to_micros(START)}
        connection.execute(_A_YEAR_OF_ESTIMATES, values)
    trend, size, held = year_trend(site)
    served, width = trend["estimates"], trend["bucket"] / 60
    assert size < 60_000
    assert held < 4 * 2**20  # the year's times alone take more
    assert 590 < len(served["times"]) <= 600
    for name, extreme, minute in [("high", 99, PEAK), ("low", -50, DIP), ("status", "bad", OUTAGE)]:
        assert served[name].count(extreme) == 1
        assert 0 <= minute_of(served["times"][served[name].index(extreme)]) - minute < width
    assert (max(served["upper"]), min(served["lower"])) == (100, -51)

    close = site.get("/sensors/s/trend", start=at(OUTAGE - 1), end=at(OUTAGE + 1))["estimates"]
    assert close["low"] == [20 + (OUTAGE - 1) % 7, None, 20 + (OUTAGE + 1) % 7]


def test_a_year_of_imported_inputs_is_small_and_keeps_its_spikes(site):
    site.put()
    values = np.ones((YEAR, len(TAGS)))
    values[PEAK, 1], values[DIP, 1] = 99, -50
    table = Table(to_micros(START) + np.arange(YEAR) * 60 * SECOND, tuple(TAGS), values)
    load = FileData(table, {tag: TAGS.index(tag) for tag in TAGS}, np.arange(YEAR), [], Counter())
    import_data(site.service.context, "test", "s", load)
    trend, size, held = year_trend(site, tag="fi102")
    readings = trend["inputs"]["fi102"]
    assert size < 30_000
    assert held < values.nbytes
    assert len(readings["times"]) <= 600
    assert (readings["high"].count(99), readings["low"].count(-50)) == (1, 1)
    assert readings["times"][-1] == at(YEAR - 1)
    assert (trend["first"], trend["estimates"]["times"]) == (at(0), [])


def test_a_range_with_too_many_samples_is_sampled_evenly_and_says_so(site, monkeypatch):
    site.put(asset="column")
    site.put("other", asset="column", inputs=["LI104"])
    site.process.values[1000, 0] = 999
    site.post("/samples", samples=site.process.samples(0, 1200))
    others = [{"time": at(row), "values": {"LI104": 1}} for row in range(3000, 4000)]
    site.post("/samples", "other", samples=others)
    read, first = [], SampleReader.first

    def counted(*arguments):
        read.append(len(found := first(*arguments)))
        return found

    def trend(rows):
        monkeypatch.setattr(input_trends, "MAX_ROWS", rows)
        read.clear()
        query = {"start": at(0), "end": at(9900 - 1 / 60), "buckets": 100, "tag": TAGS[0]}
        return site.get("/sensors/s/trend", **query)["inputs"][TAGS[0]]

    monkeypatch.setattr(SampleReader, "first", counted)
    whole, sampled = trend(2400), trend(600)
    assert sum(read) < 800
    assert (whole["sampled"], sampled["sampled"]) == (False, True)
    assert len(sampled["times"]) == len(whole["times"]) >= 12
    assert max(whole["high"]) == 999
    assert min(whole["low"]) == site.process.values[:, 0].min()


def test_too_many_estimates_are_sampled_and_too_many_batches_are_merged(site, monkeypatch):
    site.put(batch={})
    samples = [site.process.sample(row) | {"batch": f"B{row % 2}"} for row in range(200)]
    site.post("/predict", samples=samples)

    def trend():
        return site.get("/sensors/s/trend", start=at(0), buckets=10)

    whole = trend()
    assert (whole["sampled"], set(whole["estimates"]["batch"])) == (False, {"B0", "B1"})
    monkeypatch.setattr(buckets, "MAX_ROWS", 40)
    assert trend() == whole | {"sampled": True}  # each bucket's last estimates are still read
    monkeypatch.setattr(buckets, "MAX_BUCKETS", 12)
    merged = trend()["estimates"]
    assert (merged["batch"], merged["times"][-1]) == ([], at(199))
    assert len(merged["times"]) <= 10


def test_a_grade_is_drawn_as_text_and_brings_its_spec(site):
    target = {"name": "rvp", "spec": {"A": [None, 60], "2": [1, 2]}}
    inputs = ["TI101", {"name": "grade", "kind": "category"}]
    site.put(inputs=inputs, target=target, analysers=["AI1"])
    grades = ["A", None, 2, "unlisted"]
    values = [{"TI101": 1, "grade": grade, "AI1": grade and 7} for grade in grades]
    site.post("/samples", samples=[{"time": at(10 + n), "values": x} for n, x in enumerate(values)])
    site.post("/labels", time=at(0), end=at(11), value=5)
    site.post("/labels", time=at(12), value=6, source="GC")
    trend = site.get("/sensors/s/trend", start=at(10), tag="GRADE")
    drawn = trend["inputs"]["GRADE"]
    assert (drawn["text"], drawn["low"]) == (["A", "2", "unlisted"], [])
    assert (trend["spec"]["low"], trend["spec"]["high"]) == ([None, 1, None], [60, 2, None])
    assert {name: one["low"] for name, one in trend["analysers"].items()} == {
        "AI1": [7, 7, 7],
        "GC": [6],
    }
    assert [(one["time"], one["end"]) for one in trend["labels"]] == [(at(0), at(11))]


def test_crowded_lab_results_keep_their_extremes_and_suspects(site):
    site.put(target={"name": "quality", "limits": [0, 100]})
    odd = {500: 90, 1500: 1, 1501: -5, 2500: 95}
    labels = [{"id": row, "time": at(row), "value": odd.get(row, 20)} for row in range(3000)]
    site.post("/labels", labels=labels)
    site.post("/labels", id=2500, action="retract")
    dots = site.get("/sensors/s/trend", start=at(0), buckets=20)["labels"]
    assert len(dots) <= 41
    unusual = [(dot["value"], dot["suspect"]) for dot in dots if dot["value"] != 20]
    assert unusual == [(90, False), (1, False), (-5, True)]


def test_a_rollback_and_faults_show_where_they_took_effect(site):
    site.trained()
    site.post("/predict", samples=site.process.samples(300, 320))
    site.post("/labels", **site.process.label(310))
    site.finish_jobs()
    site.post("/predict", samples=site.process.samples(320, 340))
    site.post("/models/rollback")
    site.post("/predict", samples=site.process.samples(340, 360))
    site.post("/predict", method="ssejitgpr", **site.process.sample(365))
    site.post("/labels", fault="leak", time=at(290), end=at(305))
    site.post("/labels", fault="earlier", time=at(100), end=at(110))
    trend = site.get("/sensors/s/trend", start=at(300))
    assert trend["changes"][-1] == {"time": at(340), "action": "rollback", "version": 1}
    assert trend["estimates"]["version"] == [1] * 20 + [2] * 20 + [1] * 20
    assert [mark["fault"] for mark in trend["faults"]] == ["leak"]


def test_the_bias_its_reset_and_an_approval_show_but_a_shadows_training_does_not(site):
    site.trained(adapt="bias")
    answers = run(site, 300, 330, offset=0.3, train=False)
    site.post("/models", method="lwpls")
    site.finish_jobs()
    [shadow] = site.models(shadow=True)
    assert site.audited("model.trained")[0]["detail"]["version"] == shadow["version"]
    answers += site.post("/predict", samples=site.process.samples(330, 340))["predictions"]
    site.call("POST", "/sensors/s/bias", {"bias": 1})
    answers += site.post("/predict", samples=site.process.samples(340, 350))["predictions"]
    site.post("/models/approve", version=shadow["version"])
    answers += site.post("/predict", samples=site.process.samples(350, 360))["predictions"]
    trend, biases = site.get("/sensors/s/trend", start=at(300), bias=True), column(answers, "bias")
    assert trend["bias"]["low"] == trend["bias"]["high"] == biases.tolist()
    assert trend["changes"] == [
        {"time": at(340), "action": "bias.reset", "version": None},
        {"time": at(350), "action": "approve", "version": shadow["version"]},
    ]
    coarse = site.get("/sensors/s/trend", start=at(300), bias=True, buckets=10)["bias"]
    assert len(coarse["times"]) <= 10
    assert (min(coarse["low"]), max(coarse["high"])) == (biases.min(), biases.max())


def test_ranges_default_sensibly_and_bad_ones_are_named(site):
    site.put()
    assert site.get("/sensors/s/trend")["first"] is None
    site.post("/samples", samples=site.process.samples(0, 600))
    site.post("/labels", labels=site.process.labels(0, 600))
    usual = site.get("/sensors/s/trend")
    assert (usual["start"], usual["end"]) == (at(599 - 400), at(599))
    assert site.get("/sensors/s/trend", start="0001-01-01", end="9999-12-31")["labels"]
    for field, query in [
        ("start", {"start": at(9), "end": at(1)}),
        ("span", {"start": at(0), "span": "1h"}),
        ("tag", {"tag": "nothing"}),
        ("buckets", {"buckets": 10**6}),
    ]:
        refused = site.http.get("/sensors/s/trend", params=query)
        assert (refused.status_code, refused.json()["field"]) == (422, field)
