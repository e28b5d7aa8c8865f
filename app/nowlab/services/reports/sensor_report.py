"""Gathers what a sensor's report says. The work is bounded, whatever the period."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.times import CLOCK_SLACK, OLDEST, bound_of
from nowlab.errors import InvalidError
from nowlab.messages.access import AuditView
from nowlab.messages.reports import LabComparison, ReportPeriod, SensorReport
from nowlab.messages.trends import Envelope, EstimateEnvelope, LabDot, Trend
from nowlab.services.context import ServiceContext
from nowlab.services.labels.analysers import analyser_views
from nowlab.services.labels.exclusions import list_exclusions
from nowlab.services.labels.scoring import SCORED_RESULTS, compare, without_suspects
from nowlab.services.monitoring.downsampling import bucket_width
from nowlab.services.reports.gain_changes import served_gains
from nowlab.services.reports.lab_errors import FEWEST_FOR_LIMITS, against_lab
from nowlab.services.reports.outputs import STRETCHES, read_outputs
from nowlab.services.reports.thinning import evenly
from nowlab.services.sensor import Sensor
from nowlab.services.training.publishing import ACTOR as WORKER
from nowlab_models.reasons import STATUSES
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, SECOND, now, to_datetime, to_micros
from nowlab_storage.estimates.periods import OutputRow
from nowlab_storage.estimates.served_estimates import Origin
from nowlab_storage.labels.results import StoredResult

USUAL_SPAN = 30 * 24 * 3600 * SECOND
MOST_RESULTS = 50_000  # that are read
MOST_SCORED = 1500  # each takes a search among the samples and the estimates
MOST_AVERAGED = 2_000_000  # estimates, for all composites together
MOST_CHANGES = 200
TREND_BUCKETS = 500


def read_report(context: ServiceContext, name: str, period: ReportPeriod) -> SensorReport:
    """Gathers a sensor's errors against the lab, statuses, trend, gains and changes in a period."""
    excluded = list_exclusions(context, name)
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        start, end = _report_period(sensor, period)
        # Before its first estimate, and in the future, a sensor is not at fault for having none.
        live = max(start, sensor.state.first_served or end), min(end, now())
        outputs = read_outputs(connection, sensor.id, *live) if live[0] < live[1] else None
        rows = outputs.inside if outputs else []
        results = sensor.results(connection).drawn_between(start, end, MOST_RESULTS, newest=True)
        notes: list[str] = []
        comparison = _score_results(
            connection, sensor, results, live[0], _scored_result_limit(results, rows), notes
        )
        if outputs and outputs.sampled:
            notes.append(
                f"There are too many estimates to read them all. The trends, the statuses and the "
                f"gains come from {STRETCHES} stretches spread over the period, so shares are "
                "approximate, and a short event may be missing. A shorter period is exact."
            )
        changes = audit.during(connection, name, start, end, WORKER, MOST_CHANGES + 1)
        if len(changes) > MOST_CHANGES:
            notes.append(f"Only the newest {MOST_CHANGES} changes are listed.")
        return SensorReport(
            sensor=name,
            settings=sensor.settings,
            diagnoses_only=sensor.method.classifies,
            start=to_datetime(start),
            end=to_datetime(end),
            results=len(results),
            against_lab=comparison,
            statuses=outputs.status_times() if outputs else [],
            diagnoses=outputs.diagnosis_times() if outputs else {},
            trend=_bucketed_trend(rows, results, *live) if rows else None,
            gains=served_gains(connection, sensor, rows),
            exclusions=[
                one
                for one in excluded
                if to_micros(one.start) <= end and to_micros(one.end) >= start
            ],
            analysers=analyser_views(connection, sensor),
            changes=[
                AuditView(**one._asdict() | {"time": to_datetime(one.time)})
                for one in changes[:MOST_CHANGES]
            ],
            automatic_changes=audit.counts_of(connection, name, start, end, WORKER),
            notes=notes,
        )


def _report_period(sensor: Sensor, period: ReportPeriod) -> tuple[int, int]:
    """Returns the report's (start, end), and refuses an empty period.

    By default it is the 30 days up to now, or up to the last sample if that is older than 30 days.
    """
    zone, present, last = sensor.layout.zone, now(), sensor.last_sample
    is_old = period.start is None and last is not None and last < present - USUAL_SPAN
    end = min(
        bound_of(period.end, zone, last if last and is_old else present), present + CLOCK_SLACK
    )
    start = max(bound_of(period.start, zone, end - USUAL_SPAN), OLDEST)
    if start >= end:
        raise InvalidError(
            "The period is empty. Give a start before its end, and before now.", "start"
        )
    return start, end


def _scored_result_limit(results: Sequence[StoredResult], rows: Sequence[OutputRow]) -> int:
    """Returns how many results to score: fewer for composites, which each take many estimates."""
    gaps = np.diff(np.unique([row.time for row in rows]))
    if not (results and len(gaps)):
        return MOST_SCORED
    averaged = np.mean([one.last - one.drawn for one in results]) / np.median(gaps)
    return max(int(min(MOST_SCORED, MOST_AVERAGED / max(float(averaged), 1))), FEWEST_FOR_LIMITS)


def _score_results(
    connection: Connection,
    sensor: Sensor,
    results: Sequence[StoredResult],
    live_from: int,
    most: int,
    notes: list[str],
) -> LabComparison | None:
    """Scores up to `most` results against their estimates, and adds any caveats to `notes`.

    Results from before `live_from`, when estimates began, are not scored. Those results, and some
    from before the period, feed only the baselines that use the lab alone.
    """
    if not results or sensor.method.classifies:
        return None
    if len(results) == MOST_RESULTS:
        notes.append(f"Only the newest {MOST_RESULTS} lab results of the period were read.")
    first = results[0].drawn

    def choose(exact: list[StoredResult]) -> list[StoredResult]:
        """Picks up to `most` results of the live period, evenly spread, and notes any thinning."""
        live = [one for one in exact if one.drawn >= first and one.last >= live_from]
        if len(live) > most:
            notes.append(f"{most} of {len(live)} lab results were scored, evenly spread.")
        return evenly(live, most)

    store = sensor.results(connection)
    earlier = store.drawn_between(EARLIEST, first - 1, SCORED_RESULTS, newest=True)
    [compared] = compare(connection, sensor, [Origin()], [*earlier, *results], choose).values()
    if compared and not without_suspects(compared):
        notes.append(
            f"No error is given: all {len(compared)} results with an estimate are suspect."
        )
    return against_lab(compared)


def _bucketed_trend(
    rows: Sequence[OutputRow], results: Sequence[StoredResult], start: int, end: int
) -> Trend:
    """Condenses a period's estimates and results into time buckets, for the report's plot."""
    width = bucket_width(start, end, TREND_BUCKETS)
    apart = 1 < len({row.batch for row in rows}) <= TREND_BUCKETS // 4  # more would be a blur
    groups = defaultdict(list)
    for row in rows:
        groups[row.batch if apart else "", row.time // width].append(row)
    buckets = [groups[key] for key in sorted(groups)]
    times = [to_datetime(bucket[-1].time) for bucket in buckets]

    def column(name: str) -> list[list[float]]:
        """Returns, for each time bucket, the values of the field `name` that are not None."""
        values = ([getattr(row, name) for row in bucket] for bucket in buckets)
        return [[value for value in some if value is not None] for some in values]

    def least(name: str) -> list[float | None]:
        """Returns each time bucket's minimum of the field `name`."""
        return [min(values, default=None) for values in column(name)]

    def most(name: str) -> list[float | None]:
        """Returns each time bucket's maximum of the field `name`."""
        return [max(values, default=None) for values in column(name)]

    shown = evenly([one for one in results if start <= one.drawn <= end], MOST_SCORED)
    return Trend(
        start=to_datetime(start),
        end=to_datetime(end),
        bucket=width / SECOND,
        estimates=EstimateEnvelope(
            times=times,
            low=least("value"),
            high=most("value"),
            lower=least("lower"),
            upper=most("upper"),
            status=[max({row.status for row in one}, key=STATUSES.index) for one in buckets],
            batch=[one[0].batch for one in buckets if apart],
        ),
        labels=[
            LabDot(
                time=to_datetime((one.drawn + one.last) // 2),
                value=one.value,
                suspect=bool(one.suspect),
            )
            for one in shown
        ],
        bias=Envelope(times=times, low=least("bias"), high=most("bias")),
    )
