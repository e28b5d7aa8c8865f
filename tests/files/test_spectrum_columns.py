"""Which columns of a file are a spectrum."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.spectra.instruments import INSTRUMENTS, simulated
from nowlab.conversion.frames import as_polars
from nowlab.conversion.tag_names import numbered_channels
from nowlab.files.reader import read_table
from nowlab.files.spectra import named_as
from nowlab.files.table import FileError, ReadOptions
from tests.support.process import at
from tests.support.scans import CHANNELS, SCANS, scan_frame


def table_of(names, values):
    columns = {"time": list(map(at, range(len(values)))), **dict(zip(names, values.T, strict=True))}
    return read_table(pl.DataFrame(columns), ReadOptions())


@pytest.mark.parametrize("kind", INSTRUMENTS)
@pytest.mark.parametrize(
    ("title", "name"),
    [("{:.1f}", "spectrum"), ("Abs {:.0f} nm", "Abs"), ("{:.0f} cm-1", "spectrum")],
)
def test_ordered_numbered_and_correlated_columns_are_one(kind, title, name):
    names = [title.format(3000 - 7.5 * place) for place in range(50)]
    table = table_of(names, simulated(kind, 50, seed=9).values[:40])
    assert table.spectra == {name: tuple(names)}
    assert f"are one spectrum, {name!r}" in table.understood[-1]


@pytest.mark.parametrize("factors", [1, 5, 60])
def test_a_plants_numbered_tags_are_none(factors):
    random = np.random.default_rng(factors)
    values = random.normal(size=(40, factors)) @ random.uniform(size=(factors, 60))
    names = [f"TI{101 + place}" for place in range(60)]
    assert not table_of(names, values + random.uniform(20, 200, 60)).spectra


def test_a_controllers_array_of_trays_is_none_but_exported_scans_are_one():
    assert not table_of(numbered_channels("Tray", 30), SCANS[:40, :30]).spectra
    assert list(table_of(numbered_channels("nir", 64), SCANS[:40]).spectra) == ["nir"]


def test_a_file_may_have_thousands_of_channels(tmp_path):
    scans = np.array([np.interp(np.linspace(0, 63, 2651), range(64), one) for one in SCANS[:3]])
    frame = pd.DataFrame(scans, pd.Index(map(at, range(3)), name="time"), range(300, 2951))
    frame.to_csv(tmp_path / "raman.csv")
    assert len(read_table(tmp_path / "raman.csv", ReadOptions()).spectra["spectrum"]) == 2651


@pytest.mark.parametrize("form", ["polars", "pandas", "csv"])
def test_a_column_of_lists_is_one_and_a_list_of_another_length_is_left_out(form, tmp_path):
    scans = [SCANS[0].tolist(), SCANS[1, 1:].tolist(), None, *SCANS[3:6].tolist()]
    source = scan_frame(0, 6, listed=True).with_columns(nir=pl.Series(scans))
    if form == "pandas":
        source = as_polars(pd.DataFrame(source.to_dict(as_series=False)))
    if form == "csv":
        texts = pl.Series([one and json.dumps(one) for one in scans])
        source.with_columns(nir=texts).write_csv(source := tmp_path / "scans.csv")
    table = read_table(source, ReadOptions())
    assert table.spectra == {"nir": numbered_channels("nir", 64)}
    expected = np.where([[0], [1], [1], [0], [0], [0]], np.nan, SCANS[:6])
    assert np.array_equal(table.values[:, 1:65], expected, equal_nan=True)
    assert table.bad_readings == {"nir[0]": 1}
    assert named_as(table, {"nir": CHANNELS}).columns[1:65] == tuple(CHANNELS)
    with pytest.raises(FileError, match="have 64 channels, and 'nir' has 60"):
        named_as(table, {"nir": numbered_channels("nir", 60)})
