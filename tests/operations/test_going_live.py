"""A sensor that is being made when its sender, or the server, goes away."""

import json

import numpy as np
import polars as pl
import pytest

from tests.operations.processes import Replica
from tests.support.server import wait_until

ROWS, TAGS = 40_000, [f"T{number}" for number in range(60)]
SETTINGS = {"inputs": TAGS, "target": "quality", "method": "linear"}

LOG_ALL = {"NOWLAB_LOG_LEVEL": "debug"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    values = np.random.default_rng(0).normal(size=(ROWS, len(TAGS)))
    times = np.datetime64("2024-01-01", "ms") + np.arange(ROWS) * 60_000
    quality = np.where(np.arange(ROWS) % 10_000, np.nan, values[:, 0])
    path = tmp_path_factory.mktemp("history") / "history.parquet"
    columns = {"time": times, **dict(zip(TAGS, values.T, strict=True)), "quality": quality}
    pl.DataFrame(columns, nan_to_null=True).write_parquet(path)
    return path


def test_it_is_whole_or_absent_and_its_name_is_free(launcher, tmp_path, database_url, history):
    def interrupt(name, action):
        settings = SETTINGS | {"asset": name}
        body = json.dumps(settings).encode() + b"\n" + history.read_bytes()
        with server.http.stream("POST", f"/sensors/{name}", content=body) as answer:
            lines = answer.iter_lines()
            assert any(json.loads(line).get("done") for line in lines)  # some samples are staged
            action()

    with Replica(launcher, tmp_path, database_url=database_url, env=LOG_ALL) as server:
        interrupt("left", lambda: None)
        wait_until(lambda: "POST /sensors/" in server.log)
        interrupt("killed", server.kill)
        server.start()
        for name in ("left", "killed"):
            if (found := server.client.find_sensor(name)) is None:
                assert server.client.find_asset(name) is None
                found = server.client.create_sensor(name, SETTINGS, history).sensor
            assert (found.counts.samples, found.counts.labels) == (ROWS, 4)
        assert "Traceback" not in server.log
