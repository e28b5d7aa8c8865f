"""Small simulated plants: one with faults, one with two modes, and one that runs batches."""

from datetime import UTC, datetime

import numpy as np
from scipy.signal import lfilter

from nowlab_models.data import FaultLabel, LabResult, Rows, SensorSpec, Tag

TAGS = ["flow", "temperature", "pressure", "level"]
START, PERIOD = 1.7e9, 60.0


def spec_for(method, **settings):
    return SensorSpec(tuple(map(Tag, TAGS)), Tag("quality"), method, **settings)


def steady(count, seed):
    noise = np.random.default_rng(seed).normal(size=(count, len(TAGS)))
    return 50 + lfilter([0.7], [1, -0.7], noise, axis=0)


def timed(values, start=START):
    return Rows(start + PERIOD * np.arange(len(values)), values)


def faulty(seed):
    """A leak in rows 200-300, a shaking level in 500-600, and a hot spot in 800-900."""
    values = steady(1100, seed)
    values[200:300, 2] -= 9
    values[500:600, 3] += 6 * (-1) ** np.arange(100)
    values[800:900, 1] += 12
    return timed(values)


def fault_marks(rows):
    """The hot spot has none."""
    moments = {
        "normal": (20, 60, 100, 140, 180, 350, 400, 450, 700, 1000),
        "leak": (215, 230, 250, 270, 290),
        "shake": (515, 530, 551, 570, 591),
    }
    return [FaultLabel(t, t, name) for name, at in moments.items() for t in rows.times[list(at)]]


def mode(count, seed, shift=0.0, level=20.0, start=START):
    """Rows, and their quality."""
    values = steady(count, seed)
    noise = np.random.default_rng(seed + 100).normal(0, 0.1, count)
    return timed(values + shift, start), level + (values - 50) @ [1.0, -0.5, 0, 0] + noise


def lab_results(rows, quality, at):
    return [LabResult(int(i), rows.times[i], rows.times[i] + 600, float(quality[i])) for i in at]


def batch_run(count, seed, lines=1, level=60.0):
    """Batches of 20 to 26 rows, `lines` of them at a time. Quality follows the mean temperature."""
    random, parts, results = np.random.default_rng(seed), [], []
    for number in range(count):
        length = random.integers(20, 27)
        times = START + PERIOD * (30 * (number // lines) + np.arange(length))
        values = 50 + random.normal(size=4) + random.normal(0, 0.3, (length, 4))
        values[:, 0] += np.linspace(0, 20, length)
        parts.append((times, values, np.full(length, f"b{number}", dtype=object)))
        quality = level + 3 * (values[:, 1].mean() - 50) + random.normal(0, 0.1)
        drawn = times[0] + 3 * 3600
        results.append(LabResult(number, drawn, drawn + 3600, quality, batch=f"b{number}"))
    times, values, batches = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(times, kind="stable")
    return Rows(times[order], values[order], batches[order]), results


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def as_samples(rows):
    batches = [None] * len(rows) if rows.batches is None else rows.batches
    return [
        {"time": iso(time), "batch": batch, "values": dict(zip(TAGS, values, strict=True))}
        for time, batch, values in zip(rows.times, batches, rows.values.tolist(), strict=True)
    ]


def as_labels(results):
    return [{"time": iso(r.drawn), "value": r.value, "batch": r.batch or None} for r in results]
