import gzip
import io
import zipfile
from datetime import UTC, date, datetime, time

import polars as pl
import pytest

from nowlab.files.formats import limits

NOON = datetime.fromisoformat("2024-01-02 12:00")


def parquet(frame):
    content = io.BytesIO()
    frame.write_parquet(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "encoding, name",
    [
        ("utf-8-sig", "Température °C"),
        ("utf-16", "Température °C"),
        ("utf-16-le", "Temperature"),
        ("cp1252", "Température °C"),
        ("cp1251", "Температура верха колонны"),
        ("cp932", "反応器の温度"),
    ],
)
def test_encodings(read, encoding, name):
    text = f"time\t{name}\r\n" + "".join(f"2024-01-{day:02}\t1,5\r\n" for day in range(1, 29))
    assert read(text.encode(encoding))[name.upper()] == [1.5] * 28


def test_the_encoding_can_be_named(read, refusal):
    content = "time;Ciśnienie\n2024-01-01;1".encode("cp1250")
    assert read(content, encoding="cp1250").columns == ("Ciśnienie",)
    assert refusal(content, encoding="base64").option == "encoding"


def test_loose_quotes_and_line_breaks_in_cells(read):
    got = read('time, 2" line, note\r2024-01-01, "1,5", "a\rb"\r2024-01-02, 2, 3" pipe\rlate, 3,')
    assert got['2" line'] == [1.5, 2]
    assert "The first row with no readable time is line 5." in got.table.understood


def test_an_open_quote_swallows_no_rows(refusal):
    assert "Line 2" in str(refusal('time,x,note\n2024-01-01,1,"oops\n2024-01-02,2,\n'))


def test_workbook_cells_keep_their_values(read, workbook):
    rows = [["time", "x", "y"], [NOON, 1.234, 1.5e-12], [NOON, "1.234", "< 0,5"], [NOON, "2,5", 7]]
    got = read(workbook(Data=rows))
    assert got["x"] == [1.234, 1234, 2.5] and got["y"] == [1.5e-12, None, 7]
    assert got.times[0] == "2024-01-02 12:00"


def test_workbook_date_and_time_cells(read, workbook):
    rows = [[], ["", "Date", "Time", "x"], ["", date(2024, 1, 2), time(6, 30), 1]]
    assert read(workbook(Data=rows)).times == ["2024-01-02 06:30"]


def test_the_sheet_is_found_or_asked_about(read, refusal, workbook):
    cover, one = [["Monthly report"]], [["time", "x"], [NOON, 1]]
    assert read(workbook(Cover=cover, Empty=[], One=one))["x"] == [1]
    both = workbook(One=one, Two=[["time", "y"], [NOON, 2]])
    assert refusal(both).option == refusal(both, sheet="Three").option == "sheet"
    assert read(both, sheet="two")["y"] == read(both, ["y"])["y"] == [2]


def test_parquet_types(read):
    frame = pl.DataFrame(
        {
            "time": pl.Series([NOON.replace(tzinfo=UTC)] * 2).dt.convert_time_zone("Asia/Tokyo"),
            "a": [1.234, float("inf")],
            "b": pl.Series([0.1, None], dtype=pl.Float32),
            "c": ["2,5", "Shutdown"],
            "d": [True, False],
            "e": [[1], [2]],
        }
    )
    got = read(parquet(frame), timezone="Europe/Berlin")
    assert got.times[0] == "2024-01-02 12:00"
    assert [got[name] for name in got.columns] == [[1.234, None], [0.1, None], [2.5, None], [1, 0]]


def test_parquet_that_aborts_polars_is_refused(refusal):
    content = bytearray(parquet(pl.DataFrame({"x": [1.5] * 5, "n": ["a"] * 5})))
    content[12] = 1  # in the first page's header
    assert "damaged" in str(refusal(bytes(content)))


def test_what_is_not_a_table_is_named(refusal, workbook, tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as content:
        content.writestr("data.csv", "time,x")
    assert "archive" in str(refusal(archive.getvalue()))
    assert "gzip" in str(refusal(gzip.compress(b"time,x")))
    assert "damaged" in str(refusal(workbook(Data=[["x"]])[:-30]))
    assert "empty" in str(refusal(b""))
    assert "one column" in str(refusal("time  x\n2024-01-01  1\n"))
    assert "no rows" in str(refusal("time,x\n"))
    assert "cannot be read" in str(refusal(tmp_path / "missing.csv"))


def test_small_files_that_would_fill_memory_are_refused(refusal, workbook):
    assert "columns" in str(refusal("," * 15_000))
    assert "one line" in str(refusal("x" * 3_000_000))
    assert "workbook cells" in str(refusal(workbook(Data={"A1": 1, "XFD1048576": 1})))
    assert "cells" in str(refusal("x," * 1500 + "\n" + "1\n" * 100_000, period=60))


@pytest.mark.parametrize(
    "limit", ["WORKBOOK_BYTES", "CELLS", "PARQUET_TEXT_BYTES", "PIVOTED_CELLS"]
)
def test_other_limits(refusal, workbook, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 50_000 if limit == "WORKBOOK_BYTES" else 8)
    content = {
        "WORKBOOK_BYTES": workbook(Data=[["x" * 9000]] * 9),  # stored once, copied nine times
        "CELLS": parquet(pl.DataFrame({"x": range(9)})),
        "PARQUET_TEXT_BYTES": parquet(pl.DataFrame({"x": ["abc"] * 3})),
        "PIVOTED_CELLS": "tag,time,value\na,2024-01-01,1\nb,2024-02-01,1\nc,2024-03-01,1",
    }
    assert "more than" in str(refusal(content[limit]))


@pytest.mark.parametrize(
    "header, cells",
    [
        (["Date", "Time"], [date(2024, 3, 18), time(6, 30)]),
        (["Date", "Time"], [43907, time(6, 30)]),
        (["Date", "Time"], [43907, 6.5 / 24]),
        (["Time"], [43907 + 6.5 / 24]),
        (["Time"], [datetime.fromisoformat("2024-03-18 06:30")]),
    ],
)
def test_the_1904_date_system(read, workbook, header, cells):
    got = read(workbook(date_1904=True, Data=[[*header, "x"], [*cells, 43907]]))
    assert (got.times, got["x"]) == (["2024-03-18 06:30"], [43907])


def test_all_sheets_are_joined_by_their_names(read, refusal, workbook):
    one = [["time", "x", "y"], [NOON, 1, 2]]
    two = [["Exported", NOON], [], ["Y", "time", "x"], [4, NOON.replace(day=3), 3]]
    got = read(workbook(Cover=[["Report"]], One=one, Two=two), sheet="*")
    assert got.table.values.tolist() == [[1, 2], [3, 4]] and "Cover" in got.table.understood[0]
    for other in ([["time", "x", "z"], [NOON, 1, 2]], [one[0], [45_000, 1, 2]]):
        assert "differ in" in str(refusal(workbook(One=one, Two=other), sheet="*"))
    twice = workbook(One=one, Two=[["time", "x", "y"], [NOON, 1, 5]])
    assert list(read(twice, sheet="*").table.not_samples) == ["y"]


def test_odd_names_in_utf_8_are_not_taken_for_a_code_page(read):
    name = "Neë Gädä-Leçgônö"
    rows = [f'"{name}";"2024-03-18T06:{minute:02}:00+01:00";80.00' for minute in range(60)]
    assert read("\n".join(['"Series";"Time";"Value"', *rows])).columns == (name,)
