"""Works out what a sensor would have said at past times, from the results that had arrived."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.labels.result_windows import WINDOW_RESULTS, WINDOW_STEP
from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving import holding
from nowlab.services.training.training_run import TrainingRun, prepare_run
from nowlab.services.training_config import TrainingConfig
from nowlab_models.answers import Estimate
from nowlab_models.contract import NotEnoughDataError, Regressor
from nowlab_models.data import History, LabResult, SensorSpec
from nowlab_models.preprocessing.alignment import rows_around
from nowlab_models.registry import METHODS, train_regressor
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.versions import Version


class SensorReplay:
    """Computes what a sensor would have estimated at past times, from the results known then.

    Ask for times in ascending order: each model is updated from the last, as in training jobs.
    """

    def __init__(self, connection: Connection, sensor: Sensor, alone: bool) -> None:
        """Reads the sensor's results, and sets up a replay of each sensor that feeds it.

        A result is usable once it is known, and never at the very time it was drawn. With `alone`,
        an ensemble answers only for its own method, which saves work.
        """
        self._connection, self._sensor, self._alone = connection, sensor, alone
        self._comparison = Comparison(connection, sensor, thorough=True)
        window = self._comparison.results.window()
        self._results = [*window.earlier, *window.results]
        self._archived = len(window.earlier)
        usable = (
            max(from_seconds(one.known), from_seconds(one.drawn) + 1) for one in self._results
        )
        self._usable_from = list(accumulate(usable, max))
        deployed = deployments.list_all(connection, sensor.id).values()
        own = [one for one in deployed if one.method == sensor.settings.method]
        transfers = [one for one in deployed if METHODS[one.method].needs.source and one not in own]
        self._deployments = [*transfers[:1], *own]  # a transfer stands in at first
        self._trained: dict[str, tuple[int, Regressor]] = {}  # by method, with its count of results
        self._upstream = {
            link.id: SensorReplay(connection, found, alone)
            for link in sensor.layout.upstream.values()
            if (found := link.sensor(connection))
        }

    def basis(self, time: int) -> str:
        """Returns a hash of the settings, results and corrections behind the estimate at `time`."""
        withdrawals = [one for one in self._comparison.withdrawals if one.start <= time]
        further = [one.basis(time) for one in self._upstream.values()]
        results = self._prefix_digests[bisect_right(self._usable_from, time)]
        return training_labels.digest([self._setup_digest, results, *withdrawals, *further])[:16]

    def estimate(self, time: int) -> tuple[int, Estimate] | None:
        """Returns the time of the sample at or just before `time`, and the estimate for it.

        It is None if there is no model yet, no such sample or no upstream estimate, or if the
        status would be `bad`.
        """
        if (model := self._pinned_or_held_model(time) or self._adaptive_model(time)) is None:
            return None
        history = self._history(model.spec, time)
        [(rows, at)] = rows_around(history, np.array([time / SECOND]), model.window, model.reach)
        if at[0] < 0:
            return None
        sampled = from_seconds(rows.times[at[0]])
        for column, link in self._sensor.layout.upstream_columns(model.spec).items():
            further = link and self._upstream.get(link.id)
            if not (found := further and further.estimate(sampled)):
                return None
            rows.values[at[0], column] = found[1].value
        model = model.recalling(history, float(rows.times[0]))
        [estimate] = model.estimate(rows, at, model.spec.method)
        return None if estimate.status == "bad" else (sampled, estimate)

    @cached_property
    def _prefix_digests(self) -> dict[int, str]:
        """Maps each count n to the digest of the sensor's first n lab results."""
        return training_labels.prefix_digests(self._results, range(len(self._results) + 1))

    @cached_property
    def _training_runs(self) -> dict[str, TrainingRun]:
        """Returns each method's training data, without methods that lack some, such as a source."""
        runs, sister, results = {}, None, self._comparison.results
        for one in self._deployments:
            method, config = METHODS[one.method], TrainingConfig(**one.config).with_sister(sister)
            with suppress(NotEnoughDataError):
                runs[one.method] = prepare_run(
                    self._connection, self._sensor, method, config, results
                )
                sister = config if config.source not in (None, self._sensor.name) else None
        return runs

    @cached_property
    def _setup_digest(self) -> list[str]:
        """Returns a digest of each method's training set-up."""
        return [run.setup_digest for run in self._training_runs.values()]

    def _history(self, spec: SensorSpec, end: int, start: int = EARLIEST) -> History:
        """Opens the sensor's samples from `start` to `end`, as training reads them for `spec`."""
        return training_labels.training_history(self._connection, self._sensor, spec, start, end)

    def _results_known_at(self, time: int) -> tuple[list[LabResult], Callable[[], list[LabResult]]]:
        """Returns the training window's results at `time`, and a function giving the older ones."""
        count = bisect_right(self._usable_from, time)
        excess = max(count - WINDOW_RESULTS, 0)
        start = min(excess + -excess % WINDOW_STEP, self._archived)
        return self._results[start:count], lambda: self._results[:start]

    def _adaptive_model(self, time: int) -> Regressor | None:
        """Returns a model trained on the results known at `time`, or None if there are too few.

        It is of the sensor's own method if that can be trained, and otherwise of a transfer.
        """
        for run in reversed(self._training_runs.values()):
            with suppress(NotEnoughDataError):
                return self._model_trained_until(time, run)
        return None

    def _model_trained_until(self, time: int, run: TrainingRun) -> Regressor:
        """Returns the run's model, trained on the results that had arrived by `time`.

        It builds on the last call's model or a stored version if it can, and is kept for the next
        call.
        """
        method, (window, earlier) = run.data.spec.method, self._results_known_at(time)
        start, end = run.config.target_range
        results = [one for one in window if start <= from_seconds(one.drawn) <= end]
        count, base = self._trained.get(method, (-1, None))
        if count > len(results):  # the window has moved on, or the time has gone back
            count, base = -1, None
        count, base = self._best_starting_version(run, results, count) or (count, base)
        if base is None or count < len(results):
            history = self._history(run.data.spec, min(end, time), start)
            data = replace(run.data, history=history, results=results, earlier=earlier, base=base)
            base = train_regressor(replace(data, alone=self._alone))
        self._trained[method] = len(results), base
        return base

    def _best_starting_version(
        self, run: TrainingRun, results: list[LabResult], count: int
    ) -> tuple[int, Regressor] | None:
        """Finds the stored version that learned the longest prefix of `results`, and no others.

        Returns (its number of results, its model), or None unless it learned more than `count`.
        """
        for version in sorted(self._versions, key=lambda one: -one.result_count):
            if (
                count < version.result_count <= len(results)
                and version.setup_digest == run.setup_digest
                and version.result_digest == training_labels.digest(results[: version.result_count])
                and not (version.rejected or self._comparison.of(version).any)
                and (model := self._load_regressor(version))
            ):
                return version.result_count, model
        return None

    @cached_property
    def _versions(self) -> list[Version]:
        return versions.list_versions(self._connection, self._sensor.id)

    def _load_regressor(self, version: Version) -> Regressor | None:
        """Loads a version, or returns None if it is no regressor or cannot be loaded."""
        with suppress(BrokenArtefactError):
            model = versions.load(self._connection, version) if version.loadable else None
            return model if isinstance(model, Regressor) else None
        return None

    @cached_property
    def _pinned_or_held_version(self) -> tuple[Version, Regressor] | None:
        """Returns the serving version and its model if it is pinned or held, and else None."""
        own = self._deployments[-1]
        version = next((one for one in self._versions if one.version == own.serving), None)
        if version and (own.pinned or holding.is_held(self._sensor, version)):
            return (version, model) if (model := self._load_regressor(version)) else None
        return None

    def _pinned_or_held_model(self, time: int) -> Regressor | None:
        """Returns the pinned or held version's model as it would have answered at this time.

        Returns None if no version is pinned or held, or if the version learned from results which
        had not arrived by then. A held model gets the bias that the results up to then give it.
        """
        if self._pinned_or_held_version is None:
            return None
        (version, model), results = self._pinned_or_held_version, self._results_known_at(time)[0]
        if version.horizon > max((from_seconds(one.drawn) for one in results), default=EARLIEST):
            return None
        if self._deployments[-1].pinned:
            return model
        resets = holding.bias_resets(self._connection, self._sensor, version)
        resets = [one for one in resets if one.time <= time / SECOND]
        return model.hold(self._history(model.spec, time), results, resets)
