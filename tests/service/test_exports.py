"""Real exports, through the import route and back out of the historian."""

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions
from nowlab.backtest.reading import read_data
from nowlab.errors import InvalidError
from nowlab.files.reader import read_table
from nowlab.messages.files import FileQuery
from nowlab_storage.clock import to_iso
from nowlab_storage.db.database import sqlite_url
from tests.support.exports import EXPORTS
from tests.support.site import Site


@pytest.fixture
def site(tmp_path):
    with Site(sqlite_url(tmp_path / "nowlab.db")) as opened:
        yield opened


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("pi_datalink_solar.csv", {}),
        ("wincc_long.csv", {}),
        ("debutanizer_three_header_rows.csv", {}),
        ("blast_furnace_bom_dayfirst.csv", {"date_order": "dmy"}),
        ("flotation_decimal_comma.csv", {"period": "20s"}),
    ],
)
def test_what_the_reader_found_is_what_is_stored(site, plant_data, name, option):
    path = plant_data / "exports" / name
    table = read_table(path, FileQuery(**option))
    site.put(inputs=[column.upper() for column in table.columns], target=None)
    if option:
        refusal = site.http.post("/sensors/s/import", content=path.read_bytes()).json()
        assert [refusal["field"]] == list(option)
    site.http.post("/sensors/s/import", content=path.read_bytes(), params=option).raise_for_status()
    stored = [list(one["values"].values()) for one in site.get("/sensors/s/samples")["samples"]]
    expected = table.values[np.isfinite(table.values).any(axis=1)]
    np.testing.assert_array_equal(np.array(stored, float), expected)


def test_a_lab_report_keeps_its_censored_results(site, plant_data):
    path = plant_data / "exports/lab_report_german.xlsx"
    target = next(iter(read_table(path, FileQuery()).censored))
    site.put(target=target)
    site.http.post("/sensors/s/import", content=path.read_bytes()).raise_for_status()
    labels = site.get("/sensors/s/labels")["labels"]
    assert "<" in {label["qualifier"] for label in labels}
    assert site.counts()["samples"] == 0


def send(site, name, **query):
    content = (EXPORTS / name).read_bytes()
    return site.http.post("/sensors/s/import", content=content, params=query).json()


@pytest.mark.parametrize("options", [{}, {"period": "1h"}])
def test_results_without_dates_are_dated_at_their_batches_ends(site, options):
    site.put(inputs=["force", "speed"], target="hardness")
    assert "Import the samples first" in send(site, "batch_lab_no_dates.csv")["detail"]
    send(site, "batch_process.csv")
    assert send(site, "batch_lab_no_dates.csv", **options)["labels"] == 30
    assert send(site, "batch_lab_no_dates.csv", **options)["labels"] == 0
    first = site.get("/sensors/s/labels")["labels"][0]
    assert (first["time"], first["batch"], first["value"]) == ("2024-03-19T06:50:00Z", "1", 78.5)
    long = "Batch,Test,Result\n2,hardness,60\n2,mass,9\n99,hardness,61"
    report = site.http.post(
        "/sensors/s/import", content=long, params=options | {"replace": True}
    ).json()
    assert (report["labels"], report["skipped"]) == (1, 1)
    assert report["last_time"] == "2024-03-20T06:50:00Z"


def test_batch_ids_date_no_samples(site):
    site.put(inputs=["hardness"])
    assert send(site, "batch_lab_no_dates.csv")["field"] == "period"


def test_two_readings_at_one_time_are_not_stored_unasked(site):
    site.put(inputs=["x"], target="lab")
    content = "time,x,lab\n2024-01-01,1,5\n2024-01-01,2,6"
    assert site.http.post("/sensors/s/import", content=content).json()["field"] == "duplicates"
    report = site.http.post("/sensors/s/import?duplicates=first", content=content).json()
    assert report["labels"] == 2 and "Lines 2 and 3" in report["warnings"][0]
    assert [one["values"] for one in site.get("/sensors/s/samples")["samples"]] == [{"x": 1}]


def test_a_backtest_gives_each_file_the_options_that_fit_it():
    options = CaseOptions("Copper", labels=EXPORTS / "lims_qc_rows.csv")
    load = read_data(EXPORTS / "lims_process.csv", options, FileQuery(where="Acode=CU_T"))
    assert [result.value for result in load.results] == [0.31, 0.28, 0.35]
    with pytest.raises(InvalidError, match="no column 'Code'"):
        read_data(EXPORTS / "lims_process.csv", options, FileQuery(where="Code=CU_T"))


def test_a_backtest_dates_results_by_batch():
    options = CaseOptions("hardness", labels=EXPORTS / "batch_lab_no_dates.csv")
    load = read_data(EXPORTS / "batch_process.csv", options, FileQuery())
    assert to_iso(load.results[0].drawn).startswith("2024-03-19T06:50:00")


def test_the_outline_of_one_of_two_files_drops_the_others_options(site):
    content = (EXPORTS / "lims_process.csv").read_bytes()
    assert site.http.post("/files/outline?where=Acode=CU_T", content=content).status_code == 422
    outline = site.http.post("/files/outline?where=Acode=CU_T&role=history", content=content).json()
    assert outline["rows"] == 9 and outline["options"]["where"] is None
