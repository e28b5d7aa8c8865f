"""Invented values in the layouts of real exports. Each has one right reading."""

import pytest

from tests.support.exports import EXPORTS

SIX = "2024-03-18 06:00"


@pytest.mark.parametrize(
    "name, options, time, readings",
    [
        ("influx_two_units.csv", {}, SIX, {"R1 temperature": 70, "R2 temperature": 150}),
        ("grafana_series_rows.csv", {}, "2024-03-18 05:00", {"TI301": 80, "PI302": 3}),
        ("grafana_series_rows.csv", {}, "2024-03-18 05:30", {"moisture": 7.3}),
        ("grafana_scaled_units.csv", {}, SIX, {"JI801": 950, "FI802": 1200}),
        ("grafana_scaled_units.csv", {}, "2024-03-18 06:02", {"JI801": 1020, "FI802": 990}),
        ("phd_confidence.csv", {}, "2024-03-18 06:02", {"TI911.PV": None, "FI912.PV": 32}),
        ("phd_confidence.csv", {"good_quality": "100"}, "2024-03-18 06:02", {"TI911.PV": None}),
        ("sentinel.csv", {"missing_values": "-200"}, "2024-03-18 08:00", {"AI971": None}),
        ("date_hour_only.csv", {}, "2024-03-18 11:00", {"LI501": 2.3}),
        ("wonderware_quality.csv", {}, SIX, {"CI402": 310}),
        ("wonderware_quality.csv", {}, "2024-03-18 06:02", {"CI402": None, "TI401": 63}),
        ("wonderware_quality.csv", {"good_quality": "0"}, SIX, {"CI402": 310}),
        ("wonderware_quality.csv", {"good_quality": "192"}, SIX, {"CI402": 310}),
        ("yokogawa_minmax.txt", {}, SIX, {"TI931 Min": 80.1, "TI931 Max": 80.5}),
        ("sheet_per_day.xlsx", {"sheet": "*"}, "2024-03-19 06:00", {"AI991": 7.1}),
        ("nir_no_time.csv", {"period": 60}, "2000-01-01 00:00", {"1100": 0.41, "moisture": 7}),
        ("elapsed_hours.csv", {"period": 3600}, "2000-01-01 01:45", {"sugar": 43}),
        ("elapsed_hours.csv", {"period": 3600}, "2000-01-01 09:24", {"sugar": 12.4}),
        ("wide_staggered_na.txt", {}, f"{SIX}:10.200160", {"TI101": 70, "PI102": 3}),
        ("status_substituted_good.csv", {}, "2024-03-18 06:01", {"TI101": 70.1}),
        ("status_substituted_good.csv", {}, "2024-03-18 06:03", {"TI101": None, "PI102": 3.3}),
        ("percent_good.csv", {}, "2024-03-18 08:00", {"TI101": None, "PI102": 3.2}),
    ],
)
@pytest.mark.parametrize("known", [False, True])
def test_readings(read, name, options, time, readings, known):
    got = read(EXPORTS / name, list(readings) if known else [], **options)
    assert {tag: got[tag][got.times.index(time)] for tag in readings} == readings


def test_no_row_is_lost_or_gained(read):
    assert len(read(EXPORTS / "sheet_per_day.xlsx", sheet="*").times) == 12
    assert len(read(EXPORTS / "nir_no_time.csv", period=60).times) == 5
    assert len(read(EXPORTS / "wide_staggered_na.txt").times) == 6


def test_signs_in_a_column_of_their_own(read):
    results = read(EXPORTS / "result_letter.csv", ["TSS"]).results("TSS")
    assert [value for _, value in results] == ["12", "<5", "8.4", ">50", "9.1", "<5"]


def test_a_list_gives_its_channels(read):
    got = read(EXPORTS / "spectrum_in_list.parquet")
    assert [got[f"spectrum[{at}]"][0] for at in range(3)] == [0.41, 0.52, 0.63]


def test_flags_and_shares_of_good_readings_are_no_tags(read):
    got = read(EXPORTS / "piwebapi_one_tag.csv")
    assert got.table.units == {"value": "degC"} and got.columns == ("value",)
    assert got["value"] == [70, 70.1, None, 70.3, None, 70.5]
    assert read(EXPORTS / "percent_good.csv").columns == ("TI101", "PI102")


def test_a_day_and_a_time_of_that_day_are_one_moment(read):
    got = read(EXPORTS / "date_and_endtime.csv", ["fat"])
    assert got.results("fat")[0] == ("2024-03-18 06:15", "3.5")
    assert [result.end for result in got.lab("fat").results] == [None] * 6


def test_an_analysers_sampling_points_are_not_pooled(read, refusal):
    path = EXPORTS / "multiplexed_analyser.csv"
    got = read(path)
    assert [got.lab(f"{n} AI400").results[0].value for n in "123"] == [0.1, 2.404, 7.508]
    assert "'label'" in str(refusal(path, ["AI400"]))
    assert len(read(path, ["AI400"], roles="label=unused").lab("AI400").results) == 24


def test_stacked_tables_are_named(refusal):
    assert "Line 27 starts a second table" in str(refusal(EXPORTS / "bioreactor_sections.csv"))


@pytest.mark.parametrize(
    "name",
    ["percent_good.csv", "piwebapi_one_tag.csv", "result_letter.csv", "multiplexed_analyser.csv"],
)
def test_the_reported_roles_read_the_file_in_the_same_way(read, name):
    first = read(EXPORTS / name)
    again = read(EXPORTS / name, roles=";".join(map("=".join, first.table.roles.items())))
    assert (again.table.roles, again.times) == (first.table.roles, first.times)
    assert [again[tag] for tag in again.columns] == [first[tag] for tag in first.columns]


def test_units(read):
    assert read(EXPORTS / "wonderware_quality.csv").table.units == {"TI401": "°C", "CI402": "µS/cm"}
    assert read(EXPORTS / "grafana_scaled_units.csv").table.units == {"JI801": "kW"}
    assert read(EXPORTS / "yokogawa_minmax.txt").table.units["PI932 Max"] == "kPa"


def test_blanks_and_spikes_are_no_results(read, refusal):
    error = refusal(EXPORTS / "lims_qc_rows.csv", ["Copper"])
    assert error.option == "where" and "Acode=CU_T" in str(error)
    results = read(EXPORTS / "lims_qc_rows.csv", ["Copper"], where="Acode=CU_T").results("Copper")
    assert [value for _, value in results] == ["0.31", "0.28", "0.35"]
    assert results[0][0] == "2024-03-18 08:00"


def test_a_code_for_no_value_is_pointed_out(read):
    (warning,) = read(EXPORTS / "sentinel.csv").table.warnings
    assert "missing_values to -200" in warning
    got = read(EXPORTS / "sentinel.csv", missing_values="-200")
    assert [value for _, value in got.results("lab", True)] == ["2", "2.2", "2.4", "2.5"]
    assert not got.table.warnings


@pytest.mark.parametrize("options", [{}, {"time_column": "time"}, {"expected": ["GLC"]}])
def test_columns_without_names(refusal, options):
    assert "have no names" in str(refusal(EXPORTS / "analyser_no_header.txt", **options))
