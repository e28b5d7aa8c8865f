import numpy as np
import pytest

from tests.support.control import gains, sqlite_only
from tests.support.process import SETTINGS, TAGS, at
from tests.support.rich_process import RATIO, RichProcess, answers, error, reason
from tests.support.site import codes

pytestmark = sqlite_only


@pytest.fixture
def site(site):
    site.process = RichProcess().with_ratio()
    return site


def refusal(site, **settings):
    response = site.http.put("/sensors/s", json=SETTINGS | settings)
    assert response.status_code == 422
    return response.json()["detail"]


def test_a_formula_added_later_equals_a_tag_that_was_always_sent(site):
    extra = site.process.extra
    extra["ratio_tag"] = [a / b for a, b in zip(extra["reflux"], extra["feed"], strict=True)]
    site.call("PUT", "/assets/unit", {"tags": list(extra)})
    site.trained(asset="unit", method="linear")
    without = error(site, answers(site, 300, 340), 300)
    site.put(asset="unit", inputs=[*TAGS, RATIO], method="linear")
    site.trained("sent", asset="unit", inputs=[*TAGS, "ratio_tag"], method="linear")
    site.finish_jobs()
    calculated, sent = (answers(site, 340, 400, name)[20:] for name in ("s", "sent"))
    assert [one["value"] for one in calculated] == pytest.approx([one["value"] for one in sent])
    assert error(site, calculated, 360) < without / 2


@pytest.mark.parametrize(
    ("readings", "cause"),
    [
        ([None], "feed has no good reading"),
        ([0.0], "no finite number"),
        ([9999.0] * 5, "feed reads 9999"),
        ([50.0] * 30, "feed is stuck at 50"),
    ],
)
def test_it_turns_bad_with_a_tag_that_it_needs(site, readings, cause):
    site.trained(inputs=[*TAGS, RATIO], method="linear")
    site.process.extra["feed"][340 - len(readings) : 340] = readings
    last = answers(site, 300, 340)[-1]
    assert last["status"] != "good"
    assert reason(last, "missing")["tag"] == "ratio"
    assert cause in reason(last, "missing")["message"]
    assert "missing" not in codes(answers(site, 340, 350)[-1])


def test_a_sum_goes_on_when_the_standby_pump_takes_over(site):
    total, swapped = np.array(site.process.extra["reflux"]), np.arange(1200) >= 310
    site.process.extra |= {"A": (total * ~swapped).tolist(), "B": (total * swapped).tolist()}
    site.trained(inputs=[*TAGS, {"name": "ratio", "formula": "(A + B) / feed"}], method="linear")
    assert not any("missing" in codes(one) for one in answers(site, 300, 400))


def test_gains_and_what_if_follow_a_tag_through_the_formula(site):
    site.trained(inputs=[*TAGS, "reflux", RATIO], method="linear")
    feed, reflux = (site.process.extra[name][299] for name in ("feed", "reflux"))
    change = site.post("/what-if", changes={"feed": 2, "reflux": 1})["change"]
    assert change == pytest.approx(20 * ((reflux + 1) / (feed + 2) - reflux / feed), abs=0.05)
    assert gains(site)["reflux"]["gain"] == pytest.approx(20 / 50, rel=0.15)
    warnings = site.get("/sensors/s/equation", format="json")["warnings"]
    assert "Calculate the input ratio as reflux / feed." in warnings


def test_running_reads_tags_that_are_no_inputs(site):
    mode = ["STOP" if 100 <= row < 130 or row == 301 else "run" for row in range(1200)]
    mode[302] = None
    site.process.extra["mode"] = mode
    site.process.lab[100:130] = 0.0
    site.trained(inputs=[*TAGS, RATIO], running="mode == 'RUN' and feed > 10", method="linear")
    stood = [one for one in site.get("/sensors/s/labels")["labels"] if one["state"] == "unused"]
    assert [one["id"] for one in stood] == ["S100", "S110", "S120"]
    runs, stopped, unknown = answers(site, 300, 303)
    assert (runs["status"], stopped["value"], codes(stopped)) == ("good", None, {"not_running"})
    assert (unknown["status"], reason(unknown, "missing")["tag"]) == ("uncertain", "mode")
    site.put(inputs=[*TAGS, RATIO], running={"tag": "feed", "above": 1000}, method="linear")
    site.finish_jobs()
    assert site.predict(303)["value"] is None


def test_a_renamed_tag_is_renamed_in_formulas_and_exclusions(site):
    settings = {"inputs": [*TAGS, RATIO], "running": "feed > 10", "method": "linear"}
    site.trained(**settings)
    site.call("POST", "/sensors/s/exclusions", {"start": at(5), "end": at(8), "tag": "FEED"})
    site.finish_jobs()
    before = answers(site, 300, 301, store=False)[0]["value"]
    view = site.call("PUT", "/sensors/s", SETTINGS | settings, rename_input="feed:FI-1.PV")
    assert (view["inputs"][-1]["formula"], view["running"]) == (
        "reflux / `FI-1.PV`",
        "`FI-1.PV` > 10",
    )
    assert site.get("/sensors/s/exclusions")["exclusions"][0]["tag"] == "FI-1.PV"
    site.process.extra["FI-1.PV"] = site.process.extra.pop("feed")
    assert answers(site, 300, 301, store=False)[0]["value"] == pytest.approx(before)
    site.finish_jobs()
    assert answers(site, 300, 301, store=False)[0]["value"] == pytest.approx(before)


def test_a_classifier_takes_calculated_inputs(site):
    site.process.extra["reflux"][200:230] = [
        one + 15 for one in site.process.extra["reflux"][200:230]
    ]
    site.put(inputs=[*TAGS, RATIO], method="ddlp-sfda")
    site.post("/samples", samples=site.process.samples(0, 300))
    site.post("/labels", time=at(0), end=at(190), fault="normal")
    site.post("/labels", time=at(200), end=at(229), fault="flooding")
    site.finish_jobs()
    found = site.post("/diagnose", **site.process.sample(220), store=False)
    assert (found["fault"], found["tags"][0]["tag"]) == ("flooding", "ratio")


def test_formulas_that_cannot_work_are_refused_at_their_place(site):
    def calculated(formula, *others):
        return {"inputs": [*others, {"name": "x", "formula": formula}]}

    assert "(2 * ▸quality): the target" in refusal(site, **calculated("2 * quality"))
    assert "(▸ratio + 1): ratio is calculated" in refusal(site, **calculated("ratio + 1", RATIO))
    assert "has a bound" in refusal(site, **calculated("a * a", {"name": "a", "gain": [0, None]}))
    assert "is a category" in refusal(
        site, **calculated("g + 1", {"name": "g", "kind": "category"})
    )
    assert "(feed >▸)" in refusal(site, running="feed >")
    site.put(inputs=[RATIO])
    site.post("/samples", samples=site.process.samples(0, 3))
    assert "(feed / ▸refux): no tag 'refux' is kept. Is it 'reflux'?" in refusal(
        site, **calculated("feed / refux")
    )
