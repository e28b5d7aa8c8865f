"""A held bias keeps to `max_step` and `ramp`, whatever moves it and whichever way that comes in."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import update

from nowlab.backtest.run import ScratchSensor, snapshot_of
from nowlab.connectors.mqtt_messages import InboundMessage, handle_message
from nowlab.connectors.settings import MqttSettings
from nowlab_models.ensemble.model import EnsembleModel
from nowlab_storage.clock import SECOND
from nowlab_storage.db import tables
from nowlab_storage.db.database import sqlite_url
from tests.support import plants
from tests.support.control import column, run, sqlite_only
from tests.support.process import START, at
from tests.support.site import Site, codes

STEP, RAMP_ROWS = 0.2, 4
LIMITS = {"max_step": STEP, "ramp": f"{RAMP_ROWS}min"}
HELD = {"method": "linear", "adapt": "bias"}
FASTEST = STEP / RAMP_ROWS + 1e-9  # from one sample to the next


def by_http(site, labels, name="s"):
    site.post("/labels", name, labels=labels)


def by_mqtt(site, labels, name="s"):
    """One message each, and an estimate that is not stored after each."""
    for label in labels:
        inbound = InboundMessage("labels", name, json.dumps(label).encode(), True)
        ingest = SimpleNamespace(context=site.service.context)
        assert not handle_message(ingest, MqttSettings(host="unused"), inbound).problems
        site.predict(300, name, store=False)


def by_import(site, labels, name="s"):
    """A file cannot retract."""
    rows = [",".join(map(str, one.values())) for one in labels if "action" not in one]
    if rows:
        content = "\n".join(["Sample ID,Sampled,quality,Reported", *rows])
        report = site.http.post(f"/sensors/{name}/import?replace=true", content=content).json()
        assert not report.get("rejected"), report
    if actions := [one for one in labels if "action" in one]:
        by_http(site, actions, name)


def by_notebook(site, labels, name="s"):
    with site.database.read() as connection:
        known = site.service.context.sensor(connection, name).settings
    ScratchSensor(site.service.context, name, known).label(labels)


WAYS = {"http": by_http, "mqtt": by_mqtt, "import": by_import, "notebook": by_notebook}


def shifted(site, first, last, offset, every=10):
    labels = site.process.labels(first, last, every)
    return [one | {"value": round(float(one["value"]) + offset, 6)} for one in labels]


def answers(site, first, last, name="s"):
    return site.post("/predict", name, samples=site.process.samples(first, last))["predictions"]


def retract(site):
    by_http(site, [{"id": f"S{row}", "action": "retract"} for row in range(300, 400, 10)])


def replace_samples(site):
    samples = site.process.samples(301, 399)
    for sample in samples:
        sample["values"]["TI101"] += 1.6
    site.post("/samples", samples=samples, replace=True)


CAUSES = {
    **{
        f"corrected by {name}": lambda site, way=way: way(site, shifted(site, 300, 400, 0.0))
        for name, way in WAYS.items()
    },
    "retracted": retract,
    "excluded": lambda site: site.call(
        "POST", "/sensors/s/exclusions", {"start": at(300), "end": at(395)}
    ),
    "samples replaced": replace_samples,
}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """A database whose sensor has followed a shift of 0.8 for ten results."""
    with Site(str(sqlite_url(tmp_path_factory.mktemp("held") / "db"))) as site:
        site.trained(**HELD, bias=LIMITS)
        run(site, 300, 400, offset=0.8, train=False)
        return snapshot_of(site.service.context)


def opened(snapshot, file):
    file.write_bytes(snapshot)
    return Site(str(sqlite_url(file)))


@pytest.mark.parametrize("cause", CAUSES)
def test_the_bias_keeps_to_its_limits_whatever_moves_it(followed, tmp_path, cause):
    with opened(followed, tmp_path / "db") as site:
        start = site.predict(399)["bias"]
        CAUSES[cause](site)
        found = answers(site, 400, 402)
    with Site(str(sqlite_url(tmp_path / "db"))) as restarted:
        found += answers(restarted, 402, 425)
    bias = column(found, "bias")
    assert np.abs(np.diff([start, *bias])).max() <= FASTEST
    assert "bias_limited" in codes(found[0]) and found[0]["status"] == "uncertain"
    if cause == "samples replaced":  # no result has changed, so it is one step
        assert start - bias[-1] == pytest.approx(STEP)
    else:
        assert start - bias[-1] == pytest.approx(0.8, abs=0.2)
        assert "bias_limited" not in codes(found[-1])


def test_a_model_that_fails_to_follow_the_lab_keeps_the_served_bias(
    followed, tmp_path, monkeypatch
):
    with opened(followed, tmp_path / "db") as site:
        before = site.predict(400, store=False)
    monkeypatch.setattr(EnsembleModel, "hold", lambda *_: 1 / 0)
    with Site(str(sqlite_url(tmp_path / "db"))) as restarted:
        after = restarted.predict(400)
    assert "lab_not_applied" in codes(after) and after["status"] == "uncertain"
    assert (after["bias"], after["value"]) == pytest.approx((before["bias"], before["value"]))


@sqlite_only
def test_the_bias_of_a_batch_sensor_keeps_to_its_limits(site):
    rows, results = plants.batch_run(38, 0)

    def feed(path, part):
        own = {one.batch for one in part}
        return site.post(
            path, samples=[one for one in plants.as_samples(rows) if one["batch"] in own]
        )

    limits = {"max_step": STEP, "ramp": f"{10 * plants.PERIOD}s"}
    site.put(**HELD, inputs=plants.TAGS, batch={}, bias=limits)
    feed("/samples", results[:30])
    by_http(site, plants.as_labels(results[:30]))
    site.finish_jobs()
    found = []
    for result in results[30:]:
        found += feed("/predict", [result])["predictions"]
        by_http(site, plants.as_labels([replace(result, value=result.value + 3)]))
    bias, times = column(found, "bias"), rows.times[-len(found) :]
    assert (np.abs(np.diff(bias)) <= STEP * np.diff(times) / (10 * plants.PERIOD) + 1e-9).all()
    assert 2 * STEP < bias[-1] - bias[0] <= 7 * STEP + 1e-9
    assert "bias_limited" in codes(found[-1]) and "lab_not_applied" not in codes(found[-1])
    assert found[-1]["value"] == pytest.approx(found[-1]["unbiased"] + bias[-1])


@sqlite_only
def test_a_scratch_sensor_leaves_a_result_to_its_job(site, monkeypatch):
    site.trained(method="linear")
    answers(site, 300, 310)
    absorbed = []
    monkeypatch.setattr(EnsembleModel, "absorb", lambda *given, **_: absorbed.append(given))
    by_notebook(site, shifted(site, 300, 310, 0.0))
    assert not absorbed


def test_a_sensor_of_format_0006_carries_on_from_the_bias_that_it_served(followed, tmp_path):
    with opened(followed, tmp_path / "db") as site:
        retract(site)
        last = answers(site, 400, 404)[-1]
        then = int(START.timestamp() + 403 * 60) * SECOND
        mark = {"version": 1, "time": then - 3000 * SECOND, "bias": 5, "step": 0, "by_hand": False}
        offset = {"offset": 0.1, "start": then, "duration": 240 * SECOND}
        with site.database.write() as connection:
            stored = {"bias_resets": [mark], "output_offset": offset}
            connection.execute(update(tables.sensors).values(stored))
    with Site(str(sqlite_url(tmp_path / "db"))) as upgraded:
        assert upgraded.predict(403)["bias"] == pytest.approx(last["bias"])
        assert upgraded.predict(407)["bias"] == pytest.approx(last["bias"] - 0.1)


def test_no_number_of_results_after_a_shift_makes_the_bias_jump(site, database_url):
    site.trained(**HELD, bias={"max_step": 0.01})
    found = answers(site, 300, 301)
    with Site(database_url) as replica:
        for turn, (first, last) in enumerate(itertools.pairwise([301, 441, 451, 461, 471])):
            found += answers((site, replica)[turn % 2], first, last)
            by_http(site, shifted(site, first - 5 * (turn > 0), last - 5, 3.0, every=1))
        found += answers(replica, 471, 480)
        assert replica.predict(480, store=False) == site.predict(480, store=False)
    steps = np.diff(column(found, "bias"))
    assert np.abs(steps).max() == pytest.approx(0.01) and steps.sum() > 0.3


@sqlite_only
def test_the_limits_hold_before_the_first_estimate_and_at_a_limit_of_the_target(site):
    lowest = int(site.process.truth[:300].argmin())
    floor = site.process.truth[lowest] - 1.5
    target = {"name": "quality", "limits": [floor, 99]}
    site.trained(**HELD, bias={"max_step": 0.1}, heading=True, target=target)
    site.post("/samples", samples=site.process.samples(300, 330))
    by_import(site, shifted(site, 300, 330, -3.0))
    site.process.values[330:345] = site.process.values[lowest - 14 : lowest + 1]
    found = answers(site, 330, 345)
    last = found[-1]  # with the bias that the lab calls for, it would lie below the floor
    assert found[0]["bias"] - last["bias"] == pytest.approx(0.2)
    assert last["value"] == pytest.approx(last["unbiased"] + last["bias"])
    assert last["lower"] == floor < last["value"] - 0.5
    asked = site.post("/what-if")
    assert (asked["value"], asked["heading"]) == pytest.approx((last["value"], last["heading"]))


@sqlite_only
@pytest.mark.parametrize("mode", ["adaptive", "held", "pinned", "transferred"])
def test_the_receipt_and_the_stored_state_are_the_serving_models_verdict(site, mode):
    def states():
        return {one["id"]: one["state"] for one in site.get("/sensors/s/labels")["labels"]}

    if mode == "transferred":
        site.trained("old", method="linear")
        site.put(method="auto")
        site.post("/samples", samples=site.process.samples(0, 300))
        by_http(site, site.process.labels(0, 300, 60))
        site.post("/models", method="lle-gfk", source="old")
        site.finish_jobs()
    else:
        site.trained(**HELD | {"adapt": "bias" if mode == "held" else "all"})
    if mode == "pinned":
        site.post("/models/pin")
    answers(site, 300, 330)
    [typo, sound] = shifted(site, 300, 320, 0.0)
    assert site.post("/labels", **typo | {"value": 200})["labels"][0]["suspect"]
    assert states()["S300"] == "suspect"
    by_import(site, [sound | {"value": -90}])
    site.finish_jobs()
    assert states()["S310"] == "suspect"
    assert not site.post("/labels", **typo)["labels"][0]["suspect"]
    assert states()["S300"] == "accepted"


class EveryWayIn(RuleBasedStateMachine):
    """One sensor for each way in. They get the same changes, from two replicas in turn."""

    def __init__(self, snapshot, file):
        super().__init__()
        self.stack = ExitStack()
        first = self.stack.enter_context(opened(snapshot, file))
        self.sites = itertools.cycle([first, self.stack.enter_context(Site(str(sqlite_url(file))))])
        self.site, self.row, self.standing, self.serial = first, 310, {}, itertools.count(1)
        self.bias, self.bias_row = first.predict(309, "http")["bias"], 309

    def teardown(self):
        self.stack.close()

    def send(self, labels):
        for name, way in WAYS.items():
            way(next(self.sites), labels, name)
        next(self.sites)

    def result(self, row, offset):
        """No value comes twice, since that would be a retry."""
        [label] = shifted(self.site, row, row + 1, offset + next(self.serial) / 1000)
        self.standing[row] = label | {"arrived": at(row + 1)}
        return self.standing[row]

    @rule(count=st.integers(1, 3), offset=st.sampled_from([0.0, 0.6, -2.0, 40.0]))
    def report(self, count, offset):
        rows = range(self.row, self.row + 2 * count, 2)
        self.go_on(2 * count, True)
        self.send([self.result(row, offset) for row in rows])

    @precondition(lambda self: self.standing)
    @rule(count=st.integers(1, 4), offset=st.sampled_from([0.0, 1.0]))
    def correct(self, count, offset):
        self.send([self.result(row, offset) for row in list(self.standing)[-count:]])

    @precondition(lambda self: self.standing)
    @rule(pick=st.integers(0, 9))
    def retract(self, pick):
        label = self.standing.pop(list(self.standing)[pick % len(self.standing)])
        self.send([{"id": label["id"], "action": "retract"}])

    @rule(rows=st.integers(1, 5), estimated=st.booleans())
    def go_on(self, rows, estimated):
        samples = self.site.process.samples(self.row, self.row + rows)
        for name in WAYS:
            next(self.sites).post("/predict" if estimated else "/samples", name, samples=samples)
        self.row += rows

    @invariant()
    def all_serve_the_same_bias_within_its_limits(self):
        newest = [next(self.sites).predict(self.row - 1, name, store=False) for name in WAYS]
        assert abs(newest[0]["bias"] - self.bias) <= FASTEST * (self.row - 1 - self.bias_row) + 1e-9
        self.bias, self.bias_row = newest[0]["bias"], self.row - 1
        later = [next(self.sites).predict(self.row + 2, name, store=False) for name in WAYS]
        assert column(later, "bias") == pytest.approx(later[0]["bias"])
        assert len({one["status"] for one in later}) == 1


def test_the_same_changes_by_every_way_in_give_the_same_bias(tmp_path):
    with Site(str(sqlite_url(tmp_path / "first"))) as site:
        for name in WAYS:
            site.trained(name, **HELD, bias=LIMITS)
            answers(site, 300, 310, name)
        snapshot = snapshot_of(site.service.context)
    files = (tmp_path / f"{number}.db" for number in itertools.count())
    run_state_machine_as_test(
        lambda: EveryWayIn(snapshot, next(files)),
        settings=settings(max_examples=3, stateful_step_count=10),
    )
