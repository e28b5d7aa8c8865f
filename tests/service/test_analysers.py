import numpy as np
import pytest

from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.analysers.tuning import tune_analyser
from tests.support.control import run, sqlite_only
from tests.support.process import at
from tests.support.rich_process import RichProcess, answers, error, reason
from tests.support.site import codes


@pytest.fixture
def site(site):
    site.process = RichProcess().with_upset()
    return site


def held(site, change=lambda readings: readings):
    """A sensor with an analyser in the tag GC, which has a new reading every other minute."""
    site.process.extra["GC"] = np.repeat(change(site.process.analyser())[::2], 2).tolist()
    site.trained(method="linear", analysers=["GC"])


def posted(site, first, last, source="GC"):
    values = site.process.analyser()
    return [
        {"time": at(row), "arrived": at(row), "value": values[row], "source": source}
        for row in range(first, last, 2)
    ]


def state(site):
    [found] = site.get("/sensors/s")["learned"]["analysers"]
    return found


def test_the_lab_calibrates_a_posted_analyser_which_then_beats_the_lab_alone(site):
    site.trained(method="linear")
    alone, versions = answers(site, 300, 500, store=False), len(site.models())
    site.post("/labels", labels=posted(site, 0, 300))
    site.finish_jobs()
    assert (state(site)["state"], state(site)["delay"]) == ("in_use", pytest.approx(120, abs=60))
    assert state(site)["offset"] == pytest.approx(2, abs=0.2)
    site.post("/labels", labels=posted(site, 300, 500, "gc"))
    assert site.get("/sensors/s")["pending_jobs"] == 0
    found = answers(site, 300, 499) + answers(site, 499, 500, explain=True)
    assert error(site, found, 300) < 0.8 * error(site, alone, 300)
    last = found[-1]
    assert last["unbiased"] + last["bias"] == pytest.approx(last["value"])
    why = last["explanation"]
    parts = why["baseline"] + sum(why["contributions"].values()) + why["lab_correction"]
    assert parts == pytest.approx(last["value"])
    assert site.post("/what-if", changes={"TI101": 1})["value"] == pytest.approx(last["value"])
    one_by_one = [answers(site, row, row + 1, store=False)[0]["value"] for row in (310, 499)]
    assert one_by_one == pytest.approx([found[10]["value"], last["value"]])

    site.post("/labels", labels=posted(site, 500, 510))
    assert "lab_overdue" in codes(answers(site, 500, 510)[-1])
    assert (site.counts()["labels"], len(site.models())) == (30, versions)
    assert {one["source"] for one in site.get("/sensors/s/labels")["labels"]} == {"lab", "GC"}


@sqlite_only
def test_a_result_never_passes_from_one_source_to_another_by_chance(site):
    site.put()
    site.post("/labels", labels=[{"time": at(0), "value": 1}, *posted(site, 0, 1)])
    site.post("/labels", id="7", time=at(5), value=1, source="GC")
    clash = site.http.post("/labels", json={"sensor": "s", "id": "7", "time": at(5), "value": 2})
    assert (clash.status_code, site.counts()["labels"]) == (409, 1)
    site.post("/labels", id="7", action="correct", source="Lab")
    assert site.counts()["labels"] == 2
    many = site.post("/labels", labels=[posted(site, 0, 1, name)[0] for name in "ABCD"])
    assert [one["index"] for one in many["rejected"]] == [3]


@sqlite_only
def test_a_stuck_analyser_is_named_and_left_out(site):
    jitter = np.random.default_rng(0).normal(0, 0.002, 890)
    held(site, lambda readings: np.r_[readings[:310], readings[310] + jitter])
    site.trained("alone", method="linear")
    found, alone = (answers(site, 300, 330, name) for name in ("s", "alone"))
    assert found[5]["value"] != alone[5]["value"]
    assert reason(found[-1], "analyser_stuck")["tag"] == "GC"
    assert (found[-1]["value"], found[-1]["status"]) == (alone[-1]["value"], alone[-1]["status"])


@sqlite_only
def test_an_upset_that_only_the_analyser_sees_is_not_good_even_when_it_pegs(site):
    site.process.add(3.0 * np.clip(np.arange(1200) - 300, 0, 8))
    held(site, lambda readings: np.minimum(readings, 35))
    found = answers(site, 300, 324)
    assert all("analyser_disagrees" in codes(one) for one in found[4:])
    assert "analyser_stuck" in codes(found[-1])


@sqlite_only
def test_an_analyser_that_jumps_is_doubted_dropped_and_then_recalibrated(site):
    held(site, lambda readings: readings + 5 * (np.arange(1200) >= 302))
    found = run(site, 300, 420)
    truth = site.process.truth[300:420]
    assert all(
        one["status"] != "good" or abs(one["value"] - true) < one["upper"] - one["lower"]
        for one, true in zip(found, truth, strict=True)
    )
    assert reason(found[9], "analyser_disagrees")["severity"] == "uncertain"
    assert "analyser_drift" in codes(found[30])
    assert (state(site)["state"], round(state(site)["offset"])) == ("in_use", 7)
    assert not any(code.startswith("analyser") for code in codes(found[-1]))


@sqlite_only
def test_an_excluded_or_pinned_one_corrects_nothing(site):
    held(site)
    site.trained("alone", method="linear")
    alone = answers(site, 300, 330, "alone", store=False)[-1]["value"]
    period = {"start": at(295), "end": at(400), "tag": "GC"}
    made = site.call("POST", "/sensors/s/exclusions", period)
    assert answers(site, 300, 330, store=False)[-1]["value"] == alone
    site.call("DELETE", f"/sensors/s/exclusions/{made['id']}")
    assert answers(site, 300, 330, store=False)[-1]["value"] != alone
    site.post("/models/pin", method="linear", version=1)
    assert answers(site, 300, 330, store=False)[-1]["value"] == alone


@pytest.mark.parametrize(("delay", "noise"), [(0, 0.1), (1800, 0.4), (5400, 0.2)])
def test_delay_and_noise_are_found_past_spikes(delay, noise):
    random, times = np.random.default_rng(0), 3600.0 * np.arange(96)

    def model(moments):
        return 3 * np.sin(moments / 7000) + np.sin(moments / 2300)

    values = model(times - delay) + 0.3 * np.sin(times / 40_000) + random.normal(2, noise, 96)
    values[[20, 70]] = 0.0, 40.0
    found = tune_analyser(AnalyserReadings(times, times, values), model, 300.0, 900.0, None)
    assert found.delay == pytest.approx(delay, abs=600)
    assert found.noise == pytest.approx(noise, rel=0.35)
