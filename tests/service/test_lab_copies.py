"""Inputs that only repeat the lab's results, and verdicts on errors that are next to nothing."""

import numpy as np
import pytest

from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.reading import read_data
from nowlab.backtest.run import run_backtest
from nowlab.files.table import ReadOptions
from tests.support.process import TAGS
from tests.support.setup_files import PROCESS, history_csv, lab_csv, logged

ROWS = 600
COPIES = {
    "held": logged(),
    "late": logged(34),
    "blips": logged(7, held=False),
    "rounded": logged(4).round(1),
    "single": logged(4).astype(np.float32).astype(float),
    "in_psi": (logged(34) * 0.145038).round(4),
    "in_fahrenheit": (logged(14) * 1.8 + 32).round(1),
    "in_ppm": logged(7, held=False) * 1e4,
    "everywhere": PROCESS.lab.round(3),
}
OTHERS = {
    "analyser": PROCESS.truth.round(3),
    "coarse": PROCESS.truth.round(),
    "slow": PROCESS.truth[np.arange(1200) // 10 * 10].round(2) + 0.3,
    "setpoint": np.repeat([20.0, 21.0, 19.0, 18.0, 22.0, 20.0], 200),
}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "history").write_text(history_csv(ROWS, **COPIES, **OTHERS))
    (tmp_path / "lab").write_text(lab_csv(ROWS))
    return tmp_path / "history", tmp_path / "lab"


def test_copies_are_left_out_with_the_reason_and_analysers_are_not(files):
    load = read_data(files[0], CaseOptions("quality", labels=files[1]), ReadOptions())
    assert list(load.columns) == [*TAGS, *OTHERS]
    assert load.remarks[1] == (
        "late is left out. It repeats the lab results of quality, about 34min later, "
        "held from one to the next."
    )


def test_a_copy_that_is_asked_for_gets_a_warning_and_a_sane_verdict(files):
    files[0].write_text(history_csv(held=logged()))
    files[1].write_text(lab_csv())
    case = read_case(files[0], CaseOptions("quality", ["held"], files[1]), ReadOptions())
    assert case.notes[0].startswith("held flatters a backtest.")
    verdict = run_backtest(case, {"method": "lwpls"}).scores.summary.verdict
    assert "check whether an input gives the result away" in verdict
    assert all(len(word.strip("(%")) <= 2 for word in verdict.split() if word.endswith("%"))
