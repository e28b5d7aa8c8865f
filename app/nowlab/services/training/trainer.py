"""Brings one of a sensor's methods up to date, and decides which version serves."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import is_held
from nowlab.services.training.candidates import Candidate, pack, repack
from nowlab.services.training.gate import objection, unmatched_rmse
from nowlab.services.training.learned import Inheritance, RunRecord
from nowlab.services.training.training_run import (
    TrainedVersion,
    TrainingRun,
    as_it_was,
    prepare_run,
)
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import Model, NotEnoughDataError, Regressor
from nowlab_models.registry import METHODS, train, train_regressor
from nowlab_storage.registry import provenance, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.provenance import SampleCheck
from nowlab_storage.registry.versions import RMSE_BEFORE_CHANGE, Version

log = logging.getLogger(__name__)

# What made a version. Only a change of model is smoothed: lab corrections act at once.
UPDATE, REVISED_LABELS = "new labels", "revised labels"
FIRST, RETUNE, SETTINGS, REQUEST = "first", "retune", "settings", "request"
SAMPLES, ARCHIVED = "changed samples", "archived labels"
MODEL_CHANGES = (FIRST, RETUNE, SETTINGS, REQUEST, SAMPLES, ARCHIVED)


@dataclass
class TrainingOutcome:
    """What a job is to publish for one method."""

    deployment: Deployment  # as the job found it
    config: TrainingConfig
    candidates: list[Candidate] = field(default_factory=list)
    broken: list[tuple[Version, str]] = field(default_factory=list)
    checked: dict[int, SampleCheck] = field(default_factory=dict)  # by version id
    keeps_serving: bool = False  # the serving version is pinned, or its gains are held
    best: TrainedVersion | None = None  # it serves otherwise
    cause: str | None = None
    succeeds: bool = False  # `best` is the serving version brought up to date, nothing unlearned
    seen: frozenset[int] = frozenset()  # the keys of the results that it was given
    waiting: str | None = None  # what data it lacks
    error: str | None = None


class Trainer:
    """Trains one of a sensor's methods. It reads and computes, but writes nothing."""

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        deployment: Deployment,
        results: TrainingResults,
        numbers: Iterator[int],
        sister: TrainingConfig | None,
        alone: bool,
    ) -> None:
        """Sets up the training of one deployment.

        `numbers` gives free version numbers. With `alone`, an ensemble is trained without the
        members that only other methods need. `sister` says which other sensor this one transfers
        from, if any; an ensemble learns from that sensor's lab results too.
        """
        self._alone = alone
        self._connection = connection
        self._sensor = sensor
        self._deployment = deployment
        self._method = METHODS[deployment.method]
        self._results = results
        self._numbers = numbers
        self._sister = sister
        serving = deployment.serving
        self._serving = None if serving is None else versions.find(connection, sensor.id, serving)
        self._opened: dict[int, TrainedVersion | None] = {}
        seen = frozenset(result.key for result in results.window().results)
        self._outcome = TrainingOutcome(deployment, TrainingConfig(**deployment.config), seen=seen)
        self._comparison = Comparison(connection, sensor, results, thorough=True)
        self._outcome.checked = self._comparison.checked
        self._outcome.keeps_serving = deployment.pinned or is_held(sensor, self._serving)

    def run(self) -> TrainingOutcome:
        """Brings the method up to date, trains any requested config, and returns the outcome.

        A failure goes into the outcome's `error`. Only database errors are raised.
        """
        outcome, request = self._outcome, self._deployment.request
        try:
            if self._serving is not None or request is None:
                self._attempt(self._catch_up)
            if request is not None:
                if outcome.best is None:
                    outcome.config = TrainingConfig(**request)  # to be tried again with more data
                self._attempt(lambda: self._try_request(TrainingConfig(**request)))
        except SQLAlchemyError:
            raise  # not the model's fault, so the queue runs the job again
        except Exception as error:
            log.exception("Training %s of %s failed", self._method.name, self._sensor.name)
            outcome.error = describe_failure(error)
        return outcome

    def _attempt(self, step: Callable[[], None]) -> None:
        """Calls a training step; if it lacks data, stores why in the outcome's `waiting`.

        If the step succeeds, `waiting` is cleared.
        """
        try:
            step()
            self._outcome.waiting = None
        except NotEnoughDataError as shortfall:
            self._outcome.waiting = str(shortfall)

    def _catch_up(self) -> None:
        """Sets the outcome's `best` to a version that knows all labels, training one if needed.

        A stored version that has learned them all is taken as it is. A regressor that lacks only
        the newest labels is updated. Otherwise a model is trained from scratch.
        """
        if self._serving is not None and self._outcome.keeps_serving:
            self._ensure_loadable(self._serving)
        if self._serving is not None:
            self._comparison.of(self._serving).check_samples()  # so that no request has to
        run = self._prepare(self._with_sister(self._outcome.config))
        base = self._find_base(run)
        cause = self._cause(run, base)
        if base is not None and base.version.result_count == len(run.labels):
            self._outcome.best, self._outcome.cause = base, cause
        elif base is not None and isinstance(base.model, Regressor):
            self._update(run, base, base.model, cause)
        else:
            record = self._record(run)
            self._accept(run, train(record.data), record, cause, base=None)
        if self._serving is not None and cause in (SAMPLES, REVISED_LABELS, ARCHIVED):
            self._outcome.succeeds = self._comparison.of(self._serving).withdrawn is None

    def _ensure_loadable(self, version: Version) -> None:
        """Loads a version that must go on serving, rebuilding it if need be, or marks it broken."""
        try:
            self._open(version, rebuild=True)
        except NotEnoughDataError:
            self._outcome.error = why = (
                f"Version {version.version} cannot be rebuilt: too little is left of what it "
                "learned from. Import those samples again, or choose another version."
            )
            self._outcome.broken.append((version, why))

    def _update(
        self, run: TrainingRun, version: TrainedVersion, base: Regressor, cause: str
    ) -> None:
        """Updates a stored version's model `base` with the new results, as the version to serve.

        If that retunes the model and the gate objects, the retuned model is added as rejected, and
        the update is done again without retuning.
        """
        record = self._record(run, version.version)
        data = replace(record.data, base=base)
        model = train_regressor(data)
        if model.tuned_on != base.tuned_on:
            if why := objection(model.trial_errors(), base.trial_errors()):
                self._add(run, model, record, RETUNE, base=version, rejected=why)
                model = train_regressor(replace(data, retune=False))
            elif cause == UPDATE:
                cause = RETUNE
        self._accept(run, model, record, cause, version)

    def _try_request(self, config: TrainingConfig) -> None:
        """Trains a model from scratch with a requested config, and adds it as a new version.

        The version becomes the one to serve, or is marked rejected if the gate finds it worse.
        """
        run, current, why = self._prepare(self._with_sister(config)), self._outcome.best, None
        record = self._record(run)
        model = train(record.data)
        if current and isinstance(model, Regressor) and isinstance(current.model, Regressor):
            why = objection(model.trial_errors(), current.model.trial_errors())
        if why:
            self._add(run, model, record, REQUEST, base=None, rejected=why)
        else:
            self._accept(run, model, record, REQUEST, base=None)
            self._outcome.config, self._outcome.succeeds = config, False

    def _find_base(self, run: TrainingRun) -> TrainedVersion | None:
        """Returns a stored version to update: same set-up, and unchanged training data.

        It prefers the serving version, unless that is pinned or held, and then the version with the
        most labels. An unusable artefact may be rebuilt. Returns None if no version fits.
        """
        promoted = None if self._outcome.keeps_serving else self._serving
        for version in self._stored_versions(first=promoted):
            if version.rejected or version.setup_digest != run.setup_digest:
                continue
            rebuild = version is promoted or version.result_count == len(run.labels)
            if not self._comparison.of(version).any and (found := self._open(version, rebuild)):
                return found
        return None

    def _stored_versions(self, first: Version | None) -> Iterator[Version]:
        """Yields the version `first`, and only then reads the others, most labels first."""
        if first is not None:
            yield first
        stored = versions.list_versions(self._connection, self._sensor.id, self._deployment.method)
        others = (one for one in stored if first is None or one.version != first.version)
        yield from sorted(others, key=lambda one: -one.result_count)

    def _cause(self, run: TrainingRun, base: TrainedVersion | None) -> str:
        """Returns why a new version is needed, such as UPDATE or SETTINGS."""
        if self._serving is None:
            return FIRST
        if self._serving.setup_digest != run.setup_digest:
            return SETTINGS
        changes = self._comparison.of(self._serving)
        moved_on = not changes.samples and changes.labels and changes.window_moved_on
        if moved_on and changes.withdrawn is None and not self._method.classifies:
            return UPDATE if base else ARCHIVED
        if changes.samples or (changes.labels and changes.history_touched):
            return SAMPLES
        return REVISED_LABELS if changes.labels else UPDATE

    def _open(self, version: Version, rebuild: bool) -> TrainedVersion | None:
        """Returns a version with its loaded model, cached, or None if its artefact is unusable.

        With `rebuild`, an unusable version is trained again on its old data, and added to the
        outcome.
        """
        if version.version not in self._opened:
            self._opened[version.version] = self._load(version)
        if rebuild and self._opened[version.version] is None:
            run = self._prepare(TrainingConfig(**version.config))
            run = as_it_was(self._connection, self._sensor, run, version)
            record = self._record(run)
            model = train(record.data)
            rebuilt = repack(self._sensor, run, model, record, version)
            self._outcome.candidates.append(rebuilt)
            self._opened[version.version] = TrainedVersion(rebuilt.version, model)
        return self._opened[version.version]

    def _load(self, version: Version) -> TrainedVersion | None:
        """Loads a version's model, or returns None. A broken artefact is noted in the outcome."""
        if not version.loadable:
            return None
        try:
            return TrainedVersion(version, versions.load(self._connection, version, thorough=True))
        except BrokenArtefactError as error:
            self._outcome.broken.append((version, str(error)))
            return None

    def _record(self, run: TrainingRun, base: Version | None = None) -> RunRecord:
        """Returns a recorder of the data that a run reads, starting from the records of `base`."""
        inherited = self._inheritance(base) if base else None
        return RunRecord(self._connection, self._sensor, run, inherited)

    def _inheritance(self, base: Version) -> Inheritance:
        """Returns the base version's records of the samples and earlier results it learned from."""
        for one in self._outcome.candidates:
            if one.version.version == base.version:  # it was just rebuilt
                return Inheritance(base, one.provenance.stretches, one.provenance.earlier)
        stretches = provenance.stretches(self._connection, base.id) or b""
        return Inheritance(base, stretches, provenance.earlier(self._connection, base.id))

    def _with_sister(self, config: TrainingConfig) -> TrainingConfig:
        """Returns the config; for an ensemble, with the transfer's source (sister) sensor added."""
        return config.with_sister(self._sister) if self._method.members else config

    def _prepare(self, config: TrainingConfig) -> TrainingRun:
        """Gathers the method's training data for this config."""
        run = prepare_run(self._connection, self._sensor, self._method, config, self._results)
        return replace(run, data=replace(run.data, alone=self._alone))

    def _accept(
        self,
        run: TrainingRun,
        model: Model,
        record: RunRecord,
        cause: str,
        base: TrainedVersion | None,
    ) -> None:
        """Adds a model as a new version, and makes it the one to serve."""
        self._outcome.best = TrainedVersion(self._add(run, model, record, cause, base), model)
        self._outcome.cause = cause

    def _add(
        self,
        run: TrainingRun,
        model: Model,
        record: RunRecord,
        cause: str,
        base: TrainedVersion | None,
        rejected: str | None = None,
    ) -> Version:
        """Packs a model as a new version for the job to store, and returns that version."""
        packed = pack(self._sensor, run, model, record, next(self._numbers), cause, base)
        summary = packed.version.summary
        if cause != REQUEST and (rmse := self._rmse_before_change(model, cause)) is not None:
            summary = summary | {RMSE_BEFORE_CHANGE: rmse}
        version = packed.version._replace(rejected=rejected, summary=summary)
        self._outcome.candidates.append(replace(packed, version=version))
        return version

    def _rmse_before_change(self, model: Model, cause: str) -> float | None:
        """Returns the RMSE from before a change of settings, if this model is clearly worse.

        The figure passes from each serving version's summary to the next, until a model comes close
        to it. After a change of target, or if the model is not worse, the answer is None.
        """
        serving = self._serving
        if serving is None or not isinstance(model, Regressor):
            return None
        carried_rmse = serving.summary.get(RMSE_BEFORE_CHANGE)
        if carried_rmse is None and cause != SETTINGS:
            return None
        if SensorSettings(**serving.settings).target_key != self._sensor.settings.target_key:
            return None
        before = self._open(serving, rebuild=False) if cause == SETTINGS else None
        if before is not None and isinstance(before.model, Regressor):
            return unmatched_rmse(model.trial_errors(), before.model.trial_errors(), carried_rmse)
        return carried_rmse and unmatched_rmse(model.trial_errors(), {}, carried_rmse)


def describe_failure(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500]
