"""All that a sensor can be told of its plant, at once and by each way in."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.support.graded import GradedPlant, at
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("plant")) as started:
        yield started


@pytest.mark.slow
def test_a_backtest_equals_a_replay_and_an_import_stores_the_same(run, server, tmp_path):
    plant = GradedPlant()
    (tmp_path / "plant.csv").write_text(plant.history())
    (tmp_path / "lab.csv").write_text(plant.lab_file())
    told = [tmp_path / "plant.csv", "--labels", tmp_path / "lab.csv", "--target", "rvp"]
    told += ["--lab-delay", "3h", "--method", "linear", "--inputs", "top", "--category", "grade"]
    told += ["--formula", "ratio=reflux/feed", "--running", "state == 'RUN'", "--analyser", "AI1"]
    told += ["--spec", "SUMMER=:51", "--spec", "WINTER=55:", "--json"]
    told += ["--exclude", f"{at(20)}/{at(28)}", "--exclude", f"{at(210)}/{at(213)}/top"]

    def estimates(*command):
        path = tmp_path / "estimates.csv"
        summary = json.loads(run(*command, *told, "--start", at(196), "--predictions", path))
        return summary, np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")

    (offline, expected), (live, found) = estimates("backtest"), estimates("replay")
    for column in ("value", "lower", "upper", "off_spec"):
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-9)
    assert list(found["status"]) == list(expected["status"])
    assert set(found["status"][4:7]) == {"bad"}  # the plant stands
    assert (live["scored"], live["off_spec"]) == (offline["scored"], offline["off_spec"])
    assert [one["state"] for one in offline["learned"]["analysers"]] == ["in_use"] * 2

    run("import", *told, "--sensor", "imported")
    assert server.client.samples("imported").samples == server.client.samples("plant").samples
    assert len(server.client.exclusions("imported")) == 2


@pytest.mark.slow
def test_a_replay_sends_no_result_that_is_stored_under_another_id(run, server, tmp_path):
    start, minute = datetime(2024, 3, 18, tzinfo=UTC), timedelta(minutes=1)
    rows = "".join(f"{start + n * minute},{n % 17}\n" for n in range(60))
    (tmp_path / "plant.csv").write_text(f"time,top\n{rows}")
    minutes = [10, 20, 30, 40, 40, *range(42, 58, 2)]  # with a replicate
    rows = "".join(f"X{at},{start + n * minute},{n}.5\n" for at, n in enumerate(minutes))
    (tmp_path / "lab.csv").write_text(f"id,time,rvp\n{rows}")
    server.client.put_sensor("twice", {"target": "rvp", "inputs": ["top"], "method": "linear"})
    posted = [
        {"id": f"A{n}", "time": start + (n + seconds / 60) * minute, "value": n + 0.5}
        for n, seconds in {10: 0, 20: 25, 30: 0, 40: 0}.items()
    ]
    server.client.label_batch("twice", [*posted, posted[2] | {"value": 31}])
    files = [tmp_path / "plant.csv", "--labels", tmp_path / "lab.csv"]
    for _ in range(2):
        run("replay", *files, "--sensor", "twice", "--start", "2024-03-18T00:25:00Z")
        stored = {one.id: one.value for one in server.client.labels("twice").labels}
        new = {f"X{at}": minutes[at] + 0.5 for at in range(4, len(minutes))}
        assert stored == {"A10": 10.5, "A20": 20.5, "A30": 31, "A40": 40.5} | new
    (tmp_path / "lab.csv").write_text(f"id,time,rvp\n{rows.replace(',20.5', ',21')}")
    run("replay", *files, "--sensor", "twice", "--start", "2024-03-18T00:25:00Z", "--replace")
    now = {one.id: one.value for one in server.client.labels("twice").labels}
    assert now == stored | {"A20": 21}
