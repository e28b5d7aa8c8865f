"""What-if and the exported equation agree with /predict, whatever serving adds to the model."""

import pytest

from tests.support.control import run, sqlite_only
from tests.support.process import at
from tests.support.site import codes

pytestmark = sqlite_only


def test_what_if_gets_all_that_predict_gets(site):
    site.process.values[101:140, 2] -= 3
    site.process.values[340:, 2] -= 3
    target = {"name": "quality", "spec": [15, 21]}
    site.put(method="linear", adapt="bias", bias={"max_step": 0.1}, target=target, dynamics=False)
    site.post("/samples", samples=site.process.samples(0, 300))
    spans = ("normal", 0, 95), ("leak", 101, 139), ("normal", 170, 299)
    faults = [{"fault": name, "time": at(first), "end": at(last)} for name, first, last in spans]
    site.post("/labels", labels=site.process.labels(0, 300) + faults)
    site.finish_jobs()
    run(site, 300, 340, offset=6, train=False)
    site.call("POST", "/sensors/s/exclusions", {"start": at(345), "end": at(400)})
    served = site.post("/predict", samples=site.process.samples(340, 350))["predictions"][-1]
    asked = site.post("/what-if")
    assert {"fault", "bias_limited", "excluded"} <= codes(asked)
    for name in ("status", "reasons", "diagnosis"):
        assert asked[name] == served[name]
    for name in ("value", "lower", "upper", "off_spec"):
        assert asked[name] == pytest.approx(served[name])


def test_an_equation_has_no_part_of_a_fading_offset_or_of_a_ramp(site):
    site.trained(method="linear", adapt="bias", bias={"max_step": 0.1, "ramp": "8min"})
    last = run(site, 300, 340, offset=2)[-1]
    exported = site.get("/sensors/s/equation", format="json")
    assert exported["bias"] == pytest.approx(site.predict(360, store=False)["bias"])
    assert exported["bias"] > last["bias"] and "more bias" in " ".join(exported["warnings"])

    site.post("/models/approve", version=site.models(shadow=True)[0]["version"])
    fading = site.predict(339)
    assert fading["value"] == pytest.approx(last["value"]) and "model_changing" in codes(fading)
    assert site.post("/what-if")["value"] == pytest.approx(last["value"])
    lasting = site.predict(360, store=False)["bias"]
    assert site.get("/sensors/s/equation", format="json")["bias"] == pytest.approx(lasting)
    assert abs(lasting - fading["bias"]) > 0.5
