"""A sensor with a spectrum, on each way in."""

import json
import re

import numpy as np
import pytest

from nowlab import SoftSensor
from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.run import _still_read
from nowlab.files.table import ReadOptions
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensors import SensorSettings
from tests.support.control import sqlite_only
from tests.support.process import at
from tests.support.scans import CHANNELS, GAIN, LAB, NIR, SCANS, TRUTH, scan_frame, scan_sample
from tests.support.site import codes

SETTINGS = {"inputs": [NIR, "TI1"], "target": "lab", "method": "linear", "dynamics": False}


def imported(site, client, **settings):
    site.call("PUT", "/sensors/s", SETTINGS | settings)
    client.import_file("s", scan_frame(0, 128).write_csv().encode())
    site.finish_jobs()


def estimate(site, row, **values):
    return site.post("/predict", **scan_sample(row, **values), explain=True)


def test_an_array_gets_an_estimate_that_is_explained_by_input(site, client):
    imported(site, client, inputs=[NIR | {"channels": 64}, "TI1"])
    found = estimate(site, 128)
    assert found["status"] == "good"
    assert found["value"] == pytest.approx(TRUTH[128], abs=0.4)
    assert set(found["explanation"]["contributions"]) == {"nir", "TI1"}
    assert [one["tag"] for one in site.get("/sensors/s")["learned"]["tags"]] == ["nir", "TI1"]
    [gain] = client.gains("s").gains
    assert (gain.tag, gain.gain) == ("TI1", pytest.approx(GAIN, abs=0.05))
    assert client.what_if("s", {"TI1": 2}).change == pytest.approx(2 * gain.gain)
    [view] = client.spectra("s").spectra
    assert view.scan == SCANS[128].tolist()
    assert view.low == pytest.approx(np.quantile(SCANS[:121], 0.05, axis=0), abs=0.01)
    assert view.regions
    assert site.get("/sensors/s/explanation")["readings"].keys() == {"nir", "TI1"}
    drawn = site.get("/sensors/s/trend", tag="nir", start=at(128), end=at(129))["inputs"]["nir"]
    assert drawn["low"][0] == pytest.approx(SCANS[128].mean())

    for row, wrong in enumerate((SCANS[0, 1:].tolist(), [*SCANS[0], 1.0], [], 3.5), 129):
        found = estimate(site, row, nir=wrong)
        [reason] = [one for one in found["reasons"] if "tag" in one]
        assert (reason["code"], reason["tag"]) == ("bad_scan", "nir")
        assert "needs 64" in reason["message"]
        assert found["status"] != "good"
    assert site.get("/sensors/s/estimates")["estimates"][-1]["reasons"] == found["reasons"]
    report = site.post("/samples", samples=[scan_sample(140), scan_sample(141, nir=[1, 2])])
    assert (report["stored"], [one["index"] for one in report["bad_scans"]]) == (2, [1])


@sqlite_only
def test_a_held_version_moves_only_its_bias_and_a_pinned_one_not_at_all(site, client):
    imported(site, client, adapt="bias")
    asked = scan_sample(170) | {"store": False}
    before = site.post("/predict", **asked)
    site.post("/samples", samples=list(map(scan_sample, range(128, 170))))
    site.post(
        "/labels", labels=[{"time": at(r), "value": LAB[r] + 0.4} for r in range(128, 168, 8)]
    )
    site.finish_jobs()
    after = site.post("/predict", **asked)
    assert after["model"] == before["model"]
    assert after["unbiased"] == pytest.approx(before["unbiased"])
    assert after["value"] > before["value"] + 0.1

    site.call("PUT", "/sensors/s", SETTINGS)
    site.finish_jobs()
    site.post("/models/pin")
    before = site.post("/predict", **asked)
    site.post("/labels", labels=[{"time": at(168), "value": LAB[168] + 0.5}])
    after = site.post("/predict", **asked)
    assert (after["value"], "pinned" in codes(after)) == (before["value"], True)


@sqlite_only
def test_a_scan_of_the_wrong_length_is_held_against_the_sensor_that_it_feeds(site, client):
    site.call("PUT", "/sensors/s", SETTINGS | {"asset": "unit"})
    fed = {"asset": "unit", "inputs": [{"name": "first", "sensor": "s"}], "target": "second"}
    site.call("PUT", "/sensors/fed", SETTINGS | fed)
    frame = scan_frame(0, 176)
    frame = frame.with_columns(second=2 * frame["lab"])
    assert site.http.post("/assets/unit/import", content=frame.write_csv()).is_success
    site.finish_jobs()
    site.finish_jobs("fed")
    found = site.post("/predict", "fed", **scan_sample(176, nir=[1.0, 2.0]))
    assert found["status"] != "good"
    assert any("needs 64" in one["message"] for one in found["reasons"])


def test_a_backtest_excludes_its_scans_from_an_upstream_sensor_too(tmp_path):
    frame = scan_frame(0, 128)
    frame.with_columns(second=2 * frame["lab"]).write_csv(file := tmp_path / "scans.csv")
    period = ExclusionRequest(start=at(8), end=at(30), tag="nir")
    fed = {"inputs": {"lab": {"sensor": "lab"}}}
    options = CaseOptions("second", settings=fed, exclusions=[period])
    [upstream] = read_case(file, options, ReadOptions()).load.upstream
    assert period in upstream.exclusions


def test_a_shortlist_that_drops_it_drops_its_exclusions():
    every, own = (SensorSettings(**SETTINGS | more) for more in ({}, {"inputs": ["TI1"]}))
    periods = [ExclusionRequest(start=at(8), end=at(30), tag=tag) for tag in ("nir", "TI1")]
    assert _still_read(periods, every, own) == periods[1:]


@sqlite_only
def test_its_scans_can_be_excluded_by_its_name(site, client):
    imported(site, client)
    client.exclude("s", start=at(128), end=at(130), tag="NIR")
    assert {"missing", "excluded"} <= codes(estimate(site, 129))


@sqlite_only
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inputs": [{"name": "nir", "kind": "spectrum"}]}, "goes with channels"),
        ({"inputs": [NIR | {"channels": 4097}]}, "4096"),
        ({"inputs": [NIR | {"gain": [0, 1]}]}, "no formula, gain"),
        ({"inputs": [NIR, CHANNELS[3]]}, "twice"),
        ({"inputs": [NIR, {"name": "x", "formula": "nir * 2"}]}, "is a spectrum"),
        ({"running": {"tag": "nir", "above": 0}}, "is a spectrum"),
        ({"target": CHANNELS[0]}, "cannot also be an input"),
    ],
)
def test_settings_that_cannot_hold_are_refused(site, changes, cause):
    response = site.http.put("/sensors/s", json=SETTINGS | changes)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)


@sqlite_only
@pytest.mark.slow
def test_a_backtest_a_notebook_and_the_service_agree(site, client, run, tmp_path):
    imported(site, client)
    served = [estimate(site, row)["value"] for row in range(128, 136)]
    sensor = SoftSensor(target="lab", method="linear", dynamics=False)
    sensor.fit(scan_frame(0, 128, listed=True))
    found = sensor.predict(scan_frame(128, 136, listed=True).drop("lab"))
    assert found["value"].to_list() == pytest.approx(served, abs=1e-4)

    scan_frame(0, 160).write_csv(file := tmp_path / "scans.csv")
    options = ["backtest", str(file), "--target", "lab", "--method", "linear", "--start", at(128)]
    assert "nir is taken as one spectrum, of the columns nir_900 to nir_1215" in run(*options)
    band = {"inputs": {"band": {"kind": "spectrum", "channels": CHANNELS[:40]}}}
    assert re.search(r'"inputs": ?\[\s*"nir"\s*\]', run(*options, "--select", "1", "--json"))
    assert "with 2 inputs" in run(*options, "--settings", json.dumps(band))
