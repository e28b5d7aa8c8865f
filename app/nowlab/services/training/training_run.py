"""Gathers what a method learns from, and fingerprints it, so that work is never repeated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab.tag_names import tag_key
from nowlab_models.contract import NotEnoughDataError, Source, TrainingData
from nowlab_models.data import LabResult, SensorSpec
from nowlab_models.registry import CLASSIFIER, TRANSFER
from nowlab_storage.clock import EARLIEST, from_seconds


@dataclass(frozen=True)
class TrainingRun:
    recipe: TrainingConfig
    data: TrainingData
    setup_digest: str  # of all that it depends on, but for its labels and samples

    @property
    def labels(self) -> Sequence[object]:
        return self.data.fault_labels or self.data.results

    @property
    def horizon(self) -> int:
        times = [mark.end for mark in self.data.fault_labels]
        times += [result.drawn for result in self.data.results]
        return from_seconds(max(times)) if times else EARLIEST

    def cut_to(self, count: int) -> "TrainingRun":
        """As it was when only so many results were known."""
        return replace(self, data=replace(self.data, results=self.data.results[:count]))


def assign(
    connection: Connection,
    sensor: Sensor,
    method: str,
    recipe: TrainingConfig,
    results: list[LabResult],
    transferred: tuple[int, Any] | None = None,
) -> TrainingRun:
    """`transferred` is the lineage and the model of the sensor's transfer, for `auto`."""
    spec = recipe.spec(sensor.settings, method)
    data = TrainingData(spec, sensor.history(connection, spec, *recipe.target_range))
    setup: list[object] = [spec, recipe.target_range]
    if method == CLASSIFIER:
        data = replace(data, fault_labels=training_labels.fault_marks(connection, sensor))
        setup.append(sensor.state.bulk_revision)  # an import brings rows to spread labels over
    else:
        data = replace(data, results=recipe.own_results(results))
    if method == TRANSFER:
        source = open_source(connection, spec, recipe)
        data = replace(data, source=source)
        setup += [recipe.source, training_labels.digest(source.results)]
    if transferred is not None:
        data = replace(data, transferred=transferred[1])
        setup.append(transferred[0])
    return TrainingRun(recipe, data, training_labels.digest(setup))


def open_source(connection: Connection, spec: SensorSpec, recipe: TrainingConfig) -> Source:
    if recipe.source is None:
        raise NotEnoughDataError(f'{TRANSFER} needs a labeled sensor: POST /models with "source".')
    source = Sensor.find(connection, recipe.source)
    if source is None:
        raise NotEnoughDataError(
            f"The source {recipe.source!r} does not exist. Name a labeled sensor."
        )
    theirs = {tag_key(name) for name in source.layout.inputs}
    if missing := [tag.name for tag in spec.inputs if tag_key(tag.name) not in theirs]:
        raise NotEnoughDataError(
            f"The source {source.name!r} lacks the tags {', '.join(missing)}. "
            "Give both sensors the same inputs, under the same names."
        )
    results = training_labels.source_results(connection, source, *recipe.source_range)
    return Source(source.history(connection, spec, *recipe.source_range), results)
