"""A notebook's sensor that another feeds."""

import io

import numpy as np
import polars as pl
import pytest

from nowlab import SoftSensor
from tests.support.process import TAGS
from tests.support.related import FEED, INPUTS, ROWS, TRUTH, csv

pytestmark = pytest.mark.slow

FITTED = 374  # rows; a result of each sensor is then still in the lab


def test_it_predicts_as_it_backtests_and_deploys_both_sensors(client):
    frame = pl.read_csv(io.StringIO(csv()), try_parse_dates=True, infer_schema_length=None)
    given = {"method": "linear", "lab_delay": "5min", "dynamics": False}
    sensor = SoftSensor(
        "t95", inputs=[FEED], upstream={"t90": {"inputs": INPUTS, "dynamics": False}}, **given
    )
    tried = sensor.backtest(frame, start=frame["time"][FITTED]).estimates["value"]
    later = sensor.fit(frame[:FITTED]).predict(frame[FITTED:])["value"]
    np.testing.assert_allclose(later, tried)
    assert later.to_numpy() == pytest.approx(TRUTH["t95"][FITTED:ROWS], abs=1)
    assert sensor.gains()["tag"].to_list() == ["t90", *TAGS]

    view = sensor.update(frame[FITTED:]).deploy(client, "heavy")  # it warns if the two differ
    assert (view.asset, view.upstream) == ("heavy", {"t90": "t90"})
    assert [client.sensor(name).counts.labels for name in ("t90", "heavy")] == [26, 15]
