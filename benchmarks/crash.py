"""The crash test at full length, on SQLite and on PostgreSQL. It exits with 1 on any fault."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from benchmarks.common import print_table
from tests.operations.crash import CrashTest
from tests.operations.launcher import Launcher
from tests.support.postgres import Postgres

DATABASES = "sqlite", "postgres"


def run(launcher: Launcher, database: str, kills: int, seed: int) -> dict[str, int]:
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="nowlab-crash-") as folder,
        Postgres() if database == "postgres" else nullcontext() as postgres,
        CrashTest(launcher, Path(folder), postgres, seed) as test,
    ):
        test.run(kills)
        faults, packed = test.faults(), test.packed()
    for fault in faults[:20]:
        print(f"{database}: {fault}", file=sys.stderr)
    ledgers, retries = test.load.ledgers, Counter(test.load.retries)
    return {
        **test.inflicted,
        "requests cut off": retries["cut off"],
        "requests answered 503": retries["503"],
        "samples acknowledged": sum(len(one.samples) for one in ledgers),
        "estimates acknowledged": sum(len(one.estimates) for one in ledgers),
        "samples packed": packed[0],
        "estimates packed": packed[1],
        "lab results acknowledged": sum(len(one.results) for one in ledgers),
        "imports acknowledged": test.load.acknowledged["import"],
        "imports and removals undone": test.load.acknowledged["undo"],
        "renames onto a tag with history": test.load.acknowledged["rename"],
        "corrections, retractions and restorations": test.load.acknowledged["revision"],
        "old messages repeated": test.load.acknowledged["repeat"],
        "of those, overtaken by a later revision": test.load.outdated_repeats,
        "lost, doubled, changed or untrained": len(faults),
        "seconds": round(time.monotonic() - started),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", choices=DATABASES, help="Else both.")
    options = parser.parse_args()
    names = [options.database] if options.database else DATABASES
    with Launcher() as launcher:
        found = [run(launcher, name, options.kills, options.seed) for name in names]
    rows = [[row, *(f"{one.get(row, 0):,}" for one in found)] for row in found[-1]]
    print_table("Crash test", ["", *names], rows)
    sys.exit(any(one["lost, doubled, changed or untrained"] for one in found))


if __name__ == "__main__":
    main()
