"""A real `nowlab serve`, with its worker."""

import json

import numpy as np
import psutil
import pytest
from sqlalchemy import select

from nowlab.services.training.jobs import train_now
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, sqlite_url
from tests.support.process import SETTINGS, Process
from tests.support.server import Server, run_command, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("live")) as started:
        yield started


def train(client, name, process, rows=300, **settings):
    client.put_sensor(name, SETTINGS | settings)
    client.import_file(name, process.csv(rows).encode())
    client.wait_for_jobs(name)


def serving(client, name, method):
    [model] = [one for one in client.models(name) if (one.method, one.state) == (method, "serving")]
    return model


def read_predictions(path):
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    assert table.dtype.names == ("time", "value", "lower", "upper", "status")
    return table


@pytest.mark.slow
def test_a_replay_over_http_gives_the_backtests_estimates(server, plant_data, tmp_path):
    """`auto` has every other method as a member."""
    arguments = [plant_data / "replay/debutanizer.csv", "--target", "lab", "--truth", "truth"]
    arguments += ["--lab-delay", "1h", "--start", "2020-01-09T00:00:00Z"]
    offline = run_command("backtest", *arguments, "--predictions", tmp_path / "a.csv", "--json")
    live = server.run("replay", *arguments, "--sensor", "auto", "--predictions", tmp_path / "b.csv")
    assert (offline.returncode, live.returncode) == (0, 0), offline.stderr + live.stderr
    expected, found = (read_predictions(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert len(found) == json.loads(offline.stdout)["scored"] == 474
    for column in ("value", "lower", "upper"):
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-9)
    assert list(found["status"]) == list(expected["status"])


@pytest.mark.slow
def test_a_result_makes_a_version_that_serves_and_outlives_a_restart(server):
    client, process, answers = server.client, Process(), {}
    for method in ("htsvr", "tsvr"):
        train(client, method, process, method=method)
        client.store_samples(method, process.samples(300, 320))
        client.label(method, **process.label(310))
        client.wait_for_jobs(method)
        model = serving(client, method, method)
        assert (model.version, model.labels, model.pseudo_labels > 0) == (2, 31, method == "htsvr")
        answers[method] = client.predict(method, **process.sample(320))
        assert (answers[method].model.method, answers[method].model.version) == (method, 2)
    server.stop()
    server.start()
    for method, answer in answers.items():
        assert client.predict(method, **process.sample(320)) == answer


@pytest.mark.slow
def test_a_burst_of_results_causes_a_handful_of_updates(server):
    client, process = server.client, Process(rows=1400)
    train(client, "burst", process, method="htsvr")
    client.store_samples("burst", process.samples(300, 1400))
    for label in process.labels(300, 700, every=2):
        client.label("burst", **label)
    assert client.wait_for_jobs("burst").counts.labels == 230
    assert serving(client, "burst", "htsvr").version <= 9


@pytest.mark.slow
def test_a_worker_killed_in_training_loses_nothing(server):
    client, process = server.client, Process(rows=3000)
    database = Database(sqlite_url(server.data_dir / "nowlab.db"))
    started = select(tables.sensors.c.changed_from.is_(None)).where(
        tables.sensors.c.name == "killed"
    )

    def job_is_running():
        with database.read() as connection:
            return connection.scalar(started)  # a job takes that mark as it starts

    train(client, "killed", process, method="auto")
    [worker] = [child for child in server.children() if "worker" in child.cmdline()]
    client.import_file("killed", process.csv(3000).encode())
    wait_until(job_is_running)
    worker.kill()
    psutil.wait_procs([worker])
    database.close()
    assert client.sensor("killed").pending_jobs == 1
    assert client.predict("killed", **process.sample(2999)).model.version == 1
    client.wait_for_jobs("killed")
    assert serving(client, "killed", "auto").labels > 290


@pytest.mark.slow
def test_a_command_that_is_refused_says_why_without_a_traceback(server):
    refused = server.run("models", "rollback", "nobody")
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert "no sensor 'nobody'" in refused.stderr


@pytest.mark.slow
def test_two_replicas_agree_on_a_result_posted_to_one(postgres, tmp_path):
    url, process = postgres.new_database(), Process()
    first, second = (
        Server(tmp_path / name, "--job-workers", "0", database_url=url) for name in "ab"
    )
    database = Database(url)
    with first, second:
        first.client.put_sensor("s", SETTINGS | {"method": "auto"})
        first.client.import_file("s", process.csv(300).encode())
        train_now(database, "s")

        def estimates():
            return [one.client.predict("s", **process.sample(300)).value for one in (second, first)]

        before = estimates()
        first.client.label("s", **process.label(298) | {"value": process.lab[298] + 0.3})
        at_once = estimates()
        train_now(database, "s")
        trained = estimates()
    database.close()
    assert at_once[0] != before[0] != trained[0]
    for pair in (before, at_once, trained):
        assert pair[0] == pytest.approx(pair[1], rel=1e-12)
