"""Trains `auto` once on 1,000 tags, 6,000 rows and 60 results, and prints the version's bytes.

`benchmarks.first_answer` runs it as a process, with this code and with an earlier revision's.
"""

import numpy as np

from nowlab_models.contract import TrainingData
from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train
from nowlab_storage.registry import artefacts

ROWS, TAGS, ROWS_A_RESULT = 6000, 1000, 100

if __name__ == "__main__":
    random, times = np.random.default_rng(0), 1.7e9 + 60.0 * np.arange(ROWS)
    values = random.normal(size=(ROWS, TAGS))
    for row in range(1, ROWS):
        values[row] += 0.95 * values[row - 1]
    lab = values[:, 0] + 0.5 * np.roll(values[:, 1], 10) + random.normal(0, 0.3, ROWS)
    drawn = range(ROWS_A_RESULT - 1, ROWS, ROWS_A_RESULT)
    results = [LabResult(row, times[row], times[row] + 600, lab[row]) for row in drawn]
    spec = SensorSpec(tuple(Tag(f"x{tag}") for tag in range(TAGS)), Tag("y"))
    model = train(TrainingData(spec, MemoryHistory(Rows(times, values)), results))
    stored = artefacts.dump(model)  # an earlier revision's is in one piece
    parts = [stored] if isinstance(stored, bytes) else [stored[0], *(one[1] for one in stored[1])]
    print(sum(map(len, parts)))
