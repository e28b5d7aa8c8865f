"""What a curved plant's `auto` sensor costs with 400, 10,000 and 100,000 lab results.

python -m benchmarks.service.library [--sizes 400 10000] [--beside REVISION]

`--beside` adds the first size at an earlier git revision.
"""

import argparse
import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.common import print_table
from benchmarks.first_answer import ROOT, SOURCES, Usage, run
from benchmarks.generated.curved import curved_case
from benchmarks.plants import Case
from benchmarks.service.load import measure, memory, request
from nowlab_storage.clock import from_seconds, to_iso
from tests.support.server import Server

SEED = 0
ROUNDS, REQUESTS = 8, 150  # each round ends with a lab result


@dataclass
class Subject:
    """Holds a sensor with the newest so many of the plant's results, and what it has cost."""

    name: str
    tree: Path  # of the code
    folder: Path
    results: int
    training: Usage | None = None
    predict: list[float] = field(default_factory=list)  # seconds, as are the following
    predict_cpu: list[float] = field(default_factory=list)
    act: list[float] = field(default_factory=list)
    act_cpu: list[float] = field(default_factory=list)

    @property
    def database(self) -> Path:
        return self.folder / "data/nowlab.db"

    def server(self) -> Server:
        path = os.pathsep.join(str(self.tree / source) for source in SOURCES)
        return Server(self.folder, "--job-workers", "0", env={"PYTHONPATH": path})

    def job(self) -> Usage:
        return run(
            self.tree, "-P", str(Path(__file__).with_name("library_job.py")), str(self.database)
        )


def tags_of(case: Case) -> list[str]:
    return [f"x{column}" for column in range(case.values.shape[1])]


def fill(subject: Subject, case: Case) -> None:
    """Import all its results but one, which `play` brings, and train it."""
    drawn = np.flatnonzero(np.isfinite(case.lab))[1 - subject.results :]
    rows, file = slice(drawn[0], drawn[-1] + 1), subject.folder / "history.parquet"
    times = pl.Series("time", case.times[rows] * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    table = pl.from_numpy(case.values[rows], tags_of(case), orient="row").insert_column(0, times)
    with subject.server() as server:
        table.with_columns(pl.Series("y", case.lab[rows], nan_to_null=True)).write_parquet(file)
        settings = {"inputs": tags_of(case), "target": "y"}
        server.http.put("/sensors/s", json=settings).raise_for_status()
        server.http.post("/sensors/s/import", content=file.read_bytes()).raise_for_status()
    subject.training = subject.job()


def play(subject: Subject, server: Server, case: Case, rows: range) -> None:
    """Send these samples, and then a result for the last but one with the last again."""
    processes = [psutil.Process(server.process.pid), *server.children()]

    def cpu_of(work: Callable[[], list[float]]) -> tuple[list[float], float]:
        def used() -> int:  # in nanoseconds, which the usual counters round to 10 ms
            tasks = (one for p in processes for one in Path(f"/proc/{p.pid}/task").iterdir())
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

        before = used()
        return work(), (used() - before) / 1e9

    def at(row: int) -> dict[str, object]:
        return {"sensor": "s", "time": to_iso(from_seconds(case.times[row]))}

    samples = [
        request("/predict", at(row) | {"values": dict(zip(tags_of(case), values, strict=True))})
        for row, values in zip(rows, case.values[rows].tolist(), strict=True)
    ]
    result = request(
        "/labels", at(rows[-2]) | {"id": f"new{rows[-2]}", "value": case.truth[rows[-2]]}
    )
    if subject.act:  # no worker learns the last round's result, and it must not be taken in too
        retraction = {"sensor": "s", "id": f"new{rows[0] - 2}", "action": "retract"}
        server.http.post("/labels", json=retraction).raise_for_status()
    latencies, seconds = cpu_of(lambda: measure(server.port, samples[:-1]).latencies)
    subject.predict += latencies
    subject.predict_cpu.append(seconds / len(latencies))
    latencies, seconds = cpu_of(lambda: measure(server.port, [result, samples[-1]]).latencies)
    subject.act.append(sum(latencies))
    subject.act_cpu.append(seconds)


def stored_megabytes(subject: Subject) -> float:
    with closing(sqlite3.connect(subject.database)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        sums = (
            f"SELECT total(length(content)) FROM {one}" for one in tables & {"artefacts", "pieces"}
        )
        return sum(database.execute(one).fetchone()[0] for one in sums) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[400, 10_000, 100_000])
    parser.add_argument("--beside", metavar="REVISION")
    options = parser.parse_args()
    case = curved_case(SEED, max(options.sizes))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subjects = [Subject(f"{n:,}", ROOT, folder / str(n), n) for n in options.sizes]
        if revision := options.beside:
            archive = subprocess.check_output(["git", "archive", revision, *SOURCES], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            first = subjects[0]
            subjects.append(
                Subject(f"{first.name} at {revision}", folder, folder / "old", first.results)
            )
        for tree in {one.tree for one in subjects}:  # so that its numerics are compiled
            fill(Subject("", tree, Path(tempfile.mkdtemp(dir=folder)), 30), case)
        for subject in subjects:
            fill(subject, case)
        print_figures(subjects, case)


def print_figures(subjects: list[Subject], case: Case) -> None:
    start = int(np.flatnonzero(np.isfinite(case.lab))[-1]) + 1
    with ExitStack() as running:
        servers = [running.enter_context(one.server()) for one in subjects]
        for turn in range(ROUNDS + 1):  # in turns, so that all meet the same noise
            rows = range(start + turn * REQUESTS, start + (turn + 1) * REQUESTS)
            for subject, server in zip(subjects, servers, strict=True):
                play(subject, server, case, rows)
        held = [memory(server) for server in servers]
    columns = []
    for subject, megabytes in zip(subjects, held, strict=True):
        first, stored = subject.training, stored_megabytes(subject)
        update = subject.job()
        columns.append(
            {  # the first turn has loaded the model
                "/predict, median ms": 1e3 * np.median(subject.predict[REQUESTS:]),
                "/predict, CPU ms": 1e3 * np.median(subject.predict_cpu[1:]),
                "A result and the next /predict, median ms": 1e3 * np.median(subject.act[1:]),
                "A result and the next /predict, CPU ms": 1e3 * np.median(subject.act_cpu[1:]),
                "API, MB": megabytes,
                "Training from nothing, CPU seconds": first.output,
                "Training from nothing, peak MB": first.megabytes,
                "A job after a retraction, CPU seconds": update.output,
                "The first version, MB": stored,
                "The second, MB": stored_megabytes(subject) - stored,
            }
        )
    rows = [
        [name, *(f"{one[name]:.3g} ({one[name] / base:.2f}x)" for one in columns)]
        for name, base in columns[0].items()
    ]
    print_table("By the number of lab results", ["", *(one.name for one in subjects)], rows)


if __name__ == "__main__":
    main()
