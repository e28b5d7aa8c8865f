"""Columns that bear on the values in ways that their titles do not tell."""

from datetime import timedelta

import polars as pl
import pytest


def file(titles, row, count=8):
    """Rows are an hour apart. `row` gives the cells after the time."""
    rows = (f"2024-03-{18 + n // 24} {n % 24:02}:00,{row(n)}" for n in range(count))
    return "\n".join([f"Time,{titles}", *rows])


@pytest.mark.parametrize(
    "titles, roles",
    [
        ("YYYY,MM,DD,HH,mm", None),
        ("Jahr,Monat,Tag,Stunde,Minute", None),
        ("p,q,r,s,u", "p=year;q=month;r=day;s=hour;u=minute"),
    ],
)
def test_a_time_in_parts(read, titles, roles):
    got = read(f"{titles},x\n2024,3,18,6,50,1.5\n2024,3,18,7,50,2.5", roles=roles)
    assert got.times == ["2024-03-18 06:50", "2024-03-18 07:50"] and got.columns == ("x",)


def test_the_hour_of_an_unknown_date_is_no_elapsed_time(read, refusal):
    assert "in parts" in str(refusal("Year,DOY,Hour,x\n2024,78,6,1.5\n2024,78,7,2.5"))
    assert read("Hour,x,y\n6,1.5,3\n7,2.5,4").times[1] == "2000-01-01 07:00"


@pytest.mark.parametrize(
    "usual, rare, warned",
    [
        ("Sulfur", "Sulfur.", True),
        ("TSS", "tss.", True),
        ("TSS", "\uff34\uff33\uff33", True),  # in full-width letters
        ("TI1", "TI2", False),
    ],
)
def test_a_slip_in_a_tags_name(read, usual, rare, warned):
    got = read(file("Analyte,Result", lambda n: f"{rare if n == 3 else usual},{n}.5"))
    assert any(repr(rare) in one for one in got.table.warnings) == warned


def test_a_labs_words_for_limits(read, refusal):
    flags = ["", "U", "", "U", "", "GT", "J", ""]
    text = file("Pb,Flag", lambda n: f"{[7, 1, 7.1, 1, 7.2, 90, 7.1, 7][n]},{flags[n]}")
    assert "Flag=qualifier" in str(refusal(text, ["Pb"]))
    got = read(text, roles="Flag=qualifier")
    assert [one.qualifier for one in got.lab("Pb").results] == ["", "<", "", "<", "", ">", "", ""]
    assert got.table.warnings == ("In 'Flag', these are not known to be limits: J.",)


def test_signs_between_two_values_are_asked_about(read, refusal):
    text = file("a,Op,b", lambda n: f"{n}.5,{'<' * (n == 1)},{n}.1")
    assert refusal(text).option == "roles"
    assert list(read(text, roles="Op=qualifier of b").table.censored) == ["b"]


def test_a_share_of_good_readings_finds_its_mean(read):
    got = read(file("a avg,a % good,b avg,b % good", lambda n: f"{n}.5,{4 + 95 * n},3.5,100", 2))
    assert (got["a avg"], got["b avg"]) == ([None, 1.5], [3.5, 3.5]) and len(got.columns) == 2


@pytest.mark.parametrize(
    "title, usual, odd", [("Cover", 1, 0.04), ("Mode", "Sample", "Zero"), ("Held", False, True)]
)
def test_odd_rows_beside_several_tags_are_pointed_out(read, title, usual, odd):
    def row(n):
        return f"{n % 3}.5," + (f"0.1,{odd}" if n % 12 == 7 else f"80.{n % 7},{usual}")

    text = file(f"FI1,NOx,{title}", row, 40)
    (warning,) = read(text, ["NOx"]).table.warnings
    assert f"'NOx' jumps with {title!r}" in warning
    got = read(text, ["NOx"], roles=f"{title}=quality of NOx", good_quality=str(usual))
    assert got["NOx"][7] is None and got["FI1"][7] == 1.5 and not got.table.warnings


def test_a_plants_units_are_no_units_of_measure(read):
    got = read(file("Tag,Unit,Value", lambda n: f"x,U{n % 2},{70 + 80 * (n % 2) + n / 10}"))
    assert got.columns == ("U0 x", "U1 x") and not got.table.units


def test_a_unit_typed_in_another_way_is_the_same(read):
    got = read(file("x,UOM", lambda n: f"{n}.5,{['degC.', '°C', '℃'][n]}", 3))
    assert got["x"] == [0.5, 1.5, 2.5]


def test_a_flag_names_no_tags(read):
    assert read(file("Value,Checked", lambda n: f"{n}.5,{n == 4}"))["Value"][4] == 4.5


def test_a_finer_time_that_is_not_used_is_pointed_out(read):
    text = "date,fat,meas_time\n2024-03-18,3.5,2024-03-18 06:15\n2024-03-19,3.6,2024-03-19 07:15"
    assert "'meas_time'" in read(text).table.warnings[0]
    got = read(text, roles="meas_time=time")
    assert got.times == ["2024-03-18 06:15", "2024-03-19 07:15"] and not got.table.warnings


def test_a_frames_unreadable_columns_are_pointed_out(read):
    frame = pl.DataFrame({"x": [1.5, 2.5], "s": [{"a": 1}] * 2, "age": [timedelta(1)] * 2})
    assert "Not used: 's', 'age'" in read(frame, period=60).table.warnings[0]


@pytest.mark.parametrize("roles", ["x", "x=colour", "y=unused", "x=quality of y", "x=time"])
def test_a_role_that_fits_nothing_is_refused(refusal, roles):
    assert refusal(file("x,z", lambda n: f"{n}.5,1"), roles=roles).option == "roles"


@pytest.mark.parametrize(
    "title, cell, warned",
    [
        ("Zq", lambda n: 24001 + n // 8, True),
        ("Zq", lambda n: [7012, 7009, 7031][n // 8], True),
        ("Zq", lambda n: 880100 - 3 * n, True),
        ("Lot", lambda n: 7012 + n % 3, True),
        ("TI1_err", lambda n: int(n % 11 == 5), True),
        ("Pump", lambda n: int(n % 11 == 5), False),
        ("Speed", lambda n: 1400 + 7 * n % 29, False),
        ("Level", lambda n: 40.5 + n, False),
        ("Grade", lambda n: n // 8, False),
    ],
)
def test_numbers_that_may_be_no_measurement_are_pointed_out(read, title, cell, warned):
    text = file(f"TI1,{title},PI2", lambda n: f"70.{n % 7},{cell(n)},3.{n % 5}", 24)
    got = read(text)
    assert title in got.columns
    assert [f"no measurements: {title!r}." in one for one in got.table.warnings] == [True] * warned
    assert read(text, [title]).table.warnings == ()
    assert read(text, roles=f"{title}=value").table.warnings == ()


def test_a_flag_beside_the_only_tag_is_pointed_out(read):
    text = file("val,isSuspect", lambda n: f"70.{n % 7},{n % 11 == 5}", 24)
    (warning,) = read(text).table.warnings
    assert "no measurements: 'isSuspect'." in warning
    assert read(text, good_quality="isSuspect=False")["val"].count(None) == 2


def test_two_columns_of_numbers_beside_tag_names_are_pointed_out(read):
    rows = (f"2024-03-18 0{n}:00,TI{at},{at}.{n},99.{n}" for n in range(8) for at in (1, 2))
    text = "\n".join(["Zeit,Tag,Mittel,Anteil", *rows])
    assert "no measurements: 'Mittel', 'Anteil'." in read(text).table.warnings[-1]
    assert read(text, roles="Mittel=value;Anteil=unused").columns == ("TI1", "TI2")


def test_blocks_under_one_header_are_not_pooled_in_silence(read):
    block = "Tag: {}\nTime,Value\n" + "2024-03-18 0{}:00,1.5\n" * 3
    got = read(block.format("TI1", 1, 3, 5) + block.format("PI2", 2, 4, 6))
    assert any("The header comes again" in one for one in got.table.warnings)
