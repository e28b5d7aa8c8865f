"""Lab files whose results have a start and an end, or a source."""

import pytest

from nowlab.files.table import UNCLEAR_TIME, FileError
from tests.files.conftest import moment

ROWS = """
2024-03-13 06:00,2024-03-13 14:00,1.5
2024-03-13 06:00,,2.5
2024-03-13 18:00,2024-03-13 18:00,3.5
2024-03-13 22:00,2024-03-14 06:00,4.5
"""
WINDOWS = [
    ("13 06:00", "13 14:00"),
    ("13 06:00", None),
    ("13 18:00", None),
    ("13 22:00", "14 06:00"),
]


def windows(got, beside_process=False):
    results = got.lab("rvp", beside_process).results
    return [(moment(one.drawn)[8:], one.end and moment(one.end)[8:]) for one in results]


@pytest.mark.parametrize(
    "titles",
    [
        "Start,End",
        "Start,End time",
        "Sampled from,Sampled to",
        "Time,Sample end",
        "Probenahme Beginn,Probenahme Ende",
        "Date de début,Date de fin",
        "Fecha inicio,Fecha fin",
        "Начало отбора,Конец отбора",
        "开始时间,结束时间",
    ],
)
def test_a_start_and_an_end_make_composites(read, titles):
    got = read(f"{titles},rvp{ROWS}")
    assert (sorted(windows(got), key=str), got.table.warnings) == (WINDOWS, ())


@pytest.mark.parametrize("title", ["Reported", "Received", "Analysis end", "Completed", "Valid to"])
def test_other_times_are_no_end_unless_the_option_says_so(read, title):
    text = f"Sampled,{title},rvp{ROWS}"
    assert not any(end for _, end in windows(read(text)))
    assert windows(read(text, end_column=title)) == WINDOWS


def test_the_end_can_be_turned_off_and_must_hold_times(read, refusal):
    assert not any(end for _, end in windows(read(f"Start,End,rvp{ROWS}", end_column="none")))
    assert refusal(f"Start,End,rvp{ROWS}", end_column="rvp").option == "end_column"


@pytest.mark.parametrize(("titles", "count"), [("_start,_stop,_time", 1), ("From,To,Time", 3)])
def test_the_range_of_a_report_makes_no_composite(read, titles, count):
    rows = [f"2024-03-13 00:00,2024-03-14 00:00,2024-03-13 0{at}:30,{at}.5" for at in range(count)]
    got = read("\n".join([f"{titles},rvp", *rows]))
    assert windows(got) == [(f"13 0{at}:30", None) for at in range(count)]


@pytest.mark.parametrize("start", ["Start", "Sampled"])
def test_a_window_may_be_written_as_spreadsheet_serials(read, start):
    got = read(f"{start},End,rvp\n45364.25,45364.5,1.5\n45364.75,,2.5")
    assert windows(got) == [("13 06:00", "13 12:00"), ("13 18:00", None)]


def test_a_start_after_the_sampling_is_the_analysis(read):
    got = read("Sampled,Start,End,rvp\n2024-03-13 06:00,2024-03-13 07:00,2024-03-13 08:00,1.5")
    assert windows(got) == [("13 06:00", None)]


@pytest.mark.parametrize(
    "text",
    [
        "Date,From,To,rvp\n2024-03-30,14:00,22:00,1.5\n2024-03-30,22:00,06:00,2.5",
        "Start,End,rvp\n2024-03-30 14:00,22:00,1.5\n2024-03-30 22:00,6:00 AM,2.5",
        "Start date,End date,Start time,End time,rvp\n"
        "2024-03-30,2024-03-30,14:00,22:00,1.5\n2024-03-30,2024-03-31,22:00,06:00,2.5",
    ],
)
def test_a_time_of_day_passes_midnight_and_a_change_of_the_clocks(read, text):
    got = read(text, timezone="Europe/Berlin")
    assert windows(got) == [("30 13:00", "30 21:00"), ("30 21:00", "31 04:00")]


def test_an_end_that_names_no_one_time_makes_no_spot_sample(read):
    got = read(
        "Date,From,To,rvp\n2024-03-13,06:00,06:00,1.5\n2024-03-14,06:00,later,2.5\n2024-03-15,06:00,07:00,2.5"
    )
    assert [one.end == UNCLEAR_TIME for one in got.lab("rvp").results] == [True, True, False]


def test_the_first_composite_may_come_late_in_the_file(read):
    spots = "".join(f"2024-03-13 06:{at // 60:02}:{at % 60:02},,1.5\n" for at in range(400))
    got = read(f"time,end,rvp\n{spots}2024-03-14 06:00,2024-03-14 14:00,2.5")
    assert windows(got)[-1] == ("14 06:00", "14 14:00")


def test_a_historians_intervals_are_not_composites(read):
    rows = [f"2024-03-13 0{at}:00,2024-03-13 0{at + 1}:00,{at},{at}.5" for at in range(3)]
    got = read("\n".join(["Start,End time,TI1,rvp", *rows]))
    assert windows(got, True) == [(f"13 0{at}:00", None) for at in (1, 2, 3)]


def sourced(read, *cells, **options):
    rows = [f"2024-03-13 0{at // 2}:00,{at}.5,{cell}" for at, cell in enumerate(cells)]
    got = read("\n".join(["time,rvp,Source", *rows]), ["rvp"], **options)
    return [one.source for one in got.lab("rvp").results]


def test_a_source_column_tells_analysers_from_the_lab(read):
    assert sourced(read, "Lab", "AI101", "", "ai101") == ["", "AI101", "", "AI101"]
    assert sourced(read, "Lab", "GC2", source_column="source") == ["", "GC2"]
    assert sourced(read, "x", result_source="AI7") == ["AI7"]


@pytest.mark.parametrize(
    "cells", [["Tank 4"], ["Central lab", "LIMS"], ["Slab 1"], ["Lab analyser"]]
)
def test_a_sample_point_or_the_lab_itself_is_no_analyser(read, cells):
    assert set(sourced(read, *cells)) == {""}


@pytest.mark.parametrize("cells", [["Lab", "Contractor"], ["Analyzer outlet"], ["AI101", "Tank 4"]])
def test_a_source_in_doubt_is_asked_about(read, cells):
    with pytest.raises(FileError, match="set result_source to lab") as caught:
        sourced(read, *cells)
    assert caught.value.option == "source_column"
    assert set(sourced(read, *cells, result_source="lab", split_by="none")) == {""}
