"""Times each feature at a usual size and at ten times that, and ranks them by the larger time.

A time is the CPU time of this process, the server and the browser together, so other work on the
machine matters little. It exits with 1 if something grows faster than its input.
"""

import argparse
import gc
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import print_table
from benchmarks.service.features.calls import INTERFACES, Call
from benchmarks.service.features.subject import subject

SCALE = 10
LEAST_SECONDS = 0.25  # a call is repeated for so long, since the kernel counts in steps of 10 ms
LEAST_RUNS = 2
NOISE = 1.25


def cpu_seconds() -> float:
    """Returns what this process and all below it have used, with those that have ended."""
    own, total = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(call: Call) -> float:
    """Returns the CPU seconds of one call. One that can be repeated is first run untimed."""
    if call.repeated:
        call.run()
    # A full collection of all that this process has imported would double the call that met it.
    gc.collect()
    gc.freeze()
    began, runs = cpu_seconds(), 0
    while not runs or (
        call.repeated and (runs < LEAST_RUNS or cpu_seconds() - began < LEAST_SECONDS)
    ):
        for _ in range(more := max(runs, 1)):
            call.run()
        runs += more
    return (cpu_seconds() - began) / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options, times = parser.parse_args(), defaultdict(list)
    gc.set_threshold(10_000)  # as the commands do
    for scale in (1, SCALE):
        with tempfile.TemporaryDirectory() as folder, subject(Path(folder), scale) as on:
            for interface in options.interfaces:
                for call in INTERFACES[interface](on):
                    times[interface, call.name, call.grows].append(seconds := timed(call))
                    print(f"{scale}x {interface}: {call.name}: {seconds:.3f} s", file=sys.stderr)
    ranked = sorted(times.items(), key=lambda item: -item[1][1])
    rows = [
        [*key, f"{1000 * usual:,.1f}", f"{1000 * large:,.1f}", f"{large / usual:.1f}"]
        for key, (usual, large) in ranked
    ]
    header = ["Interface", "Feature", "What grows", "Usual, ms", "Ten times, ms", "Growth"]
    print_table("CPU time of one call", header, rows)
    if steep := [key[1] for key, (usual, large) in ranked if large > NOISE * SCALE * usual]:
        sys.exit(f"These grow faster than their input: {'; '.join(steep)}.")


if __name__ == "__main__":
    main()
