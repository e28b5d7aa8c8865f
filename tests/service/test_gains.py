"""Gains that an engineer can see and bound, and the response to a step."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest

from nowlab.messages.gains import GainView
from nowlab.services.control.total_gains import with_upstream_paths
from nowlab_models.ensemble.model import EnsembleModel
from tests.support.control import TRUE_GAINS, gains, inputs, run, served_gains, sqlite_only, trial
from tests.support.process import SETTINGS, TAGS, at
from tests.support.site import codes

pytestmark = sqlite_only


def refusal(site, verb, path, body=None, **query):
    response = site.http.request(verb, path, json=body, params=query)
    return response.status_code, response.json()["detail"]


def test_gains_are_in_engineering_units_and_are_those_that_predict_serves(site):
    units = inputs(TI101={"unit": "°C"})
    site.trained(rows=600, method="auto", inputs=units, target={"name": "quality", "unit": "%"})
    found = gains(site)
    assert list(found) == TAGS and found["TI101"]["unit"] == "% per °C"
    for tag, one in found.items():
        assert one["cause"] == (None if TRUE_GAINS[tag] else "no_effect") and one["advice"] is None
        assert one["lower"] <= TRUE_GAINS[tag] <= one["upper"]
        assert one["spread"][0] <= one["gain"] <= one["spread"][1]
    assert found["TI101"]["dead_time"] + found["TI101"]["lag"] == pytest.approx(180, abs=40)
    for tag in ("TI101", "FI102"):
        step = found[tag]["step"]
        up, down = (trial(site, 600, steps={tag: size})["value"] for size in (step, -step))
        assert (up - down) / (2 * step) == pytest.approx(found[tag]["gain"], rel=0.05)
        assert found[tag]["gain"] == pytest.approx(TRUE_GAINS[tag], rel=0.1)


def served_as(site, monkeypatch, **changes):
    """Returns the view of the first gain, where the model reports it with these changes."""
    real = EnsembleModel.gains
    monkeypatch.setattr(
        EnsembleModel, "gains", lambda *given: [replace(one, **changes) for one in real(*given)]
    )
    return GainView(**gains(site)["TI101"])


@pytest.mark.parametrize(("bounds", "lower"), [([None, None], 0), ([0.05, 2], 0.05)])
def test_the_interval_of_a_gain_with_no_clear_effect_allows_for_none(
    site, monkeypatch, bounds, lower
):
    site.trained(method="linear", inputs=inputs(TI101={"gain": bounds}))
    view = served_as(site, monkeypatch, unidentified="no_effect", interval=(0.1, 0.9))
    assert (view.support, view.lower, view.upper) == ("no: no clear effect", lower, 0.9)


def test_a_gain_that_changes_sign_is_identified_only_on_average(site, monkeypatch):
    site.trained(method="linear")
    view = served_as(site, monkeypatch, spread=(-0.1, 0.9))
    assert view.identified and view.support == "only on average" and "other sign" in view.advice


def test_an_effect_through_an_upstream_sensor_counts_where_the_direct_one_is_nil(site):
    site.trained(method="linear")
    link, _, direct = (GainView(**one) for one in gains(site).values())
    assert direct.cause == "no_effect"
    fed = SimpleNamespace(layout=SimpleNamespace(upstream={"ti101": SimpleNamespace(name="up")}))
    theirs = link.model_copy(update={"tag": direct.tag})
    _, total = with_upstream_paths(fed, [link, direct], lambda _: [theirs])
    assert total.support == "yes" and total.gain == pytest.approx(direct.gain + link.gain**2)


def test_what_if_shows_the_dead_time_and_stores_nothing(site):
    site.trained(method="linear", inputs=inputs(TI101={"dead_time": "3min", "lag": 0}))
    before = site.counts(), site.get("/sensors/s/estimates")
    answer = site.post("/what-if", changes={"ti101": 2})
    moved = {one["after"]: one["value"] - one["unchanged"] for one in answer["response"]}
    assert moved[0] == 0 and all(size == 0 for after, size in moved.items() if after < 180)
    assert answer["change"] == pytest.approx(2 * served_gains(site)["TI101"])
    assert moved[min(after for after in moved if after > 180)] == pytest.approx(answer["change"])
    assert answer["lower"] < answer["settled"] < answer["upper"]
    assert answer["settled"] == pytest.approx(answer["heading"] + answer["change"])
    assert answer["value"] == pytest.approx(site.predict(299, store=False)["value"])
    assert (answer["status"], answer["time"]) == ("good", at(299))
    assert (site.counts(), site.get("/sensors/s/estimates")) == before


def test_with_no_step_it_says_where_the_quality_is_heading(site):
    site.trained(method="linear")
    answer = site.post("/what-if", time=at(250))
    last = site.process.values[250]
    assert answer["heading"] == pytest.approx(
        20 + (last[0] - 150) / 2 - (last[1] - 40) / 2, abs=0.1
    )
    assert answer["change"] == 0 and "frozen" not in codes(answer)
    assert "heading" not in site.predict(250, store=False)
    site.put(method="linear", heading=True)
    assert site.predict(250)["heading"] == pytest.approx(answer["heading"])
    assert site.get("/sensors/s/estimates")["estimates"][0]["heading"] == pytest.approx(
        answer["heading"]
    )


def test_a_step_beyond_all_experience_is_not_good(site):
    site.trained()
    answer = site.post("/what-if", changes={"TI101": 40})
    assert answer["status"] == "uncertain" and "out_of_range" in codes(answer)


def test_questions_that_have_no_answer_name_the_cause(site):
    site.put()
    assert "Warming up" in refusal(site, "GET", "/sensors/s/gains")[1]
    site.trained()
    unknown = refusal(site, "POST", "/what-if", {"sensor": "s", "changes": {"TI999": 1}})
    assert unknown == (422, "'TI999' is not a numeric input of this model.")
    early = refusal(site, "POST", "/what-if", {"sensor": "s", "time": at(-5)})
    assert early[0] == 409 and "no sample" in early[1]
    assert refusal(site, "GET", "/sensors/s/gains", version=99)[0] == 404
    assert refusal(site, "GET", "/sensors/s/gains", method="tsvr")[0] == 409


def test_a_bound_holds_against_the_data_and_says_so(site):
    site.trained(inputs=inputs(TI101={"gain": [0.8, 2]}, FI102={"gain": [None, 0]}))
    found = gains(site)
    assert found["TI101"]["gain"] == pytest.approx(0.8) and found["TI101"]["bounds"] == [0.8, 2]
    assert found["TI101"]["data_gain"] == pytest.approx(0.5, rel=0.1)
    assert [one["contradicts_bound"] for one in found.values()] == [True, False, False]
    assert "outside its bounds" in found["TI101"]["advice"]
    plain, stepped = trial(site, 300), trial(site, 300, steps={"TI101": 30})
    assert stepped["value"] - plain["value"] == pytest.approx(0.8 * 30)
    assert "bound_contradicted" in codes(plain)


def test_a_new_bound_retrains_and_is_kept_with_every_later_result(site):
    site.trained()
    site.put(inputs=inputs(TI101={"gain": [0.55, 0.6]}))
    assert "retraining" in codes(site.predict(300, store=False))
    site.finish_jobs()
    for train in (True, False):
        run(site, 330 - 30 * train, 360 - 30 * train, train=train)
        assert 0.55 <= served_gains(site)["TI101"] <= 0.6


def test_a_bounded_input_with_no_history_has_no_effect_and_is_not_good(site):
    site.trained()
    site.put(inputs=[*TAGS, {"name": "NEW", "gain": [0.5, 2], "dead_time": "1min"}])
    site.finish_jobs()
    sample = site.process.sample(300)
    sample["values"]["NEW"] = 150
    answer = site.post("/predict", **sample)
    assert answer["value"] == pytest.approx(site.process.truth[300], abs=0.5)
    assert answer["status"] == "uncertain" and "no_history" in codes(answer)
    assert gains(site)["NEW"]["cause"] == "not_examined"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"inputs": inputs(TI101={"gain": [2, 1]})}, "low bound must not be above"),
        ({"inputs": inputs(TI101={"lag": "-1h"})}, "lag"),
        ({"target": {"name": "quality", "gain": [0, 1]}}, "unknown key"),
        ({"inputs": inputs(TI101={"gain": [0, 1]}), "batch": {}}, "no steady state"),
        ({"inputs": inputs(TI101={"gain": [0, 1]}), "method": "lle-gfk"}, "cannot keep"),
        ({"inputs": [{"name": f"T{n}", "lag": 1} for n in range(41)]}, "at most 40"),
        ({"adapt": "bias", "method": "lle-gfk"}, "cannot hold"),
        ({"bias": {"max_step": 1}}, "only the bias adapts"),
    ],
)
def test_a_word_that_could_not_be_kept_is_refused(site, settings, cause):
    status, detail = refusal(site, "PUT", "/sensors/s", SETTINGS | settings)
    assert status == 422 and cause in detail


def test_no_estimate_is_good_without_a_critical_input(site):
    site.trained()
    blind = site.process.sample(300)
    blind["values"]["PI103"] = None
    assert site.post("/predict", **blind, store=False)["status"] == "good"
    version = site.models(state="serving")[0]["version"]
    site.put(inputs=inputs(PI103={"critical": True}))
    site.finish_jobs()
    answer = site.post("/predict", **blind, store=False)
    assert answer["status"] == "uncertain" and "critical" in answer["reasons"][0]["message"]
    assert answer["model"]["version"] == version
    assert site.predict(300)["status"] == "good"


def test_value_is_unbiased_plus_bias_and_both_are_stored(site):
    site.trained(method="auto")
    answers = run(site, 300, 340, offset=0.3)
    for one in answers:
        assert one["value"] == pytest.approx(one["unbiased"] + one["bias"])
    assert answers[-1]["bias"] > answers[0]["bias"] + 0.05
    explained = site.predict(340, explain=True, store=False)
    parts = explained["explanation"]
    assert parts["lab_correction"] + parts["smoothing"] == pytest.approx(explained["bias"])
    stored = site.get("/sensors/s/estimates")["estimates"]
    assert np.allclose([one["bias"] for one in stored], [one["bias"] for one in answers])


def test_gains_are_worked_out_once_for_a_model_and_again_when_it_has_learned(site, monkeypatch):
    site.trained(method="linear")
    monkeypatch.setattr(
        EnsembleModel,
        "gains",
        spy := create_autospec(EnsembleModel.gains, side_effect=EnsembleModel.gains),
    )
    first = gains(site)
    site.get("/sensors/s/equation", format="json")
    assert (gains(site), spy.call_count) == (first, 1)
    site.post("/labels", labels=site.process.labels(5, 300, every=30))
    assert gains(site)["TI101"]["gain"] != first["TI101"]["gain"]
