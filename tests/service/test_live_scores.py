"""A version's live error rests on what its own line served, and on no suspect result."""

from datetime import timedelta

import pytest

from nowlab.services.ingest import retention, retention_needs, retention_thinning
from tests.support.control import run, sqlite_only
from tests.support.process import at


def live(site, method="linear"):
    return site.models(method=method, state="serving")[0]["metrics"].get("live", {"results": 0})


def shown_counts(site):
    """How many results the list of models, the overview and the metrics say were scored."""
    [glance] = site.get("/overview")["sensors"]
    gauge = 'nowlab_lab_scored_results{sensor="s",method="linear"} '
    lines = [one for one in site.http.get("/metrics").text.splitlines() if one.startswith(gauge)]
    scraped = float(lines[0].removeprefix(gauge)) if lines else 0
    return live(site)["results"], glance["score"]["results"] if glance["score"] else 0, scraped


def test_a_chosen_version_inherits_no_score(site):
    site.trained(method="linear")
    run(site, 300, 360)
    assert shown_counts(site) == (6, 6, 6)
    site.post("/models/promote", version=2)
    assert shown_counts(site) == (0, 0, 0)
    run(site, 360, 380)
    assert live(site)["results"] == 3  # it had served one before
    site.post("/models/pin")
    assert shown_counts(site) == (0, 0, 0)
    run(site, 380, 400)
    assert live(site)["results"] == 2


@sqlite_only
def test_a_version_that_was_trained_from_nothing_starts_a_new_line(site):
    site.trained(method="linear")
    run(site, 300, 350)
    site.put(method="linear", inputs=["TI101", "FI102", "PI103"], dynamics=False)
    site.finish_jobs()
    assert shown_counts(site) == (0, 0, 0)


@sqlite_only
def test_a_line_goes_on_through_retention_but_not_through_a_correction(site, monkeypatch):
    site.trained(method="linear")
    run(site, 300, 350)
    monkeypatch.setattr(retention_needs, "KEPT_RESULTS", 20)
    monkeypatch.setattr(retention_needs, "RELEASE_STEP", 5)
    for module in (retention_needs, retention_thinning):
        monkeypatch.setattr(module, "look_back", lambda *_: 0)
    monkeypatch.setattr(retention, "leading_rows", lambda *_, **__: 5)
    retention.Retention(site.database, timedelta(minutes=10)).sweep()
    site.finish_jobs()
    assert site.models(state="serving")[0]["cause"] == "changed samples"
    assert shown_counts(site) == (5, 5, 5)
    site.post("/samples", samples=[{"time": at(300), "values": {"TI101": 150}}], replace=True)
    site.finish_jobs()
    assert shown_counts(site) == (0, 0, 0)


@sqlite_only
def test_a_shadow_and_an_approved_version_are_scored_on_their_own(site):
    site.trained(method="linear", adapt="bias")
    run(site, 300, 350)
    [shadow] = site.models(shadow=True)
    assert shadow["metrics"]["live"]["serving_rmse"] == pytest.approx(live(site)["rmse"])
    site.post("/models/approve", version=shadow["version"])
    assert shown_counts(site) == (0, 0, 0)
    run(site, 350, 370)
    assert live(site)["results"] == 2
    assert site.models(shadow=True)[0]["metrics"]["live"]["results"] == 2


@sqlite_only
def test_another_method_is_compared_on_the_results_that_both_served(site):
    site.trained(method="linear")
    site.post("/models", method="lwpls")
    site.finish_jobs()
    run(site, 300, 320)
    theirs = site.predict(320, method="lwpls")["value"]
    own = run(site, 320, 330)[0]["value"]
    lab = site.process.lab[320]
    expected = {"results": 1, "suspects": 0, "rmse": abs(theirs - lab)}
    assert live(site, "lwpls")["compared"] == pytest.approx(
        expected | {"serving_rmse": abs(own - lab), "clearly_better": False}
    )


@sqlite_only
def test_a_composite_counts_only_for_a_version_that_served_most_of_it(site):
    site.trained(method="linear", adapt="bias")
    run(site, 300, 310)
    site.post("/predict", samples=site.process.samples(310, 340))
    site.post("/models/approve", version=2)
    site.post("/predict", samples=site.process.samples(340, 345))
    site.post("/labels", time=at(310), end=at(344), value=site.process.truth[310:345].mean())
    site.finish_jobs()
    assert live(site)["results"] == 0


@sqlite_only
@pytest.mark.parametrize("adapt", [{}, {"adapt": "bias"}])
def test_a_typo_is_counted_beside_the_error_and_not_in_it(site, adapt):
    site.trained(method="linear", **adapt)
    run(site, 300, 350)
    before = live(site)
    run(site, 350, 360, offset=900)
    assert live(site) == before | {"suspects": 1}
    run(site, 360, 370)
    score = live(site)
    assert score["rmse"] < 0.5 and score["last_lab_rmse"] < 5
    assert site.get("/overview")["sensors"][0]["score"]["suspects"] == 1
    assert 'suspects{sensor="s",method="linear"} 1.0' in site.http.get("/metrics").text
    report = site.get("/sensors/s/report", format="json")["against_lab"]
    assert (report["suspects"], len(report["points"])) == (1, 7)
    assert report["sensor"]["rmse"] == pytest.approx(score["rmse"])
    assert "without 1 suspect result" in site.http.get("/sensors/s/report").text
    site.post("/labels", id="S350", value=site.process.lab[350])
    site.finish_jobs()
    assert (live(site)["results"], live(site)["suspects"]) == (7, 0)
