"""Prometheus metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import READERS, guarded_router
from nowlab_storage.admin import connector_states, sensor_metrics
from nowlab_storage.clock import SECOND
from nowlab_storage.db import workers

router = guarded_router("health")

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SCORES = {
    "rmse": ("nowlab_lab_rmse", "RMSE of served estimates on recent lab results."),
    "mae": ("nowlab_lab_mae", "Their mean absolute error."),
    "coverage": ("nowlab_lab_coverage_ratio", "The share of those results inside the interval."),
    "last_lab_rmse": ("nowlab_last_lab_rmse", "RMSE of holding the last lab value instead."),
    "results": ("nowlab_lab_scored_results", "How many results were scored."),
    "suspects": ("nowlab_lab_unscored_suspects", "How many more were left out as suspect."),
}


@dataclass(frozen=True)
class _Scrape:
    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=READERS)
def metrics(request: Request) -> Response:
    """In Prometheus' text format. A key that is limited to some sensors sees only those."""
    allowed = caller_of(request).sensors
    with context_of(request).database.read() as connection:
        sensors = sensor_metrics.list_all(connection, allowed)
        alive = workers.count_alive(connection)
        connectors = connector_states.list_all(connection)
    due = sum(one.state.due for one in sensors)
    families: list[Metric] = [
        GaugeMetricFamily("nowlab_job_workers", "Job workers that are alive.", alive),
        GaugeMetricFamily("nowlab_job_backlog", "Sensors whose training is due or running.", due),
    ]
    if allowed is None:
        families += request.app.state.request_metrics.collect()
        families.append(_connectors(connectors))
    gauges = *_progress(sensors), _statuses(sensors), *_scores(sensors)
    content = generate_latest(_Scrape(families)) + "".join(map(str, gauges)).encode()
    return Response(content, media_type=MEDIA_TYPE)


def _connectors(states: Sequence[connector_states.ConnectorState]) -> Metric:
    about = "1 while a connector or a receiver of notifications is running."
    gauge = GaugeMetricFamily("nowlab_connector_up", about, labels=["connector", "kind"])
    for one in states:
        gauge.add_metric([one.name, one.kind], one.state == "running")
    return gauge


class _SensorGauge:
    """A gauge by sensor, as text.

    For a site's 16,000 series, prometheus-client would hold up estimates for a fifth of a second.
    """

    def __init__(self, name: str, about: str) -> None:
        self._name = name
        self._lines = [f"# HELP {name} {about}\n# TYPE {name} gauge\n"]

    def add(self, sensor: str, value: float, **labels: str) -> None:
        pairs = f"sensor={_quoted(sensor)}"
        for label, text in labels.items():
            pairs += f",{label}={_quoted(text)}"
        self._lines.append(f"{self._name}{{{pairs}}} {float(value)}\n")

    def __str__(self) -> str:
        return "".join(self._lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") + '"'


def _progress(sensors: Sequence[sensor_metrics.SensorMetrics]) -> Iterator[_SensorGauge]:
    """Yields the gauges of each sensor's samples, lab age and failed methods."""
    samples = _SensorGauge("nowlab_samples", "Stored samples.")
    failed = _SensorGauge("nowlab_failed_methods", "Methods whose last training failed.")
    newest = _SensorGauge("nowlab_last_sample_timestamp_seconds", "The time of the newest sample.")
    age = _SensorGauge(
        "nowlab_lab_age_seconds", "Sample time since the newest lab result was drawn."
    )
    for one in sensors:
        state = one.state
        samples.add(state.name, state.asset.sample_count)
        failed.add(state.name, one.failed_methods)
        if state.asset.last_sample is not None:
            newest.add(state.name, state.asset.last_sample / SECOND)
            if state.last_drawn is not None:
                age.add(state.name, max(state.asset.last_sample - state.last_drawn, 0) / SECOND)
    yield from (samples, failed, newest, age)


def _statuses(sensors: Sequence[sensor_metrics.SensorMetrics]) -> _SensorGauge:
    about = f"The statuses of the newest {sensor_metrics.RECENT_ESTIMATES} stored estimates."
    gauge = _SensorGauge("nowlab_recent_estimates", about)
    for one in sensors:
        for status in ("good", "uncertain", "bad"):
            gauge.add(one.state.name, one.statuses.get(status, 0), status=status)
    return gauge


def _scores(sensors: Sequence[sensor_metrics.SensorMetrics]) -> Iterator[_SensorGauge]:
    """Yields a gauge for each live score, with a value for each sensor and method."""
    for field, (name, about) in _SCORES.items():
        gauge = _SensorGauge(name, about)
        for one in sensors:
            for method, live in one.scores.items():
                if live.get(field) is not None:
                    gauge.add(one.state.name, live[field], method=method)
        yield gauge
