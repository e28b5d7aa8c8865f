"""Finds wrong results and level shifts in a library, by what the main GP expects of each.

A shift becomes an offset that members never see, so that it cannot leak into their gains.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import solve_triangular

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.conditioning import cholesky_factor
from nowlab_models.data import Tag
from nowlab_models.ensemble.drift_gp.member import DriftGp, JointPrior, RecentPosterior
from nowlab_models.ensemble.library import Library, Step, visible_rows
from nowlab_models.lab_evidence.filter import FAR
from nowlab_models.lab_evidence.verdicts import Judgement, impute_censored, judge, review

REOPENED_RESULTS = 4  # a tuning's last, on which the next results may change the verdict
# Chosen on the replay cases (docs/accuracy.md).
EXCURSION_DOUBT = 0.45  # of how far an estimate lies beyond the usual results
FORESEEN = 0.35  # of the main GP's miss: another that came so close has foreseen the result
LEAST_SCALE = 0.3  # times the errors that a GP expects, if it was tuned with a shift in its data


@dataclass(frozen=True)
class LibraryJudge:
    """Says which of a library's results are trusted, suspect, or part of a level shift.

    It holds these verdicts for the rows from `first` on, as they stood after each row arrived.
    """

    rows: Library
    first: int
    levels: Floats  # the offsets that the earlier rows give those
    posterior: RecentPosterior
    judgement: Judgement

    @classmethod
    def of(
        cls,
        target: Tag,
        rows: Library,
        prior: JointPrior,
        first: int,
        allowances: Floats,
        rivals: Callable[[], Sequence[DriftGp]],
    ) -> "LibraryJudge":
        """Judges each result from row `first` on as sound, wrong or a level shift.

        Each is compared with what the GP expects from the earlier rows. With `first` 0 the whole
        library is reviewed. `allowances` are variances that the judged results have beside the
        GP's. A result that looks wrong or shifted is sound after all if one of the `rivals`, which
        are other GPs, predicted it, as at a change of mode. Each such find repeats the judging.
        """
        posterior, earlier, later = (
            prior.posterior(rows, first),
            rows[: first or None],
            rows[first:],
        )
        levels = np.full(len(later), earlier.offset_at(-np.inf))
        if first and earlier.offsets.any():
            levels = np.array([earlier.offset_at(time) for time in later.times])
        means = posterior.warp.undo(posterior.means)
        # When the tags foretell an excursion, it may go much further than a GP believes.
        foretold = means if first else prior.left_out(rows)[0]
        usual = np.quantile(earlier.targets[earlier.trusted], [0.1, 0.9])
        beyond = foretold - np.clip(foretold, *usual)
        further = (later.labels.values - later.governed - levels - foretold) * beyond > 0
        allowances = allowances + further * (EXCURSION_DOUBT * beyond) ** 2
        covariance = posterior.covariance * posterior.warp.scale**2 + np.diag(allowances)
        priors = cache(lambda: [prior, *(one.joint_prior(rows) for one in rivals())])
        foreseen, put_to_rivals = np.zeros((2, len(later)), bool)
        while True:
            expected = later.labels, means + later.governed + levels, covariance
            judgement = (judge if first else review)(target, *expected, foreseen)
            found = cls(rows, first, levels, posterior, judgement)
            for row in np.flatnonzero(judgement.verdicts.any(axis=0) & ~put_to_rivals).tolist():
                put_to_rivals[row], foreseen[row] = True, found._foreseen(first + row, priors)
                if foreseen[row]:
                    break
            else:
                return found

    def _foreseen(self, row: int, priors: Callable[[], list[JointPrior]]) -> bool:
        """Says whether another GP predicted the result at `row` far better than the main GP.

        Each GP is given only the earlier rows, and the other's error must be under FORESEEN of the
        main GP's. `priors` gives the main GP's prior, and then the other GPs' priors.
        """
        before = self.library(row) if row > self.first else self.rows[:row]
        if not len(known := np.flatnonzero(before.trusted)):
            return False
        library = before + self.rows[row : row + 1]
        steps = [Step(row, visible=known, trusted_after=known, offset=0.0, scored=True)]
        value = (library.values - library.governed)[row] - before.offset_at(library.times[row])
        ours, *theirs = (abs(one.predict_steps(library, steps)[0] - value) for one in priors())
        return bool(min(theirs, default=np.inf) < FORESEEN * ours)

    def library(self, count: int | None = None) -> Library:
        """Returns the first `count` rows, or all, as they were judged before any later row came.

        Each row carries its trust and level shift, and a censored result gets its likeliest value.
        """
        rows, first = self.rows[:count], self.first
        after = len(rows) - first - 1
        trusted = np.r_[rows.trusted[:first], self.judgement.trusted(after)[: after + 1]]
        offsets = (self.levels + self.judgement.offsets(after))[: after + 1]
        judged = rows.with_checks(rows.values, trusted, np.r_[rows.offsets[:first], offsets])
        # A review imputes censored results from all the others, not only from earlier ones.
        for row in (first + np.flatnonzero(rows.labels.sides[first:])).tolist() if first else ():
            mean, std = self.posterior.predict(row, np.flatnonzero(trusted[:row]), judged.targets)
            known = judged.offsets[row] + judged.governed[row]
            value = impute_censored(rows.labels[row : row + 1], np.r_[mean + known], np.r_[std])
            judged.targets[row] = value[0] - known
        return judged

    def on_arrival(self, first: int) -> tuple[Bools, Floats]:
        """Returns how each row from `first` on was judged on arrival, as (sound, offsets).

        `sound` marks the results that were as expected. `offsets` are the level shifts that were
        expected for them.
        """
        trusted, offsets = self.judgement.on_arrival()
        return trusted[first - self.first :], (self.levels + offsets)[first - self.first :]

    def arrivals(self, first: int) -> Iterator[tuple[Library, list[Step]]]:
        """Yields (judged library, steps) for each run of the results from row `first` on.

        There is one `Step` for each result of the run. A new run starts at each result that changes
        the verdict on an earlier result. The library is as it stood at the run's end, so the
        outcome is the same whether results come singly or together.
        """
        scored, offsets = self.on_arrival(self.first)
        for end in range(first + 1, len(self.rows) + 1):
            if end == len(self.rows) or self.judgement.revises(end - self.first):
                library, steps = self.library(end), []
                for row in range(first, end):
                    visible = visible_rows(library.labels, library.trusted, row)
                    trusted, own = np.flatnonzero(library.trusted[: row + 1]), row - self.first
                    steps.append(Step(row, visible, trusted, offsets[own], bool(scored[own])))
                yield library, steps
                first = end


def reviewed(
    target: Tag,
    library: Library,
    prior: JointPrior,
    spot_allowance: float,
    rivals: Callable[[], Sequence[DriftGp]],
) -> Library:
    """Returns the library with trust and level shifts judged anew, and censored values imputed.

    Level shifts are measured from the newest level, whose offset is 0. `spot_allowance` is a
    further standard deviation that spot results are allowed after a tuning on composites.
    """
    labels, (means, stds) = library.labels, prior.left_out(library)
    allowances = (spot_allowance * (labels.spans == 0)) ** 2
    judged = LibraryJudge.of(target, library, prior, 0, allowances, rivals).library()
    values = impute_censored(labels, means + library.governed + library.offsets, stds)
    level = judged.offset_at() if judged.trusted.any() else 0.0
    return library.with_checks(values, judged.trusted, judged.offsets - level)


def without_dominant(prior: JointPrior, library: Library) -> Library:
    """Returns the library with far outliers marked untrusted, if they dominate the error.

    They dominate if their squared leave-one-out errors exceed those of all other rows together. A
    GP that was tuned with them would take them for the lab's noise. Confirmed results stay.
    """
    means, stds = prior.left_out(library)
    misses = np.abs(library.targets - means) / stds * library.trusted
    far = (misses > FAR * np.quantile(misses[library.trusted], 0.68)) & ~library.labels.confirmed
    dominant = np.sum(misses[far] ** 2) > np.sum(misses[~far] ** 2)
    return replace(library, trusted=library.trusted & ~(far & dominant))


def sharpened(prior: JointPrior, library: Library) -> JointPrior:
    """Returns the prior with its covariance scaled down to match the GP's typical real errors.

    A GP that was tuned on a shift or on wrong results expects such large errors that it would pass
    those results as sound.
    """
    kept = np.flatnonzero(library.trusted)
    factor = cholesky_factor(prior.covariance[np.ix_(kept, kept)])
    misses = solve_triangular(factor, prior.gp.warp.apply(library.targets[kept]), lower=True)
    scale = np.clip(np.quantile(np.abs(misses), 0.68), LEAST_SCALE, 1)
    return replace(prior, covariance=prior.covariance * scale**2)
