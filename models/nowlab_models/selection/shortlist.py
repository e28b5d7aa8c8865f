"""A shortlist of inputs, with how it does on later results and how sure each pick is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import CategoryTag, History, LabResult, SensorSpec
from nowlab_models.selection.search import (
    Regression,
    Wishes,
    best_addition,
    inputs_of,
    runners_up,
    search,
)
from nowlab_models.selection.terms import Terms, read_terms
from nowlab_models.yardstick.lab_alone import LabAlone

MAX_RESULTS, LATER_RESULTS = 500, 100  # the newest that choose, and the next that test the choice
RESAMPLES, STRETCHES, LEFT_OUT = 20, 12, 4  # each resample lacks so many of the stretches
STANDS_IN = 0.7  # the share of what an input adds that another must have too


@dataclass(frozen=True)
class Shortlist:
    """A few of a sensor's inputs, as indices, chosen by how well they explain the lab results.

    The quick model that chooses them is a regression on terms: inputs at some delay, or their
    squares.
    """

    spec: SensorSpec
    wishes: Wishes
    every: Terms  # with the later results too
    regression: Regression
    chosen: list[int]  # terms

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        history: History,
        results: Sequence[LabResult],
        count: int,
        wishes: Wishes,
    ) -> "Shortlist":
        """Builds the shortlist from the first `count` results, which are in order of arrival.

        Only the newest MAX_RESULTS of those are used. The next LATER_RESULTS are kept for testing.
        """
        earlier = results[:count][-MAX_RESULTS:]
        every = read_terms(spec, history, earlier, results[count : count + LATER_RESULTS])
        every = every.of_first(wishes.offered or every.inputs)
        terms = every[np.isin(every.labels.keys, [one.key for one in earlier])]
        return cls(spec, wishes, every, *search(terms, wishes))

    @cached_property
    def helpful(self) -> list[int]:
        """Returns the inputs of the chosen terms, ordered so that each next one cuts error most."""
        left, found = inputs_of(self.every, self.chosen), list[int]()
        while left:
            found.append(min(left, key=lambda one: self.regression.misfit(self._of([*found, one]))))
            left.remove(found[-1])
        return found

    @cached_property
    def inputs(self) -> list[int]:
        """Returns the shortlist: the helpful inputs, then the forced ones, then the runners-up.

        A sensor needs a numeric input. So if the list has only categories, the best numeric input
        is added, in the place of the last unforced input if the list is full.
        """
        found = [*self.helpful, *sorted(self.wishes.forced - set(self.helpful))]
        found += runners_up(self.regression, self.chosen, self.wishes)
        is_category = np.array(
            [isinstance(tag, CategoryTag) for tag in self.spec.inputs[: self.every.inputs]]
        )
        if is_category[found].all():
            best = best_addition(self.regression, self.chosen, np.where(is_category, np.inf, 0.0))
            free = [one for one in found if one not in self.wishes.forced]
            if len(found) == self.wishes.most:
                found.remove(free[-1])
            found.append(int(self.every.owners[best[0]] if best else is_category.argmin()))
        return found

    def later_errors(self) -> Floats:
        """Returns test errors (results, models) of linear models with the best 0, 1, 2... inputs.

        They are tested on the later lab results, which took no part in choosing inputs. The models
        go up to `wishes.most` inputs, and each one's bias is updated as results arrive.
        """
        models = [self._of(self.helpful[:size]) for size in range(len(self.helpful) + 1)]
        while len(models) <= min(self.wishes.most, self.every.inputs):
            costs = np.zeros(self.every.inputs)
            costs[inputs_of(self.every, models[-1])] = np.inf
            room = len(models[-1]) < len(self.regression.y) / 2
            best = best_addition(self.regression, models[-1], costs) if room else None
            models.append([*models[-1], best[0]] if best else models[-1])
        labels, earlier = self.every.labels, self.regression.terms.labels
        later, errors = ~np.isin(labels.keys, earlier.keys), []
        for terms in models:
            slopes = self.regression.slopes(terms) * earlier.values.std()
            left = labels.values - self.every.columns[:, terms] @ slopes
            level = LabAlone.of(labels.drawn, labels.known, left).filtered(labels.drawn[later])
            errors.append(level - left[later])
        return np.asarray(np.transpose(errors)[np.isfinite(errors[0])])

    def picked_shares(self) -> dict[int, float]:
        """Returns the share of RESAMPLES repeated searches that choose each input, by its index.

        Each search leaves out LEFT_OUT of STRETCHES equal runs of results, at random.
        """
        terms, random, picks = self.regression.terms, np.random.default_rng(0), Counter[int]()
        stretches = np.arange(len(terms.labels)) * STRETCHES // len(terms.labels)
        for _ in range(RESAMPLES):
            kept = ~np.isin(stretches, random.choice(STRETCHES, LEFT_OUT, replace=False))
            picks.update(inputs_of(terms, search(terms[kept], self.wishes)[1]))
        return {one: count / RESAMPLES for one, count in picks.most_common()}

    def stand_ins(self, one: int) -> list[int]:
        """Returns the inputs not on the shortlist that could replace input `one`, best first.

        Each has a term whose squared partial correlation with the main term of `one` exceeds
        STANDS_IN.
        """
        if not (own := self._of([one])):
            return []
        others = [term for term in self.chosen if term not in own]
        main = min(own, key=lambda term: self.regression.misfit([*others, term]))
        best = np.zeros(self.every.inputs)
        np.maximum.at(best, self.every.owners, self.regression.likeness(main, others))
        best[self.inputs] = 0.0
        return [tag for tag in np.argsort(-best, kind="stable").tolist() if best[tag] > STANDS_IN]

    def _of(self, inputs: list[int]) -> list[int]:
        """Returns the chosen terms that belong to these inputs."""
        return [term for term in self.chosen if self.every.owners[term] in inputs]
