"""A sensor's report on a period."""

import numpy as np
import pytest
from sqlalchemy import insert

from nowlab.services.reports import outputs, sensor_report
from nowlab_storage import sensors
from nowlab_storage.clock import SECOND, to_micros
from nowlab_storage.db.tables import estimates
from tests.support import plants
from tests.support.process import START, TAGS, at

HOSTILE = "<img src=x onerror=alert(1)>"


def figures(site, first=None, last=None, **query):
    period = {} if first is None else {"start": at(first), "end": at(last)}
    return site.get("/sensors/s/report", format="json", **period | query)


def page(site, **query):
    answer = site.http.get("/sensors/s/report", params=query).raise_for_status()
    assert answer.headers["content-type"].startswith("text/html")
    return answer.text


def minutes(report):
    return {one["status"]: one["seconds"] / 60 for one in report["statuses"]}


def run_live(site, start, end):
    """Returns the answers, by row. Each tenth sample gets its result after it was answered."""
    answers = {}
    for first in range(start, end, 10):
        found = site.post("/predict", samples=site.process.samples(first, first + 10))
        answers |= dict(enumerate(found["predictions"], first))
        site.post("/labels", **site.process.label(first))
    return answers


def test_the_errors_are_those_of_what_was_served_whichever_method_served(site, monkeypatch):
    site.trained(method="linear")
    site.process.lab[400] += 30
    answers = run_live(site, 300, 380)
    site.put(method="lwpls")
    site.finish_jobs()
    answers |= run_live(site, 380, 460)
    site.predict(450, method="ssejitgpr")
    site.post("/labels", id="S400", action="confirm")

    rows, lab = np.arange(320, 460, 10), site.process.lab
    errors = np.array([answers[row]["value"] for row in rows]) - lab[rows]
    inside = [answers[row]["lower"] <= lab[row] <= answers[row]["upper"] for row in rows]
    report = figures(site, 315, 459)
    found = report["against_lab"]
    assert [one["error"] for one in found["points"]] == pytest.approx(errors)
    assert found["sensor"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert found["sensor"]["bias"] == pytest.approx(errors.mean())
    assert found["last_lab"]["mae"] == pytest.approx(np.abs(lab[rows] - lab[rows - 10]).mean())
    assert found["coverage"] == pytest.approx(np.mean(inside))
    assert errors.min() < found["limits"]["lower"] < -0.1
    assert [one["method"] for one in report["gains"]] == ["linear", "lwpls"]
    first = site.get("/sensors/s/gains", version=1)["gains"]
    assert report["gains"][0]["gains"] == {one["tag"]: one["gain"] for one in first}
    assert "2024-01-01 06:40" in page(site).partition("Worst outside")[2]

    monkeypatch.setattr(sensor_report, "MOST_SCORED", 12)
    assert figures(site, 315, 459)["notes"] == ["12 of 14 lab results were scored, evenly spread."]


def test_off_spec_calls_leave_out_analysers_and_excluded_periods(site):
    site.trained(method="linear", target={"name": "quality", "spec": [None, 20]})
    lab = site.process.lab
    lab[[340, 350]] = 40 - lab[[340, 350]]  # to the other side of the spec
    answers = run_live(site, 300, 400)
    site.post("/labels", id="S340", action="confirm")
    site.post("/labels", time=at(333), value=99.0, source=HOSTILE)
    period = {"start": at(345), "end": at(355), "note": HOSTILE}
    site.call("POST", "/sensors/s/exclusions", period)

    rows = [row for row in range(300, 400, 10) if row != 350]
    off, called = lab[rows] > 20, np.array([answers[row]["value"] > 20 for row in rows])
    assert (off != called).any()
    assert figures(site)["against_lab"]["off_spec"] == {
        "results": 9,
        "off_spec": off.sum(),
        "missed": (off & ~called).sum(),
        "false": (called & ~off).sum(),
    }
    text = page(site)
    assert "<img" not in text
    assert all(part in text for part in ("Off-spec calls", "calibrating", "everything, by admin"))
    assert figures(site, 360, 400)["exclusions"] == []


def store_pattern(site, seconds, status_at):
    """Estimates at these times, straight into the table."""
    site.put()
    with site.database.write() as connection:
        sensor, start = sensors.find(connection, "s").id, to_micros(START)
        fixed = {"sensor_id": sensor, "batch": "", "digest": 0, "method": "lwpls", "value": 1.0}
        fixed |= {"primary_output": True, "hindsight": False}
        rows = [
            {"time": time, "served_at": time, "status": status, **fixed}
            | {"reasons": [{"code": "frozen", "tag": "TI101", "severity": "uncertain"}]}
            for second in seconds
            for time, status in [(start + second * SECOND, status_at(second))]
        ]
        connection.execute(insert(estimates), rows)
        sensors.note_served(connection, sensor, start)


def test_time_in_a_status_is_time_and_not_a_count_of_estimates(site):
    fast, slow = range(0, 600, 5), range(600, 3600, 60)
    store_pattern(site, [*fast, *slow], lambda second: "uncertain" if second < 600 else "good")
    report = figures(site, -60, 120)
    assert minutes(report) == pytest.approx({"good": 52, "uncertain": 10, "bad": 0, "silent": 58})
    assert report["statuses"][1]["causes"] == [
        {"code": "frozen", "seconds": 600, "tags": ["TI101"]}
    ]
    assert minutes(figures(site, 10.5, 12))["good"] == 1.5


def test_uneven_samples_are_no_silence_but_an_outage_among_them_is(site):
    gaps = 15 * np.random.default_rng(0).geometric(0.2, 500)  # minutes, as from a sewage works
    gaps[3] = outage = 5000
    times = np.cumsum([0, *gaps])
    store_pattern(site, (60 * times).tolist(), lambda _: "good")
    silent = minutes(figures(site, 0, times[-1]))["silent"]
    assert 0.8 * outage < silent < outage


def test_a_long_period_is_sampled_without_falling_into_step_with_a_cycle(site, monkeypatch):
    """Each part of the period is one cycle long, and starts with its bad fifth."""
    running = [second for second in range(0, 100_000, 5) if not 40_000 <= second < 50_000]
    store_pattern(site, running, lambda second: "bad" if second % 500 < 100 else "good")
    exact = minutes(figures(site, 0, 100_000 / 60))
    monkeypatch.setattr(outputs, "STRETCHES", 200)
    monkeypatch.setattr(outputs, "STRETCH_ROWS", 10)
    report = figures(site, 0, 100_000 / 60)
    assert "approximate" in report["notes"][0]
    assert minutes(report) == pytest.approx(exact, abs=0.015 * 100_000 / 60)


def test_users_text_stays_text_and_times_are_the_sensors(site):
    target = {"name": HOSTILE, "unit": HOSTILE}
    site.trained(target=target, timezone="Asia/Tokyo", method="linear")
    run_live(site, 300, 330)
    site.put(target=target, method="linear", timezone="Asia/Tokyo", inputs=[*TAGS, HOSTILE + "2"])
    text = page(site, start="2024-01-01T12:00")
    assert "<img" not in text and text.count("&lt;img") > 5
    assert "2024-01-01 12:00 to" in text and "2024-01-01 14:00" in text  # its first estimate
    assert "sensor changed" in text and "inputs.&lt;img" in text
    assert "sensor changed" not in page(site, start=at(0), end=at(400))


def test_an_empty_period_says_so(site):
    site.put()
    assert "No estimate was served" in page(site)
    site.post("/predict", **site.process.sample(0))
    assert "warming up" in page(site, start=at(0), end=at(2))
    assert minutes(figures(site, 60, 120))["silent"] == 60
    assert "No estimate was served" in page(site, start="0001-01-01", end=at(-1))
    assert "warming up" in page(site, start="0001-01-01", end="9999-12-31")
    assert site.http.get("/sensors/s/report", params={"start": "9999-01-01"}).status_code == 422


def test_a_batch_is_scored_by_its_own_estimate(site):
    rows, results = plants.batch_run(26, 0, lines=2)
    samples, past = plants.as_samples(rows), {result.batch for result in results[:22]}
    ends = {one["batch"]: one["time"] for one in samples}
    labels = [one | {"time": ends[one["batch"]]} for one in plants.as_labels(results)]
    labels = [one | {"arrived": one["time"]} for one in labels]
    site.put(inputs=plants.TAGS, batch={})
    site.post("/samples", samples=[one for one in samples if one["batch"] in past])
    site.post("/labels", labels=labels[:22])
    site.finish_jobs()
    live = site.post("/predict", samples=[one for one in samples if one["batch"] not in past])
    site.post("/labels", labels=labels[22:])
    finals = {one["batch"]: one["value"] for one in live["predictions"]}
    period = {"start": samples[0]["time"]}
    points = figures(site, **period)["against_lab"]["points"]
    assert {one["batch"]: one["error"] + one["lab"] for one in points} == pytest.approx(finals)
    assert "Between batches" in page(site, **period)
    drawn = page(site, **period).partition("</svg>")[0]
    assert drawn.count('<polyline class="line"') == len(finals)  # also those side by side


def test_a_sensor_that_only_diagnoses_reports_its_classes(site):
    history = plants.faulty(0)
    fresh = plants.as_samples(plants.timed(plants.faulty(1).values, history.times[-1] + 60))
    site.put(inputs=plants.TAGS, target=None, method="ddlp-sfda")
    site.post("/samples", samples=plants.as_samples(history))
    marks = [
        {"time": plants.iso(one.start), "fault": one.fault} for one in plants.fault_marks(history)
    ]
    site.post("/labels", labels=marks)
    site.finish_jobs()
    site.post("/diagnose", samples=fresh[:300])
    assert list(figures(site)["diagnoses"])[:2] == ["normal", "leak"]
    assert "leak" in page(site) and "Against the lab" not in page(site)
