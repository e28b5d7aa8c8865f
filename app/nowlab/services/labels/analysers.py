"""A sensor's analysers: a job calibrates them against the lab, and serving reads the outcome."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.messages.sensor_views import AnalyserView
from nowlab.services.labels import training_labels
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.sensor import Sensor
from nowlab_models.analysers.calibration import Calibration, calibrate, estimator_of
from nowlab_models.analysers.correction import Analyser
from nowlab_models.analysers.readings import AnalyserReadings, dead_band_of
from nowlab_models.analysers.tuning import TUNED_READINGS, AnalyserTuning, tune_analyser
from nowlab_models.contract import MAX_WINDOW, Regressor
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.masking import without_excluded
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, from_seconds
from nowlab_storage.registry import deployments

log = logging.getLogger(__name__)

READ_RESULTS, READ_SAMPLES = 2000, 4 * MAX_WINDOW  # at most, of one time range
SERVED_RESULTS = 500  # the newest, which a process keeps for its estimates
READINGS_A_LAB_INTERVAL = 32  # at most; a faster analyser is thinned


@dataclass(frozen=True)
class _Source:
    """An analyser whose readings are posted as results, or come in a tag."""

    connection: Connection
    sensor: Sensor
    excluded: Excluded
    name: str
    is_tag: bool
    delay: float | None = None

    def readings(
        self, start: int, end: int, limit: int = READ_RESULTS, dead_band: float = 0.0
    ) -> AnalyserReadings:
        """Returns the analyser's newest readings from `start` to `end`, without excluded ones.

        A bound such as ">40" counts as its number. `limit` applies only to posted readings, and
        `dead_band` only to a tag's.
        """
        sensor, target = self.sensor, self.sensor.layout.target
        if self.is_tag:
            samples = sensor.reader(self.connection).last(start, end, READ_SAMPLES)
            rows = samples.rows(sensor.layout.slots_of([self.name]))
            rows = without_excluded(rows, self.excluded.of_columns([self.name]))
            return AnalyserReadings.of(target, rows.times, rows.times, rows.values[:, 0], dead_band)
        store = sensor.results(self.connection)
        stored = store.drawn_between(start, end, limit, newest=True, source=self.name)
        left_out = self.excluded.results(stored)
        table = [
            (one.drawn / SECOND, one.known / SECOND, one.value)
            for one in stored
            if one.key not in left_out
        ]
        return AnalyserReadings.of(target, *np.array(table).reshape(-1, 3).T)


def calibrate_analysers(
    connection: Connection,
    sensor: Sensor,
    model: Regressor,
    lineage: int,
    results: Sequence[LabResult],
) -> dict[str, Any]:
    """Calibrates each analyser against the lab, and returns the calibrations to store, by name.

    Only readings up to the last lab sample count. `lineage` is the version that `model` descends
    from. An analyser's delay and noise are fitted again when that or the model's tuning changes.
    """
    sources, suspects = _list_analysers(connection, sensor), model.suspects
    exact = [one for one in results if one.key not in suspects and not one.qualifier]
    if not (sources and exact):
        return {}
    labels = Labels.of(sorted(exact, key=lambda one: one.drawn))
    found: dict[str, Any] = {}
    before = _stored_calibrations(connection, sensor)
    for source in sources:
        # Its delay and noise are kept from one tuning of the model to the next.
        basis, old = [lineage, model.tuned_on, source.is_tag, source.delay], before.get(source.name)
        tuning = AnalyserTuning(**old["tuning"]) if old and old["basis"] == basis else None
        try:
            calibration = _calibrate(source, model, labels, tuning)
        except (ArithmeticError, ValueError):
            log.exception("The analyser %s of %s could not be calibrated", source.name, sensor.name)
        else:
            # One that has long been stuck keeps its last calibration, and so is still reported.
            if kept := asdict(calibration) | {"basis": basis} if calibration else old:
                found[source.name] = kept
    return found


def serving_analysers(
    connection: Connection, sensor: Sensor, verified: float, patience: float
) -> list[Analyser]:
    """Returns the calibrated analysers that correct a sensor's estimates.

    A sensor with bias limits gets none, since their corrections could exceed the limits. `verified`
    is when the last lab result was drawn, and `patience` the seconds in which the lab should settle
    a disagreement with an analyser.
    """
    stored = _stored_calibrations(connection, sensor) if sensor.settings.bias is None else {}
    return [
        Analyser(
            source.name,
            _parse_calibration(stored[source.name]),
            None if source.is_tag else source.readings(EARLIEST, LATEST, SERVED_RESULTS),
            verified,
            patience,
        )
        for source in (_list_analysers(connection, sensor) if stored else ())
        if source.name in stored
    ]


def analyser_views(connection: Connection, sensor: Sensor) -> list[AnalyserView]:
    """Returns each analyser's calibration and state: calibrating, drifting, in use or unused."""
    views, sources = [], _list_analysers(connection, sensor)
    stored = _stored_calibrations(connection, sensor)
    for name in (source.name for source in sources):
        view = AnalyserView(name=name, state="calibrating")
        if name in stored:
            found = _parse_calibration(stored[name])
            pinned = deployments.list_all(connection, sensor.id)[sensor.settings.method].pinned
            used = "unused" if pinned or sensor.settings.bias else "in_use"
            state = {"name": name, "state": "drifting" if found.drifting else used}
            view = AnalyserView.model_validate(vars(found) | vars(found.tuning) | state)
        views.append(view)
    return views


def _stored_calibrations(connection: Connection, sensor: Sensor) -> dict[str, Any]:
    """Returns the stored calibrations, by their analysers' present names."""
    names = {tag_key(tag.name): tag.name for tag in sensor.settings.analyser_tags}
    every = sensors.calibrations(connection, sensor.id).items()
    return {names.get(sensor.layout.present_key(name), name): one for name, one in every}


def _list_analysers(connection: Connection, sensor: Sensor) -> list[_Source]:
    """Lists the sensor's analysers. If a tag and posted results have one name, the tag is read.

    A batch sensor, or a sensor that another feeds, has no analysers.
    """
    tags, posted = sensor.settings.analyser_tags, sensor.results(connection).analysers()
    if not (tags or posted) or sensor.settings.batch is not None or sensor.layout.upstream:
        return []
    source = partial(_Source, connection, sensor, Excluded.load(connection, sensor))
    found = [
        source(tag.name, True, None if tag.delay is None else tag.delay.total_seconds())
        for tag in tags
    ]
    taken = {tag_key(tag.name) for tag in tags}
    return found + [source(name, False) for name in posted if tag_key(name) not in taken]


def _calibrate(
    source: _Source,
    model: Regressor,
    labels: Labels,
    tuning: AnalyserTuning | None,
) -> Calibration | None:
    """Returns one analyser's calibration against the lab, or None if there is too little data.

    It first fits the analyser's delay and noise, unless `tuning` rests on enough readings.
    """
    cut = from_seconds(float(labels.drawn[-1]))
    history = training_labels.training_history(
        source.connection, source.sensor, model.spec, end=cut
    )
    estimator = estimator_of(model, model.spec.method, history)
    if tuning is None or tuning.readings < TUNED_READINGS:
        spacing = max(lab_interval(labels.drawn) / READINGS_A_LAB_INTERVAL, model.period / 2)
        band = dead_band_of(source.readings(EARLIEST, cut).values) if source.is_tag else 0.0
        every = source.readings(EARLIEST, cut, dead_band=band)
        if (tuning := tune_analyser(every, estimator, model.period, spacing, source.delay)) is None:
            return None
        tuning = replace(tuning, dead_band=band)
        labels = labels[labels.drawn <= every.times[-1] + tuning.silence]  # it may be long stuck
    dead_band = tuning.dead_band

    def read(start: float, end: float) -> AnalyserReadings:
        """Returns the analyser's readings in a range of seconds, up to the last lab sample."""
        return source.readings(
            from_seconds(start), min(from_seconds(end), cut), dead_band=dead_band
        )

    return calibrate(tuning, read, estimator, labels)


def _parse_calibration(stored: dict[str, Any]) -> Calibration:
    """Rebuilds a calibration from its stored form."""
    own = (stored[field.name] for field in fields(Calibration)[1:])
    return Calibration(AnalyserTuning(**stored["tuning"]), *own)
