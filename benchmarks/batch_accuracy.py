"""End-of-batch quality over HTTP, beside the baselines. Starts its own server.

python -m benchmarks.batch_accuracy
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.common import data_path, print_table
from nowlab.client import Client
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.core.arrays import Floats
from nowlab_models.core.scaling import Scaler
from nowlab_models.data import BatchLayout, SensorSpec, Tag
from nowlab_models.methods.lle_gfk.maths import cross_validated_pls
from tests.support.server import Server

HOUR = 3600.0
BIAS_GAIN = 0.3


@dataclass(frozen=True)
class Batch:
    name: str
    times: Floats
    values: Floats
    results: list[tuple[float, float]]  # drawn time and value; the last is the final quality
    truth: float


@dataclass(frozen=True)
class Case:
    name: str
    tags: list[str]
    batches: list[Batch]  # in the order of their ends
    history: int  # batches that are not scored
    lab_delay: float
    offsets: list[str]

    def known_at(self, index: int) -> int:
        """How many batches have their final result when this one ends."""
        end = self.batches[index].times[-1]
        return sum(b.results[-1][0] + self.lab_delay <= end for b in self.batches[:index])


def tablets(folder: Path, target: str) -> Case:
    signals = pl.read_csv(folder / "tablet_trajectories.csv", infer_schema_length=None)
    quality = pl.read_csv(folder / "tablet_batches.csv", infer_schema_length=None)
    values = dict(quality.select("batch", target).iter_rows())
    tags, batches = signals.columns[4:], []
    for (batch,), rows in signals.group_by("batch"):
        times = rows["time"].str.to_datetime().dt.epoch("s").to_numpy().astype(float)
        result = float(times[-1]), float(values[batch])
        batches.append(Batch(str(batch), times, rows[tags].to_numpy(), [result], result[1]))
    batches.sort(key=lambda batch: (batch.times[-1], batch.name))
    return Case(f"Tablets, {target}", tags, batches, 40, 48 * HOUR, ["30min", "1h", "2h", "3h"])


def penicillin(folder: Path) -> Case:
    """The batches are laid end to end, ten days apart, with a result every 12 hours."""
    table = pl.read_csv(folder / "penicillin.csv", infer_schema_length=None)
    tags, batches = table.columns[3:-4], []
    for (batch,), rows in table.group_by("batch", maintain_order=True):
        times = 1.6e9 + (240 * batch + rows["hours"].to_numpy()) * HOUR
        results = [(t, p) for t, p in zip(times.tolist(), rows["P"], strict=True) if p is not None]
        batches.append(Batch(str(batch), times, rows[tags].to_numpy(), results, rows["P_true"][-1]))
    return Case("Penicillin, titre", tags, batches, 15, 4 * HOUR, ["50h", "110h", "170h", "225h"])


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _samples(case: Case, batch: Batch) -> list[dict[str, Any]]:
    rows = np.where(np.isfinite(batch.values), batch.values, None).tolist()
    return [
        {"time": _iso(time), "batch": batch.name, "values": dict(zip(case.tags, row, strict=True))}
        for time, row in zip(batch.times.tolist(), rows, strict=True)
    ]


def _labels(case: Case, batch: Batch) -> list[dict[str, Any]]:
    return [
        {"time": _iso(t), "arrived": _iso(t + case.lab_delay), "batch": batch.name, "value": value}
        for t, value in batch.results
    ]


def over_http(client: Client, case: Case, sensor: str, settings: dict[str, Any]) -> Floats:
    """(scored batches, 2, 3): value and interval at each batch's middle, and at its end."""
    client.put_sensor(sensor, {"inputs": case.tags, "target": "quality", "batch": {}} | settings)
    sent, answers = 0, []
    for index, batch in enumerate(case.batches):
        samples = _samples(case, batch)
        client.store_samples(sensor, samples)
        if index < case.history:
            continue
        due = case.batches[sent : case.known_at(index)]
        if due:
            client.label_batch(sensor, [label for one in due for label in _labels(case, one)])
            client.wait_for_jobs(sensor)
        sent += len(due)
        found = client.predict_batch(sensor, [samples[len(samples) // 2], samples[-1]])
        answers.append([(one.value, one.lower, one.upper) for one in found.predictions])
    return np.array(answers, dtype=float)


def baselines(case: Case) -> dict[str, Floats]:
    """PLS sees the same summaries of each batch that the service makes."""
    flattener = Unfolder(SensorSpec(tuple(map(Tag, case.tags)), Tag("y"), batch=BatchLayout()))
    x = np.array([flattener.flatten(batch.times, batch.values) for batch in case.batches])
    y = np.array([batch.results[-1][1] for batch in case.batches])

    def pls(count: int) -> Floats:
        scores = Scaler.fit(x[:count]).apply(x)
        return cross_validated_pls(scores[:count], y[:count])[0].predict(scores)

    scored = range(case.history, len(y))
    known = [case.known_at(index) for index in scored]
    static, biases = pls(known[0]), [0.0]
    for miss in y - static:
        biases.append(biases[-1] + BIAS_GAIN * (miss - biases[-1]))
    return {
        "Last lab value": y[np.array(known) - 1],
        "Mean of lab values": np.array([y[:count].mean() for count in known]),
        "PLS with bias": static[case.history :] + np.array(biases)[known],
        "PLS, refitted": np.array([pls(count)[i] for i, count in zip(scored, known, strict=True)]),
    }


def score(client: Client, case: Case, prefix: str) -> dict[str, str]:
    truth = np.array([batch.truth for batch in case.batches[case.history :]])

    def rmse(said: Floats) -> str:
        return f"{np.sqrt(np.mean((said - truth) ** 2)):.3g}"

    def with_coverage(found: Floats) -> str:
        inside = (found[:, 1] <= truth) & (truth <= found[:, 2])
        return f"{rmse(found[:, 0])} ({inside.mean():.0%})"

    scores = {name: rmse(said) for name, said in baselines(case).items()}
    variants: dict[str, dict[str, Any]] = {
        "nowlab lwpls": {"method": "lwpls"},
        "nowlab auto, four offsets": {"batch": {"offsets": case.offsets}},
        "nowlab auto": {},
    }
    for number, (name, settings) in enumerate(variants.items()):
        answers = over_http(client, case, f"{prefix}-{number}", settings)
        scores[name] = with_coverage(answers[:, 1])
    return scores | {"nowlab auto, halfway through the batch": with_coverage(answers[:, 0])}


def main() -> None:
    folder = data_path("papers")
    cases = [tablets(folder, name) for name in ("dissolution_av", "impurities_total")]
    cases.append(penicillin(folder))
    with TemporaryDirectory() as scratch, Server(scratch) as server:
        columns = [score(server.client, case, f"case{i}") for i, case in enumerate(cases)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    header = ["Model", *(case.name for case in cases)]
    print_table("RMSE of end-of-batch quality (coverage of the 90% interval)", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
