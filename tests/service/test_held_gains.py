"""With `adapt: bias`, lab results move only the bias, until someone approves another version."""

import numpy as np
import pytest
from sqlalchemy import update

from nowlab.services.training.rebuilding import rebuild_serving_versions
from nowlab_models.ensemble import model as ensemble_model
from nowlab_storage.db import tables
from nowlab_storage.registry import approvals
from tests.support.control import column, gains, inputs, run, served_gains, sqlite_only, trial
from tests.support.process import at
from tests.support.site import Site, codes


def serving(site):
    return site.predict(0, store=False)["model"]


@sqlite_only
def test_results_move_only_the_bias_while_a_shadow_learns(site):
    site.trained(adapt="bias", method="auto")
    site.post("/models/approve", version=serving(site)["version"])
    held, before, first = serving(site), served_gains(site), trial(site, 900)
    answers = run(site, 300, 420, offset=0.25)
    later = trial(site, 900)
    assert {one["model"]["version"] for one in answers} == {held["version"]}
    assert served_gains(site) == before
    assert later["unbiased"] == pytest.approx(first["unbiased"], abs=1e-9)
    assert later["bias"] - first["bias"] == pytest.approx(0.25, abs=0.1)
    assert answers[-1]["status"] == "good"

    [shadow] = site.models(shadow=True)
    assert (shadow["state"], shadow["labels"]) == ("standby", 42)
    live = shadow["metrics"]["live"]
    assert live["results"] == 12 and 0.05 < live["rmse"] < 0.4 and 0.05 < live["serving_rmse"] < 0.4
    row = gains(site)["TI101"]
    assert row["change"] == 0 and row["shadow_gain"] != row["gain"]
    candidate = gains(site, version=shadow["version"])["TI101"]
    assert candidate["change"] == pytest.approx(row["shadow_gain"] - row["gain"])

    last = site.predict(419)["value"]
    site.post("/models/approve", version=shadow["version"])
    after = site.predict(419)
    assert after["model"]["version"] == shadow["version"] and after["value"] == pytest.approx(last)
    assert gains(site)["TI101"]["gain"] == pytest.approx(row["shadow_gain"])
    assert [one["version"] for one in site.models(approved=True)] == [shadow["version"]]
    site.post("/models/rollback")
    assert serving(site) == held and not site.models(pinned=True)
    assert trial(site, 900)["bias"] == pytest.approx(later["bias"])


@sqlite_only
def test_a_typo_is_held_back_and_a_real_shift_is_followed(site):
    site.trained(adapt="bias")
    start = run(site, 300, 320)[-1]["bias"]
    site.post("/predict", samples=site.process.samples(320, 330))
    label = site.process.label(320)
    receipt = site.post("/labels", **label | {"value": 10 * label["value"]})
    assert receipt["labels"][0]["suspect"]
    answer = site.predict(329)
    assert answer["bias"] == start and "suspect_result" in codes(answer)
    assert not codes(run(site, 330, 350)[-1]) & {"suspect_result", "lab_disagrees"}
    first, second = run(site, 350, 360, offset=3)[-1], run(site, 360, 370, offset=3)[-1]
    assert "suspect_result" in codes(first) and abs(first["bias"] - start) < 0.2
    assert second["bias"] - start == pytest.approx(3, abs=0.3)


@sqlite_only
def test_the_bias_keeps_to_its_largest_step_and_its_ramp(site):
    site.trained(adapt="bias", bias={"max_step": 0.5, "ramp": "4min"})
    answers = run(site, 300, 420, offset=3, train=False)
    bias = column(answers, "bias")
    assert np.abs(np.diff(bias)).max() == pytest.approx(0.5 / 4)
    assert np.abs(bias[10:] - bias[:-10]).max() == pytest.approx(0.5)
    assert bias[-1] - bias[0] == pytest.approx(3, abs=0.3) and answers[-1]["status"] == "good"
    truth = site.process.truth[300:420] + 3
    for one, true in list(zip(answers, truth, strict=True))[15:]:
        if abs(one["value"] - true) > 0.6:
            assert "bias_limited" in codes(one) and one["lower"] < true < one["upper"] + 0.2


def test_a_reset_acts_at_once_and_samples_from_before_it_do_not_undo_it(site):
    site.trained(adapt="bias", bias={"max_step": 0.5, "ramp": "4min"})
    run(site, 300, 400, offset=2, train=False)
    site.post("/predict", samples=site.process.samples(400, 404))
    reset = {"bias": 0.0, "time": at(403), "note": "TI101 recalibrated"}
    assert site.call("POST", "/sensors/s/bias", reset)["was"] == pytest.approx(2, abs=0.3)
    label = site.process.label(400)
    site.post("/labels", **label | {"value": label["value"] + 2})
    answers = site.post("/predict", samples=site.process.samples(404, 410))["predictions"]
    assert not column(answers, "bias").any() and "bias_reset" in codes(answers[-1])
    site.post("/labels", id="bound", time=at(405), value="<50")
    assert site.predict(409)["status"] == "uncertain"
    checked = run(site, 410, 430)[-1]
    assert abs(checked["bias"]) < 0.2 and (checked["status"], codes(checked)) == ("good", set())
    site.call("POST", "/sensors/s/bias", reset)
    assert site.predict(429)["bias"] == checked["bias"]
    [entry] = site.audited("bias.reset")
    assert entry["detail"]["note"] == "TI101 recalibrated"


@sqlite_only
def test_a_reset_names_the_bias_that_was_last_served(site):
    site.trained(adapt="bias")
    run(site, 300, 350, offset=0.25)
    site.post("/models/approve", version=site.models(shadow=True)[0]["version"])
    served = site.predict(350)
    assert "model_changing" in codes(served)
    site.post("/labels", **site.process.label(350))  # moves the bias, but no estimate follows
    reset = site.call("POST", "/sensors/s/bias", {"bias": 0})
    assert (reset["was"], reset["served"]) == (pytest.approx(served["bias"]), at(350))


@sqlite_only
def test_every_reset_also_holds_for_a_version_that_is_approved_after_it(site):
    site.trained(adapt="bias")
    run(site, 300, 350, offset=2)
    for row in (350, 351):
        site.predict(row)
        site.call("POST", "/sensors/s/bias", {"bias": 0})
    site.post("/models/approve", version=site.models(shadow=True)[0]["version"])
    assert trial(site, 352, 30)["value"] == pytest.approx(site.process.truth[381], abs=0.6)


@sqlite_only
def test_new_limits_apply_from_the_present_bias_on(site):
    site.trained(adapt="bias")
    settled = run(site, 300, 340, offset=3, train=False)[-1]["bias"]
    site.put(adapt="bias", bias={"max_step": 0.05})
    bias = column(run(site, 340, 370, offset=3, train=False), "bias")
    assert bias[0] == pytest.approx(settled) and np.abs(np.diff(bias)).max() <= 0.05 + 1e-9


@sqlite_only
def test_a_result_that_is_confirmed_later_keeps_to_the_ramp(site):
    site.trained(adapt="bias", bias={"ramp": "10min"})
    run(site, 300, 310, offset=3)
    start = site.post("/predict", samples=site.process.samples(310, 330))["predictions"][-1]["bias"]
    site.post("/labels", id="S300", action="confirm")
    bias = column(
        site.post("/predict", samples=site.process.samples(330, 345))["predictions"], "bias"
    )
    assert np.abs(np.diff([start, *bias])).max() < 0.35
    assert bias[-1] - start == pytest.approx(3, abs=0.3)


def test_replicas_agree_after_a_gap_is_filled(site, database_url):
    site.trained(adapt="bias")
    site.post("/predict", samples=site.process.samples(319, 325))
    site.post("/labels", **site.process.label(320))
    before = site.predict(325, store=False)
    site.post("/samples", samples=site.process.samples(300, 319))
    with Site(database_url) as replica:
        assert replica.predict(325, store=False) == site.predict(325, store=False) != before


def test_each_rollback_goes_one_approval_further_back(site):
    site.trained(adapt="bias")
    served = [serving(site)["version"]]
    site.post("/models/approve", version=served[0])
    for row in (300, 310):
        run(site, row, row + 10)
        served.append(site.models(shadow=True)[0]["version"])
        site.post("/models/approve", version=served[-1])
    for expected in served[1::-1]:
        site.post("/models/rollback")
        assert serving(site)["version"] == expected
    assert "no earlier approval" in refused_rollback(site)


def refused_rollback(site, **body):
    answer = site.http.post("/models/rollback", json={"sensor": "s", **body})
    assert answer.status_code == 409, answer.text
    return answer.json()["detail"]


def test_a_rollback_goes_only_to_a_version_that_was_approved(site):
    site.trained()
    run(site, 300, 310)
    site.put(adapt="bias")
    site.finish_jobs()
    held = serving(site)["version"]
    assert "no earlier approval" in refused_rollback(site)
    run(site, 310, 320)
    approved = site.models(shadow=True)[0]["version"]
    site.post("/models/approve", version=approved)
    assert "no earlier approval" in refused_rollback(site)
    for version in (1, held):
        assert f"Version {version} is not" in refused_rollback(site, version=version, force=True)
    assert serving(site)["version"] == approved

    site.post("/models/pin", version=held)
    site.post("/models/rollback")
    assert serving(site)["version"] == approved and not site.models(pinned=True)
    site.post("/models/rollback", version=approved)  # a retry


@sqlite_only
def test_only_a_held_version_has_a_bias_to_set(site):
    site.trained()
    assert site.http.post("/sensors/s/bias", json={}).status_code == 409
    site.put(adapt="bias")
    assert site.http.post("/sensors/s/bias", json={"time": at(100)}).status_code == 422
    assert site.http.post("/sensors/s/bias", json={}, headers=site.key("lab")).status_code == 403
    assert site.call("POST", "/sensors/s/bias", {"bias": 1})["time"] == at(299)


@sqlite_only
def test_a_new_replica_has_the_same_bias_past_the_results_that_it_follows(
    site, database_url, monkeypatch
):
    monkeypatch.setattr(ensemble_model, "LOG_ROWS", 8)
    site.trained(adapt="bias", bias={"max_step": 0.2})
    bias = column(run(site, 300, 500, offset=1, train=False), "bias")
    assert np.abs(np.diff(bias)).max() < 0.25 and bias[-1] - bias[0] == pytest.approx(1, abs=0.15)
    with Site(database_url) as replica:
        assert replica.predict(500, store=False) == site.predict(500, store=False)


@sqlite_only
def test_retracting_a_later_result_undoes_it_and_a_learned_one_needs_approval(site):
    site.trained(adapt="bias")
    before = run(site, 300, 310)[-1]["bias"]
    assert run(site, 310, 320, offset=0.3)[-1]["bias"] != before
    site.post("/labels", id="S310", action="retract")
    assert site.predict(319)["bias"] == pytest.approx(before)
    site.post("/labels", id="S100", action="retract")
    site.finish_jobs()
    assert "results_changed" in codes(site.predict(320))
    site.post("/models/approve", version=site.models(shadow=True)[0]["version"])
    assert "results_changed" not in codes(site.predict(321))


@pytest.mark.parametrize("adapt", ["all", "bias"])
def test_one_approval_switches_to_another_methods_version_and_one_switches_back(site, adapt):
    site.trained(adapt=adapt, params={"components": 2})
    first, value = serving(site), site.predict(299)["value"]
    site.post("/models", method="linear")
    site.finish_jobs()
    [linear] = site.models(method="linear")
    for _ in range(2):
        site.post("/models/approve", version=linear["version"])
    answer = site.predict(299)
    assert answer["model"] == {"method": "linear", "version": linear["version"]}
    assert answer["value"] == pytest.approx(value) and answer["status"] == "good"
    assert site.get("/sensors/s")["method"] == "linear" and len(site.audited("model.approve")) == 1
    site.finish_jobs()
    site.post("/models/approve", version=first["version"])
    site.finish_jobs()
    assert serving(site) == first and site.get("/sensors/s")["params"] == {"components": 2}
    assert site.predict(300)["status"] == "good"


@sqlite_only
def test_new_settings_bring_new_gains_that_are_not_good_until_approved(site):
    site.trained(adapt="bias")
    site.post("/models/approve", version=serving(site)["version"])
    approved = served_gains(site)
    site.put(adapt="bias", inputs=inputs(TI101={"gain": [0.52, 0.6]}))
    site.finish_jobs()
    assert "not_approved" in codes(site.predict(300))
    row = gains(site)["TI101"]
    assert row["gain"] >= 0.52 and row["change"] == pytest.approx(row["gain"] - approved["TI101"])
    site.post("/models/promote", version=serving(site)["version"])
    assert "not_approved" not in codes(site.predict(301))


@pytest.mark.parametrize(("factor", "passes"), [(1.0, True), (1.1, False)])
@sqlite_only
def test_a_rebuilt_version_stays_approved_only_with_the_same_gains(
    site, database_url, factor, passes
):
    site.trained(adapt="bias")
    held = serving(site)
    site.post("/models/approve", version=held["version"])
    run(site, 300, 330)
    with site.database.write() as connection:
        then = approvals.approval(connection, 1)
        seen = {tag: gain * factor for tag, gain in then.gains.items()}
        approvals.approve(connection, 1, then._replace(checksum="of another release", gains=seen))
        connection.execute(update(tables.versions).values(format=0))
    rebuild_serving_versions(site.database)
    with Site(database_url) as restarted:
        answer = restarted.predict(330)
    assert answer["model"] == held and ("not_approved" not in codes(answer)) == passes
