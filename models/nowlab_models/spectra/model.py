"""Answers for rows with spectra, by asking a model of their scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot

import numpy as np

from nowlab_models.answers import (
    Diagnosis,
    Equation,
    Estimate,
    Gain,
    ModelSummary,
    Outlook,
    TagInsight,
    UsualScan,
)
from nowlab_models.contract import (
    MAX_WINDOW,
    Classifier,
    ModelWrapper,
    NotApplicableError,
    Regressor,
    RegressorWrapper,
)
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.derived.model import ABOUT_READINGS, DerivedRegressor
from nowlab_models.ensemble.model import EnsembleModel
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.reasons import Code, Reason
from nowlab_models.spectra.basis import Projection
from nowlab_models.spectra.checks import ScanChecker, lost_scan
from nowlab_models.spectra.record import ScanRecord, rows_at
from nowlab_models.spectra.reduction import Reduction

CONFIRMING_RESULTS = 8  # the newest, whose scans may show that an odd kind does no harm
# What models say of one input. Of a score, the check of its whole scan says it better.
ABOUT_ONE_INPUT = (
    *ABOUT_READINGS,
    *(Code.FROZEN, Code.SPIKE, Code.NOISY, Code.UNVERIFIED_STEP, Code.SHUTDOWN),
    *(Code.OUT_OF_RANGE, Code.NOVEL_COMBINATION, Code.GAIN_UNKNOWN),
)


@dataclass(frozen=True)
class ScanTuning:
    """The fitted bases and freeze limits of a sensor's spectra, which last until a checkpoint."""

    reduction: Reduction
    frozen_after: Mapping[str, int]
    results: int  # with a scan, up to which it was fitted
    first_time: float  # of the scans that it read


@dataclass(frozen=True)
class SpectralRegressor(RegressorWrapper):
    """A regressor for a sensor with spectra.

    Its inner model reads plain rows, in which a few principal scores replace each scan's channels.
    """

    tuning: ScanTuning
    record: ScanRecord
    checkers: tuple[ScanChecker, ...]

    @classmethod
    def of(
        cls, inner: Regressor, tuning: ScanTuning, record: ScanRecord, history: History
    ) -> "SpectralRegressor":
        """Wraps a model trained on scores, and builds a scan checker for each spectrum.

        The checkers' limits allow for the scans of the newest trusted lab results.
        """
        reduction, checkers = tuning.reduction, []
        sound = record.scanned & ~np.isin(record.labels.keys, list(inner.suspects))
        times = np.sort(record.times[sound])[-CONFIRMING_RESULTS:]
        recent = rows_at(history, times, len(reduction.spec.measured)).values
        for name, basis in reduction.bases.items():
            oddities = basis.oddity(basis.project(recent[:, reduction.channels[name]]))
            checkers.append(ScanChecker.of(name, tuning.frozen_after[name], oddities))
        return cls(reduction.spec, inner, tuning, record, tuple(checkers))

    @property
    def reduction(self) -> Reduction:
        return self.tuning.reduction

    @property
    def window(self) -> int:
        """Returns the rows that an estimate needs: for the inner model, or to see a frozen scan."""
        return max([self.inner.window, *self.tuning.frozen_after.values()])

    @property
    def reach(self) -> float:
        """Returns the seconds that `window` rows should span, or 0 if no input has a delay.

        With 0, no extra rows are read when sampling gets faster; rows with scans are large.
        """
        plain = self.reduction.plain_spec
        acts_late = plain.dynamics or plain.declared_reach > 0
        return acts_late * super().reach

    @property
    def tuned_on(self) -> int:
        """Returns a count that changes when either the inner model or the basis is retuned."""
        inner, own = self.inner.tuned_on, self.tuning.results
        return inner if inner == own else inner + own

    def history(self, history: History) -> History:
        """Returns a view of the history with each spectrum's scores in place of its channels."""
        return self.reduction.history(history)

    def equation(self, method: str, time: float) -> Equation:
        """Raises NotApplicableError, since a sensor with a spectrum has no equation in tags."""
        raise NotApplicableError("A sensor with a spectrum has no equation in tags.")

    def gains(self, method: str) -> list[Gain]:
        """Returns the gains of the inputs that are not spectra, with the spectra held constant."""
        origins = self.reduction.origins
        return [
            replace(one, partner=origins.get(one.partner or "", one.partner))
            for one in self.inner.gains(method)
            if one.tag not in origins
        ]

    def usual_scan(self, name: str, method: str) -> UsualScan:
        """Returns a spectrum's usual low and high band, and each channel's effect on estimates.

        Raises NotApplicableError if the spectrum has no basis yet.
        """
        if (basis := self.reduction.bases.get(name)) is None:
            raise NotApplicableError(f"This model has learned nothing from {name} yet.")
        scores = self.reduction.scores[name]
        slopes = {} if self.spec.batch else {one.tag: one.gain for one in self.inner.gains(method)}
        influence = basis.influence(np.array([slopes.get(score, 0.0) for score in scores]))
        return UsualScan(basis.band[0], basis.band[1], influence)

    def summary(self) -> ModelSummary:
        """Returns the inner summary, with each spectrum's scores merged into one ranked input.

        It also gives each spectrum's number of scores, and extends the trained range to the first
        scan.
        """
        inner = self.inner.summary()
        first, last = inner.trained_range
        shares = _by_input(self.reduction, ((one.tag, one.importance) for one in inner.tags))
        delays = {self.reduction.origins.get(one.tag, one.tag): one for one in inner.tags}
        tags = [replace(delays[name], tag=name, importance=one) for name, one in shares.items()]
        scores = {name: len(basis.spreads) for name, basis in self.reduction.bases.items()}
        return replace(
            inner,
            trained_range=(min(first, self.tuning.first_time), last),
            tags=tuple(sorted(tags, key=lambda one: -one.importance)),
            insights={**inner.insights, "scores": scores},
        )

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "SpectralRegressor":
        """Returns a copy whose inner model has absorbed the new lab results.

        If it learned from them, the scan checkers' limits are rebuilt from the newest results.
        """
        inner = self.inner.absorb(self.history(history), results, learn)
        if not learn or inner is self.inner:
            return replace(self, inner=inner)
        newest = ScanRecord.of(self.spec, history, results[-2 * CONFIRMING_RESULTS :])
        return replace(self.of(inner, self.tuning, newest, history), record=self.record)

    def recalling(
        self, history: History, time: float, before: Regressor | None = None
    ) -> "SpectralRegressor":
        """Returns a copy whose inner model knows a tank's contents at `time`, if there is a tank.

        `before` is such a copy for an earlier time. It saves work if it has the same bases.
        """
        earlier = None
        if isinstance(before, SpectralRegressor) and self.reduction.is_like(before.reduction):
            earlier = before.inner
        return replace(self, inner=self.inner.recalling(self.history(history), time, earlier))

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns the inner model's estimate for each row index in `at`, with its scans checked.

        An unusual scan adds a reason and widens the interval.
        """
        found = []
        for index, plain, place, scans in self._plain(rows, at):
            [one] = self.inner.estimate(plain, np.array([place]), method, explain)
            found.append(self._checked(one, rows, index, scans))
        return found

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns for each row index in `at` the target's final value if inputs stay constant."""
        return [
            self.inner.headings(plain, np.array([place]), method)[0]
            for _, plain, place, _ in self._plain(rows, at)
        ]

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns the response to steps `changes` of ordinary tags, with the scans unchanged."""
        [(_, plain, place, scans)] = self._plain(rows, np.array([index]))
        steps = dict(zip(self.spec.steppable, changes.tolist(), strict=True))
        own = np.array([steps.get(name, 0.0) for name in self.reduction.plain_spec.steppable])
        outlook = self.inner.what_if(plain, place, method, own)
        return replace(outlook, settled=self._checked(outlook.settled, rows, index, scans))

    def _plain(
        self, rows: Rows, at: Ints
    ) -> Iterable[tuple[int, Rows, int, dict[str, Projection]]]:
        """Yields for each index in `at` the rows that the inner model reads, with scans as scores.

        Each item is (index, those rows, the sample's index in them, projections by spectrum). All
        scans are projected only if the inner model may read earlier ones. Otherwise the last two
        will do.
        """
        reduction, window = self.reduction, MAX_WINDOW if self.reach else self.window
        core = self.inner.inner if isinstance(self.inner, DerivedRegressor) else self.inner
        every = None
        if not isinstance(core, EnsembleModel) or reduction.is_delayed:
            every = reduction.rows(rows)
        for index in at.tolist():
            plain, scans = reduction.present_rows(rows, index, window)
            yield (
                (index, plain, len(plain) - 1, scans)
                if every is None
                else (index, every, index, scans)
            )

    def _checked(
        self, found: Estimate, rows: Rows, index: int, scans: Mapping[str, Projection]
    ) -> Estimate:
        """Checks the sample's scans, and returns the estimate `found` adjusted for them.

        Reasons and contributions name spectra in place of scores, and an unusual scan widens the
        interval. `scans` has each spectrum's projections, of which the last is of the sample at
        `index`.
        """
        reduction, std, scan_reasons = self.reduction, 0.0, {}
        recent = take_rows(rows, slice(max(index + 1 - self.window, 0), index + 1))
        stopped = any(one.code == Code.NOT_RUNNING for one in found.reasons)
        for checker in () if stopped else self.checkers:
            name = checker.name
            oddity = reduction.bases[name].oddity(scans[name])[-1]
            added, scan_reasons[name] = checker.check(reduction.probes(name, recent), oddity)
            std = hypot(std, added * found.half_width)
        why = found.explanation and replace(
            found.explanation,
            contributions=_by_input(reduction, found.explanation.contributions.items()),
        )
        reasons = _reworded(reduction, found.reasons, scan_reasons)
        return replace(found, reasons=reasons, explanation=why).widened(std, self.spec)


@dataclass(frozen=True)
class SpectralClassifier(ModelWrapper, Classifier):
    """A fault classifier whose inner model reads principal scores in place of each scan."""

    inner: Classifier
    reduction: Reduction

    def summary(self) -> ModelSummary:
        """Returns the inner summary, with each spectrum's scores merged into one ranked input."""
        inner = self.inner.summary()
        shares = _by_input(self.reduction, ((one.tag, one.importance) for one in inner.tags))
        ranked = sorted(shares.items(), key=lambda pair: -pair[1])
        return replace(inner, tags=tuple(TagInsight(*pair) for pair in ranked))

    def diagnose(self, rows: Rows, at: Ints) -> list[Diagnosis]:
        """Returns the inner diagnosis for each row index in `at`, naming spectra and not scores."""
        found = self.inner.diagnose(self.reduction.rows(rows), at)
        return [self._by_spectrum(one) for one in found]

    def _by_spectrum(self, found: Diagnosis) -> Diagnosis:
        """Returns the diagnosis with each spectrum in place of its scores.

        The spectrum gets the sum of their contributions, and the z-score of the strongest.
        """
        origins = self.reduction.origins
        shares = _by_input(self.reduction, (one[:2] for one in found.tags))
        z_scores = {origins.get(name, name): z for name, _, z in reversed(found.tags)}
        tags = sorted(
            ((name, one, z_scores[name]) for name, one in shares.items()),
            key=lambda one: -abs(one[1]),
        )
        return replace(
            found, tags=tuple(tags), reasons=_reworded(self.reduction, found.reasons, {})
        )


def _by_input(reduction: Reduction, amounts: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Returns totals by input name, with the amounts of a spectrum's scores summed into one."""
    totals: dict[str, float] = {}
    for name, amount in amounts:
        origin = reduction.origins.get(name, name)
        totals[origin] = totals.get(origin, 0.0) + amount
    return totals


def _reworded(
    reduction: Reduction, reasons: Sequence[Reason], scan_reasons: Mapping[str, Reason | None]
) -> tuple[Reason, ...]:
    """Returns the inner model's reasons, reworded to name spectra and not their scores.

    A reason about one score's reading is dropped. In its place the spectrum gets its checker's
    reason from `scan_reasons`, or else one that says that its scan is missing.
    """
    origins, kept = reduction.origins, []
    for one in reasons:
        if one.tag not in origins:
            kept.append(one)
        elif one.code not in ABOUT_ONE_INPUT:
            name = origins[one.tag]
            kept.append(replace(one, tag=name, message=one.message.replace(one.tag, name)))
    for name, scores in reduction.scores.items():
        absent = [one for one in reasons if one.code in ABOUT_READINGS and one.tag in scores]
        kept += filter(None, [scan_reasons.get(name) or lost_scan(name, absent)])
    return tuple(kept)
