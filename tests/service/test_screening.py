import json
import shlex
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from nowlab import SoftSensor
from nowlab.cli import app
from nowlab.client import ServiceError
from nowlab.conversion.frames import as_pandas
from nowlab.messages.screening import Remedy, ScreeningView
from nowlab.screening.run import screen_past
from nowlab.services.monitoring.past import read_past
from tests.support.dirty_files import KINDS, ODD_NAME, STOP, STUCK, at, dirty_files, dirty_frames


@pytest.fixture
def options(tmp_path):
    history, lab = dirty_files(tmp_path)
    return [str(history), "--labels", str(lab), "--lab-delay", "1h", "--method", "linear"]


def offline(*arguments):
    """Runs a command that needs no service, and returns what it printed."""
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def screened(*options):
    return json.loads(offline("screen", *options, "--json"))


def test_a_file_has_dated_findings_and_one_option_mends_them_all(options, tmp_path):
    found = screened(*options)
    assert [one["kind"] for one in found["findings"]] == KINDS
    assert (found["roles"]["time"], found["roles"]["feed"]) == ("time", "value")
    clock, stop, typo, stuck, _, copy = found["findings"]
    assert (clock["start"], clock["end"], clock["remedy"]) == (None, None, {"result_shift": "3h"})
    assert (stop["start"], stop["end"]) == tuple(f"{at(row):%Y-%m-%dT%H:%M:%SZ}" for row in STOP)
    assert stop["remedy"] == {"running": "feed > 70"}
    assert "decimal point" in typo["message"]
    assert (stuck["tags"], copy["remedy"]) == (["PI3"], {"inputs": {"TI101B": None}})

    (saved := tmp_path / "findings.json").write_text(json.dumps(found))
    remedied = [*options, "--remedies", str(saved)]
    assert screened(*remedied)["findings"] == []
    tested = json.loads(offline("backtest", *remedied, "--start", at(780).isoformat(), "--json"))
    assert tested["inputs"] == ["feed", "TI101", "PI3", ODD_NAME, "P1A+P1B"]
    assert tested["roles"] == found["roles"] and "value" in tested["lab_roles"].values()
    assert tested["rmse"] < 0.5  # the lab's noise is 0.2, and the quality's spread is 3


def test_each_printed_option_mends_its_own_finding(options):
    printed = [line for line in offline("screen", *options).splitlines() if "Remedy:" in line]
    for kind, line in zip(KINDS, printed, strict=True):
        mended = screened(*options, *shlex.split(line)[1:])
        assert [one["kind"] for one in mended["findings"]] == [one for one in KINDS if one != kind]


def test_a_remedy_builds_on_what_is_set_already(options):
    given = ["--result-shift", "-2h", "--running", "PI3 < 99"]
    clock, stop, *_ = screened(*options, *given)["findings"]
    assert clock["remedy"] == {"result_shift": "3h"}
    assert stop["remedy"] == {"running": "(PI3 < 99) and feed > 70"}


def test_joined_remedies_exclude_only_tags_that_are_still_read():
    periods = [{"start": at(0), "end": at(1), "tag": tag} for tag in ("a", "B", "c")]
    parts = [{"exclude": periods}, {"inputs": {"a": None, "b": None}}, {"running": "a > 1"}]
    joined = Remedy.joined(map(Remedy.model_validate, parts))
    assert [one.tag for one in joined.exclude] == ["a", "c"]


def test_a_sensors_history_has_the_same_findings_and_takes_their_remedies(
    site, client, run, options
):
    run("import", *options, "--sensor", "unit")
    found, seen = client.screening("unit"), client.sensor("unit")
    of_file = ScreeningView.model_validate(screened(*options))
    assert [one.message for one in found.findings] == [one.message for one in of_file.findings]
    with pytest.raises(ServiceError, match="result_shift is for reading a file"):
        client.apply_remedy("unit", of_file.remedy)

    first = client.labels("unit").labels[0]
    for _ in range(2):  # the second time changes nothing
        mended = client.apply_remedy("unit", found.remedy)
        moved = next(one for one in client.labels("unit").labels if one.id == first.id)
        assert (moved.time - first.time, moved.revision) == (timedelta(hours=3), 2)
        assert moved.arrived == moved.time + timedelta(hours=1)
        assert len(client.exclusions("unit")) == 3
    assert mended.running == "feed > 70"
    assert screen_past(read_past(site.app.state.service.context, "unit")[0]).findings == []
    with pytest.raises(ServiceError, match="changed since you read it"):
        client.apply_remedy("unit", {"running": "feed > 1"}, based_on=seen.etag)


@pytest.mark.slow
def test_the_commands_screen_and_mend_a_sensor(run, client, options, tmp_path):
    saved, page = tmp_path / "findings.json", tmp_path / "page.html"
    found = screened(*options)["findings"]
    saved.write_text(json.dumps({"findings": found[:3]}))
    run("import", *options, "--sensor", "unit", "--remedies", str(saved))
    said = run("sensors", "screen", "unit", "--json", "--report", str(page))
    saved.write_text(said[said.index("{") :])
    assert json.loads(saved.read_text())["findings"] == found[3:]
    assert "3 findings in 900 samples" in page.read_text()
    assert "--exclude 2026-03-04T11:20:00Z/" in run("sensors", "remedy", "unit", str(saved))
    assert "P1A+P1B" in client.sensor("unit").formulas


def test_a_refused_remedy_changes_nothing_and_no_history_is_a_refusal(client):
    client.put_sensor("bare", {"inputs": ["a"], "target": "lab"})
    with pytest.raises(ServiceError, match="no samples to screen"):
        client.screening("bare")
    period = {"start": at(0), "end": at(1)}
    with pytest.raises(ServiceError, match="inputs"):
        client.apply_remedy("bare", {"exclude": [period], "inputs": {"a": None}})
    assert client.exclusions("bare") == []


@pytest.mark.parametrize("in_pandas", [False, True])
def test_a_notebook_screens_a_frame_and_mends_its_sensor(in_pandas):
    frames = [as_pandas(one) if in_pandas else one for one in dirty_frames()]
    named = {"inputs": list(frames[0].columns[1:])} if in_pandas else {}
    sensor = SoftSensor(target="quality", lab_delay="1h", method="linear", **named)
    found = sensor.screen(*frames)
    assert list(found.table["kind"]) == KINDS
    assert found.table["start"][3] == at(STUCK[0])
    assert "feed &gt; 70" in found._repr_html_()
    assert sensor.remedied(found).screen(*frames).findings == []
    assert len(sensor.remedied(found.findings[:2]).screen(*frames).findings) == len(KINDS) - 2
    assert "running" not in sensor.settings
