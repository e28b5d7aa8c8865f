"""200 `auto` sensors, each sampled every 5 seconds with lab results arriving, for 10 minutes."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import print_table
from benchmarks.service.load import Connection, Timing, memory
from benchmarks.service.plant import PERIOD, Unit, settings
from nowlab_storage.clock import SECOND
from tests.support.server import Server

HISTORY_ROWS, HISTORY_RESULTS = 6000, 100
SAMPLES_A_RESULT = 60  # every five minutes: far more often than a real lab
PERIOD_SECONDS = PERIOD / SECOND


async def feed(port: int, name: str, unit: Unit, phase: float, samples: int) -> list[float]:
    connection, began, latencies = await Connection.open(port), time.monotonic(), []
    for tick in range(samples):
        await asyncio.sleep(began + (tick + phase) * PERIOD_SECONDS - time.monotonic())
        latencies.append(await connection.send(*unit.predictions(name, 1)))
        if tick % SAMPLES_A_RESULT == int(phase * 7919) % SAMPLES_A_RESULT:
            await connection.send(unit.result(name, rows_ago=6))
    connection.close()
    return latencies


async def watch(server: Server, seconds: float) -> list[tuple[int, float]]:
    """The job backlog and the memory, every ten seconds."""
    seen = []
    for _ in range(int(seconds // 10)):
        sensors, _ = await asyncio.gather(
            asyncio.to_thread(server.client.sensors), asyncio.sleep(10)
        )
        seen.append((sum(sensor.pending_jobs for sensor in sensors), memory(server)))
    return seen


async def run(server: Server, units: dict[str, Unit], samples: int) -> list[list[str]]:
    feeds = [
        feed(server.port, name, unit, number / len(units), samples)
        for number, (name, unit) in enumerate(units.items())
    ]
    seconds = samples * PERIOD_SECONDS
    found, seen = await asyncio.gather(asyncio.gather(*feeds), watch(server, seconds))
    timing = Timing([latency for latencies in found for latency in latencies], seconds)
    backlog, megabytes = np.array(seen).T
    return [
        ["Estimates, none failed", f"{len(timing.latencies)}"],
        ["Median ms", f"{1000 * timing.median:.1f}"],
        ["p99 ms", f"{1000 * timing.percentile(99):.1f}"],
        ["Peak MB", f"{megabytes.max():.0f}"],
        [
            "Largest backlog, by thirds",
            ", ".join(f"{part.max():.0f}" for part in np.array_split(backlog, 3)),
        ],
    ]


def cpu_seconds(server: Server) -> np.ndarray:
    processes = [psutil.Process(server.process.pid), *server.children()]
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    samples = round(options.minutes * 60 / PERIOD_SECONDS)
    units = {
        f"unit{n}": Unit(HISTORY_ROWS, HISTORY_RESULTS, samples, seed=n)
        for n in range(options.sensors)
    }
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for name, unit in units.items():
            server.client.put_sensor(name, settings("auto"))
            server.client.import_file(name, *unit.files(Path(folder)))
        for name in units:
            server.client.wait_for_jobs(name, timeout=3600)
        before = cpu_seconds(server)
        rows = asyncio.run(run(server, units, samples))
        api, worker = (cpu_seconds(server) - before) / (60 * options.minutes)
    rows += [["Cores used by the API", f"{api:.2f}"], ["Cores used by the worker", f"{worker:.2f}"]]
    print_table(f"{options.sensors} sensors for {options.minutes:g} minutes", ["", ""], rows)


if __name__ == "__main__":
    main()
