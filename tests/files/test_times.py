import pytest

from nowlab.files.reader import read_table
from nowlab.files.table import ReadOptions


def table(*times, name="time"):
    return "\n".join([f"{name};x", *(f"{time};{at}" for at, time in enumerate(times))])


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25T14:30:00Z",
        "2024-03-25 16:30:00+02:00",
        "2024-03-25T09:00:00.000-0530",
        "2024/3/25 14:30",
        "25/03/2024 14:30",
        "3/25/2024 2:30:00 PM",
        "25.03.24 14:30:00,000",
        "25.03.2024 14.30.00",
        "25-Mar-24 14:30:00",
        "25-MAR-24 02.30.00 PM",
        "25. März 2024 14:30 Uhr",
        "25 марта 2024 14:30",
        "March 25th, 2024 2:30 p.m.",
        "Mon Mar 25 14:30:00 UTC 2024",
        "2024年3月25日 下午2:30",
        "20240325143000",
        "20240325T143000Z",
        "45376,604167",
        "1711377000",
        "1711377000000",
        "1711377000000000000",
    ],
)
def test_spellings(read, cell):
    assert read(table(cell)).times == ["2024-03-25 14:30"]


def test_midnight_noon_and_fractions(read):
    cells = ["1/13/2024", "1/13/2024 12:05 AM", "1/13/2024 12:00:01.25 PM", "1/13/2024 24:00"]
    times = ["13 00:00", "13 00:05", "13 12:00:01.250000", "14 00:00"]
    assert read(table(*cells)).times == [f"2024-01-{time}" for time in times]


@pytest.mark.parametrize(
    "header, row",
    [
        ("Date;Time", "25.03.2024;14:30"),
        ("Uhrzeit;Datum", "14:30:00;2024-03-25 00:00:00"),
        ("Date;Time", "2024-03-25;1430"),
        ("Data;Ora", "25/03/2024;14.30"),
        ("Date;Time", "45376;0.6041666667"),
        ("Date;Hour", "20240325;14.5"),
        ("Year;Month;Day;Hour;Minute", "2024;3;25;14;30"),
    ],
)
def test_a_time_in_several_columns(read, header, row):
    got = read(f"{header};x\n{row};1.5")
    assert (got.times, got.columns) == (["2024-03-25 14:30"], ("x",))


def test_a_date_given_once_a_day(read):
    got = read("Date,Time,x\n2024-03-25,06:00,1\n,14:00,2\n,22:00,3\n2024-03-26,06:00,4")
    assert got.times[2:] == ["2024-03-25 22:00", "2024-03-26 06:00"]


def test_day_or_month_first_is_asked_about(read, refusal):
    text = table("03/03/2024", "03/04/2024")
    error = refusal(text)
    assert error.option == "date_order" and "Line 3: the date '03/04/2024'" in str(error)
    assert read(text, date_order="dmy").times[1] == "2024-04-03 00:00"
    assert read(text, date_order="mdy").times[1] == "2024-03-04 00:00"


@pytest.mark.parametrize(
    "cells, first",
    [
        (["03/04/2024", "13/04/2024"], "2024-04-03"),
        (["24/01/30", "24/01/31"], "2024-01-30"),
        (["30/01/24", "31/01/24"], "2024-01-30"),
        (["03.04.2024"], "2024-04-03"),
    ],
)
def test_the_column_can_settle_the_order(read, cells, first):
    assert read(table(*cells)).times[0] == f"{first} 00:00"


def test_an_order_that_does_not_fit_is_refused(refusal):
    assert refusal(table("13/04/2024"), date_order="mdy").option == "date_order"
    assert "one order" in str(refusal(table("13/04/2024", "04/14/2024")))


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    "local, utc",
    [
        (["00:00", "01:00", "01:00", "02:00"], ["04:00", "05:00", "06:00", "07:00"]),
        (
            ["01:00", "01:30", "01:00", "01:30", "02:00"],
            ["05:00", "05:30", "06:00", "06:30", "07:00"],
        ),
    ],
)
def test_a_repeated_hour_is_told_apart_by_order(read, local, utc, newest_first):
    rows = [f"2022-11-06 {time},{at}" for at, time in enumerate(local)]
    text = "\n".join(["time,x", *(rows[::-1] if newest_first else rows)])
    got = read(text, timezone="America/New_York")
    assert got.times == [f"2022-11-06 {time}" for time in utc]
    assert got["x"] == list(range(len(local)))


def test_each_tag_of_a_long_file_passes_the_repeated_hour_itself(read):
    hours = list(enumerate([1, 2, 2, 3]))
    rows = [f"{tag},2024-10-27 0{hour}:00,{at}" for tag in "ab" for at, hour in hours]
    got = read("\n".join(["tag,time,value", *rows]), timezone="Europe/Berlin")
    assert got["a"] == got["b"] == [0, 1, 2, 3]


def test_a_time_that_never_was_is_named(refusal):
    error = refusal(table("2024-03-31 01:30", "2024-03-31 02:30"), timezone="Europe/Berlin")
    assert error.option == "timezone" and "Line 3: 2024-03-31 02:30:00" in str(error)


@pytest.mark.parametrize(
    "name, cell",
    [("time", "2024-01-01T12:00Z"), ("time", "1704110400"), ("Time (UTC)", "2024-01-01 12:00")],
)
def test_the_files_own_zone_wins(read, name, cell):
    assert read(table(cell, name=name), timezone="Asia/Tokyo").times == ["2024-01-01 12:00"]


def test_zones_that_are_unclear_or_unknown(read, refusal):
    text = table("2024-01-01 06:00 CST")
    assert refusal(text).option == refusal(text, timezone="Mars/Olympus").option == "timezone"
    assert read(text, timezone="America/Chicago").times == ["2024-01-01 12:00"]


def test_rows_without_a_time_are_counted(read):
    got = read(table("soon", "2024-01-01", "2024-02-30", "2024-01-02 25:00", "2024-01-03", "Total"))
    assert got["x"] == [1, 4] and got.table.skipped == {"no readable time": 4}


def test_a_period_stands_in_for_times(read, refusal):
    text = "Time,a,b\n0,1,5\n30,2,6\nTotal,3,11"
    assert refusal(text).option == refusal(text, period=0).option == "period"
    got = read(text, period=60, first_time="2024-07-01T02:00", timezone="Europe/Berlin")
    assert (got.times, got.columns) == (["2024-07-01 00:00", "2024-07-01 00:01"], ("a", "b"))


def test_the_time_column_can_be_named(read, refusal):
    text = "start,end,x\n2024-01-01,2024-01-02,1"
    assert read(text, time_column=" END").times == ["2024-01-02 00:00"]
    assert refusal(text, time_column="x").option == "time_column"
    assert refusal(text, time_column="stop").option == "time_column"


@pytest.mark.parametrize(
    "cell", ["25/03/2024 14", "2024-03-25T14Z", "3/25/2024 2 PM", "2024032514", "25.03.2024 1400"]
)
def test_an_hour_without_a_colon(read, cell):
    assert read(table(cell)).times == ["2024-03-25 14:00"]


@pytest.mark.parametrize(
    ("day", "minutes", "drift", "asked"),
    [
        ("2024-10-27", 10, 0, True),
        ("2024-10-27", 60, 0, True),
        ("2024-10-27", 10, 1, True),  # no two rows have one time
        ("2024-10-20", 10, 0, False),
    ],
)
def test_an_autumn_hour_that_comes_twice_raises_the_question_of_the_zone(
    tmp_path, day, minutes, drift, asked
):
    clock = [*range(0, 180, minutes), *range(120 + drift, 300, minutes)]
    rows = [f"{day} {at // 60:02}:{at % 60:02},{row * 1.5}" for row, at in enumerate(clock)]
    (path := tmp_path / "autumn.csv").write_text("\n".join(["time,flow", *rows]))
    table = read_table(path, ReadOptions())
    assert (table.zone_question in table.warnings) == asked
    options = [error.option for error in table.not_samples.values()]
    assert options == ([] if drift else ["timezone" if asked else "duplicates"])
    if asked:
        assert not read_table(path, ReadOptions(timezone="Europe/Rome")).warnings
