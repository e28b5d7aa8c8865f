"""Commands say what they did, in words that agree with each other."""

import io
import re
from contextlib import redirect_stdout

import pytest

from nowlab.cli import app
from nowlab.client import Client
from tests.support.control import sqlite_only
from tests.support.process import Process, at
from tests.support.server import ADMIN_KEY

pytestmark = sqlite_only


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def jobs_run_when_awaited(site, monkeypatch):
    monkeypatch.setattr(Client, "wait_for_jobs", lambda _, name: site.finish_jobs(name))


@pytest.fixture
def replay(run, tmp_path):
    """Replays the first 230 rows of a process to the sensor `s`, from row 200 on."""

    def replayed(process, *options):
        (path := tmp_path / "history.csv").write_text(process.csv(230))
        told = "--target", "quality", "--method", "linear", "--start", at(200)
        return run("replay", str(path), "--sensor", "s", *told, *options)

    return replayed


def test_a_replay_says_what_it_sent_as_history_and_what_met_stored_data(site, replay):
    process = Process()
    first = replay(process)
    assert f"Sent 200 samples and 20 lab results from before {at(200)} as history" in first
    assert "200 of the samples were new" in first and "differ from" not in first
    stored = site.rows()
    process.values[[5, 6, 210], 0] += 1
    process.lab[50] += 0.1
    again = replay(process)
    assert ". 0 of the samples were new" in again
    assert "2 readings before the start differ" in again and "1 replayed samples differ" in again
    assert "22 lab results were stored already" in again and "1 lab results differ" in again
    assert site.rows() == stored and not site.audited("result.corrected")
    assert "1 stored lab results were corrected" in replay(process, "--replace")
    assert site.rows() == stored and len(site.audited("result.corrected")) == 1


def test_a_baseline_that_starts_late_says_how_many_values_it_covers(site, run, tmp_path):
    """The sensor has its own results, but PLS needs ten from the file."""
    site.trained(method="linear", target={"name": "quality", "spec": [None, 21]})
    header, *rows = site.process.csv(430).splitlines()
    (path := tmp_path / "later.csv").write_text("\n".join([header, *rows[300:]]))
    printed = run("replay", str(path), "--sensor", "s", "--start", at(300), "--no-wait")
    assert re.search(r"linear +13 +\d+ +\d+ +\d+", printed)
    assert re.search(r"PLS with bias update +3 +\d+ +\d+ +\d+", printed)
    assert re.search(r"fewer than the 13 values: .*PLS with bias update 3\.", printed)


def test_the_lab_and_truth_columns_are_listed_apart_from_the_inputs(run, tmp_path):
    (path := tmp_path / "history.csv").write_text(Process().csv(230))
    told = str(path), "--target", "quality", "--truth", "PI103", "--method", "linear"
    listed = "Columns: time (time); TI101, FI102 (value); PI103 (the truth); quality (the target)."
    for command in ("screen", "backtest", "import"):
        assert listed in run(command, *told), command


def test_a_report_is_a_summary_on_a_terminal_and_a_page_in_a_pipe(site, run, monkeypatch):
    site.put()
    site.post("/predict", samples=site.process.samples(0, 10))
    command = ["report", "s", "--start", at(0), "--end", at(10)]
    assert "</html>" in run(*command)
    monkeypatch.setenv("NOWLAB_KEY", ADMIN_KEY)
    with redirect_stdout(Terminal()) as terminal:
        app(command, standalone_mode=False)
    printed = terminal.getvalue()
    assert re.search(r"bad +100.0% +warming_up: 10 min", printed)
    assert "--output" in printed and "<" not in printed


def test_a_command_that_takes_something_away_says_so(site, run):
    site.trained(asset="unit")
    site.post("/models", method="linear")
    run("keys", "create", "old", "--role", "viewer")
    assert "'old' is revoked" in run("keys", "revoke", "old")
    assert "linear of 's' is dropped" in run("models", "drop", "s", "linear")
    assert "'s' is deleted" in run("sensors", "delete", "s", "--yes")
    assert "'unit' is deleted" in run("assets", "delete", "unit", "--yes")
