"""Grades and other text, and the specs that go with them."""

import numpy as np
import pytest
from scipy.stats import t

from nowlab_models.registry import METHODS
from tests.support.control import gains, run, sqlite_only
from tests.support.process import TAGS, at
from tests.support.rich_process import GRADE, RATIO, RichProcess, answers, error, reason
from tests.support.site import codes

CAMPAIGNS = ("SUMMER", 79), ("Winter", 80), ("SUMMER", 70), ("Winter", 101), ("SUMMER", 70)
INPUTS = [*TAGS, GRADE]


@pytest.fixture
def site(site):
    site.process = RichProcess().with_grades(*CAMPAIGNS, ("Export", 60), ("SUMMER", 1))
    return site


def test_text_is_kept_and_read_back(site):
    site.put(inputs=INPUTS)
    sent = [
        "Summer",
        " SUMMER ",
        "=1+1",
        3,
        "3.0",
        "5E10",
        "I/O Timeout",
        "",
        None,
        "x" * 101,
        "a\0",
        [1],
    ]
    samples = [
        {"time": at(row), "values": {"grade": one, "TI101": one}} for row, one in enumerate(sent)
    ]
    site.post("/samples", samples=samples)
    assert site.post("/samples", samples=samples)["stored"] == 0
    assert [row[3] for row in site.rows()] == [
        "Summer",
        "Summer",
        "=1+1",
        3,
        3,
        "5E10",
        *[None] * 6,
    ]
    assert [row[0] for row in site.rows()][:4] == [None, None, None, 3]
    assert "'=1+1" in site.http.get("/sensors/s/samples?format=csv").text


@sqlite_only
@pytest.mark.parametrize("method", [name for name, one in METHODS.items() if one.members])
def test_every_method_learns_a_grade_a_formula_and_composites(site, method):
    process = site.process.with_ratio()
    site.put(inputs=[*INPUTS, RATIO], method=method)
    site.post("/samples", samples=process.samples(0, 300))
    composites = [
        {"time": at(row - 10), "end": at(row), "value": process.truth[row - 10 : row + 1].mean()}
        for row in range(20, 300, 20)
    ]
    site.post("/labels", labels=process.labels(10, 300, 20) + composites)
    site.finish_jobs()
    assert site.counts()["suspect_labels"] == 0
    found = answers(site, 300, 400)  # between these two stretches TI101 leaves its range
    assert max(error(site, found[:20], 300), error(site, found[70:], 370)) < 0.8


@sqlite_only
def test_a_grade_has_an_offset_and_a_dead_time_of_its_own(site):
    site.trained(inputs=INPUTS, method="linear")
    winter = gains(site)["grade = Winter"]
    assert winter["gain"] == pytest.approx(6, abs=0.2)
    assert 60 < winter["dead_time"] + winter["lag"] < 600
    learned = site.get("/sensors/s")["learned"]
    assert learned["tags"][0]["tag"] == "grade"
    assert learned["insights"]["levels"] == {"grade": {"SUMMER": 15, "Winter": 15}}
    found = answers(site, 300, 400, explain=True)
    assert reason(found[30], "category_changing")["severity"] == "uncertain"
    assert found[30]["upper"] - found[30]["lower"] > 2 * (found[29]["upper"] - found[29]["lower"])
    assert "category_changing" not in codes(found[29]) | codes(found[-1])
    assert set(found[0]["explanation"]["contributions"]) == {*TAGS, "grade"}
    site.process.extra["grade"][400] = None
    assert reason(answers(site, 400, 401)[0], "missing")["tag"] == "grade"


@sqlite_only
def test_a_grade_that_is_read_only_now_and_then_is_learned(site):
    names = site.process.extra["grade"]
    site.process.extra["grade"] = [one if row % 10 == 9 else None for row, one in enumerate(names)]
    site.trained(inputs=INPUTS, method="linear")
    found = answers(site, 300, 320)
    assert error(site, found, 300) < 0.5
    assert reason(found[5], "missing")["severity"] == "good"


@sqlite_only
def test_results_whose_grade_was_not_read_are_not_learned_from(site):
    site.process.extra["grade"][140:200] = ["I/O Timeout"] * 60
    site.trained(inputs=INPUTS, method="linear")
    unused = [one for one in site.get("/sensors/s/labels")["labels"] if one["state"] == "unused"]
    assert [one["id"] for one in unused] == [f"S{row}" for row in range(150, 200, 10)]
    assert error(site, answers(site, 300, 320), 300) < 0.3


@sqlite_only
def test_results_that_cannot_show_a_new_grades_offset_do_not_confirm_it(site):
    site.trained(inputs=INPUTS, method="linear", rows=400)
    process = site.process
    site.post("/samples", samples=process.samples(400, 450))
    labels = [process.label(400), process.label(401)]  # the old product, within the dead time
    labels += [{"time": at(row), "value": "<25"} for row in (430, 440)]
    labels += [
        {"time": at(row - 30), "end": at(row), "value": process.truth[row - 30 : row + 1].mean()}
        for row in (404, 406)
    ]
    site.post("/labels", labels=[one | {"arrived": at(449)} for one in labels])
    site.finish_jobs()
    assert "new_category" in codes(answers(site, 450, 451)[0])


@sqlite_only
def test_a_new_grade_is_not_good_until_the_lab_has_confirmed_it_and_shifts_no_other(site):
    site.trained(inputs=INPUTS, method="linear")
    found = run(site, 300, 460)
    assert all("new_category" in codes(one) for one in found[100:115])
    assert {one["status"] for one in found[100:115]} == {"uncertain"}
    assert found[-1]["status"] == "good"
    assert error(site, found[130:], 430) < 0.3
    assert error(site, answers(site, 460, 500)[10:], 470) < 0.3
    site.put("cold", inputs=INPUTS, method="linear")
    site.post("/samples", "cold", samples=site.process.samples(0, 500))
    site.post("/labels", "cold", labels=site.process.labels(0, 460))
    site.finish_jobs("cold")
    warm, cold = (answers(site, 500, 501, name)[0]["value"] for name in ("s", "cold"))
    assert warm == pytest.approx(cold, abs=1e-6)


@sqlite_only
def test_a_held_version_keeps_its_bias_through_a_grade_that_it_does_not_know(site):
    site.trained(inputs=INPUTS, method="linear", adapt="bias")
    found = run(site, 300, 460, train=False)
    assert "new_category" in codes(found[-1])
    assert found[-1]["bias"] == found[99]["bias"]
    assert error(site, answers(site, 460, 500)[10:], 470) < 0.4


@sqlite_only
def test_a_batch_and_a_transfer_take_a_grade(site):
    site.trained(inputs=INPUTS, method="linear")
    site.put("sister", inputs=INPUTS, method="lle-gfk")
    site.post("/samples", "sister", samples=site.process.samples(0, 300))
    site.post("/labels", "sister", labels=site.process.labels(0, 300, 50))
    site.post("/models", "sister", method="lle-gfk", source="s")
    site.finish_jobs("sister")
    assert error(site, answers(site, 300, 400, "sister")[35:], 335) < 2

    site.put("batch", inputs=INPUTS, method="linear", batch={})
    samples = [
        one | {"batch": f"B{row // 10}"} for row, one in enumerate(site.process.samples(0, 400))
    ]
    quality = site.process.truth[:400].reshape(40, 10)[:, 3:].mean(axis=1)
    site.post("/samples", "batch", samples=samples[:320])
    site.post(
        "/labels", "batch", labels=[{"batch": f"B{n}", "value": quality[n]} for n in range(32)]
    )
    site.finish_jobs("batch")
    ends = site.post("/predict", "batch", samples=samples[320:])["predictions"][9::10]
    assert [one["value"] for one in ends] == pytest.approx(quality[32:], abs=1.5)


def test_off_spec_is_for_the_running_grade_and_calls_are_scored(site):
    spec = {"summer": [None, 21], "WINTER": [25, 27]}
    site.trained(inputs=INPUTS, method="linear", target={"name": "quality", "spec": spec})
    found = run(site, 300, 410, train=False)
    for row, low, high in ((10, 25, 27), (60, -np.inf, 21)):
        one = found[row]
        errors = t(4, one["value"], (one["upper"] - one["value"]) / t.ppf(0.95, 4))
        assert one["off_spec"] == pytest.approx(errors.cdf(low) + errors.sf(high))
    assert found[-1]["off_spec"] is None  # Export has no spec
    stored = site.get("/sensors/s/estimates")["estimates"]
    assert [one["off_spec"] for one in stored] == [one["off_spec"] for one in found]

    site.post("/labels", id="S350", value=22 if found[50]["value"] < 21 else 20)
    site.post("/labels", id="S350", action="confirm")
    site.finish_jobs()
    lab = {one["time"]: one["value"] for one in site.get("/sensors/s/labels")["labels"]}
    limits = [(25, 27)] * 3 + [(-np.inf, 21)] * 7
    off, called = np.array(
        [
            [not low <= number <= high for number in (lab[one["time"]], one["value"])]
            for one, (low, high) in zip(found[:100:10], limits, strict=True)
        ]
    ).T
    calls = site.models(method="linear", state="serving")[0]["metrics"]["live"]["off_spec"]
    counts = {
        "off_spec": off.sum(),
        "missed": (off & ~called).sum(),
        "false": (called & ~off).sum(),
    }
    assert calls == {"results": 10, **counts}
    assert calls["missed"] + calls["false"] > 0
    site.post("/labels", id="S350", action="retract")
    site.finish_jobs()
    versions = len(site.models())
    site.put(inputs=INPUTS, method="linear", target={"name": "quality", "spec": [0, 99]})
    site.finish_jobs()
    assert len(site.models()) == versions
    assert answers(site, 410, 411)[0]["off_spec"] < 0.01


def test_a_grades_spec_with_no_ends_is_refused_by_its_place(site):
    settings = {"inputs": ["feed"], "target": {"name": "rvp", "spec": {"WINTER": []}}}
    answer = site.http.put("/sensors/other", json=settings)
    assert answer.status_code == 422 and "target.spec.WINTER.0" in answer.json()["detail"]
