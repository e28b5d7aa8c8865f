"""Finds the trouble that the stored state shows now. It reads verdicts, and keeps nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection

from nowlab.conversion.times import local_text
from nowlab.messages.connectors import RECEIVER, TroubleKind
from nowlab.messages.history import EstimateView
from nowlab.messages.overview import SensorOverview
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring.attention import RECENT_RESULTS
from nowlab.services.monitoring.freshness import MISSED_ESTIMATES, sending_period
from nowlab.services.monitoring.overview import recent_outputs, sensor_overviews
from nowlab.services.sensor import Sensor
from nowlab_models.reasons import Code
from nowlab_storage.admin import connector_states
from nowlab_storage.admin.episodes import Wording
from nowlab_storage.clock import SECOND, to_micros
from nowlab_storage.db import workers
from nowlab_storage.estimates import many_sensors

PROBABLY_OFF_SPEC = 0.5
BACK_IN_SPEC = 0.25  # between the two, nothing opens and nothing closes

_STOPS = {Code.NOT_RUNNING, Code.SHUTDOWN}


class Trouble(NamedTuple):
    kind: str
    subject: str  # with the kind, it tells one episode from another
    wording: Wording
    quiet_needed: float = 0.0  # seconds; a shorter absence may be only a slow sensor's next sample


@dataclass
class SiteSurvey:
    """The whole site's trouble at one moment."""

    troubles: list[Trouble] = field(default_factory=list)
    # Kinds, by sensor id, that cannot be called over: a silent sensor is not back in spec.
    undecided: set[tuple[str, int | None]] = field(default_factory=set)
    sensor_names: dict[int, str] = field(default_factory=dict)


def survey(context: ServiceContext) -> SiteSurvey:
    """Checks the workers, the connectors and every sensor for trouble."""
    found = SiteSurvey()
    with context.database.read() as connection:
        found.troubles += _service_troubles(connection)
        sensors = context.sensors(connection, None)
        for sensor, deployed, overview in sensor_overviews(connection, sensors):
            found.sensor_names[sensor.id] = sensor.name
            check = _SensorCheck(connection, sensor, found)
            check.estimates(overview)
            check.shadow((deployed.live or {}).get("shadow"))
            if overview.lab and overview.lab.recent_suspects:
                check.results(overview.unit)
    return found


def _service_troubles(connection: Connection) -> Iterator[Trouble]:
    """Yields a trouble if no worker is alive, and for each data connector that is not running."""
    if not workers.count_alive(connection):
        detail = "Estimates are still served, but no model is trained. Start nowlab worker."
        yield Trouble("worker", "", Wording("No job worker is alive", detail))
    for one in connector_states.list_all(connection):
        if one.kind != RECEIVER and one.state != "running":
            cause = one.last_error if one.state == "failing" else None
            detail = cause or f"It last reported from {one.replica}."
            wording = Wording(f"The connector {one.name} is {one.state}", detail, "connectors")
            yield Trouble("connector", one.name, wording)


@dataclass
class _SensorCheck:
    """Adds one sensor's trouble to a survey."""

    connection: Connection
    sensor: Sensor
    found: SiteSurvey

    def estimates(self, overview: SensorOverview) -> None:
        """Adds trouble if the newest estimates are stale, bad, off spec, or show a fault."""
        newest = overview.estimate
        if newest is None:
            self._leave_unjudged("bad", "off_spec", "fault")
        elif overview.freshness == "stale":
            when = self._time_text(to_micros(newest.served_at))
            detail = f"Its last estimate was served at {when}."
            if _is_stopped(newest):
                detail += " The plant was stopped then, and its restart would go unseen."
            self._add_with_off_delay("bad", "stale", detail)
            self._leave_unjudged("off_spec", "fault")
        else:
            running = [one.estimate for one in overview.other_batches if one.freshness != "stale"]
            for estimate in (newest, *running):
                self._check_estimate(estimate, overview.unit)

    def results(self, unit: str) -> None:
        """Adds trouble for each recent lab result that is suspect."""
        own = {self.sensor.id: self.sensor.settings.target_key}
        for one in many_sensors.lab_results(self.connection, own, RECENT_RESULTS)[self.sensor.id]:
            if one.suspect:
                value = f"{one.qualifier}{one.value:.7g} {unit}".strip()
                detail = f"{value}, drawn at {self._time_text(one.drawn)}. {one.suspect}"
                self._add(
                    "suspect", "suspect lab result", detail, "lab", f"{one.drawn} {one.batch}"
                )

    def shadow(self, score: Mapping[str, Any] | None) -> None:
        """Adds trouble if the shadow version's `score` is clearly better than the serving one's.

        If the shadow is only slightly better, this kind of trouble is marked undecided.
        """
        if not score or not (count := score["results"]):
            return
        own, serving = score["rmse"], score["serving_rmse"]
        if score.get("clearly_better"):
            detail = (
                f"On the last {count} results, the RMSE of version {score['version']} is {own:.3g}"
                f" and the serving version's {serving:.3g}. Review its gains, and approve it."
            )
            self._add("shadow", "the shadow is clearly better", detail, "control")
        elif own < serving:
            self._leave_unjudged("shadow")

    def _check_estimate(self, estimate: EstimateView, unit: str) -> None:
        """Adds trouble if one estimate is bad, probably off spec, or diagnoses a fault.

        The kinds of trouble that it cannot judge, as when the plant is stopped, become undecided.
        """
        if _is_stopped(estimate):
            self._leave_unjudged("bad", "off_spec", "fault")
            return
        batch = f"Batch {estimate.batch}: " if estimate.batch else ""
        if estimate.status == "bad":
            causes = [one.message for one in estimate.reasons if one.severity == "bad"]
            self._add_with_off_delay("bad", "bad", batch + " ".join(causes))
            self._leave_unjudged("off_spec", "fault")
            return
        chance = estimate.off_spec or 0.0
        if chance >= PROBABLY_OFF_SPEC:
            value = f"{estimate.value:.4g} {unit}".strip()
            odds = "over 99%" if chance > 0.99 else f"{chance:.0%}"
            detail = f"The estimate is {value} ({estimate.status}), and the chance is {odds}."
            self._add_with_off_delay("off_spec", "probably off spec", batch + detail)
        elif chance > BACK_IN_SPEC:
            self._leave_unjudged("off_spec")
        if estimate.fault == "unknown":
            self._leave_unjudged("fault")
        elif estimate.fault not in (None, "normal"):
            detail = f"The diagnosis is {estimate.fault}."
            self._add_with_off_delay("fault", "fault diagnosed", batch + detail, estimate.fault)

    def _add_with_off_delay(
        self, kind: TroubleKind, says: str, detail: str, which: str = ""
    ) -> None:
        """Adds a problem that ends only once it is absent for MISSED_ESTIMATES estimate intervals.

        `says` is the headline, and `which` tells apart a sensor's troubles of one kind.
        """
        period = sending_period(recent_outputs(self.connection, self.sensor)[0]) / SECOND
        self._add(kind, says, detail, "trend", which, MISSED_ESTIMATES * period)

    def _add(
        self, kind: TroubleKind, says: str, detail: str, tab: str, which: str = "", quiet: float = 0
    ) -> None:
        """Adds one trouble, with the headline `says` and a link to this `tab` of the console.

        `which` tells apart a sensor's troubles of one kind. `quiet` is the least time, in seconds,
        for which it must be absent to count as over.
        """
        sensor = self.sensor
        wording = Wording(says, detail, tab, sensor.id, sensor.name, sensor.settings.timezone)
        self.found.troubles.append(Trouble(kind, f"{sensor.id} {which}", wording, quiet))

    def _leave_unjudged(self, *kinds: TroubleKind) -> None:
        """Notes that these kinds of problem cannot be judged now, so their alerts stay open."""
        self.found.undecided.update((kind, self.sensor.id) for kind in kinds)

    def _time_text(self, instant: int) -> str:
        """Formats an instant as text in the sensor's time zone."""
        return local_text(instant, self.sensor.layout.zone)


def _is_stopped(estimate: EstimateView) -> bool:
    """Says whether the estimate's reasons show that the plant is not running or is shut down."""
    return any(one.code in _STOPS for one in estimate.reasons)
