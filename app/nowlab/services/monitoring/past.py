"""A sensor's stored history, read so that a backtest can replay it.

What a model keeps of its own errors would not do. It predicts each result just before learning it,
and by then knows others that were still in the lab when that one was drawn.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.readings import LEAST_CODE
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError
from nowlab.files.table import FileResult, Table
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.studies import NO_STUDIES, Studies
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.file_selection import FileData, UpstreamSensor
from nowlab.services.labels.alarms import alarmed
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.training_labels import in_fault
from nowlab.services.sensor import Sensor
from nowlab_models.contract import MIN_RESULTS
from nowlab_storage.clock import EARLIEST, LATEST, to_datetime
from nowlab_storage.historian import texts
from nowlab_storage.labels.results import StoredResult

MAX_RESULTS = 6000  # a replay trains after each
MAX_SAMPLES, MAX_CELLS = 500_000, 10_000_000  # the newest so many are read
MAX_ANALYSER_RESULTS = 5000


@dataclass(frozen=True)
class Past:
    """A sensor's settings, samples and results, ready for a backtest or a screening."""

    name: str
    settings: SensorSettings
    load: FileData  # each result has the time from which the sensor could use it
    exclusions: list[ExclusionRequest]
    studies: Studies
    confirmed: frozenset[str]  # the ids of the results that a person vouched for


@dataclass(frozen=True)
class _KeptBacktest:
    revisions: tuple[int, ...]
    studies: Studies
    outcome: bytes


def kept_backtest(
    context: ServiceContext, name: str, studies: Studies = NO_STUDIES
) -> bytes | None:
    """Returns the cached outcome of this process's last backtest of the sensor, or None.

    It is None too if `studies` differ, or settings, results or imported samples have changed.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
    kept = context.cache(sensor).get(_KeptBacktest)
    valid = kept and (kept.revisions, kept.studies) == (_revisions(sensor), studies)
    return kept.outcome if kept and valid else None


def read_past(
    context: ServiceContext, name: str, studies: Studies = NO_STUDIES, scored: bool = True
) -> tuple[Past, Callable[[bytes], None]]:
    """Reads a sensor's history for a backtest or a screening.

    Also returns a function that caches the backtest's outcome, for `kept_backtest`. With `scored`,
    a history with too few lab results to score is refused.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        layout = sensor.layout
        if sensor.method.classifies or sensor.settings.target is None:
            raise ConflictError(
                f"{name!r} estimates no lab value, so it has no backtest or screening.", "sensor"
            )
        limit = min(MAX_SAMPLES, MAX_CELLS // layout.width)
        samples = sensor.reader(connection).last(EARLIEST, sensor.last_sample or LATEST, limit)
        stored, excluded, crowded = _results_and_exclusions(connection, sensor)
        by_sensor, upstream = {"": stored}, {}
        for link in layout.all_upstream:
            other = context.sensor(connection, link.name)
            by_sensor[link.name], periods, _ = _results_and_exclusions(connection, other)
            upstream[link.name] = UpstreamSensor(link.name, other.settings, periods)
        values = samples.values[:, list(layout.all_inputs.values())]
        by_code = texts.look_up(connection, np.unique(values[values >= LEAST_CODE]).tolist())
    cut = len(samples) == limit
    results = [
        FileResult(
            one.drawn,
            one.value,
            one.qualifier,
            one.batch,
            one.id,
            one.known,
            one.end_time or None,
            one.source,
            owner,
        )
        for owner, own in by_sensor.items()
        for one in own
        if not cut or one.drawn >= samples.times[0]
    ]
    rows = np.flatnonzero(samples.has_reading(layout.input_slots))
    if not (scored or len(rows)):
        raise ConflictError(f"{name!r} has no samples to screen.", "sensor")
    count = sum(not (one.source or one.sensor) for one in results)
    if scored and (count <= MIN_RESULTS or not len(rows)):
        raise ConflictError(
            f"A backtest needs samples and more than {MIN_RESULTS} lab results. {name!r} has "
            f"{len(rows)} samples and {count} results in their time.",
            "sensor",
        )
    warnings = (f"Only the newest {limit} samples were read.",) * cut
    warnings += (f"Only the newest {MAX_RESULTS} lab results were read.",) * crowded
    categories = dict.fromkeys(layout.categories, by_code)
    table = Table(
        samples.times,
        tuple(layout.all_inputs),
        values,
        samples.batches,
        warnings=warnings,
        categories=categories,
        spectra=layout.spectra,
    )
    columns = {tag: at for at, tag in enumerate(table.columns)}

    def keep(outcome: bytes) -> None:
        """Caches a backtest's outcome, with the revisions at which the history was read."""
        context.cache(sensor).put(
            _KeptBacktest, _KeptBacktest(_revisions(sensor), studies, outcome)
        )

    others = frozenset(layout.all_inputs.keys() - layout.inputs.keys())
    load = FileData(table, columns, rows, results, Counter(), (), others, [*upstream.values()])
    confirmed = frozenset(one.id for one in stored if one.confirmed)
    return Past(name, sensor.settings, load, excluded, studies, confirmed), keep


def _results_and_exclusions(
    connection: Connection, sensor: Sensor
) -> tuple[list[StoredResult], list[ExclusionRequest], bool]:
    """Returns the results to replay, the exclusions, and whether older results were left out.

    The results include the analysers', but no lab result drawn in a fault or an alarm.
    """
    stored = sensor.results(connection).newest_known(MAX_RESULTS)
    faulted = in_fault(connection, sensor, stored) | alarmed(connection, sensor, stored).standing
    sound = [one for one in stored if one.key not in faulted]  # the replay has no classifier
    excluded = Excluded.load(connection, sensor)
    sound += _analysers_results(connection, sensor, excluded)
    return sound, _exclusion_requests(sensor, excluded), len(stored) == MAX_RESULTS


def _analysers_results(
    connection: Connection, sensor: Sensor, excluded: Excluded
) -> list[StoredResult]:
    """Returns the newest results that analysers posted, without the excluded ones."""
    store = sensor.results(connection)
    found = [
        result
        for name in store.analysers()
        for result in store.drawn_between(
            EARLIEST, LATEST, MAX_ANALYSER_RESULTS, newest=True, source=name
        )
    ]
    left_out = excluded.results(found)
    return [result for result in found if result.key not in left_out]


def _exclusion_requests(sensor: Sensor, excluded: Excluded) -> list[ExclusionRequest]:
    """Returns the sensor's exclusions as requests, without those of tags it no longer reads."""
    layout, target = sensor.layout, sensor.settings.target_key
    names = {tag_key(name): name for name in (*layout.inputs, *layout.spectra)}
    names = {**names, "": "", target: target}
    return [
        ExclusionRequest(
            start=to_datetime(one.start_time), end=to_datetime(one.end_time), tag=names[key] or None
        )
        for one in excluded.periods
        if (key := layout.present_key(one.tag)) in names
    ]


def _revisions(sensor: Sensor) -> tuple[int, ...]:
    """Returns the sensor's id and the revisions of its settings, results and imported samples."""
    state = sensor.state
    return state.id, state.settings_revision, state.training_revision, state.asset.bulk_revision
