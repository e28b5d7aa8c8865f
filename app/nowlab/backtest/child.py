"""A backtest as a process of its own, so that it cannot slow or break the API.

Its argument is a file with its order. It writes one JSON event a line. It ends
when its input closes, which also happens when its parent is killed.
"""

import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nowlab import wiring
from nowlab.backtest.case import CaseOptions, read_case
from nowlab.backtest.findings import findings_of
from nowlab.backtest.orders import FileOrder, Order
from nowlab.backtest.report import render_report
from nowlab.backtest.run import Backtest, run_backtest
from nowlab.backtest.stored import backtest_past
from nowlab.errors import RefusalError
from nowlab.messages.previews import BacktestQuery, parsed_exclusion
from nowlab.messages.progress import event_line
from nowlab.messages.studies import Studies
from nowlab.runtime.lifeline import when_input_ends

NICENESS = 5  # live estimates come first
PROGRESS_SECONDS = 0.25


class ProgressEvents:
    """A progress callback that emits at most one event every PROGRESS_SECONDS."""

    def __init__(self) -> None:
        self._last_emitted = -PROGRESS_SECONDS

    def __call__(self, done: int, total: int) -> None:
        """Emits a progress event if the work is finished or PROGRESS_SECONDS have passed."""
        if done == total or time.monotonic() - self._last_emitted >= PROGRESS_SECONDS:
            self._last_emitted = time.monotonic()
            _emit("progress", done=done, total=total)


def carry_out(order_file: Path, work: Callable[[Order], dict[str, Any]]) -> None:
    """Runs `work` on the order that is pickled in the file, as the child process's main job.

    It lowers the process's priority, and prints a `done` event, or a `problem` event on a refusal.
    If the parent process dies, it removes the file's folder and exits.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C on the server: its parent cleans up
    when_input_ends(lambda: _abandon(order_file.parent))
    order: Order = pickle.loads(order_file.read_bytes())
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    tempfile.tempdir = str(order_file.parent)
    wiring.limit_threads()
    try:
        outcome = work(order)
    except RefusalError as error:
        _emit(
            "problem",
            title="Unprocessable Content",
            status=422,
            detail=error.detail,
            field=error.field,
        )
    else:
        _emit("done", **outcome)


def file_options(order: FileOrder) -> CaseOptions:
    """Returns the backtest options that the request's query gives for the uploaded files."""
    query = order.query
    return CaseOptions(
        query.target or "",
        query.inputs,
        order.lab,
        lab_delay=query.lab_delay,
        lab_reading=query.lab_reading,
        settings=query.settings,
        exclusions=list(map(parsed_exclusion, query.exclude)),
        studies=Studies(**query.model_dump(include=set(Studies.model_fields))),
    )


def target_settings(query: BacktestQuery, file_unit: str = "") -> dict[str, Any]:
    """Returns the target's unit and limits, as far as they are known."""
    unit, limits = query.unit or file_unit, [query.low, query.high]
    return ({"unit": unit} if unit else {}) | ({} if limits == [None, None] else {"limits": limits})


def _backtest(order: Order) -> dict[str, Any]:
    """Backtests uploaded files or a stored history, and returns the findings and HTML report."""
    if isinstance(order, FileOrder):
        backtest, subject = _backtest_files(order), order.query.file_name
    else:
        backtest, subject = backtest_past(order, ProgressEvents()), order.name
    findings = findings_of(backtest)
    return {"findings": findings, "report": render_report(findings, subject)}


def _backtest_files(order: FileOrder) -> Backtest:
    """Reads the order's uploaded files and backtests them, emitting progress events."""
    case = read_case(order.history, file_options(order), order.query)
    target = target_settings(order.query, case.load.table.units.get(case.options.target, ""))
    return run_backtest(case, {"method": order.query.method, "target": target}, ProgressEvents())


def _emit(event: str, **fields: Any) -> None:
    """Writes an event to standard output as one line of JSON, for the parent process."""
    sys.stdout.buffer.write(event_line(event, **fields))
    sys.stdout.buffer.flush()


def _abandon(folder: Path) -> None:
    """Deletes the folder and ends this process at once, with exit code 1."""
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    carry_out(Path(sys.argv[1]), _backtest)
