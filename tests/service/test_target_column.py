"""A file's column of lab results may have another name than the sensor's target."""

import json

import pytest

from nowlab.errors import InvalidError
from tests.support.control import sqlite_only
from tests.support.process import Process, at

pytestmark = sqlite_only

SETTINGS = json.dumps({"target": {"name": "nh4", "unit": "mg/L"}, "method": "linear"})
NAMING = "--target", "quality", "--settings", SETTINGS


@pytest.fixture
def history(tmp_path):
    (path := tmp_path / "history.csv").write_text(Process().csv(300))
    return str(path)


def test_an_import_stores_the_results_that_a_backtest_uses(site, run, history):
    told = history, *NAMING, "--exclude", f"{at(250)}/{at(250)}/quality"
    tested = run("backtest", *told, "--start", at(200))
    assert "Scored on 9 values" in tested
    assert "300 new samples and 30 lab results" in run(
        "import", *told, "--sensor", "s", "--dry-run"
    )
    printed = run("import", *told, "--sensor", "s")
    assert "300 new samples and 30 lab results" in printed and "not used" not in printed
    site.finish_jobs()
    assert site.get("/sensors/s")["target"]["name"] == "nh4"
    results = site.get("/sensors/s/labels")["labels"]
    assert [one["time"] for one in results if one["state"] == "unused"] == [at(250)]


def test_a_lab_file_with_one_column_needs_no_name_for_it(site, run, history, tmp_path):
    (lab := tmp_path / "lab.csv").write_text(f"time,result\n{at(10)},1.5\n{at(20)},2.5\n")
    told = "--labels", str(lab), "--settings", SETTINGS, "--inputs", "TI101"
    run("import", history, *told, "--sensor", "s")
    assert site.counts()["labels"] == 2


def test_an_existing_sensor_takes_another_column_only_when_told_to(site, run, history):
    site.put(target={"name": "nh4", "unit": "mg/L"})
    told = "import", history, "--sensor", "s", "--target", "quality"
    with pytest.raises(InvalidError, match=r"""add --settings '{"target": "nh4"}'"""):
        run(*told)
    assert site.counts()["samples"] == 0
    run(*told, "--settings", '{"target": "nh4"}')
    assert site.counts()["labels"] == 30


def test_inputs_that_an_existing_sensor_lacks_are_not_dropped_silently(site, run, history):
    site.put(inputs=["TI101"])
    printed = run("import", history, "--sensor", "s", "--inputs", "TI101,FI102")
    assert "--inputs adds none to it: FI102." in printed


@pytest.mark.parametrize(
    ("path", "column", "said"),
    [
        ("/sensors/s", "absent", "no numeric column 'absent'"),
        ("/sensors/s", "TI101", "is an input"),
        ("/assets/unit", "quality", "several targets"),
    ],
)
def test_a_column_that_cannot_have_the_results_is_refused(site, path, column, said):
    site.put(asset="unit")
    query = {"target_column": column}
    answer = site.http.post(f"{path}/import", content=site.process.csv(50), params=query)
    assert answer.status_code == 422 and said in answer.json()["detail"]
    assert site.counts()["samples"] == 0
