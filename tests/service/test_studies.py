"""A backtest's verdict, shortlist and lab rates, from files."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.findings import findings_of
from nowlab.backtest.report import render_report
from nowlab.backtest.run import run_backtest
from nowlab.backtest.shortlist import select_inputs
from nowlab.errors import InvalidError
from nowlab.files.table import ReadOptions
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.studies import Studies
from tests.support.graded import SPEC, GradedPlant, csv
from tests.support.process import TAGS, Process, at

ROWS, LINEAR = 450, {"method": "linear"}
OPTIONS = CaseOptions("quality", lab_delay=timedelta(minutes=5))
LATE = replace(OPTIONS, start=datetime.fromisoformat(at(280)))


def case_of(folder, lab=None, options=OPTIONS, **studies):
    process = Process(ROWS)
    lab = process.lab if lab is None else lab
    columns = {"time": list(map(at, range(ROWS))), **dict(zip(TAGS, process.values.T, strict=True))}
    columns |= {"<b>twin": columns["TI101"], "idle": Process(ROWS, 1).values[:, 0]}
    columns["quality"] = [value if row % 10 == 0 else "" for row, value in enumerate(lab)]
    (folder / "history.csv").write_text(csv(columns))
    options = replace(options, studies=Studies(**studies))
    return read_case(folder / "history.csv", options, ReadOptions())


def test_a_shortlist_is_the_sensor_that_goes_live(tmp_path):
    hidden = ExclusionRequest(start=at(10), end=at(20), tag="idle")
    case = case_of(tmp_path, options=replace(OPTIONS, exclusions=[hidden]), select=2)
    findings = findings_of(run_backtest(case, LINEAR))
    summary = findings.summary
    assert summary.inputs == findings.settings.inputs == ["TI101", "FI102"]
    assert summary.worth_going_live == "yes" and summary.verdict.startswith("Worth going live. ")
    first = summary.shortlist.entries[0]
    assert (first.input, first.picked, first.stand_ins) == ("TI101", 1, ["<b>twin"])
    report = render_report(findings, "history.csv")
    assert "Shortlist: 2 of 5 inputs" in report and "<td>&lt;b&gt;twin</td>" in report


@pytest.mark.slow
def test_later_results_change_the_list_but_no_earlier_estimate(tmp_path):
    lab = Process(ROWS).lab
    first = run_backtest(case_of(tmp_path, lab, select=1), LINEAR)
    lab[200:] = lab[200:].mean() + 3 * (Process(ROWS, 1).values[200:, 0] - 150)
    second = run_backtest(case_of(tmp_path, lab, select=1), LINEAR)
    assert (first.scores.summary.inputs, second.scores.summary.inputs) == (["TI101"], ["idle"])
    np.testing.assert_array_equal(first.trace.times, second.trace.times)
    early = first.trace.times <= first.case.times[200]
    assert early.sum() > 50
    np.testing.assert_array_equal(first.trace.values[early], second.trace.values[early])


def test_the_engineer_forces_forbids_and_declares(tmp_path):
    case = case_of(tmp_path, force=["IDLE"], forbid=["ti101"], select=3)
    settings = case.settings({"inputs": {"PI103": {"handle": True}}})
    kept = select_inputs(case, settings, 3).rounds[-1].settings
    assert [tag.name for tag in kept.input_tags] == ["PI103", "<b>twin", "idle"]
    assert kept.input_tag("PI103").handle
    with pytest.raises(InvalidError, match=r"too short.*PI103, idle"):
        select_inputs(case, settings, 1)
    with pytest.raises(InvalidError, match="To force 'TI11', it must be an input"):
        select_inputs(case_of(tmp_path, force=["TI11"], select=3), settings, 3)


def test_a_flow_that_the_settings_name_stays_and_one_that_they_add_is_no_choice(tmp_path):
    case = case_of(tmp_path, select=2)
    settings = case.settings({"tank": {"inflow": "FI102", "volume": "PI103 / 2"}})
    kept = select_inputs(case, settings, 2).rounds[-1].settings
    assert [tag.name for tag in kept.input_tags] == ["TI101", "FI102"]


def test_a_category_and_a_formula_are_whole_inputs_and_a_spec_keeps_its_grade(tmp_path):
    plant = GradedPlant()
    (tmp_path / "history.csv").write_text(plant.history())
    (tmp_path / "lab.csv").write_text(plant.lab_file())
    changes = {"inputs": {"ratio": {"formula": "reflux / feed"}}, "target": {"spec": SPEC}}
    names = ["top", "reflux", "feed", "grade"]
    options = CaseOptions("rvp", names, tmp_path / "lab.csv", settings=changes)
    case = read_case(tmp_path / "history.csv", options, ReadOptions())
    three, one = (select_inputs(case, case.settings({}), n).rounds[-1].settings for n in (3, 1))
    assert [tag.name for tag in three.input_tags] == ["top", "grade", "ratio"]
    assert one.input_tags[0].name != "grade" and one.grade_tag == "grade"


@pytest.mark.slow
def test_a_lab_rate_is_the_error_with_those_results_taken_out_of_the_file(tmp_path):
    case = case_of(tmp_path, lab_rates=True)
    summary = run_backtest(case, LINEAR).scores.summary
    assert [one.share for one in summary.lab_rates] == [1, 1 / 2, 1 / 4, 1 / 8]
    assert summary.lab_rates[0].rmse == summary.rmse
    results = case.load.results  # the first 14 are history
    fewer = replace(case.load, results=[*results[:14], *results[17::4]])
    expected = run_backtest(replace(case, load=fewer, options=OPTIONS), LINEAR).scores.summary
    assert summary.lab_rates[2].rmse == expected.rmse != summary.rmse
    assert summary.lab_rates[2].cost == pytest.approx(expected.rmse / summary.rmse - 1)
    assert expected.scored == summary.scored


def test_noise_is_not_praised_for_beating_the_last_lab_value(tmp_path):
    noise = 20 + np.random.default_rng(0).normal(size=ROWS)
    summary = run_backtest(case_of(tmp_path, noise, LATE), LINEAR).scores.summary
    assert summary.rmse < 0.9 * summary.baselines["last lab value"].rmse
    assert summary.worth_going_live != "yes" and "Worth going live" not in summary.verdict
    assert summary.margin.rival_rmse == min(
        summary.baselines[name].rmse for name in ("lab mean", "filtered lab")
    )
    assert repr(summary).startswith(summary.verdict) and "baselines=" not in repr(summary)


def test_the_verdict_dates_a_result_that_decides_it(tmp_path):
    lab = Process(ROWS).lab
    lab[300] *= 10
    summary = run_backtest(case_of(tmp_path, lab, LATE), LINEAR).scores.summary
    assert summary.verdict.startswith("Too early to tell. ")
    assert "One result decides it: without that of 2024-01-01 05:00" in summary.verdict


@pytest.mark.parametrize("extra", [{}, {"density": 1}])
def test_a_lab_file_needs_no_target_and_inputs_may_all_be_calculated(tmp_path, extra):
    case_of(tmp_path)
    rows, lab = range(0, ROWS, 10), Process(ROWS).lab
    columns = {"time": list(map(at, rows)), "rvp": lab[rows]} | dict.fromkeys(extra, lab[rows] / 9)
    (tmp_path / "lab.csv").write_text(csv(columns))
    inputs = [{"name": "ratio", "formula": "TI101 / FI102"}]
    options = replace(LATE, target="", labels=tmp_path / "lab.csv", settings={"inputs": inputs})
    if extra:
        with pytest.raises(InvalidError, match="has numbers in: rvp, density"):
            read_case(tmp_path / "history.csv", options, ReadOptions())
        return
    done = run_backtest(read_case(tmp_path / "history.csv", options, ReadOptions()), LINEAR)
    assert (done.sensor.target_key, done.scores.summary.inputs) == ("rvp", ["ratio"])
