import numpy as np
import pandas as pd
import polars as pl
import pytest

from nowlab.client.bodies import label_items, sample_items
from nowlab.conversion.frames import as_polars
from nowlab.errors import InvalidError
from tests.support.frames import HISTORY, LINEAR, assert_same, plant
from tests.support.process import TAGS

SETTINGS = LINEAR | {"inputs": TAGS}


def test_files_may_be_frames_or_paths_in_text(client, tmp_path):
    frame = plant()
    frame[:100].to_csv(history := str(tmp_path / "history.csv"), index=False)
    frame[:100][["time", "lab"]].dropna().to_csv(lab := str(tmp_path / "lab.csv"), index=False)
    client.create_sensor("s", SETTINGS, history, lab)
    assert client.import_file("s", history).samples == 0
    report = client.import_file("s", frame[100:].set_index("time"))
    assert (report.samples, report.labels) == (100, 10)

    with pytest.warns(UserWarning, match="first page"):
        assert len(client.samples("s", limit=70).to_polars()) == 70
    stored = client.samples("s", all_pages=True, limit=70).to_pandas()
    assert list(stored["time"]) == list(frame["time"].dt.tz_localize("UTC"))
    np.testing.assert_array_equal(stored[TAGS], frame[TAGS])
    np.testing.assert_array_equal(client.labels("s").to_pandas()["value"], frame["lab"].dropna())


def test_batches_may_be_frames_and_answers_too(client, sensor, later):
    frame = plant()[:HISTORY]
    client.put_sensor("s", SETTINGS)
    assert client.store_samples("s", frame.set_index("time")).stored == HISTORY
    results = as_polars(frame[::10][["time", "lab"]]).rename({"lab": "value"})
    assert client.label_batch("s", results).accepted == 15
    client.wait_for_jobs("s")
    later = later.assign(lab=np.nan)
    served = client.predict_batch("s", later).to_pandas()
    assert_same(served[5:], sensor.predict(later)[5:])  # once the last result has arrived
    stored = client.estimates("s").to_polars()
    assert_same(stored, served)
    assert stored.schema["time"] == pl.Datetime("us", "UTC")
    assert client.faults("s").to_pandas().empty


def test_a_row_without_a_time_never_takes_the_servers(client, later):
    client.put_sensor("s", SETTINGS)
    with pytest.raises(InvalidError, match="frame's times"):
        client.store_samples("s", later.drop(columns="time"))
    with pytest.raises(TypeError, match="import it"):
        client.store_samples("s", "history.csv")
    report = client.store_samples("s", pd.concat([later[:2], later[2:3].assign(time=pd.NaT)]))
    assert (report.stored, [one.index for one in report.rejected]) == (2, [2])


def test_a_time_with_another_title_is_taken_only_if_there_is_no_other(later):
    frame = later[:1].rename(columns={"time": "when"})
    frame.insert(0, "age", pd.Timedelta("1h"))
    assert sample_items(frame)[0]["time"] == later["time"].iloc[0]
    frame.insert(0, "calibrated", pd.Timestamp("2023-01-01"))
    with pytest.raises(InvalidError, match="Call it 'time'"):
        sample_items(frame)


def test_a_series_by_time_is_a_frame(later):
    results = later.set_index("time")["lab"].rename("value")[:1]
    assert label_items(results) == [{"time": results.index[0], "value": results.iloc[0]}]
