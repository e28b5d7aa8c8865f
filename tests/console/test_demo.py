import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import psutil

from nowlab.backtest.run import scratch_context
from nowlab.demo.column import DEAD_TIME, FAULT, DistillationColumn
from nowlab.demo.ports import HOST, USUAL_PORT
from nowlab.demo.sensors import SENSORS
from nowlab.demo.simulator import Simulator
from nowlab.services.configuration import sensors
from nowlab.services.monitoring.overview import read_overview
from nowlab.services.training import jobs
from tests.support.server import NOWLAB, clean_environment, run_command, wait_until


def test_the_column_answers_a_change_only_after_its_dead_time():
    def run(**state):
        column = DistillationColumn()
        return [column.step(**{"high_rate": False, "faulty": False} | state) for _ in range(60)]

    calm, faulty, fast = run(), run(faulty=True), run(high_rate=True)
    moved = [a.qualities != b.qualities for a, b in zip(calm, faulty, strict=True)]
    assert np.argmax(moved) == DEAD_TIME
    assert faulty[0].readings["TI107 condenser"] > calm[0].readings["TI107 condenser"] + 1
    assert fast[-1].readings["FI101 feed"] > calm[-1].readings["FI101 feed"] + 3


def test_two_minutes_show_a_lab_result_a_model_update_and_a_fault():
    clock, name = [time.time() // 30 * 30], SENSORS[0].name
    with scratch_context() as plant:
        feed = Simulator(plant, lambda: clock[0])
        feed.preload(lambda *_: None)
        feed.go_live()
        opening = {one.name: one for one in read_overview(plant, None, None).sensors}
        sensors.delete_sensor(plant, "visitor", SENSORS[1].name)  # the others must go on
        seen = []
        for _ in range(12):
            clock[0] += 10
            feed.catch_up()
            jobs.train_now(plant.database, name)
            seen += read_overview(plant, name, None).sensors
    assert all(one.score.rmse < one.score.last_lab_rmse for one in opening.values())
    assert opening[name].estimate.fault == "normal"
    assert seen[-1].lab.time > opening[name].lab.time
    assert seen[-1].version > opening[name].version
    assert (FAULT, "uncertain") in {(one.estimate.fault, one.estimate.status) for one in seen}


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
