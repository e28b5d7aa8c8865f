"""What `SoftSensor` promises about time, about its state and about mistakes."""

import copy
import io
import json
import pickle
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits
from typer.testing import CliRunner

from nowlab import SoftSensor
from nowlab.backtest.run import ScratchSensor
from nowlab.cli import app
from nowlab.notebook import playing, state
from nowlab.notebook.guards import SensorError, SensorWarning
from nowlab.services.serving import predictions
from tests.support.frames import HISTORY, LINEAR, assert_same, plant
from tests.support.process import TAGS

pytestmark = pytest.mark.filterwarnings("error::nowlab.notebook.guards.SensorWarning")


def test_steps_equal_a_backtest_and_the_command(tmp_path):
    frame, settings = plant(), LINEAR | {"method": "auto"}
    sensor = SoftSensor(**settings).fit(frame[:HISTORY])
    at_once, steps = sensor.predict(frame[HISTORY:]), []
    for first, last in [(150, 151), (151, 165), (165, 166), (166, 200)]:
        steps.append(sensor.predict(frame[first:last]))
        sensor.update(frame[first:last])
    start = frame["time"][HISTORY]
    backtest = sensor.backtest(frame, start=start)
    frame.to_csv(file := tmp_path / "plant.csv", index=False)
    options = ["--target", "lab", "--lab-delay", "15min", "--start", str(start), "--json"]
    out = tmp_path / "out.csv"
    done = CliRunner().invoke(app, ["backtest", str(file), *options, "--predictions", str(out)])

    pd.testing.assert_frame_equal(pd.concat(steps), at_once)
    assert_same(at_once, backtest.estimates)
    assert_same(at_once, pd.read_csv(out))
    assert backtest.estimates.index.equals(at_once.index)
    assert backtest.summary.rmse == pytest.approx(json.loads(done.stdout)["rmse"])
    assert backtest.scores["rmse"][0] == backtest.summary.rmse


def test_a_backtest_shows_its_verdict_and_its_shortlist():
    frame = plant()
    found = SoftSensor(**LINEAR).backtest(frame, start=frame["time"][185], select=1, forbid=TAGS[0])
    assert found.summary.inputs == found.findings.settings.inputs != [TAGS[0]]
    assert repr(found.summary).startswith("Too early to tell. ")
    assert "Shortlist: 1 of 2 inputs" in found._repr_html_()


@pytest.mark.parametrize("drawn", [140, 160], ids=["in the history", "later"])
def test_a_result_acts_from_its_arrival_on_and_no_sooner(sensor, later, drawn):
    frame = plant()
    frame.loc[drawn, "lab"] += 0.2
    other = SoftSensor(**LINEAR).fit(frame[:HISTORY]).predict(frame[HISTORY:])
    differs = other["value"] != sensor.predict(later)["value"]
    assert differs.idxmax() == drawn + 15


def test_predicting_changes_nothing_and_lags_reach_into_the_history(sensor, later):
    before, given = pickle.dumps(sensor), later.copy()
    first = sensor.predict(later)
    pd.testing.assert_frame_equal(sensor.predict(later), first)
    pd.testing.assert_frame_equal(later, given)
    assert pickle.dumps(sensor) == before
    history = plant()[:HISTORY]
    history.loc[HISTORY - 3 :, "TI101"] += 1
    moved = SoftSensor(**LINEAR).fit(history).predict(later[:1])
    assert moved["value"].iloc[0] > first["value"].iloc[0] + 0.1


@pytest.mark.parametrize(
    "settings",
    [{}, {"adapt": "bias"}, {"tank": {"inflow": "abs(FI102)", "volume": "0.1 * abs(FI102)"}}],
    ids=["adaptive", "held", "a tank"],
)
def test_a_few_rows_need_no_copy_and_get_the_answers_of_one(settings, monkeypatch):
    frame = plant()
    sensor = SoftSensor(**LINEAR | settings).fit(frame[:148])
    parts = [frame[first:last] for first, last in [(148, 149), (153, 154), (148, 155), (149, 150)]]
    with monkeypatch.context() as patch:
        patch.setattr(playing, "_needs_no_storing", lambda *_: False)
        expected = list(map(sensor.predict, parts))
    monkeypatch.delattr(state, "scratch_context")
    with ThreadPoolExecutor(2) as threads:
        for found, stored in zip(threads.map(sensor.predict, parts), expected, strict=True):
            pd.testing.assert_frame_equal(found, stored, rtol=1e-12)
    assert expected[0]["value"].notna().all()


def test_rows_of_the_history_do_not_pass_as_honest(sensor, later):
    with pytest.warns(SensorWarning, match="150 rows") as caught:
        found = sensor.predict(plant())
    assert caught[0].filename == __file__
    assert found["reasons"][:HISTORY].str.startswith("in_sample").all()
    assert "good" not in set(found["status"][:HISTORY])
    pd.testing.assert_frame_equal(found[HISTORY:], sensor.predict(later))


def test_results_may_come_apart_late_and_twice(sensor, later):
    together = copy.deepcopy(sensor).update(later[:26])
    sensor.update(later[:26].drop(columns="lab"), later[:0])
    without = sensor.predict(later[46:])
    sensor.update(results=later[:26].set_index("time")["lab"])
    assert_same(sensor.predict(later[46:]), expected := together.predict(later[46:]))
    assert_same(sensor.update(plant()[:176]).predict(later[46:]), expected)
    assert not np.allclose(without["value"], expected["value"])
    sensor.update(results=later[10:11][["time"]].assign(lab=later["lab"][160] + 0.2))
    assert "17 lab results" in repr(sensor)
    assert not np.allclose(sensor.predict(later[46:])["value"], expected["value"])


def test_fitting_again_starts_anew(sensor):
    other = plant(seed=1).drop(columns="PI103")
    fresh = SoftSensor(**LINEAR).fit(other[:HISTORY])
    assert_same(sensor.fit(other[:HISTORY]).predict(other[150:155]), fresh.predict(other[150:155]))
    assert sensor.settings["inputs"] == TAGS[:2]


def test_an_interrupted_update_changes_and_leaves_nothing(sensor, later, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before, threads = pickle.dumps(sensor), set(threading.enumerate())
    sensor.predict(later[:10])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ScratchSensor, "label", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sensor.update(later)
    assert pickle.dumps(sensor) == before
    assert not list(tmp_path.iterdir())
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()


def test_a_saved_sensor_answers_alike_unless_another_release_saved_it(sensor, later):
    joblib.dump(sensor, file := io.BytesIO())
    loaded = joblib.load(io.BytesIO(file.getvalue()))
    assert_same(loaded.predict(later[:10]), sensor.predict(later[:10]))
    loaded._fitted = replace(loaded._fitted, formats=("0001", 1))
    with pytest.raises(SensorError, match="another release"):
        loaded.predict(later)


def test_blas_has_one_thread_only_during_a_call(sensor, later, monkeypatch):
    def counts():
        return {one["num_threads"] for one in threadpool_info()}

    during, predict = [], predictions.predict
    monkeypatch.setattr(predictions, "predict", lambda *a: during.append(counts()) or predict(*a))
    with threadpool_limits(2):
        sensor.predict(later[:1])
        assert (during, counts()) == ([{1}], {2})


def test_importing_the_package_or_the_client_loads_no_frames_and_no_models():
    code = "import sys, nowlab.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "nowlab.client" in loaded.split()
    assert not {"polars", "pandas", "sklearn", "sqlalchemy"} & set(loaded.split())


def test_settings_come_back_whole_and_the_repr_says_what_it_knows(sensor):
    assert SoftSensor("lab", lab_delay=pd.Timedelta(hours=2)).settings["lab_delay"] == "2h"
    assert SoftSensor(**json.loads(json.dumps(sensor.settings))).settings["inputs"] == TAGS
    assert "not fitted" in repr(SoftSensor("lab"))
    for fact in ("lab_delay='15min'", "150 samples", "14 lab results", "lab: 1", "FI102"):
        assert fact in repr(sensor)


def test_results_with_no_declared_delay_draw_a_warning(later):
    sensor = SoftSensor("lab", method="linear").fit(plant()[:HISTORY])
    sensor.predict(later[1:5])
    with pytest.warns(SensorWarning, match="no lab_delay"):
        sensor.predict(later[:5])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"lab_dealy": "2h"}, "Did you mean 'lab_delay'"),
        ({"lab_delay": 2}, "2 needs a unit"),
        ({"method": "pls"}, "lwpls"),
        ({"coverage": 90}, "coverage: this must be at most 0.99"),
        ({"target": None}, "Name the column"),
        ({"target": {"name": "lab", "limit": [0, 1]}}, "In target: limit"),
        ({"date_order": "dmy"}, r'reading=\{"date_order"'),
        ({"reading": {"duplicate": "last"}}, "Did you mean 'duplicates'"),
        ({"exclude": ("2024-01-01", "2024-01-02")}, "a list of"),
    ],
)
def test_a_mistaken_keyword_is_named_at_once(settings, said):
    with pytest.raises(ValueError, match=said):
        SoftSensor(**LINEAR | settings)


def test_mistaken_data_are_named(sensor, later):
    with pytest.raises(SensorError, match="not fitted"):
        SoftSensor("lab").predict(later)
    with pytest.raises(SensorError, match=r"needs 10 .* has 9 .* Another 1 had not arrived"):
        sensor.fit(plant()[:100])
    with pytest.raises(SensorError, match="frame has no numeric column 'lab'"):
        sensor.fit(plant().drop(columns="lab"))
    with pytest.raises(SensorError, match="lacks 'FI102'"):
        sensor.predict(later.drop(columns="FI102"))
    with pytest.raises(SensorError, match=r'reading=\{"period"'):
        sensor.predict(later.drop(columns="time"))
    with pytest.raises(SensorError, match="a slash"):
        sensor.deploy(None, "unit/butane")  # before any request
    with pytest.raises(TypeError, match="not this ndarray"):
        sensor.predict(later.to_numpy())
