import pytest

from tests.support.process import at
from tests.support.site import codes


def stored(site, name="s"):
    return {label["id"]: label for label in site.get(f"/sensors/{name}/labels")["labels"]}


def outcome(site, **label):
    return site.post("/labels", **label)["labels"][0]["outcome"]


def probe(site, name="s"):
    answers = site.post("/predict", name, samples=site.process.samples(340, 350), store=False)
    return [answer[key] for answer in answers["predictions"] for key in ("value", "lower", "upper")]


@pytest.mark.parametrize(
    ("sent", "qualifier", "value"),
    [(3, "", 3), ("3.5", "", 3.5), ("<0.5", "<", 0.5), ("< 0,1", "<", 0.1), (">100", ">", 100)],
)
def test_a_value_keeps_its_qualifier(site, sent, qualifier, value):
    site.put()
    site.post("/labels", id="a", time=at(0), value=sent)
    assert (stored(site)["a"]["qualifier"], stored(site)["a"]["value"]) == (qualifier, value)


def test_a_batch_keeps_good_labels_and_names_bad_ones(site):
    site.put()
    labels = [
        {"time": at(0), "value": 1},
        {"time": at(1), "value": "-"},
        {"time": at(2), "value": "Not detected"},
        {"time": at(3), "value": "1,234"},
        {"value": 1},
        {"time": at(5), "value": 1, "arrived": at(4)},
        {"id": "never", "action": "retract"},
        {"time": at(7), "value": True},
    ]
    for first in ("stored", "unchanged"):
        report = site.post("/labels", labels=labels)
        assert [label["outcome"] for label in report["labels"]] == [first, "no_result"]
        fields = [item["field"] for item in report["rejected"]]
        assert fields == ["value", "value", "time", "arrived", "id", "value"]
    assert site.counts()["labels"] == 1


def test_results_wait_for_their_samples(site):
    site.put()
    site.post("/labels", labels=site.process.labels(0, 300))
    site.finish_jobs()
    assert codes(site.predict(0, store=False)) == {"warming_up"}
    site.post("/samples", samples=site.process.samples(0, 300)[::-1])
    site.finish_jobs()
    site.trained("in-order")
    assert probe(site) == pytest.approx(probe(site, "in-order"), rel=1e-9)


def test_a_result_acts_before_the_worker_has_run(site):
    site.trained()
    site.post("/samples", samples=site.process.samples(300, 340))
    before = probe(site)
    site.post("/labels", **site.process.label(330) | {"value": site.process.lab[330] + 0.3})
    assert site.get("/sensors/s")["pending_jobs"] == 1
    assert probe(site) != before


def test_a_retest_inherits_nothing_from_a_retracted_result(site):
    for name in ("s", "clean"):
        site.trained(name)
        site.post("/samples", name, samples=site.process.samples(300, 340))
    retest = site.process.label(320)
    retract, restore = ({"id": "S320", "action": action} for action in ("retract", "restore"))
    for labels in ([retest | {"value": "<5"}], [retract], [restore, retest]):
        site.post("/labels", labels=labels)
        site.finish_jobs()
    site.post("/labels", "clean", **retest)
    site.finish_jobs("clean")
    assert (stored(site)["S320"]["qualifier"], stored(site)["S320"]["superseded"]) == ("", ["<5.0"])
    assert probe(site) == pytest.approx(probe(site, "clean"), rel=1e-9)


@pytest.mark.parametrize("method", ["lwpls", "auto"])
def test_retracting_an_old_wild_result_restores_the_estimates(site, method):
    for name in ("s", "clean"):
        site.trained(name, method=method)
        site.post("/samples", name, samples=site.process.samples(300, 340))
    site.post("/labels", id="wild", time=at(301), value=23.5, arrived=at(302))
    site.post("/labels", id="wild", action="confirm")
    for label in site.process.labels(305, 335, every=6):
        for name in ("s", "clean"):
            site.post("/labels", name, **label)
            site.finish_jobs(name)
    assert probe(site) != pytest.approx(probe(site, "clean"), rel=1e-4)
    site.post("/labels", id="wild", action="retract")
    site.finish_jobs()
    assert probe(site) == pytest.approx(probe(site, "clean"), rel=1e-7)
    assert site.counts()["labels"] == site.counts("clean")["labels"]


def test_a_retry_does_not_bring_back_a_retracted_result(site):
    site.put()
    label = {"time": at(0), "value": 1.5}
    assert outcome(site, **label) == "stored"
    assert outcome(site, time=at(0), action="retract") == "retracted"
    assert outcome(site, **label) == "unchanged"
    assert site.counts()["labels"] == 0
    assert outcome(site, time=at(0), action="restore") == "restored"
    assert outcome(site, id=at(0), value=2.5) == "corrected"
    actions = [entry["action"] for entry in site.get("/audit")["entries"][:3]]
    assert actions == ["result.corrected", "result.restored", "result.retracted"]


def test_a_typo_is_suspect_until_a_person_confirms_it(site):
    site.trained()
    site.post("/samples", samples=site.process.samples(300, 340))
    before = probe(site)
    site.post("/labels", **site.process.label(330) | {"value": 10 * site.process.lab[330]})
    site.finish_jobs()
    assert stored(site)["S330"]["state"] == "suspect"
    assert (site.counts()["labels"], site.counts()["suspect_labels"]) == (31, 1)
    assert abs(probe(site)[0] - before[0]) < (before[2] - before[1]) / 4
    site.post("/labels", id="S330", action="confirm")
    site.finish_jobs()
    assert stored(site)["S330"]["state"] == "confirmed"
    assert abs(probe(site)[0] - before[0]) > before[2] - before[1]


def test_a_result_outside_the_limits_is_suspect_at_once(site):
    site.put(target={"name": "quality", "limits": [0, 100]})
    assert "limits" in site.post("/labels", time=at(0), value=101)["labels"][0]["suspect"]


@pytest.mark.parametrize("method", ["lwpls", "auto"])
def test_a_true_shift_gets_through_once_a_second_result_agrees(site, method):
    site.trained(method=method)
    site.process.lab[300:] += 6
    shifts, suspects = [], []
    for row in range(300, 400, 10):
        answers = site.post("/predict", samples=site.process.samples(row, row + 10))["predictions"]
        values = [answer["value"] for answer in answers]
        shifts.append((values - site.process.truth[row : row + 10]).mean())
        site.post("/labels", **site.process.label(row))
        site.finish_jobs()
        suspects.append(site.counts()["suspect_labels"])
    assert suspects[:2] == [1, 0]
    assert shifts[1] == pytest.approx(0, abs=0.3)
    assert sum(shifts[2:]) / len(shifts[2:]) == pytest.approx(6, abs=1.5)


def test_retracting_below_the_minimum_stops_the_estimates(site):
    site.trained(rows=100)
    assert site.predict(100)["value"] is not None
    site.post("/labels", id="S50", action="retract")
    assert site.predict(100)["status"] == "bad"
    site.finish_jobs()
    assert codes(site.predict(101)) == {"warming_up"}


def test_results_drawn_during_a_labeled_fault_stay_out_of_training(site):
    site.trained()
    site.post("/labels", time=at(95), end=at(125), fault="leak")
    site.finish_jobs()
    assert site.models(method="lwpls", state="serving")[0]["labels"] == 27


def test_a_corrected_date_no_longer_makes_each_sample_a_job(site):
    site.trained()
    site.post("/labels", id="typo", time=at(90_000), value=20)
    site.post("/labels", id="typo", time=at(295), value=site.process.lab[295], action="correct")
    site.finish_jobs()
    site.predict(300)
    assert site.get("/sensors/s")["pending_jobs"] == 0


def test_a_time_that_names_both_a_result_and_a_fault_is_refused(site):
    site.put()
    site.post("/labels", labels=[{"time": at(0), "value": 1}, {"time": at(0), "fault": "leak"}])
    body = {"sensor": "s", "time": at(0), "action": "retract"}
    assert site.http.post("/labels", json=body).json()["field"] == "id"
    site.post("/labels", id=f"fault {at(0)}", action="retract")
    assert (site.counts()["labels"], site.counts()["fault_labels"]) == (1, 0)
