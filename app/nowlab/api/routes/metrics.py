"""Prometheus metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import READERS, guarded_router
from nowlab.api.sensor_gauges import SensorGauges
from nowlab_storage.admin import connector_states, sensor_metrics
from nowlab_storage.db import workers

router = guarded_router("health")

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Scrape:
    """Wraps ready-made metrics as the collector that `generate_latest` takes."""

    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=READERS)
def metrics(request: Request) -> Response:
    """Read the service's and the sensors' metrics, in Prometheus' text format.

    A key that is limited to some sensors sees only those sensors.
    """
    allowed = caller_of(request).sensors
    with (context := context_of(request)).database.read() as connection:
        sensors = sensor_metrics.list_all(connection, allowed)
        by_sensor = context.of_site(connection, SensorGauges).text(connection, sensors)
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
    content = generate_latest(_Scrape(families)) + by_sensor.encode()
    return Response(content, media_type=MEDIA_TYPE)


def _connectors(states: Sequence[connector_states.ConnectorState]) -> Metric:
    """Returns the gauge `nowlab_connector_up`: 1 for each running connector, and else 0."""
    about = "1 while a connector or a receiver of notifications is running."
    gauge = GaugeMetricFamily("nowlab_connector_up", about, labels=["connector", "kind"])
    for one in states:
        gauge.add_metric([one.name, one.kind], one.state == "running")
    return gauge
