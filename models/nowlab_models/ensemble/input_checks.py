"""Checks a sample's readings for reasons to doubt its estimate.

A doubtful reading lowers the status if it could move the estimate by a good part of the usual
interval. Otherwise it is only a remark.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.ranking import Ranking
from nowlab_models.lab_evidence.routine import ROUTINE_RESULTS
from nowlab_models.preprocessing.input_reasons import INPUTS_LOST, bad_reading, no_flow, not_running
from nowlab_models.preprocessing.jumps import find_jumps
from nowlab_models.preprocessing.preprocessor import LaggedInputs, Preprocessor
from nowlab_models.preprocessing.reading_checks import FROZEN, IMPOSSIBLE, MISSING, STOPPED
from nowlab_models.preprocessing.shutdowns import stopped_tags
from nowlab_models.preprocessing.stillness import quiet_spans
from nowlab_models.reasons import Code, Reason, Status, duration

# Chosen on the replay cases and the fault benchmark. status.md states them for users.
IMPORTANT_SHARE = 0.1  # of the total importance, from which a lost tag always lowers the status
CRIPPLING_SHARE = 0.6  # of the total importance; with so much lost, the estimate is bad
TYPICAL_MOVE = 0.4  # half-widths: the standard deviation that an unknown reading may add
LARGEST_MOVE = 1.5  # half-widths: what an unusual reading or step may add
HIDDEN_EFFECT = 0.6  # half-widths: what one lab result could not show of a tag's effect
STALE_PERIODS = 10  # sampling periods without a good reading
CHECKING_RESULTS = 4  # in a row that were sound in spite of a reading, and so excuse it
AT_LIMIT = 0.01  # of the range seen
RANGE_MARGIN = 0.1  # of the range seen
NOVEL_T_SQUARED = 2.0  # times the usual high T²
NOVEL_RESIDUAL = 1.5  # times a tag's usual high residual given the others
NOVEL_STDS = 4.0  # the same residual, in its standard deviations

SHORT_HISTORY = Code.SHORT_HISTORY.reason("Earlier samples that the estimate needs are missing.")


@dataclass(frozen=True)
class InputChecker:
    """Checks a sample's readings, and weighs each problem by its effect on the estimate."""

    preprocessor: Preprocessor
    ranking: Ranking
    results: int  # that the ranking rests on
    # (2, tags) z-scores. Lab results have checked the model between these since it was tuned.
    verified_range: Floats
    # (tags,) those whose readings were odd at the last few sound results, and so did no harm.
    excused: Bools

    @classmethod
    def of(
        cls, preprocessor: Preprocessor, ranking: Ranking, results: int, scores: Floats, odd: Bools
    ) -> "InputChecker":
        """Builds the checker from the z-scores (n, tags) at recent trusted lab results.

        The range of those `scores` counts as verified. `odd` (n, tags) marks readings that looked
        impossible or shut down. A tag that was odd at all of the last CHECKING_RESULTS did no harm,
        so its odd readings are excused from now on.
        """
        scores = scores[-ROUTINE_RESULTS:]
        verified = np.array([scores.min(axis=0, initial=0), scores.max(axis=0, initial=0)])
        excused = odd[-CHECKING_RESULTS:].sum(axis=0) == CHECKING_RESULTS
        return cls(preprocessor, ranking, results, verified, excused)

    @property
    def spec(self) -> SensorSpec:
        return self.preprocessor.spec

    @cached_property
    def _seen(self) -> Floats:
        """Returns each tag's lowest and highest reading (2, tags) that the model has seen.

        That covers the readings at the tuning, and those at recent trusted lab results.
        """
        profile = self.preprocessor.profile
        low, high = self.verified_range * profile.scale + profile.centre
        return np.array([np.minimum(profile.seen_low, low), np.maximum(profile.seen_high, high)])

    @cached_property
    def _usual_range(self) -> Floats:
        """Returns each tag's seen range (2, tags), widened by RANGE_MARGIN at both ends."""
        low, high = self._seen
        margin = RANGE_MARGIN * np.maximum(high - low, self.preprocessor.profile.scale)
        return np.array([low - margin, high + margin])

    @cached_property
    def _imputation_variances(self) -> Floats:
        """Returns the variance (tags,) added to the estimate if a tag is inferred from others."""
        return np.asarray(self.ranking.effects**2 / np.diag(self.preprocessor.profile.precision))

    @cached_property
    def _delays(self) -> Floats:
        """Returns each tag's dead time plus lag in seconds (tags,), or 0 if none is known.

        After that time, a lab sample shows a change in the tag.
        """
        delays = self.ranking.delays
        return np.array([sum(delays.get(tag, ())) for tag in range(len(self.spec.inputs))], float)

    @cached_property
    def _without_history(self) -> list[Reason]:
        """Returns a NO_HISTORY reason for each tag with too few readings to be learned from.

        The reason lowers the status only for a tag with bounds on its gain, since the model cannot
        keep those bounds.
        """
        message = "{} has no history at enough lab results, so it has no effect yet."
        return [
            Code.NO_HISTORY.reason(message.format(tag.name), _severity(bounded), tag.name)
            for tag, known, bounded in zip(
                self.spec.inputs,
                self.preprocessor.profile.has_history,
                self.preprocessor.bounded,
                strict=True,
            )
            if not known
        ]

    def refusal(self, lagged: LaggedInputs) -> tuple[Reason, ...]:
        """Returns the reasons why this sample can have no estimate, or () if it can have one.

        The plant may be stopped, the throughput may be zero or less, or no input may be usable.
        """
        if lagged.states[0] == STOPPED:
            return (not_running(self.spec),)
        if (flow := self.spec.flow_column) is not None and lagged.raw[flow] <= 0:
            return (no_flow(self.spec.inputs[flow].name, lagged.raw[flow]),)
        if lagged.states.all() and self._lost(lagged).all():
            blind = Code.NO_INPUTS.reason("No input has a usable reading.")
            return (blind, *self._bad_readings(lagged, 0.0))
        return ()

    def added_variance(self, lagged: LaggedInputs) -> float:
        """Returns what bad readings and absent rows add to the estimate's variance.

        A bad tag's part grows with the age of its last good reading. The part is whole once that
        reading is too old to use, and the tag is inferred from the other tags.
        """
        variance = self._gap_variance(lagged)
        if lagged.states.any():
            aged = np.minimum(lagged.last_good / self.preprocessor.profile.hold, 1.0)
            variance += float(self._imputation_variances @ (aged * ~self._excused(lagged)))
        return variance

    def reasons(self, lagged: LaggedInputs, half_width: float, verified: float) -> list[Reason]:
        """Runs every check of the readings, and returns the reasons found.

        `half_width` is that of the sensor's usual interval. `verified` is the time up to which lab
        samples have checked the plant. A step in a tag that those samples would have shown is not
        reported.
        """
        found = self._bad_readings(lagged, half_width) if lagged.states.any() else []
        slopes = self._slopes(half_width)
        found += self._shutdown(lagged) + self._stuck(lagged, half_width)
        found += self._out_of_range(lagged, slopes) + self._jumps(lagged, slopes, verified)
        found += self._novelty(lagged, slopes)
        if self._gap_variance(lagged) > (0.6 * half_width) ** 2:
            found.append(SHORT_HISTORY)
        return found + self._without_history

    def extrapolation(self, lagged: LaggedInputs, half_width: float) -> list[Reason]:
        """Returns only the out-of-range and novelty reasons, for a what-if's made-up readings."""
        slopes = self._slopes(half_width)
        return self._out_of_range(lagged, slopes) + self._novelty(lagged, slopes)

    def culprit(self, lagged: LaggedInputs, side: float, half_width: float) -> str | None:
        """Returns the tag to blame for an estimate that is too high (`side` 1) or too low (-1).

        That is the tag whose disagreement with the other tags pushes the estimate furthest to that
        side. Returns None if no push exceeds TYPICAL_MOVE half-widths.
        """
        profile = self.preprocessor.profile
        residuals = profile.residuals(lagged.scores[:8].mean(axis=0))
        pushes = side * self.ranking.signs * self.ranking.effects * residuals
        pushes[np.abs(residuals) < profile.usual_residuals] = 0.0
        tag = int(pushes.argmax())
        return self.spec.inputs[tag].name if pushes[tag] > TYPICAL_MOVE * half_width else None

    def _slopes(self, half_width: float) -> Floats:
        """Returns how far the estimate may move per standard deviation of each tag, in half-widths.

        Each slope is the tag's learned effect, plus an allowance for an effect too small for the
        results to have shown. The allowance shrinks with more results, and with more tags, since
        few of many can matter.
        """
        hidden = HIDDEN_EFFECT / sqrt(self.results * max(len(self.spec.inputs) / 10, 1))
        return np.asarray(self.ranking.effects / half_width + hidden)

    def _gap_variance(self, lagged: LaggedInputs) -> float:
        """Returns the error variance from holes in the recent samples that the estimate reads.

        A lag with no row counts in full. A tag that is good now, but was out for three lags in a
        row, counts by its share of the importance.
        """
        variances, holes = self.ranking.gap_variances, lagged.holes
        if variances is None or not holes.any():
            return 0.0
        missing = lagged.gaps.astype(float)
        outages = holes[2:] & holes[1:-1] & holes[:-2] & (lagged.states == 0)
        missing[2:] = np.maximum(missing[2:], outages @ self.ranking.shares)
        return float(variances @ missing)

    def _excused(self, lagged: LaggedInputs) -> Bools:
        """Marks the tags that read an impossible value now, but are known to do no harm by it.

        Such a tag also read oddly at each of the last few trusted lab results.
        """
        return np.asarray(self.excused & (lagged.states == IMPOSSIBLE))

    def _lost(self, lagged: LaggedInputs) -> Bools:
        """Marks the tags whose last good reading is too old to be used in place of a new one."""
        stale = STALE_PERIODS * self.preprocessor.grid.period
        return np.asarray(lagged.last_good > np.minimum(self.preprocessor.profile.hold, stale))

    def _bad_readings(self, lagged: LaggedInputs, half_width: float) -> list[Reason]:
        """Returns a reason for each bad reading, and INPUTS_LOST if too much is bad at once.

        The most important tags come first. A reason lowers the status if its tag matters to the
        estimate or is the throughput, and for some refused readings, such as one outside the
        declared limits. A long silence adds STALE.
        """
        profile, grid, shares = (
            self.preprocessor.profile,
            self.preprocessor.grid,
            self.ranking.shares,
        )
        tolerated = (TYPICAL_MOVE * half_width) ** 2
        matters = (shares >= IMPORTANT_SHARE) | (self._imputation_variances > tolerated)
        excused = self._excused(lagged)
        found, bad = [], np.flatnonzero(lagged.states)
        for tag in bad[np.argsort(-shares[bad], kind="stable")].tolist():
            name, age, state = self.spec.inputs[tag].name, lagged.last_good[tag], lagged.states[tag]
            held = age <= profile.hold[tag]
            remedy = "its last good reading is used" if held else "it is inferred from other tags"
            declared, reading = self.spec.inputs[tag], lagged.raw[tag]
            move = (
                abs(reading - profile.centre[tag]) / profile.scale[tag] * self.ranking.effects[tag]
            )
            absurd = state == IMPOSSIBLE and move > LARGEST_MOVE * half_width
            serious = (matters[tag] or absurd) and not excused[tag]
            serious |= state == IMPOSSIBLE and not declared.low <= reading <= declared.high
            # The estimate does not follow a refused reading, as the bound on its gain promises.
            serious |= state != MISSING and self.preprocessor.bounded[tag]
            serious |= tag == self.spec.flow_column  # every other tag's delay rests on it
            found.append(bad_reading(name, reading, remedy, serious, state))
            silent = min(age, grid.lags[~lagged.gaps].max())
            if state == MISSING and silent > STALE_PERIODS * grid.period:
                message = f"{name} has had no good reading for {duration(silent)} or more."
                found.append(Code.STALE.reason(message, found[-1].severity, name))

        lost, moving = self._lost(lagged), np.isfinite(profile.still) & profile.has_history
        all_frozen = (
            moving.sum() > 1 and (lagged.states[moving] > 0).all() and FROZEN in lagged.states
        )
        crippled = shares[lost].sum() >= CRIPPLING_SHARE
        crippled = crippled and np.sum(self.ranking.effects[lost] ** 2) > half_width**2
        if lagged.states.all() or all_frozen or crippled:
            found.append(INPUTS_LOST)
        elif self._imputation_variances[bad] @ ~excused[bad] > tolerated and not matters[bad].any():
            found.append(Code.INPUTS_LOST.reason("Many minor tags are unusable at once."))
        return found

    def _shutdown(self, lagged: LaggedInputs) -> list[Reason]:
        """Returns a SHUTDOWN reason if usually steady tags read near zero, or else [].

        The reason names the most important of those tags.
        """
        steady, zero = self.preprocessor.profile.steady, self.preprocessor.profile.zero
        stopped = stopped_tags(lagged.raw, steady, zero, self.excused).nonzero()[0]
        if not len(stopped):
            return []
        tag = int(stopped[self.ranking.shares[stopped].argmax()])
        name = self.spec.inputs[tag].name
        message = (
            f"{name} is {lagged.raw[tag]:.4g}, and about {steady[tag]:.4g} when the lab samples. "
            "The plant may be stopped, or that instrument dead."
        )
        return [Code.SHUTDOWN.reason(message, tag=name)]

    def _stuck(self, lagged: LaggedInputs, half_width: float) -> list[Reason]:
        """Returns a FROZEN reason for each tag that has lately moved far less than ever before.

        The reason is only a remark if the tag has little effect, or rests at an end of its range.
        """
        spans = quiet_spans(lagged.values, self.preprocessor.profile.quiet) * (lagged.states == 0)
        found = []
        for tag in spans.nonzero()[0].tolist():
            name, ends = self.spec.inputs[tag].name, self._seen[:, tag]
            message = f"{name} has moved far less in {spans[tag]} samples than it ever does."
            # A controller holds a tag very still at its limit.
            at_limit = np.abs(ends - lagged.raw[tag]).min() < AT_LIMIT * np.ptp(ends)
            matters = self.ranking.effects[tag] > TYPICAL_MOVE * half_width and not at_limit
            found.append(Code.FROZEN.reason(message, _severity(matters), name))
        return found

    def _out_of_range(self, lagged: LaggedInputs, slopes: Floats) -> list[Reason]:
        """Returns an OUT_OF_RANGE reason for each tag well outside what the model has seen.

        The reason lowers the status if the tag never moved before, or if the reading's distance
        from what the other tags imply could move the estimate by LARGEST_MOVE half-widths.
        """
        profile, raw, found = self.preprocessor.profile, lagged.raw, []
        outside = (raw < self._usual_range[0]) | (raw > self._usual_range[1])
        for tag in (outside & (lagged.states == 0)).nonzero()[0].tolist():
            (low, high), name = self._seen[:, tag], self.spec.inputs[tag].name
            implied = lagged.scores[0, tag] - profile.residuals(lagged.scores[0])[tag]
            implied = min(max(implied * profile.scale[tag] + profile.centre[tag], low), high)
            move = abs(raw[tag] - implied) / profile.scale[tag] * slopes[tag]
            message = f"{name} is {raw[tag]:.4g}; the model has seen {low:.4g} to {high:.4g}."
            unknown_gain = high - low < 1e-3 * profile.scale[tag]
            found.append(
                Code.OUT_OF_RANGE.reason(
                    message, _severity(move > LARGEST_MOVE or unknown_gain), name
                )
            )
        return found

    def _jumps(self, lagged: LaggedInputs, slopes: Floats, verified: float) -> list[Reason]:
        """Returns NOISY for each tag that keeps jumping, and UNVERIFIED_STEP for each that stepped.

        A step counts until a lab sample, drawn up to the time `verified`, could show it: a rescaled
        or swapped instrument jumps once and then looks healthy. Only jumps that could move the
        estimate by LARGEST_MOVE half-widths count.
        """
        profile, period = self.preprocessor.profile, self.preprocessor.grid.period
        jumps = find_jumps(profile, period, lagged.times, lagged.values, verified - self._delays)
        if not (jumps.counts.any() or jumps.net.any()):
            return []
        gains, found = slopes / profile.scale * (lagged.states == 0), []
        noisy = (jumps.counts > 1) & (jumps.largest * gains > LARGEST_MOVE)
        for tag in np.flatnonzero(noisy).tolist():
            name = self.spec.inputs[tag].name
            message = f"{name} jumps about by up to {jumps.largest[tag]:.4g}, which it never did."
            found.append(Code.NOISY.reason(message, tag=name))
        sizes = np.abs(jumps.net)
        stepped = ~noisy & (sizes > profile.step) & (sizes * gains > LARGEST_MOVE)
        for tag in np.flatnonzero(stepped).tolist():
            name, age = self.spec.inputs[tag].name, lagged.time - jumps.times[tag]
            when = f"{duration(age)} ago" if age else "just now"
            message = (
                f"{name} stepped by {jumps.net[tag]:.4g} {when}, far more than it ever does. "
                "A lab result will show whether that is real."
            )
            found.append(Code.UNVERIFIED_STEP.reason(message, tag=name))
        return found

    def _novelty(self, lagged: LaggedInputs, slopes: Floats) -> list[Reason]:
        """Returns a NOVEL_COMBINATION reason if these readings have not been seen together.

        A high T² alone gives a remark. The status is lowered if one tag is so far from what the
        others imply that it could move the estimate by LARGEST_MOVE half-widths.
        """
        profile, scores = self.preprocessor.profile, lagged.scores[0]
        residuals = np.abs(profile.residuals(scores))
        oddity = residuals * np.sqrt(profile.precision.diagonal())  # in standard deviations
        familiar = profile.t_squared(scores) <= NOVEL_T_SQUARED * profile.usual_t_squared
        if familiar and oddity.max() <= NOVEL_STDS:
            return []
        # Of two tags that contradict each other, either may be the false one.
        likely = (oddity > 0.7 * oddity.max()) & (
            residuals > NOVEL_RESIDUAL * profile.usual_residuals
        )
        moves = residuals * slopes * (likely & (oddity > NOVEL_STDS))
        matters = bool(moves.max() > LARGEST_MOVE)
        if familiar and not matters:
            return []
        name = self.spec.inputs[int(np.argmax(moves if matters else oddity))].name
        message = f"These readings have not been seen together; {name} fits least."
        return [Code.NOVEL_COMBINATION.reason(message, _severity(matters), name)]


def _severity(matters: bool) -> Status:
    """Returns "uncertain" for a problem that matters, or else "good", which is a remark."""
    return "uncertain" if matters else "good"
