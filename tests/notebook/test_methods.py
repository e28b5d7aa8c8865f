"""Each kind of sensor gives in a notebook what it gives in a backtest and on a server."""

import io

import numpy as np
import pandas as pd
import pytest

from nowlab import SoftSensor
from nowlab.client import Client, ServiceError
from nowlab.errors import ConflictError
from nowlab.notebook import deployment
from nowlab.notebook.guards import SensorError, SensorWarning
from nowlab.services.configuration import extras
from nowlab.services.training import trainer
from nowlab_models.registry import METHODS
from tests.support.frames import HISTORY, LINEAR, assert_same, plant
from tests.support.graded import SPEC, GradedPlant
from tests.support.process import TAGS
from tests.support.server import ADMIN_KEY

pytestmark = pytest.mark.filterwarnings("error::nowlab.notebook.guards.SensorWarning")


def deployed(sensor, client, later):
    sensor.deploy(client, "s")
    return client.predict_batch("s", later).to_pandas()


def test_a_frame_replaces_no_reading_unannounced(client):
    frame = plant()[:120]
    sensor = SoftSensor(**LINEAR, asset="column").fit(frame)
    other = frame[:3].assign(**{TAGS[0]: 1.0})
    client.import_into_asset("column", other[["time", *TAGS]])
    with pytest.raises(ServiceError, match="would replace 3 stored readings"):
        sensor.deploy(client, "s")
    assert sensor.deploy(client, "s", replace=True, wait=False).counts.samples == 120
    with pytest.warns(SensorWarning, match="replaces 3 earlier readings"):
        sensor.update(other)


def assert_nothing_is_left(sensor, client, monkeypatch, step):
    """Fail at a step on the server, with a notebook that gets no chance to tidy up."""

    def refuse(*_):
        raise ConflictError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(extras, step, refuse)
        patch.setattr(Client, "delete_sensor", None)
        with pytest.raises(ServiceError, match="cut off"):
            sensor.deploy(client, "s")
    assert client.sensors() == client.imports() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [name for name, one in METHODS.items() if not (one.classifies or one.needs.source)]
)
def test_a_deployed_sensor_answers_as_the_notebook_did(client, method):
    frame = plant()
    sensor = SoftSensor(**LINEAR | {"method": method}).fit(
        frame[:110].assign(lab=frame["lab"][:91])
    )
    later = frame[110:120].drop(columns="lab")
    assert_same(deployed(sensor, client, later), sensor.predict(later))
    assert client.sensor("s").settings().model_dump(mode="json") == sensor.settings


@pytest.mark.slow
@pytest.mark.parametrize("adapt", ["all", "bias"], ids=["a rejected retune", "held gains"])
def test_the_server_takes_the_notebooks_path_where_that_matters(client, monkeypatch, adapt):
    monkeypatch.setattr(trainer, "objection", lambda *_: "It is worse." if adapt == "all" else None)
    frame = plant()
    frame.loc[130:, "lab"] = np.nan
    sensor = SoftSensor(**LINEAR, adapt=adapt).fit(frame[:120]).update(frame[120:130])
    later = frame[130:145].drop(columns="lab")
    assert_same(deployed(sensor, client, later)[5:], sensor.predict(later)[5:])
    monkeypatch.setattr(deployment, "_order_matters", lambda *_: False)
    with pytest.warns(SensorWarning, match="not the same"):
        sensor.deploy(client, "at once")


def test_a_result_that_is_still_in_the_lab_goes_along_and_a_name_is_not_overwritten(sensor, client):
    view = sensor.deploy("http://127.0.0.1:8000", "s", key=ADMIN_KEY)
    assert (view.counts.samples, view.counts.labels) == (HISTORY, 15)
    assert client.labels("s").labels[-1].arrived.minute == 35
    with pytest.raises(ServiceError, match="exists already"):
        sensor.deploy(client, "s")
    assert client.sensor("s").counts == view.counts


@pytest.mark.slow
def test_grades_composites_analysers_and_exclusions_go_live_whole_or_not(client, monkeypatch):
    graded = GradedPlant()
    frame, lab = (pd.read_csv(io.StringIO(one)) for one in (graded.history(), graded.lab_file()))
    lab = lab.astype({"rvp": object})
    lab.loc[4, "rvp"] = "<70"
    sensor = SoftSensor(
        {"name": "rvp", "spec": SPEC},
        method="linear",
        lab_delay="1h",
        inputs={"ratio": {"formula": "reflux / feed"}},
        running='state == "RUN"',
        analysers=["AI1"],
        exclude=[("2024-03-02T00:00", "2024-03-02T12:00")],
    ).fit(frame[:128], lab[:48])
    assert_nothing_is_left(sensor, client, monkeypatch, "add_exclusion")
    live, own = deployed(sensor, client, frame[128:150]), sensor.predict(frame[128:150])
    assert_same(live, own)
    np.testing.assert_allclose(live["off_spec"], own["off_spec"].fillna(-1), atol=1e-6)
    stored = client.labels("s").to_pandas()
    assert (stored["end"].count(), (stored["source"] == "AI2").sum()) == (16, 16)
    assert list(stored["qualifier"]).count("<") == len(client.exclusions("s")) == 1


@pytest.mark.slow
def test_a_batchs_result_waits_for_its_end_across_frames(client):
    frame = plant(170).assign(batch=np.arange(170) // 10)
    sensor = SoftSensor("lab", lab_delay="1min", method="linear", batch={}).fit(frame[:140])
    expected = sensor.backtest(frame, start=frame["time"][140]).estimates
    sensor.update(frame[140:144])
    assert_same(sensor.predict(frame[144:]), expected.loc[144:])
    sensor = SoftSensor(**sensor.settings).fit(frame[:160])
    assert_same(deployed(sensor, client, frame[161:]), sensor.predict(frame[161:]))
    with pytest.raises(SensorError, match="no steady-state gains"):
        sensor.gains()


def test_a_source_stands_in_for_lab_results(client, monkeypatch):
    source, frame = plant(), plant(80, seed=1).drop(columns="lab")
    sensor = SoftSensor("lab", method="lle-gfk").fit(frame[:60], source=source)
    own = sensor.predict(frame[60:])
    assert own["reasons"].str.contains("level_unverified").all()
    assert_nothing_is_left(sensor, client, monkeypatch, "add_request")
    assert_same(deployed(sensor, client, frame[60:]), own)


@pytest.mark.slow
@pytest.mark.parametrize("source", [plant(110, seed=1), None], ids=["a source", "its first half"])
def test_a_transfer_with_results_equals_its_backtest(client, source):
    frame, method = plant(240), "lle-gfk" if source is None else "auto"
    frame = frame if source is None else frame[180:]
    sensor = SoftSensor("lab", lab_delay="5min", method=method).fit(frame.loc[:229], source=source)
    backtest = sensor.backtest(frame, start=frame["time"][230], source=source)
    assert_same(sensor.predict(frame.loc[230:]), backtest.estimates)
    later = frame.loc[230:].drop(columns="lab")
    assert_same(deployed(sensor, client, later), sensor.predict(later))


def test_a_classifier_learns_from_its_column_and_from_fault_labels(client, monkeypatch):
    frame = plant(400).drop(columns="lab").assign(state="normal")
    frame[TAGS] = np.random.default_rng(0).normal(size=(400, 3))
    for first, tag in [(60, "TI101"), (180, "TI101"), (260, "FI102"), (350, "FI102")]:
        frame.loc[first : first + 29, tag] += 8
        frame.loc[first : first + 29, "state"] = f"high {tag}"
    sensor = SoftSensor("state", method="ddlp-sfda").fit(frame[:150])
    found = sensor.predict(frame[150:])
    assert (found["fault"][195], found["fault"][365]) == ("high TI101", "unknown")
    backtest = sensor.backtest(frame, start=frame["time"][150])
    assert list(backtest.estimates["fault"]) == list(found["fault"])

    mark = {"time": frame["time"][260], "end": frame["time"][289], "fault": "valve"}
    sensor.update(frame[150:230]).update(frame[230:320].drop(columns="state"), faults=[mark])
    found = sensor.predict(frame[320:])
    assert (found["fault"][365], found["p(valve)"][365] > 0.5) == ("valve", True)
    assert_nothing_is_left(sensor, client, monkeypatch, "label_new_sensor")
    sensor.deploy(client, "s")
    assert client.sensor("s").counts.fault_labels == 7
    row = frame.loc[320]
    live = client.diagnose("s", row[TAGS].to_dict(), row["time"])
    assert live.probabilities["normal"] == pytest.approx(found["p(normal)"][320], abs=1e-3)
