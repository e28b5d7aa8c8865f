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
from nowlab.lifeline import when_input_ends
from nowlab.messages.previews import parsed_exclusion
from nowlab.messages.progress import event_line
from nowlab.messages.studies import Studies

NICENESS = 5  # live estimates come first
PROGRESS_SECONDS = 0.25


class ProgressEvents:
    """A progress callback that emits at most one event every PROGRESS_SECONDS."""

    def __init__(self) -> None:
        self._last_emitted = -PROGRESS_SECONDS

    def __call__(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last_emitted >= PROGRESS_SECONDS:
            self._last_emitted = time.monotonic()
            _emit("progress", done=done, total=total)


def main(order_file: Path) -> None:
    """The file's folder is scratch space, removed here if the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C on the server: its parent cleans up
    when_input_ends(lambda: _abandon(order_file.parent))
    order: Order = pickle.loads(order_file.read_bytes())
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    tempfile.tempdir = str(order_file.parent)
    wiring.limit_threads()
    try:
        if isinstance(order, FileOrder):
            backtest, subject = _backtest_files(order), order.query.file_name
        else:
            backtest, subject = backtest_past(order, ProgressEvents()), order.name
    except RefusalError as error:
        _emit(
            "problem",
            title="Unprocessable Content",
            status=422,
            detail=error.detail,
            field=error.field,
        )
    else:
        findings = findings_of(backtest)
        _emit("done", findings=findings, report=render_report(findings, subject))


def _backtest_files(order: FileOrder) -> Backtest:
    query = order.query
    options = CaseOptions(
        query.target or "",
        query.inputs,
        order.lab,
        lab_delay=query.lab_delay,
        lab_reading=query.lab_reading,
        settings=query.settings,
        exclusions=list(map(parsed_exclusion, query.exclude)),
        studies=Studies(**query.model_dump(include=set(Studies.model_fields))),
    )
    case = read_case(order.history, options, query)
    unit = query.unit or case.load.table.units.get(case.options.target, "")
    target: dict[str, Any] = {"unit": unit} if unit else {}
    if (query.low, query.high) != (None, None):
        target["limits"] = [query.low, query.high]
    return run_backtest(case, {"method": query.method, "target": target}, ProgressEvents())


def _emit(event: str, **fields: Any) -> None:
    sys.stdout.buffer.write(event_line(event, **fields))
    sys.stdout.buffer.flush()


def _abandon(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
