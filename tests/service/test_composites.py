"""Composite samples, excluded periods and the lab's schedule."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from nowlab.messages.sensors import LabSchedule
from nowlab.services.serving.lab_schedule import overdue
from tests.support.control import gains, sqlite_only
from tests.support.process import at
from tests.support.rich_process import answers, error, reason
from tests.support.site import codes


def composite(site, end, span=15):
    value = np.trapezoid(site.process.truth[end - span : end + 1]) / span
    return {"time": at(end - span), "end": at(end), "value": value}


def results(site):
    return site.get("/sensors/s/labels")["labels"]


def live(site):
    return site.models(method="linear", state="serving")[0]["metrics"]["live"]


def test_composites_are_learned_and_scored_against_their_windows(site):
    site.put(method="linear", lab_delay="5min")
    site.post("/samples", samples=site.process.samples(0, 500))
    site.post("/labels", labels=[composite(site, end) for end in range(30, 500, 15)])
    site.finish_jobs()
    found = gains(site)["TI101"]
    assert (found["dead_time"] + found["lag"], found["gain"]) == pytest.approx((180, 0.5), rel=0.2)
    served = answers(site, 500, 560)
    assert error(site, served, 500) < 0.15
    [far] = site.post("/labels", **composite(site, 540, 30) | {"value": 25})["labels"]
    site.post("/labels", id=far["id"], action="confirm")
    site.post("/labels", **composite(site, 590, 35))  # the samples end early in its window
    site.finish_jobs()
    mean = np.mean([one["value"] for one in served[10:41]])
    assert (live(site)["results"], live(site)["mae"]) == (1, pytest.approx(abs(mean - 25)))
    assert results(site)[-1]["state"] == "waiting"


@sqlite_only
def test_spot_results_among_composites_set_the_width(site):
    ripple = 0.6 * np.sin(np.arange(1200) * 2 * np.pi / 7.5)  # which a window of 15 averages out
    site.process.truth, site.process.lab = site.process.truth + ripple, site.process.lab + ripple
    site.put(method="linear")
    site.post("/samples", samples=site.process.samples(0, 700))
    labels = [composite(site, end) | {"arrived": at(end + 5)} for end in range(30, 700, 15)]
    site.post("/labels", labels=labels + site.process.labels(37, 700, every=41))
    site.finish_jobs()
    found = answers(site, 700, 800)
    inside = [
        one["lower"] < true < one["upper"]
        for one, true in zip(found, site.process.truth[700:], strict=False)
    ]
    assert np.mean(inside) > 0.75


def test_a_composite_is_a_result_of_its_own_that_can_be_corrected(site):
    site.put()
    window = {"time": at(0), "end": at(480)}
    first = site.post("/labels", labels=[window | {"value": 1}, {"time": at(0), "value": 2}])
    assert site.post("/labels", **window, value=1)["labels"][0]["outcome"] == "unchanged"
    assert [(one["end"], one["source"]) for one in results(site)] == [
        (at(480), "lab"),
        (None, "lab"),
    ]
    site.post("/labels", id=first["labels"][0]["id"], action="correct", end=at(240))
    site.post("/labels", time=at(0), end=at(240), action="retract")
    assert [one["end"] for one in results(site)[0]["revisions"]] == [at(480), at(240), at(240)]
    assert [one["state"] for one in results(site)] == ["retracted", "accepted"]
    for fields, field in (
        ({"end": at(-1)}, "end"),
        ({"end": at(60 * 24 * 40)}, "end"),
        ({"end": at(9), "arrived": at(5)}, "arrived"),
        ({"end": at(9), "source": "GC"}, "source"),
    ):
        refused = site.http.post(
            "/labels", json={"sensor": "s", "time": at(0), "value": 3} | fields
        )
        assert (refused.status_code, refused.json()["field"]) == (422, field)


def test_an_exclusion_keeps_a_bad_week_out_until_it_is_undone(site):
    site.process.lab[100:200] = 40 - site.process.lab[100:200]
    site.trained(method="linear")
    spoiled = answers(site, 300, 360, store=False)
    period = {"start": at(100), "end": at(199), "note": "wrong bottles"}
    made = site.call("POST", "/sensors/s/exclusions", period)
    assert site.call("POST", "/sensors/s/exclusions", period) == made
    site.finish_jobs()
    assert error(site, answers(site, 300, 360, store=False), 300) < 0.6 * error(site, spoiled, 300)
    assert [one["reason"] for one in results(site)].count(
        "It was drawn in an excluded period."
    ) == 10
    assert not any(model["method"] == "ddlp-sfda" for model in site.models())
    inside = answers(site, 150, 151, store=False)[0]
    assert "short_history" in codes(answers(site, 195, 201, store=False)[-1])
    assert (inside["status"], reason(inside, "excluded")["severity"]) == ("uncertain", "uncertain")

    site.call("DELETE", f"/sensors/s/exclusions/{made['id']}")
    site.finish_jobs()
    again = answers(site, 300, 360, store=False)
    assert [one["value"] for one in again] == pytest.approx([one["value"] for one in spoiled])
    assert {one["state"] for one in results(site)} <= {"accepted", "suspect"}
    assert [len(site.audited(f"exclusion.{what}")) for what in ("added", "undone")] == [1, 1]


@sqlite_only
def test_an_excluded_tag_is_as_if_it_had_not_been_read(site):
    site.process.values[100:140, 1] += 6
    site.process.values[320:, 1] += 6
    site.trained(method="linear")
    for start, end in ((100, 139), (320, 999)):
        site.call(
            "POST", "/sensors/s/exclusions", {"start": at(start), "end": at(end), "tag": "fi102"}
        )
    site.finish_jobs()
    excluded = answers(site, 300, 340)
    samples = site.process.samples(0, 340)
    for sample in samples[100:140] + samples[320:]:
        sample["values"]["FI102"] = None
    site.put("blank", method="linear")
    site.post("/samples", "blank", samples=samples[:300])
    site.post("/labels", "blank", labels=site.process.labels(0, 300))
    site.finish_jobs("blank")
    blank = site.post("/predict", "blank", samples=samples[300:])["predictions"]
    assert [one["value"] for one in excluded] == pytest.approx([one["value"] for one in blank])
    assert codes(excluded[-1]) >= {"excluded", "missing"}

    site.post("/labels", labels=site.process.labels(300, 320))
    site.call("POST", "/sensors/s/exclusions", {"start": at(305), "end": at(315), "tag": "quality"})
    site.finish_jobs()
    assert live(site)["results"] == 1
    unknown = site.http.post(
        "/sensors/s/exclusions", json={"start": at(0), "end": at(1), "tag": "x"}
    )
    assert (unknown.status_code, unknown.json()["field"]) == (422, "tag")


@sqlite_only
def test_a_declared_schedule_replaces_the_learned_rhythm(site):
    site.trained(method="linear")
    assert "lab_overdue" in codes(answers(site, 300, 400, store=False)[-1])
    site.put(method="linear", lab_schedule={"every": "1h"})
    found = answers(site, 300, 420, store=False)
    assert ["lab_overdue" in codes(found[row - 300]) for row in (415, 416)] == [False, True]


@pytest.mark.parametrize(
    ("schedule", "last", "now", "late"),
    [
        ({"every": "1d", "months": [10, 11, 12, 1, 2, 3]}, "03-31T08", "09-30T12", False),
        ({"every": "1d", "months": [10, 11, 12, 1, 2, 3]}, "03-31T08", "10-02T12", True),
        ({"every": "1d", "months": [10, 11, 12, 1, 2, 3]}, "03-20T08", "07-01T12", True),
        ({"every": "8h", "weekdays": ["mon", "fri"]}, "01-02T14", "01-05T06", False),
        ({"every": "8h", "weekdays": ["mon", "fri"]}, "01-02T14", "01-05T07", True),
    ],
)
def test_only_scheduled_time_makes_the_lab_overdue(schedule, last, now, late):
    last, now = (datetime.fromisoformat(f"2026-{one}").replace(tzinfo=UTC) for one in (last, now))
    zone = ZoneInfo("Europe/Berlin")
    found = overdue(LabSchedule(**schedule), zone, last.timestamp(), 0.0, now.timestamp())
    assert (found is not None) == late
