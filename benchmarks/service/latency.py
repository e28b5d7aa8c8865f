"""/predict beside the floor, with 20 tags, 1,000,000 samples and 2,000 lab results, then 10x."""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.service.floor import floor_server
from benchmarks.service.load import Timing, measure, memory
from benchmarks.service.plant import TAGS, Unit, formulas, settings
from tests.support.server import Server

METHODS = ("lwpls", "auto")
ROUNDS, REQUESTS, CLIENTS = 8, 400, 16
SIZES = {"0.1x": (100_000, 200), "1x": (1_000_000, 2000), "10x": (10_000_000, 20_000)}
FORMULAS, FORMULAS_SIZE = 100, (10_000, 100)


def prepare(folder: Path, size: str, rounds: int) -> Unit:
    """Fill a data folder. No worker runs during the imports, or it would train after each file."""
    unit = Unit(*SIZES[size], future=3 * rounds * REQUESTS)
    with Server(folder / size, "--job-workers", "0") as server:
        for method in METHODS:
            server.client.put_sensor(method, settings(method))
        for path in unit.files(server.folder):
            for method in METHODS:
                server.client.import_file(method, path)
    with Server(folder / size, "--job-workers", str(len(METHODS))) as server:
        for method in METHODS:
            server.client.wait_for_jobs(method)
    return unit


def prepare_formulas(folder: Path, rounds: int) -> Unit:
    """Fills a data folder with one `auto` sensor, whose inputs are formulas of all the tags."""
    unit = Unit(*FORMULAS_SIZE, future=3 * rounds * REQUESTS)
    with Server(folder) as server:
        server.client.put_sensor("auto", settings("auto") | {"inputs": formulas(FORMULAS, TAGS)})
        for path in unit.files(server.folder):
            server.client.import_file("auto", path)
        server.client.wait_for_jobs("auto")
    return unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["1x", "10x"])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    sizes, rounds = options.sizes, options.rounds
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        with ThreadPoolExecutor() as threads:
            calculated = threads.submit(prepare_formulas, folder / "formulas", rounds)
            units = list(threads.map(lambda size: prepare(folder, size, rounds), sizes))
        floor = running.enter_context(floor_server(folder))
        subjects = {"floor": (floor, Unit(1000, 10, future=3 * rounds * REQUESTS), "floor")}
        # Anew and together, so that all hold the memory of serving, and none has idled for longer.
        servers = {size: running.enter_context(Server(folder / size)) for size in sizes}
        for size, unit in zip(sizes, units, strict=True):
            for method in METHODS:
                subjects[f"{method} {size}"] = servers[size].port, copy(unit), method
        port = running.enter_context(Server(folder / "formulas")).port
        subjects[f"{FORMULAS} formulas"] = port, calculated.result(), "auto"
        os.sync()
        alone, crowded = ({subject: Timing([], 0) for subject in subjects} for _ in range(2))
        for port, unit, sensor in subjects.values():
            measure(port, unit.predictions(sensor, 50))
        for _ in range(rounds):  # in turns, so that all meet the same noise
            for subject, (port, unit, sensor) in subjects.items():
                alone[subject] += measure(port, unit.predictions(sensor, REQUESTS))
                crowded[subject] += measure(port, unit.predictions(sensor, REQUESTS), CLIENTS)
        megabytes = {size: memory(server) for size, server in servers.items()}
    rows = [
        [
            subject,
            f"{1000 * alone[subject].median:.2f}",
            f"{alone[subject].median / alone['floor'].median:.2f}",
            f"{crowded[subject].rate:.0f}",
            f"{crowded[subject].rate / crowded['floor'].rate:.2f}",
            f"{crowded[subject].percentile(99) / crowded[subject].median:.2f}",
        ]
        for subject in subjects
    ]
    header = [
        "",
        "Median ms",
        "x floor",
        f"Requests/s, {CLIENTS} clients",
        "x floor",
        "p99 / median",
    ]
    print_table("POST /predict", header, rows)
    print_table(
        "API and worker", ["History", "MB"], [[k, f"{v:.0f}"] for k, v in megabytes.items()]
    )


if __name__ == "__main__":
    main()
