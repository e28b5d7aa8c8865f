"""A backtest says which gains its history leaves open."""

from datetime import timedelta
from html import escape

import pytest

from benchmarks.control.splitter import DAY, Splitter
from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.control_verdict import with_gains
from nowlab.backtest.findings import findings_of
from nowlab.backtest.report import render_report
from nowlab.backtest.run import run_backtest
from nowlab.files.table import ReadOptions
from nowlab_storage.clock import from_seconds, to_datetime
from tests.support.control import splitter_csv
from tests.support.process import Process


def backtest_of(plant, folder):
    (folder / "history.csv").write_text(splitter_csv(plant))
    start = to_datetime(from_seconds(plant.times[-DAY // 2]))
    options = CaseOptions("quality", lab_delay=timedelta(hours=3), start=start)
    return run_backtest(
        read_case(folder / "history.csv", options, ReadOptions()), {"method": "linear"}
    )


@pytest.fixture(scope="module")
def controlled(tmp_path_factory):
    return backtest_of(Splitter.controlled("linear", 0, 30), tmp_path_factory.mktemp("controlled"))


def test_history_under_control_is_not_just_praised(controlled):
    findings = findings_of(controlled)
    summary, handle = findings.summary, findings.gains[0]
    assert "not fit for control until the gains of temperature, " in summary.verdict
    assert summary.under_control and summary.not_identified[0] == handle.tag == "temperature"
    report = render_report(findings, "history.csv")
    assert summary.verdict in report and "To settle it, move it" in handle.advice
    assert f"<li>{escape(handle.advice)}</li>" in report
    assert "<td>n/a</td><td>no: feedback</td>" in report and report.count("To settle it") == 1


def test_open_loop_history_gets_no_warning(tmp_path):
    findings = findings_of(backtest_of(Splitter.open_loop("linear", 0, 30), tmp_path))
    assert len(findings.gains) == 5 and "control" not in findings.summary.verdict
    assert (findings.summary.not_identified, findings.summary.under_control) == (
        ("ambient",),
        False,
    )
    assert "step tests" not in render_report(findings, "history.csv")


def test_hundreds_of_open_gains_make_a_short_verdict(controlled):
    handle = next(one for one in controlled.gains if one.cause == "feedback")
    many = [
        handle.model_copy(update={"tag": f"T{n}", "gain": n, "cause": "few_results"})
        for n in range(300)
    ]
    many[:200] = [one.model_copy(update={"cause": "not_examined"}) for one in many[:200]]
    summary = with_gains(controlled.scores, many).summary
    assert summary.verdict.removeprefix(controlled.scores.summary.verdict) == (
        " Before any use for control, note that the gains of T299, T298, T297 and 97 more inputs "
        "are not identified. Gains were not examined for 200 of its 300 inputs."
    )
    assert len(summary.not_identified) == 300 and not summary.under_control


def test_a_batch_sensor_has_no_gains(tmp_path):
    header, *lines = Process().csv(200).splitlines()
    rows = [f"{header},batch", *(f"{line},B{n // 10}" for n, line in enumerate(lines))]
    (tmp_path / "batches.csv").write_text("\n".join(rows))
    case = read_case(tmp_path / "batches.csv", CaseOptions("quality", by_batch=True), ReadOptions())
    findings = findings_of(run_backtest(case, {"method": "lwpls", "batch": {}}))
    assert findings.gains == [] and "gain" not in findings.summary.verdict
    assert "Gains" not in render_report(findings, "batches.csv")
