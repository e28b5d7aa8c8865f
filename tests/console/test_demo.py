import re
import signal
import socket
import subprocess
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import numpy as np
import psutil
import pytest

from nowlab.backtest.run import scratch_context
from nowlab.demo.column import DEAD_TIME, FAULT, SUMMER, DistillationColumn
from nowlab.demo.controller import PiController
from nowlab.demo.ports import HOST, USUAL_PORT
from nowlab.demo.sensors import FRONT_END, OVERHEAD, PENTANE_LOOP, SENSORS, TANK
from nowlab.demo.simulator import Simulator
from nowlab.messages.gains import ModelChoice
from nowlab.messages.overview import OverviewQuery
from nowlab.messages.trends import TrendQuery
from nowlab.services.configuration import sensors
from nowlab.services.control.gains import get_gains
from nowlab.services.monitoring.overview import read_overview
from nowlab.services.monitoring.trends import read_trend
from nowlab.services.training import jobs
from nowlab_models.core.metrics import rms
from tests.support.server import NOWLAB, clean_environment, run_command, wait_until

Step = namedtuple("Step", "high_rate faulty grade reflux pentane vapour_pressure t10")


def test_the_column_answers_a_change_only_after_its_dead_time():
    def run(**state):
        column = DistillationColumn()
        return [
            column.step(**{"high_rate": False, "faulty": False, "grade": SUMMER} | state)
            for _ in range(60)
        ]

    calm, faulty, fast = run(), run(faulty=True), run(high_rate=True)
    moved = [a.qualities != b.qualities for a, b in zip(calm, faulty, strict=True)]
    assert np.argmax(moved) == DEAD_TIME
    assert faulty[0].readings["TI107 condenser"] > calm[0].readings["TI107 condenser"] + 1
    assert fast[-1].readings["FI101 feed"] > calm[-1].readings["FI101 feed"] + 3


@pytest.fixture(scope="module")
def run():
    """The demo's past and two live minutes, on a clock of its own."""
    clock, name = [time.time() // 30 * 30 - 120], SENSORS[0].name
    seen = SimpleNamespace(glances=[], steps=[])
    step = DistillationColumn.step

    def recorded(column, *causes):
        state = step(column, *causes)
        seen.steps.append(Step(*causes, *state.qualities.values()))
        return state

    with scratch_context() as plant, patch.object(DistillationColumn, "step", recorded):
        feed = Simulator(plant, lambda: clock[0])
        feed.preload(lambda *_: None)
        feed.go_live()
        for config in SENSORS:  # as the worker does
            jobs.train_now(plant.database, config.name)
        seen.opening = {
            one.name: one for one in read_overview(plant, OverviewQuery(), None).sensors
        }
        seen.gains = get_gains(plant, OVERHEAD.name, ModelChoice())
        for _ in range(12):
            clock[0] += 10
            feed.catch_up()
            jobs.train_now(plant.database, name)
            seen.glances += read_overview(plant, OverviewQuery(sensor=name), None).sensors
        seen.trend = read_trend(plant, OVERHEAD.name, TrendQuery(span="900s", buckets=1000))
        seen.gasoline = read_trend(plant, name, TrendQuery(span="900s", buckets=1000)).estimates
        steps = list(seen.steps)
        sensors.delete_sensor(plant, "visitor", OVERHEAD.name)
        clock[0] += 30
        feed.catch_up()
        seen.steps, seen.left = steps, read_overview(plant, OverviewQuery(), None).sensors
    return seen


@pytest.mark.slow
def test_two_minutes_show_a_lab_result_a_model_update_and_a_fault(run):
    first, seen = run.opening[SENSORS[0].name], run.glances
    assert all(one.score.rmse < one.score.last_lab_rmse for one in run.opening.values())
    assert first.estimate.fault == "normal"
    assert seen[-1].lab.time > first.lab.time
    assert seen[-1].version > first.version
    assert (FAULT, "uncertain") in {(one.estimate.fault, one.estimate.status) for one in seen}


@pytest.mark.slow
def test_the_gasoline_follows_the_truth_through_both_grades(run):
    good = np.array(run.gasoline.status) == "good"
    steps = run.steps[-len(good) :]
    truth = np.array([one.vapour_pressure for one in steps])
    assert good.mean() > 0.6
    assert len({one.grade for one, sound in zip(steps, good, strict=True) if sound}) == 2
    assert rms((np.array(run.gasoline.low) - truth)[good]) < 0.15 * truth.std()


@pytest.mark.slow
def test_a_sensor_goes_on_when_a_visitor_deletes_another(run):
    assert len(run.left) == len(SENSORS) - 1
    assert all(one.estimate.time > run.glances[-1].estimate.time for one in run.left)


@pytest.mark.slow
def test_the_fed_sensor_and_the_tank_open_good_and_beat_the_lab(run):
    for config in (FRONT_END, TANK):
        glance = run.opening[config.name]
        assert glance.estimate.status == "good"
        assert glance.score.rmse < 0.5 * glance.score.last_lab_rmse


@pytest.mark.slow
def test_the_loop_runs_on_an_approved_version_whose_history_identifies_the_handle(run):
    [reflux] = [one for one in run.gains.gains if one.tag == PENTANE_LOOP.handle]
    true_gain = -PENTANE_LOOP.setpoint * 0.25 * 0.9 / 1.1
    assert reflux.identified and reflux.gain == pytest.approx(true_gain, rel=0.2)
    assert reflux.bounds == PENTANE_LOOP.gain_bounds
    assert set(run.trend.estimates.version) == {run.gains.approved.version}
    assert run.gains.shadow_version > run.gains.approved.version


@pytest.mark.slow
def test_the_loop_holds_the_true_quality_better_than_a_handle_that_stands_at_its_mean(run):
    closed = np.array([one.reflux is not None for one in run.steps])
    closed[: closed.argmax() + 30] = False  # it first has to reach its setpoint
    mean = np.mean([one.reflux for one in run.steps if one.reflux])
    column = DistillationColumn()
    states = [
        column.step(one.high_rate, one.faulty, one.grade, one.reflux and mean) for one in run.steps
    ]
    held = np.array([one.pentane for one in run.steps])[closed] - PENTANE_LOOP.setpoint
    left = np.array([one.qualities["pentane"] for one in states])[closed]
    assert rms(held) < 0.8 * left.std()
    assert abs(held.mean()) < 0.02


@pytest.mark.slow
def test_the_handle_stands_still_while_the_estimate_is_not_good(run):
    good = np.array(run.trend.estimates.status) == "good"
    steps = run.steps[-len(good) :]
    moved = np.diff([one.reflux for one in steps]) != 0  # in answer to each sample but the last
    assert not moved[~good[:-1]].any()
    faulty = np.array([one.faulty for one in steps])
    assert (~good & faulty)[-120:].sum() > 30
    assert moved[-20:].any()


def test_the_controller_resumes_without_a_bump_and_does_not_wind_up():
    controller, high = PiController(PENTANE_LOOP, 27.0), PENTANE_LOOP.limits[1]

    def scan(excess, status="good"):
        controller.scan(SimpleNamespace(heading=PENTANE_LOOP.setpoint + excess, status=status))
        return controller.handle

    before = scan(0.2)
    assert before > 27 and scan(5, "uncertain") == before
    controller.scan(None)
    assert scan(0) == before
    assert max(scan(0.3) for _ in range(50)) == high
    assert scan(-0.05) < high


@contextmanager
def demo(folder):
    """With the usual port taken, and a database named that it must not touch."""
    (folder / "tmp").mkdir()
    environment = clean_environment(
        TMPDIR=str(folder / "tmp"), NOWLAB_DATABASE_URL=f"sqlite:///{folder}/real.db"
    )
    with ExitStack() as cleanup, (folder / "log").open("w") as log:
        with suppress(OSError):
            cleanup.enter_context(socket.create_server((HOST, USUAL_PORT)))
        process = subprocess.Popen(
            [*NOWLAB, "demo"],
            env=environment,
            cwd=folder,
            stdout=log,
            stderr=log,
        )
        cleanup.callback(process.kill)
        yield process
        assert process.wait(120) == 0, (folder / "log").read_text()
    assert sorted(path.name for path in folder.rglob("*")) == ["log", "tmp"]
    assert "Traceback" not in (folder / "log").read_text()


@pytest.mark.slow
def test_it_opens_alive_and_leaves_nothing_behind(tmp_path):
    with demo(tmp_path) as process:

        def link():
            printed = (tmp_path / "log").read_text()
            assert process.poll() is None, printed
            return re.search(r"Console: (\S+)#key=(\S+)\n", printed)

        url, key = wait_until(link, 400, "the demo").groups()
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}) as http:

            def newest():
                return max(
                    one["estimate"]["time"] for one in http.get("overview").json()["sensors"]
                )

            assert "<title>nowlab</title>" in http.get("").text
            glances = http.get("overview").json()["sensors"]
            assert all("simulated" in one["name"] and len(one["recent"]) == 60 for one in glances)
            before = newest()
            wait_until(lambda: newest() > before, what="a live estimate")
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
    assert children
    assert not any(child.is_running() for child in children)


def test_it_can_be_ended_while_it_starts(tmp_path):
    with demo(tmp_path) as process:
        wait_until(lambda: "nowlab.db" in {path.name for path in tmp_path.rglob("*")})
        process.send_signal(signal.SIGINT)


def test_a_taken_port_is_named():
    with socket.create_server((HOST, 0)) as listener:
        refused = run_command("demo", "--port", listener.getsockname()[1])
    assert refused.returncode == 1
    assert "is not free" in refused.stderr
