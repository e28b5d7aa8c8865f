"""Real exports, through the import route and back out of the historian."""

import numpy as np
import pytest

from nowlab.files.reader import read_table
from nowlab.messages.files import FileQuery
from nowlab_storage.db.database import sqlite_url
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
