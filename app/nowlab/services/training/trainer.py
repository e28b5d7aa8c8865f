"""Brings one of a sensor's methods up to date, and decides which version serves."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab.services.training.candidates import Candidate, pack
from nowlab.services.training.gate import objection
from nowlab.services.training.training_run import TrainingRun, assign
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import NotEnoughDataError
from nowlab_models.data import LabResult
from nowlab_models.registry import CLASSIFIER, train
from nowlab_storage.registry import versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

log = logging.getLogger(__name__)

# What made a version. Only a change of model is smoothed: lab corrections act at once.
UPDATE, REVISION, REBUILD = "new labels", "revised labels", "rebuild"
FIRST, RETUNE, SETTINGS, REQUEST = "first", "retune", "settings", "request"
SAMPLES = "changed samples"
MODEL_CHANGES = (FIRST, RETUNE, SETTINGS, REQUEST, SAMPLES)


@dataclass(frozen=True)
class Trained:
    version: Version
    model: Any


@dataclass
class TrainingOutcome:
    deployment: Deployment  # as the job found it
    recipe: TrainingConfig
    candidates: list[Candidate] = field(default_factory=list)
    broken: list[tuple[Version, str]] = field(default_factory=list)
    best: Trained | None = None  # it serves, unless another version is pinned
    cause: str | None = None
    seen: frozenset[int] = frozenset()  # the keys of the results that it was given
    rebuilt_pin: int | None = None
    waiting: str | None = None
    error: str | None = None


class Trainer:
    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        deployment: Deployment,
        results: list[LabResult],
        numbers: Iterator[int],
        transferred: Trained | None,
    ) -> None:
        self._connection = connection
        self._sensor = sensor
        self._deployment = deployment
        self._results = results
        self._numbers = numbers
        self._transferred = (
            (transferred.version.lineage, transferred.model) if transferred else None
        )
        self._versions = versions.list_versions(connection, sensor.id, deployment.method)
        self._serving = next(
            (one for one in self._versions if one.version == deployment.serving), None
        )
        self._outcome = TrainingOutcome(
            deployment,
            TrainingConfig(**deployment.recipe),
            seen=frozenset(result.key for result in results),
        )

    def run(self) -> TrainingOutcome:
        outcome, request = self._outcome, self._deployment.request
        try:
            if self._serving is not None or request is None:
                self._attempt(self._catch_up)
            if request is not None:
                if outcome.best is None:
                    outcome.recipe = TrainingConfig(
                        **request
                    )  # kept, to be tried again with more data
                self._attempt(lambda: self._try_request(TrainingConfig(**request)))
        except SQLAlchemyError:
            raise  # the job is still due, and runs again
        except Exception as error:
            log.exception("Training %s of %s failed", self._deployment.method, self._sensor.name)
            outcome.error = f"{type(error).__name__}: {error}"[:500]
        return outcome

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
            self._outcome.waiting = None
        except NotEnoughDataError as shortfall:
            self._outcome.waiting = str(shortfall)

    def _catch_up(self) -> None:
        run = self._assign(self._outcome.recipe)
        self._rebuild_pin(run)
        base = self._find_base(run)
        cause = self._cause(run)
        if base is not None and base.version.result_count == len(run.labels):
            self._outcome.best, self._outcome.cause = base, cause
        elif base is None or self._deployment.method == CLASSIFIER:
            self._accept(run, train(run.data), cause, None)
        else:
            self._update(run, base, cause)

    def _update(self, run: TrainingRun, base: Trained, cause: str) -> None:
        data = replace(run.data, base=base.model)
        model: Any = train(data)
        if model.tuned_on != base.model.tuned_on:
            if why := objection(model.trial_errors(), base.model.trial_errors()):
                self._add(run, model, RETUNE, base.version, why)
                model = train(replace(data, retune=False))
            elif cause == UPDATE:
                cause = RETUNE
        self._accept(run, model, cause, base.version)

    def _try_request(self, recipe: TrainingConfig) -> None:
        run, current = self._assign(recipe), self._outcome.best
        model: Any = train(run.data)
        judged = current is not None and self._deployment.method != CLASSIFIER
        if (
            current
            and judged
            and (why := objection(model.trial_errors(), current.model.trial_errors()))
        ):
            self._add(run, model, REQUEST, None, why)
        else:
            self._accept(run, model, REQUEST, None)
            self._outcome.recipe = recipe

    def _rebuild_pin(self, run: TrainingRun) -> None:
        """A pinned version that broke is made again from the results that it had."""
        pinned = self._serving
        if pinned is not None and self._deployment.pinned and self._load(pinned) is None:
            earlier = run.cut_to(pinned.result_count)
            rebuilt = self._add(earlier, train(earlier.data), REBUILD, None)
            self._outcome.rebuilt_pin = rebuilt.version

    def _find_base(self, run: TrainingRun) -> Trained | None:
        """A version that has learned nothing but the start of the present labels."""
        fitting = [version for version in self._versions if self._continues(version, run)]
        prefixes = training_labels.prefix_digests(run.labels, (one.result_count for one in fitting))
        sound = [one for one in fitting if prefixes.get(one.result_count) == one.result_digest]
        promoted = None if self._deployment.pinned else self._deployment.serving
        for version in sorted(sound, key=lambda one: (one.version != promoted, -one.result_count)):
            if (model := self._load(version)) is not None:
                return Trained(version, model)
        return None

    def _continues(self, version: Version, run: TrainingRun) -> bool:
        spoiled = version.rejected or version.outdated
        return not spoiled and version.setup_digest == run.setup_digest

    def _cause(self, run: TrainingRun) -> str:
        serving = self._serving
        if serving is None:
            return FIRST
        if serving.broken or any(version is serving for version, _ in self._outcome.broken):
            return REBUILD
        if serving.setup_digest != run.setup_digest:
            return SETTINGS
        if serving.outdated:
            return SAMPLES
        start = training_labels.digest(run.labels[: serving.result_count])
        return UPDATE if start == serving.result_digest else REVISION

    def _load(self, version: Version) -> Any:
        if version.broken:
            return None
        try:
            return versions.load(self._connection, version)
        except BrokenArtefactError as error:
            self._outcome.broken.append((version, str(error)))
            return None

    def _assign(self, recipe: TrainingConfig) -> TrainingRun:
        method = self._deployment.method
        return assign(
            self._connection, self._sensor, method, recipe, self._results, self._transferred
        )

    def _accept(self, run: TrainingRun, model: Any, cause: str, base: Version | None) -> None:
        self._outcome.best = Trained(self._add(run, model, cause, base), model)
        self._outcome.cause = cause

    def _add(
        self,
        run: TrainingRun,
        model: Any,
        cause: str,
        base: Version | None,
        rejected: str | None = None,
    ) -> Version:
        packed = pack(self._sensor, run, model, next(self._numbers), cause, base)
        packed = replace(packed, version=packed.version._replace(rejected=rejected))
        self._outcome.candidates.append(packed)
        return packed.version
