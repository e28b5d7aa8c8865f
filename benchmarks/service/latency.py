"""/predict beside the floor, with 20 tags, 1,000,000 samples and 2,000 lab results, then 10x."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.service.floor import floor_server
from benchmarks.service.load import Timing, measure, memory
from benchmarks.service.plant import Unit, settings
from tests.support.server import Server

METHODS = ("lwpls", "auto")
ROUNDS, REQUESTS, CLIENTS = 8, 400, 16
SIZES = {"1x": (1_000_000, 2000), "10x": (10_000_000, 20_000)}


def prepare(server: Server, folder: Path, samples: int, results: int) -> dict[str, Unit]:
    units = {}
    for method in METHODS:
        units[method] = unit = Unit(samples, results, future=3 * ROUNDS * REQUESTS)
        server.client.put_sensor(method, settings(method))
        for path in unit.files(folder):
            server.client.import_file(method, path)
        server.client.wait_for_jobs(method)
    return units


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        floor = running.enter_context(floor_server(folder))
        subjects = {"floor": (floor, Unit(1000, 10, future=3 * ROUNDS * REQUESTS), "floor")}
        servers = {size: running.enter_context(Server(folder / size)) for size in SIZES}
        for size, server in servers.items():
            for method, unit in prepare(server, folder, *SIZES[size]).items():
                subjects[f"{method} {size}"] = server.port, unit, method
        # Together, so that both hold the memory of serving, and neither has idled for longer.
        for server in servers.values():
            server.stop()
            server.start()
        os.sync()
        alone, crowded = ({subject: Timing([], 0) for subject in subjects} for _ in range(2))
        for port, unit, sensor in subjects.values():
            measure(port, unit.predictions(sensor, 50))
        for _ in range(ROUNDS):  # in turns, so that all meet the same noise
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
