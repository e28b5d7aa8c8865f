"""The exported equation, run apart from nowlab, gives what `/predict` gives."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.signal import lfilter

from benchmarks.control import splitter
from nowlab.messages.gains import EquationView
from nowlab.services.control.structured_text import function_block
from nowlab_storage.db.database import sqlite_url
from tests.support.control import column, inputs, run, splitter_csv
from tests.support.process import TAGS, Process, at
from tests.support.site import Site
from tests.support.structured_text import FunctionBlock

EXACT = {"rtol": 0, "atol": 1e-9}
AWKWARD = ["=1TI *) END_VAR (* é", "=1ti-end var.e", "温度"]


@pytest.fixture
def site(tmp_path):
    with Site(str(sqlite_url(tmp_path / "nowlab.db"))) as opened:
        yield opened


def exported(site, **query):
    response = site.http.get("/sensors/s/equation", params=query)
    assert response.is_success, response.text
    return response.text


def table_of(site):
    return list(csv.DictReader(io.StringIO(exported(site, format="csv"))))


def run_block(site, samples, biases=()):
    """Its outputs for each sample. The last ones are fed these biases."""
    block = FunctionBlock(exported(site))
    tags = [term["tag"] for term in site.get("/sensors/s/equation", format="json")["terms"]]
    fed = [{}] * (len(samples) - len(biases)) + [{"bias": one} for one in biases]
    return [
        block(**dict(zip(block.inputs, map(sample["values"].get, tags), strict=False)), **bias)
        for sample, bias in zip(samples, fed, strict=True)
    ]


def assert_same(outputs, answers):
    for name in ("unbiased", "value"):
        own = column(outputs[-len(answers) :], name)
        np.testing.assert_allclose(own, column(answers, name), **EXACT)


@pytest.mark.parametrize(
    "settings",
    [
        {"inputs": inputs(TI101={"gain": [0.8, 2]}), "target": {"name": "y", "limits": [17, 23]}},
        {"inputs": inputs(TI101={"dead_time": "150s", "lag": "7min"}), "adapt": "bias"},
        {"dynamics": False, "target": {"name": "y", "limits": [None, 24]}},
    ],
    ids=["bounded", "declared", "static"],
)
def test_the_block_matches_predict(site, settings):
    site.trained(method="linear", **settings)
    samples = site.process.samples(0, 420)
    answers = site.post("/predict", samples=samples[300:], store=False)["predictions"]
    assert np.ptp(column(answers, "value")) > 3
    assert_same(run_block(site, samples, column(answers, "bias")), answers)
    assert_same(run_block(site, samples[:300]), [site.predict(299, store=False)])


def test_a_held_version_matches_with_the_bias_as_preset(site):
    site.trained(method="linear", adapt="bias")
    before = site.get("/sensors/s/equation", format="json")
    run(site, 300, 350, offset=0.3)
    after = site.get("/sensors/s/equation", format="json")
    assert after["terms"] == before["terms"] and after["bias"] > before["bias"] + 0.1
    samples = site.process.samples(0, 450)
    answers = site.post("/predict", samples=samples[350:], store=False)["predictions"]
    assert_same(run_block(site, samples), answers)


def test_far_readings_are_limited_as_the_model_limits_them(site):
    site.trained(method="linear", inputs=inputs(TI101={"gain": [0, 2]}))
    site.process.values[300:400, :2] += np.linspace(0, [60, -30], 100)
    samples = site.process.samples(0, 400)
    answers = site.post("/predict", samples=samples[300:], store=False)["predictions"]
    bounded, free = site.get("/sensors/s/equation", format="json")["terms"][:2]
    assert bounded["high"] is None and site.process.values[399, 1] < free["low"]
    assert_same(run_block(site, samples, column(answers, "bias")), answers)


def test_fast_samples_and_awkward_names(site):
    process = Process(rows=1700)
    samples = [
        {"time": at(row / 6), "values": dict(zip(AWKWARD, values, strict=True))}
        for row, values in enumerate(process.values.tolist())
    ]
    tags = [{"name": name, "unit": "°C*)"} for name in AWKWARD]
    tags[2] |= {"gain": [1, 1], "dead_time": "20min", "lag": "30min"}
    site.put(method="linear", inputs=tags, target="(*quality*)")
    site.post("/samples", samples=samples[:1600])
    labels = [{"time": at(row / 6), "value": process.lab[row]} for row in range(20, 1600, 40)]
    site.post("/labels", labels=labels)
    site.finish_jobs()
    slow = site.get("/sensors/s/equation", format="json")["terms"][2]
    assert len(set(np.diff(list(map(int, slow["weights"]))))) > 5
    answers = site.post("/predict", samples=samples[1600:], store=False)["predictions"]
    assert_same(run_block(site, samples, column(answers, "bias")), answers)
    names = [row["name"] for row in table_of(site) if row["row"] == "input"]
    assert names == [f"'{AWKWARD[0]}", f"'{AWKWARD[1]}", AWKWARD[2]]


def equation_with(names, gain=2.0):
    term = {"gain": gain, "identified": True, "operating_point": -1.0, "low": None, "high": None}
    term |= {"dead_time": 60, "lag": 0, "weights": {1: 0.75, 3: 0.25}}
    text = "".join(names)
    return EquationView(
        **dict.fromkeys(["sensor", "target", "unit"], text),
        model={"method": "linear", "version": 1},
        limits=(None, None),
        constant=0.0,
        bias=-1e-7,
        period=60,
        terms=[term | {"tag": name, "unit": name} for name in names],
        warnings=[text],
    )


@given(st.lists(st.text("aA_2 *()/{}'$é＊）温", min_size=1, max_size=40), max_size=6))  # noqa: RUF001
@example(["IF", "bias", "i", "a", "A", "a_2", "x" * 40, "x" * 41, "(*)", "*/"])
def test_any_names_give_a_legal_block(names):
    source = function_block(equation_with(names, gain=1e22))
    assert all(len(re.findall(r"\(\*|\*\)|/\*|\*/", line)) in (0, 2) for line in source.split("\n"))
    block = FunctionBlock(source)
    assert len(block.inputs) == len(names) + 2
    assert block()["unbiased"] == pytest.approx(1e22 * len(names))


def test_the_first_call_and_a_reset_fill_the_past():
    block = FunctionBlock(function_block(equation_with(["x"])))
    calls = [{"in_x": 4.0}, {"in_x": 8.0}, {}, {}, {}, {"in_x": 0.0, "reset": True}]
    assert [block(**call)["unbiased"] for call in calls] == [10, 10, 16, 16, 18, 2]


def equation_of_every_shape():
    """Its inputs have no dynamics, a pure dead time, a lag, and a lag with uneven steps."""
    equation = equation_with(["now", "late", "lagged", "thinned"])
    shapes = {0: 1.0}, {4: 1.0}, {0: 0.5, 1: 0.3, 2: 0.2}, {2: 0.6, 3: 0.3, 9: 0.1}
    for term, weights, gain in zip(equation.terms, shapes, (0.7, -3.0, 0.02, 5.0), strict=True):
        term.weights, term.gain, term.operating_point = weights, gain, 150.0
    equation.terms[1].low, equation.terms[1].high = 110.0, 190.0
    return equation.model_copy(update={"constant": 0.357, "limits": (-900.0, 900.0)})


def test_inputs_of_every_shape_need_no_loop_of_one_turn_and_the_check_leaves_no_trace():
    equation = equation_of_every_shape()
    source = function_block(equation)
    assert not re.search(r"0 TO 0\b|\[0\.\.0\]", source)
    block, readings = FunctionBlock(source), np.random.default_rng(0).normal(150, 3, (30, 4))
    outputs = [block(**dict(zip(block.inputs, row, strict=False))) for row in readings.tolist()]
    expected = equation.constant + sum(
        term.gain * weight * (signal[np.maximum(np.arange(30) - ago, 0)] - 150)
        for term, signal in zip(equation.terms, readings.T, strict=True)
        for ago, weight in term.weights.items()
    )
    np.testing.assert_allclose(column(outputs, "unbiased"), expected, **EXACT)
    assert all(one["valid"] for one in outputs)
    assert block(in_now=np.nan) == {"unbiased": -1e30, "value": -1e30, "valid": False}


MISCOMPILED = {
    "a loop skips its first turn": (r"0 TO 2 DO(?=\s+response)", "1 TO 2 DO"),
    "a buffer is not filled": (r"0 TO 4 DO", "2 TO 4 DO"),
    "an index is off by one": (r"\+ 10 - ago", "+ 11 - ago"),
    "a dead time is lost": (r"past_late\[\(head_late \+ 1\)", "past_late[(head_late + 0)"),
    "an array loses its values": (r"(weight_lagged : .* LREAL) := \[[^\]]*\]", r"\1"),
    "a term is dropped": (r"response := 1.0 \* reading", "response := 150.0"),
    "LIMIT has another order": (r"LIMIT\(110.0, reading, 190.0", "LIMIT(190.0, reading, 110.0"),
    "the bias is left out": (r"total \+ correction", "total"),
    "REPEAT runs once": ("UNTIL NOT checking", "UNTIL TRUE"),
    "a digit is mistyped": (r"total \+ 0.7 ", "total + 0.71 "),
}


@pytest.mark.parametrize("fault", MISCOMPILED)
def test_a_block_that_calculates_wrongly_fails_its_self_check(fault):
    source, changes = re.subn(*MISCOMPILED[fault], function_block(equation_of_every_shape()))
    block = FunctionBlock(source)
    assert changes
    for call in ({}, {"in_now": 150.0}, {"reset": True}):
        assert block(**call) == {"unbiased": -1e30, "value": -1e30, "valid": False}


def run_table(rows, readings, steps):
    """A dead time, a lag and a gain for each input, in blocks that run `steps` times a period."""
    named = {row["row"]: row for row in rows}
    total = float(named["constant"]["value"]) + float(named["bias"]["value"])
    scan = float(named["period"]["value"]) / steps
    for row in (one for one in rows if one["row"] == "input"):
        signal = readings[row["name"]]
        scans = np.arange((len(signal) - 1) * steps + 1) - round(float(row["dead_time_s"]) / scan)
        delayed = np.interp(scans / steps, np.arange(len(signal)), signal)
        delayed = np.clip(delayed, float(row["low"] or "-inf"), float(row["high"] or "inf"))
        kept = np.exp(-scan / float(row["lag_s"])) if float(row["lag_s"]) else 0.0
        lagged = lfilter([1 - kept], [1, -kept], delayed, zi=[kept * delayed[0]])[0]
        total += float(row["gain"]) * (lagged[::steps] - float(row["operating_point"]))
    return total


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_table_in_standard_blocks_comes_near_predict(site, seed):
    plant = splitter.Splitter.open_loop("linear", seed, days=25)
    site.put(method="linear", inputs=splitter.TAGS, adapt="bias")
    site.http.post("/sensors/s/import", content=splitter_csv(plant)).raise_for_status()
    site.finish_jobs()
    stored, first = site.get("/sensors/s/samples", limit=2400)["samples"], 20 * splitter.DAY
    samples = [{"time": one["time"], "values": one["values"]} for one in stored[first:]]
    served = column(site.post("/predict", samples=samples)["predictions"], "value")
    readings = dict(zip(splitter.TAGS, plant.case().values.T, strict=True))
    for steps, allowed in ((90, 0.005), (1, 0.1)):
        misses = (run_table(table_of(site), readings, steps)[first:] - served) / served.std()
        rms = np.sqrt(np.mean(misses**2))
        print(f"{steps} scans a period: RMS {rms:.1%}, at most {np.abs(misses).max():.1%}")
        assert rms < allowed


def test_it_warns_of_a_member_and_of_open_gains(site):
    site.process.values[:, 2] = site.process.values[:, 0] + site.process.values[:, 2] / 100
    alike = {"dead_time": "3min", "lag": 0}
    site.trained(method="auto", inputs=inputs(TI101=alike, PI103=alike))
    member, open_gains = site.get("/sensors/s/equation", format="json")["warnings"]
    assert "serves auto" in member and "TI101" in open_gains and "FI102" not in open_gains
    assert f"WARNING: {member}" in exported(site) and "(NOT IDENTIFIED)" in exported(site)
    assert [row["note"] for row in table_of(site)[-2:]] == [member, open_gains]
    samples = site.process.samples(0, 300)
    assert_same(run_block(site, samples), [site.predict(299, store=False, method="linear")])


def test_a_renamed_input_is_exported_by_its_new_name(site):
    site.trained(method="linear", adapt="bias", inputs=inputs(TI101={"unit": "K"}))
    settings = {key: site.get("/sensors/s")[key] for key in ("inputs", "target", "method", "adapt")}
    site.call("PUT", "/sensors/s", settings, rename_input="TI101:TI101A")
    assert "in_TI101A : LREAL; (* TI101A [K] *)" in exported(site)


def test_a_model_with_no_equation_says_so(site):
    site.trained(inputs=TAGS, method="lwpls")
    for query, status, cause in (({}, 409, "not linear"), ({"format": "xml"}, 422, "format")):
        response = site.http.get("/sensors/s/equation", params=query)
        assert response.status_code == status and cause in response.json()["detail"]
    site.put("batches", method="linear", batch={})
    assert "A batch sensor" in site.http.get("/sensors/batches/equation").json()["detail"]
