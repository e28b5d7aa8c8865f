"""Gathers a method's training data, with digests that show whether a version already fits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.services.ingest.shown_readings import text_of
from nowlab.services.labels import training_labels
from nowlab.services.labels.result_windows import ResultWindow, TrainingResults
from nowlab.services.labels.training_labels import training_history
from nowlab.services.provenance.earlier import WindowRecord
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import Model, NotEnoughDataError, Source, TrainingData
from nowlab_models.data import FaultLabel, LabResult, SamplePoint, SensorSpec
from nowlab_models.method import Method
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds, to_micros
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels import exclusions
from nowlab_storage.registry.versions import Version


@dataclass(frozen=True)
class TrainedVersion:
    version: Version
    model: Model


@dataclass(frozen=True)
class TrainingRun:
    """One method's training data, with what is needed to tell whether a version fits it."""

    config: TrainingConfig
    data: TrainingData
    setup_digest: str  # of all that it depends on, but for its labels and samples
    window: ResultWindow
    window_record: WindowRecord

    @property
    def labels(self) -> Sequence[FaultLabel] | Sequence[LabResult]:
        """Returns the labels to learn from: the fault labels if there are any, else the results."""
        return self.data.fault_labels or self.data.results

    @property
    def horizon(self) -> int:
        """Returns the time of the run's last label: later samples do not matter to any label.

        Where lab times are uncertain, a result may have been drawn up to `time_error` later than
        stated, but not after the last result became known.
        """
        times = [label.end for label in self.data.fault_labels]
        results, later = self.data.results, self.data.spec.sample_point.time_error
        known = max((result.known for result in results), default=0.0) if later else 0.0
        times += [max(one.drawn, min(one.drawn + later, known)) for one in results]
        return from_seconds(max(times)) if times else EARLIEST


def prepare_run(
    connection: Connection,
    sensor: Sensor,
    method: Method,
    config: TrainingConfig,
    results: TrainingResults,
) -> TrainingRun:
    """Gathers a method's training data, with any fault labels or transfer source it needs."""
    spec = config.spec(sensor.settings, method.name)
    if not spec.inputs:
        raise NotEnoughDataError(f"{method.name} needs tags, and this sensor has only estimates.")
    window = results.window(config.target_range)
    own = [] if method.classifies else window.results
    history = training_history(connection, sensor, spec, *config.target_range)
    data = TrainingData(spec, history, own, text_of=partial(text_of, connection))
    setup: list[object] = [spec, config.target_range, *spec.declared.items()]
    setup += [spec.sample_point] * (spec.sample_point != SamplePoint())
    if method.needs.fault_labels:
        data = replace(data, fault_labels=training_labels.usable_fault_labels(connection, sensor))
        # An import brings rows to spread labels over.
        setup.append(sensor.state.asset.bulk_revision)
    if method.needs.source or config.source:
        source = open_source(connection, spec, config)
        data = replace(data, source=source)
        setup += [config.source, training_labels.digest(source.results)]
        setup += _source_exclusions(connection, config)
    record = WindowRecord.taken(results, window)
    return TrainingRun(config, data, training_labels.digest(setup), window, record)


def as_it_was(
    connection: Connection, sensor: Sensor, run: TrainingRun, version: Version
) -> TrainingRun:
    """Returns the run without the labels and samples that came after a version was trained."""
    data, horizon = run.data, version.horizon / SECOND
    (start, end), last_key = run.config.target_range, WindowRecord.of(version).last_key
    then = TrainingResults(connection, sensor, last_key)
    window = then.window((start, min(end, version.horizon) if last_key is None else end))
    own = [] if METHODS[version.method].classifies else window.results[: version.result_count]
    results = [one for one in own if one.drawn <= horizon]
    labels = [one for one in data.fault_labels if one.end <= horizon]
    data = replace(data, results=results, fault_labels=labels)
    # An ensemble never reads past its last result. Other models read up to the newest sample.
    if not METHODS[version.method].members:
        last = to_micros(datetime.fromisoformat(version.summary["trained_range"][1]))
        end = min(end, max(last, version.horizon))
        data = replace(data, history=training_history(connection, sensor, data.spec, start, end))
    return replace(run, data=data, window=window, window_record=WindowRecord.taken(then, window))


def rebuild_obstacle(connection: Connection, sensor: Sensor, version: Version) -> str | None:
    """Returns why a version that cannot be loaded cannot be trained again either, or None.

    It checks only the obvious cause: that no sample is left of the range that it was trained on.
    """
    if version.loadable or METHODS[version.method].needs.source:
        return None
    first, last = (to_micros(datetime.fromisoformat(t)) for t in version.summary["trained_range"])
    if len(SampleReader(connection, sensor.layout.asset_id, 0).first(first, last, 1)):
        return None
    return "it must be rebuilt, and the samples that it learned from are gone"


def open_source(connection: Connection, spec: SensorSpec, config: TrainingConfig) -> Source:
    """Returns the samples and lab results of the sensor that a transfer learns from.

    Raises NotEnoughDataError if that sensor is not named, does not exist or lacks an input tag.
    """
    if config.source is None:
        raise NotEnoughDataError(
            f"{spec.method} learns from another sensor. Train it, and name that as its source."
        )
    source = Sensor.find(connection, config.source)
    if source is None:
        raise NotEnoughDataError(
            f"The source {config.source!r} does not exist. Name a labeled sensor."
        )
    theirs = {tag_key(name) for name in source.layout.inputs}
    if missing := [name for name in spec.measured if tag_key(name) not in theirs]:
        raise NotEnoughDataError(
            f"The source {source.name!r} lacks the tags {', '.join(missing)}. "
            "Give both sensors the same inputs, under the same names."
        )
    results = training_labels.source_results(connection, source, *config.source_range)
    return Source(training_history(connection, source, spec, *config.source_range), results)


def _source_exclusions(connection: Connection, config: TrainingConfig) -> list[int]:
    """Returns the ids of the exclusions of a transfer's source sensor, or [] if it is gone."""
    state = sensors.find(connection, config.source or "")
    return [one.id for one in exclusions.list_all(connection, state.id)] if state else []
