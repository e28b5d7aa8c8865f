"""Columns of words as readings of category tags."""

import io

import polars as pl
import pytest

TIMES = [f"2024-03-{day:02} 06:00" for day in range(13, 19)]
GRADES = ["Summer", "Summer", "Summer", "Winter", "Winter", "Winter"]


def wide(**columns):
    rows = zip(TIMES, range(6), *columns.values(), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [("time", "TI1", *columns), *rows])


def test_words_are_no_column_unless_they_are_asked_for(read):
    assert read(wide(grade=GRADES)).columns == ("TI1",)
    assert read(wide(grade=GRADES), categories=["grade"])["grade"] == GRADES


def test_numbers_stay_beside_words_and_a_state_is_a_bad_reading(read):
    got = read(wide(grade=[1, 2, "3A", " 3a", "I/O Timeout", "'-X"]), search=True)
    assert got["grade"] == [1, 2, "3A", "3A", None, "-X"]
    assert got.table.bad_readings == {"grade": 1}


def test_blanks_hold_a_logged_change_but_are_gaps_in_a_full_column(read):
    logged, full = ["", "A", "", "", "B", ""], ["A", "A", "A", "", "B", "B"]
    got = read(wide(grade=logged, mode=full), search=True)
    assert got["grade"] == [None, "A", "A", "A", "B", "B"]
    assert got["mode"] == ["A", "A", "A", None, "B", "B"]


def test_workbooks_and_parquet_files_are_read_alike(read, workbook):
    mixed = [1, 1, "3A", "3A", 2, 2]
    book = workbook(data=[["time", "TI1", "grade"], *zip(TIMES, range(6), mixed, strict=True)])
    assert read(book, categories=["grade"])["grade"] == mixed
    grades, content = pl.Series(GRADES, dtype=pl.Categorical), io.BytesIO()
    pl.DataFrame({"time": TIMES, "TI1": range(6), "grade": grades}).write_parquet(content)
    assert read(content.getvalue(), search=True)["grade"] == GRADES


@pytest.mark.parametrize("apart", [False, True])
def test_a_long_file_holds_a_grade_until_the_next_and_gains_no_rows(read, apart):
    log = {"2024-01-20 00:00": "Summer,Good", "2024-03-15 09:00": "Winter,Good"}
    log["2024-03-17 09:00"] = "Spring,Bad"
    gap = "," * apart
    lines = [f"tag,time,value{',stringvalue' * apart},quality"]
    lines += [f"TI1,{time},{at}.5{gap},Good" for at, time in enumerate(TIMES)]
    lines += [f"Grade,{time},{gap}{cells}" for time, cells in log.items()]
    for asked in ({"search": True}, {"categories": ["grade"]}):
        got = read("\n".join(lines), **asked)
        assert (got.times, got["Grade"]) == (TIMES, [*GRADES[:5], None])


def test_a_log_beside_the_table_keeps_its_own_times(read):
    log = ["2024-03-01 00:00,Summer", "2024-03-15 09:00,Winter", *[","] * 4]
    lines = [f"{time},{at},{at * 2},{log[at]}" for at, time in enumerate(TIMES)]
    got = read("\n".join(["Time,TI1,TI2,Changed,Grade", *lines]), search=True)
    assert (got.times, got["Grade"]) == (TIMES, GRADES)


def test_rows_that_are_split_have_a_grade_each(read):
    lines = [
        f"{t},R{r},{r}.{at},{at}.5,{'AB'[r - 1]}" for at, t in enumerate(TIMES) for r in (1, 2)
    ]
    got = read("\n".join(["time,Reactor,TI1,TI2,grade", *lines]), search=True, split_by="Reactor")
    assert list(got.table.categories) == ["R1 grade", "R2 grade"]
    assert got["R2 grade"] == ["B"] * 6


def test_the_search_passes_over_what_is_no_state_of_the_plant(read):
    others = dict.fromkeys(["Comment", "Operator", "Lot", "Batch ID", "Sample ID"], GRADES)
    others |= {"ticket": list("abcdef"), "flag": ["Good"] * 3 + ["Suspect Bad"] * 3}
    others |= {"down": ["Shutdown"] * 6, "TI2": [1, 2, "Shutdown", 2, 1, 1]}
    others |= {"feed grade": [1.5, 1.25, "n.d.", 1.5, 1.5, 1.5]}
    assert list(read(wide(pump=GRADES, **others), search=True).table.categories) == ["pump"]
