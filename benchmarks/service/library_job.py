"""Runs the due job of the sensor `s` in a database, and prints the CPU seconds that it took.

`benchmarks.service.library` runs it as a process, with this code and with an earlier revision's.
"""

import sys
import time
from pathlib import Path

from nowlab.services.training.jobs import train_now
from nowlab_storage.db.database import Database, sqlite_url

if __name__ == "__main__":
    database, began = Database(sqlite_url(Path(sys.argv[1]))), time.process_time()
    train_now(database, "s")
    print(time.process_time() - began)
