from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression

from nowlab.backtest import baselines
from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.run import run_backtest
from nowlab.errors import InvalidError
from nowlab.files.table import ReadOptions
from tests.support.process import Process, at

OPTIONS = CaseOptions(
    "quality", lab_delay=timedelta(minutes=25), start=datetime.fromisoformat(at(200))
)


def case_of(process, folder, options=OPTIONS):
    path = folder / "history.csv"
    path.write_text(process.csv(400))
    return read_case(path, options, ReadOptions())


@pytest.mark.parametrize("method", ["auto", "lwpls"])
def test_changing_the_future_changes_no_earlier_estimate(tmp_path, method):
    process = Process()
    first = run_backtest(case_of(process, tmp_path), {"method": method}).trace
    process.values[300:] += 5
    process.lab[280:] += 3  # drawn before row 300, but they arrive after it
    second = run_backtest(case_of(process, tmp_path), {"method": method}).trace
    for column in ("values", "lower", "upper", "statuses"):
        np.testing.assert_array_equal(getattr(first, column)[:100], getattr(second, column)[:100])
    assert not np.allclose(first.values[100:], second.values[100:])


def test_with_no_delay_a_sample_still_does_not_see_its_own_result(tmp_path):
    process, options = Process(), replace(OPTIONS, lab_delay=timedelta(0))
    first = run_backtest(case_of(process, tmp_path, options), {"method": "lwpls"}).trace
    process.lab[300] += 0.3
    second = run_backtest(case_of(process, tmp_path, options), {"method": "lwpls"}).trace
    assert np.flatnonzero(first.values != second.values)[0] == 101


def test_scores_and_baselines_match_a_plain_computation(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "MAX_COMPONENTS", 1)
    process = Process()
    result = run_backtest(case_of(process, tmp_path), {"method": "lwpls"})
    rows, summary = np.arange(200, 400, 10), result.scores.summary
    lab = process.lab[rows]

    def rmse(estimates):
        return pytest.approx(np.sqrt(np.mean((estimates - lab) ** 2)))

    assert summary.rmse == rmse(result.trace.values[rows - 200])
    assert summary.baselines["last lab value"].rmse == rmse(process.lab[rows - 30])
    static = (
        PLSRegression(1).fit(process.values[:180:10], process.lab[:180:10]).predict(process.values)
    )
    bias, biased = 0.0, {}
    for row in range(0, 370, 10):
        bias += 0.3 * (process.lab[row] - static[row] - bias)
        biased[row + 30] = static[row + 30] + bias
    assert summary.baselines["PLS with bias update"].rmse == rmse(
        np.array([biased[r] for r in rows])
    )
    assert "Worth going live." in summary.verdict


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"target": "butane"}, "quality"),
        ({"inputs": ["TI101", "Quality"]}, "cannot be an input"),
        ({"start": datetime.fromisoformat(at(5000))}, "after the last sample"),
    ],
)
def test_a_bad_request_says_why(tmp_path, change, said):
    with pytest.raises(InvalidError, match=said):
        case_of(Process(), tmp_path, replace(OPTIONS, **change))


def test_results_beyond_the_process_file_are_not_scored(tmp_path):
    lab = tmp_path / "lab.csv"
    lab.write_text(Process().csv(600))
    summary = run_backtest(
        case_of(Process(), tmp_path, replace(OPTIONS, labels=lab)), {"method": "lwpls"}
    ).scores.summary
    assert (summary.scored, summary.unscored) == (21, 19)


def test_a_batchs_result_never_arrives_before_the_batch_ends(tmp_path):
    header, *lines = Process().csv(400).splitlines()
    path = tmp_path / "batches.csv"
    path.write_text(
        "\n".join([f"{header},batch", *(f"{x},B{n // 10}" for n, x in enumerate(lines))])
    )
    options = replace(OPTIONS, lab_delay=timedelta(0), by_batch=True)
    case = read_case(path, options, ReadOptions())
    assert [result.arrived for result in case.load.results] == list(case.times[9::10])
