"""Frames of many forms are read as a file is, and answered in their own form."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nowlab import SoftSensor
from nowlab.conversion.frames import as_polars
from nowlab.files.reader import read_table
from nowlab.files.table import ReadOptions, WantedCategories
from nowlab.notebook.guards import SensorError
from tests.support.frames import HISTORY, LINEAR, assert_same, plant
from tests.support.process import TAGS


def test_a_frame_is_read_as_its_csv_is(tmp_path):
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3, 4], "Int64"),
            "T [°C]": pd.array([0.1, 0.2, None, 1.234], "Float32"),
            "line": np.array([0.1, np.nan, 0.3, 0.4], np.float32),
            "pump": pd.array([True, False, None, True], "boolean"),
            "lab": [1.234, "<0.5", None, pd.NA],
            "grade": pd.Categorical(["A", None, "B", "B"]),
            "batch": [7, 7, 8, 8.0],
        },
        pd.date_range("2024-10-27 01:30", periods=4, freq="40min", tz="Europe/Berlin"),
    ).iloc[[2, 0, 1, 3]]
    frame.astype({"batch": int}).to_csv(tmp_path / "a.csv", index_label="time")
    ours, files = (
        read_table(one, ReadOptions(), categories=WantedCategories({"grade"}))
        for one in (as_polars(frame), tmp_path / "a.csv")
    )
    assert ours.columns == files.columns == ("0", "T [°C]", "line", "pump", "lab", "grade")
    assert ours.censored == files.censored == {"lab": {1: ("<", 0.5)}}
    for part in ("times", "values", "batches"):
        np.testing.assert_array_equal(getattr(ours, part), getattr(files, part))


def test_sparse_columns_stop_no_fit(sensor, later):
    frame = plant()[:HISTORY].astype({"lab": "Sparse[float]", TAGS[0]: "Sparse[float]"})
    frame["spare"] = pd.arrays.SparseArray(np.arange(HISTORY) // 100)
    fitted = SoftSensor(**LINEAR, reading={"roles": "spare=unused"}).fit(frame)
    assert_same(fitted.predict(later[:4]), sensor.predict(later[:4]))
    assert fitted.roles == sensor.roles | {"spare": "unused"}


def test_a_column_of_arrow_dates_stops_no_fit(sensor, later):
    pytest.importorskip("pyarrow", reason="The other tests run without it. .ci/checks adds it.")
    frame = plant()[:HISTORY]
    frame = frame.assign(
        calibrated=frame["time"].dt.date.astype("date32[pyarrow]"),
        spare=pd.arrays.SparseArray(np.arange(HISTORY) // 100),
    )
    fitted = SoftSensor(**LINEAR, reading={"roles": "spare=unused"}).fit(frame)
    assert_same(fitted.predict(later[:4]), sensor.predict(later[:4]))
    assert fitted.roles == sensor.roles | {"calibrated": "unused", "spare": "unused"}


def test_elapsed_time_dates_later_frames_too(sensor, later):
    frame = plant().assign(time=np.arange(len(plant()))).rename(columns={"time": "age [min]"})
    settings = LINEAR | {"reading": {"roles": "age [min]=elapsed"}}
    found = SoftSensor(**settings).fit(frame[:HISTORY]).predict(frame[150:160])
    np.testing.assert_allclose(found["value"], sensor.predict(later[:10])["value"], rtol=1e-4)


FORMS = {
    "index": lambda frame: frame.set_index("time"),
    "unnamed index": lambda frame: frame.set_index("time").rename_axis(None),
    "zoned": lambda frame: frame.assign(
        time=frame["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "text": lambda frame: frame.astype({"time": str, "lab": object}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "other columns": lambda frame: frame.iloc[:, ::-1].assign(remark="checked", spare=1.5),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gets_the_same_answers_on_its_own_index(sensor, later, form):
    given = FORMS[form](later[:8])
    found = sensor.predict(given)
    assert_same(found, sensor.predict(later[:8]))
    assert found.index.equals(given.index)
    if form != "text":
        assert list(found["time"]) == list(given.get("time", given.index))
    assert len(found.sort_values("time").reset_index()) == 8


def test_polars_comes_back_as_polars_and_joins(sensor, later):
    given = as_polars(later[:8]).with_columns(pl.col("time").dt.cast_time_unit("ms"))
    found = sensor.predict(given)
    assert found.columns[:6] == ["time", "value", "lower", "upper", "status", "reasons"]
    assert len(given.join(found, "time")) == 8
    assert_same(found, sensor.predict(later[:8]))


def test_every_row_is_answered_in_the_callers_order(sensor, later):
    frame = later[:12].copy()
    frame.loc[155, TAGS] = np.nan
    expected = sensor.predict(frame)
    order = [158, 151, 151, 161, 150, 155, 152, 160, 153, 159, 154, 156, 157]
    mixed = pd.concat([frame.loc[order], frame[1:2].assign(time=pd.NaT).set_axis([-1])])
    found = sensor.predict(mixed)
    pd.testing.assert_frame_equal(found[:-1], expected.loc[order])
    assert list(found.loc[[155, -1], "status"]) == ["bad", "bad"]
    assert list(found.loc[[155, -1], "reasons"]) == ["no_inputs", "rejected"]
    assert mixed.assign(estimate=found["value"])["estimate"].count() == 12


def test_two_readings_at_one_time_need_a_choice(sensor, later):
    frame = pd.concat([later[:5], later[2:3].assign(TI101=140.0)])
    with pytest.raises(SensorError, match=r'reading=\{"duplicates"'):
        sensor.predict(frame)
    choosy = SoftSensor(**LINEAR, reading={"duplicates": "first"}).fit(plant()[:HISTORY])
    assert_same(choosy.predict(frame), sensor.predict(later[:5]).loc[frame.index])


def test_a_long_frame_gets_one_answer_a_time(sensor, later):
    long = later[:4].melt("time", TAGS, "tag")
    assert_same(sensor.predict(long), sensor.predict(later[:4]))


def test_numbered_columns_with_no_times_follow_on_the_history(sensor, later):
    frame = plant().drop(columns="time").set_axis(range(4), axis=1)
    settings = LINEAR | {"target": 3, "inputs": frame.columns[:3], "reading": {"period": "1min"}}
    found = SoftSensor(**settings).fit(frame[:HISTORY]).predict(frame[150:160])
    np.testing.assert_allclose(found["value"], sensor.predict(later[:10])["value"], rtol=1e-4)


@pytest.mark.slow
def test_a_held_result_and_a_logged_grade_carry_over_into_the_next_frame():
    frame = plant()
    grades = pd.Series({0: "A", 40: "B", 80: "A", 120: "B", 172: "A"})
    frame = frame.assign(lab=frame["lab"].ffill(), grade=grades)
    sensor = SoftSensor(**LINEAR).fit(frame[:155])
    expected = sensor.backtest(frame, start=frame["time"][155]).estimates
    assert sensor.settings["inputs"][-1]["kind"] == "category"
    sensor.update(frame[155:157]).update(frame[157:175])
    assert_same(sensor.predict(frame[175:]), expected.loc[175:])


@pytest.mark.parametrize("place", [0, 2])
def test_a_further_column_of_times_dates_nothing(sensor, later, place):
    given = later[:4].copy()
    given.insert(place, "timestamp", (given["time"] + pd.Timedelta("5h")).dt.tz_localize("UTC"))
    pd.testing.assert_frame_equal(sensor.predict(given), sensor.predict(later[:4]))


def test_the_historys_date_order_holds_for_a_frame_too_short_to_show_it():
    times = pd.date_range("2024-01-28", periods=HISTORY + 2, freq="h")
    frame = plant(HISTORY + 2).assign(time=times.strftime("%d/%m/%Y %H:%M"))
    sensor = SoftSensor(**LINEAR).fit(frame[:HISTORY])
    assert list(sensor.predict(frame[HISTORY:])["time"]) == list(times[HISTORY:].tz_localize("UTC"))
    sensor.update(results=pd.DataFrame({"time": ["01/29/2024 01:00"], "lab": [frame["lab"][20]]}))
    assert "16 lab results" in repr(sensor)


def test_old_rows_with_no_times_do_not_pass_for_new():
    frame = plant().drop(columns="time")
    sensor = SoftSensor(**LINEAR, reading={"period": "1min"}).fit(frame[:HISTORY])
    with pytest.raises(SensorError, match="has already, from its sample 141 on"):
        sensor.predict(frame[140:])
    sensor.update(frame[HISTORY:155])
    with pytest.raises(SensorError, match="has already, from its sample 151 on"):
        sensor.update(frame[HISTORY:155])
    with pytest.raises(SensorError, match="results have no times"):
        sensor.update(results=frame[HISTORY:155][["lab"]])
    assert len(sensor.predict(frame.loc[[154] * 5])) == 5  # the plant stands still


def test_an_empty_frame_gets_an_empty_frame(sensor, later):
    given = later[:1].set_index("time")
    found, full = sensor.predict(given[:0]), sensor.predict(given)
    pd.testing.assert_frame_equal(found, full[:0], check_dtype=False)
    assert sensor.predict(as_polars(given)[:0]).schema == sensor.predict(as_polars(given)).schema


def test_the_second_pass_of_autumns_hour_never_replaces_the_first():
    zoned = pd.date_range("2024-10-27 00:20", periods=200, freq="min", tz="Europe/Berlin")
    frame = plant().assign(time=zoned.tz_localize(None))
    sensor = SoftSensor(**LINEAR, timezone="Europe/Berlin").fit(frame[:HISTORY])
    sensor.update(frame[HISTORY:160])  # to 02:59
    with pytest.raises(SensorError, match="02:00:00, which came twice in Europe/Berlin"):
        sensor.update(frame[160:170])
    assert_same(sensor.predict(frame[140:]), sensor.predict(frame.assign(time=zoned)[140:]))
    sensor.update(frame.assign(time=zoned)[160:170])
