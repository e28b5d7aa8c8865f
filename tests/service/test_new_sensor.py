"""Making a sensor together with its history, and judging it on that history."""

import json
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import func, select, update

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.run import run_backtest
from nowlab.backtest.stored import backtest_past
from nowlab.errors import ConflictError
from nowlab.files.table import ReadOptions
from nowlab.messages.files import NewSensorQuery
from nowlab.messages.sensors import SensorSettings
from nowlab.services.configuration.creation import NewSensor, create_sensor
from nowlab.services.monitoring.past import kept_backtest, read_past
from nowlab_storage.db import tables
from nowlab_storage.historian.staging import StagedImport, discard_abandoned
from tests.support.process import SETTINGS, START, TAGS, at
from tests.support.setup_files import PROCESS, ROWS, history_csv, lab_csv

FEBRUARY = START + timedelta(days=31)


def post(site, history, lab="", name="new", settings=SETTINGS, **query):
    body = f"{json.dumps(settings)}\n{history}{lab}"
    answer = site.http.post(
        f"/sensors/{name}", content=body, params=query | {"lab_bytes": len(lab)}
    )
    return [json.loads(line) for line in answer.text.splitlines()]


def create(site, folder, progress, **settings):
    (folder / "history").write_text(history_csv())
    (folder / "lab").write_text(lab_csv())
    new = NewSensor("new", SensorSettings(**SETTINGS | settings))
    files = folder / "history", folder / "lab"
    return create_sensor(site.service.context, "anna", new, *files, NewSensorQuery(), progress)


def row_counts(site):
    with site.database.read() as connection:
        return {
            name: connection.scalar(select(func.count()).select_from(table))
            for name, table in tables.metadata.tables.items()
        }


def test_each_file_is_read_with_its_own_options(site):
    history = history_csv(layout="%d/%m/%Y %H:%M", start=FEBRUARY)
    lab = lab_csv(layout="%m/%d/%Y %H:%M", start=FEBRUARY)
    misread = post(site, history, lab, date_order="dmy")[-1]["detail"]
    assert "samples run from 2024-02-01 00:00 to 2024-02-01 02:39" in misread
    assert "results from 2024-01-02 00:00 to 2024-01-02 02:30" in misread
    asked = post(site, history, lab, date_order="dmy", lab_reading='{"date_order": null}')[-1]
    assert (asked["status"], asked["field"]) == (422, "lab_reading.date_order")

    *earlier, done = post(site, history, lab, date_order="dmy", lab_reading='{"date_order":"mdy"}')
    assert earlier[-1] == {"event": "progress", "done": ROWS, "total": ROWS}
    assert [(one["samples"], one["labels"]) for one in done["imports"]] == [(ROWS, 0), (0, 16)]
    assert site.get("/sensors/new/labels")["labels"][0]["time"] == "2024-02-01T00:00:00Z"
    site.finish_jobs("new")
    assert site.models("new")


@pytest.mark.parametrize("asset", [None, "fresh", "old"])
def test_a_failure_at_any_point_leaves_nothing(site, tmp_path, asset):
    site.put("first", asset="old", inputs=["other"])
    before, old = row_counts(site), site.get("/assets/old")
    for lab in ["not a table", "time,density\n2024-01-01 00:00,1\n", lab_csv(start=FEBRUARY)]:
        assert (
            post(site, history_csv(), lab, settings=SETTINGS | {"asset": asset})[-1]["status"]
            == 422
        )

    def give_up(done, total):
        if done == total:
            assert row_counts(site)["blocks"]
            assert [one["name"] for one in site.get("/assets")["assets"]] == ["old"]
            raise InterruptedError

    with pytest.raises(InterruptedError):
        create(site, tmp_path, give_up, asset=asset)
    assert (row_counts(site), site.get("/assets/old")) == (before, old)
    made = create(site, tmp_path, lambda *_: None, asset=asset).sensor
    assert (made.asset, made.counts.samples, made.counts.labels) == (asset, ROWS, 16)
    assert site.rows("/sensors/new") == PROCESS.values[:ROWS].tolist()


def test_what_a_dead_process_staged_is_swept_but_not_too_soon(site, tmp_path, monkeypatch):
    before = row_counts(site)

    def die(done, total):
        discard_abandoned(site.database)
        if done == total:
            patch.setattr(StagedImport, "discard", lambda self: None)
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        create(site, tmp_path, die)
    assert row_counts(site)["blocks"]
    with site.database.write() as connection:
        connection.execute(update(tables.imports).values(started_at=0))
    discard_abandoned(site.database)
    assert row_counts(site) == before


def test_a_name_that_is_taken_before_or_meanwhile_is_refused(site, tmp_path):
    with pytest.raises(ConflictError, match="exists already"):
        create(site, tmp_path, lambda *_: site.put("new", target="theirs"))
    assert post(site, history_csv(), lab_csv())[0]["status"] == 409
    assert (site.get("/sensors/new")["target"], site.counts("new")["samples"]) == ("theirs", 0)


@pytest.mark.parametrize("exists", [False, True])
def test_an_asset_that_gains_tags_meanwhile_keeps_each_reading_in_its_place(site, tmp_path, exists):
    if exists:
        site.call("PUT", "/assets/unit", {"tags": ["x"]})
    other = {"asset": "unit", "inputs": ["y", TAGS[2]]}
    create(site, tmp_path, lambda *_: site.put("other", **other), asset="unit")
    assert site.rows("/sensors/new") == PROCESS.values[:ROWS].tolist()
    assert row_counts(site)["assets"] == 1


def test_a_body_must_start_with_settings(site):
    refused = site.http.post("/sensors/new", content=history_csv())
    assert "one line of JSON" in refused.json()["detail"]
    assert post(site, history_csv(), settings={"inputs": []})[0]["field"] == "inputs"
    assert post(site, history_csv(), lab_csv(), lab_reading="{")[0]["field"] == "lab_reading"


def test_a_sensors_backtest_is_its_files_and_never_looks_ahead(site, tmp_path):
    (tmp_path / "unit.csv").write_text(PROCESS.csv(ROWS))
    options = CaseOptions("quality", lab_delay=timedelta(minutes=15))
    of_file = run_backtest(read_case(tmp_path / "unit.csv", options, ReadOptions()), SETTINGS)
    site.put(lab_delay="15min", asset="unit")
    site.post("/samples", samples=PROCESS.samples(0, ROWS))
    labels = [{"id": row, "time": at(row), "value": PROCESS.lab[row]} for row in range(0, ROWS, 10)]
    site.post("/labels", labels=labels)
    past, keep = read_past(site.service.context, "s")
    stored = backtest_past(past)
    assert stored.scores.summary == of_file.scores.summary
    keep(b"outcome")
    assert kept_backtest(site.service.context, "s") == b"outcome"

    site.post("/labels", id=120, value=PROCESS.lab[120] + 0.2)
    assert kept_backtest(site.service.context, "s") is None
    changed = backtest_past(read_past(site.service.context, "s")[0]).trace
    first = changed.times[np.flatnonzero(changed.values != stored.trace.values)[0]]
    assert first == (START + timedelta(minutes=135)).timestamp() * 1e6
    assert site.get("/sensors/s/estimates")["estimates"] == []


def test_a_sensor_with_too_little_history_says_so(site):
    site.put()
    refused = site.http.post("/sensors/s/backtest")
    assert (refused.status_code, "0 samples" in refused.json()["detail"]) == (409, True)


@pytest.mark.parametrize(
    ("given", "kept"), [(90, "90s"), (0.5, "0.5s"), ("0", "0s"), ("1h 30m", "90min")]
)
def test_a_duration_is_text_with_a_unit_or_a_number_of_seconds(site, given, kept):
    assert site.put(lab_delay=given)["lab_delay"] == kept
    for bare in ("4", "4h30", True):
        refused = site.http.put("/sensors/s", json=SETTINGS | {"lab_delay": bare})
        assert refused.json()["field"] == "lab_delay"
    assert site.get("/sensors/s/trend", span=600)["bucket"]
