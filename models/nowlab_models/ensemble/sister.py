"""Puts a sister unit's results before a sensor's own, as if they were its distant past.

So delays, gains and curvature are learned from both, and each member's ageing of old results
allows for what differs between the units.
"""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import MIN_RESULTS, TrainingData
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.library_rows import read_library
from nowlab_models.gains.posterior import GainPrior, Observations, fit_posterior
from nowlab_models.gains.priors import wide_stds
from nowlab_models.gains.tuning import Survey, survey_inputs
from nowlab_models.lab_evidence.verdicts import plausible
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.look_back import find_far_delays, have_past
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.preprocessing.training_inputs import fit_preprocessor

# Chosen on `benchmarks.generated.sample_point --tuning`.
BORROWED_ROWS = 200  # at most; more would cost time at every result, and gain little
APART = 100.0  # lab intervals between the two histories, in which any drift is forgotten
GAIN_SPREAD = 0.2  # the standard deviation of a gain between two units, as a share of it
SAME_MODE = 3.0  # standard deviations; a tag that is further off is measured from its own mean


@dataclass(frozen=True)
class Sister:
    """A similar unit's newest lab results, with the way to read their inputs."""

    reader: HistoryReader
    labels: Labels
    preprocessor: Preprocessor

    @classmethod
    def of(cls, data: TrainingData, room: int) -> "Sister | None":
        """Builds the data to borrow from a similar unit: its newest uncensored lab results.

        The unit is `data.source`, and at most `room` results are taken. Returns None if there is no
        source, or if fewer than MIN_RESULTS are usable.
        """
        if data.source is None or room < MIN_RESULTS:
            return None
        reader, labels = (
            HistoryReader(data.source.history, data.spec),
            Labels.of(data.source.results),
        )
        labels = labels[labels.sides == 0][-min(room, BORROWED_ROWS) :]
        if len(labels := labels[reader.usable(labels)]) < MIN_RESULTS:
            return None
        preprocessor, _ = fit_preprocessor(data.spec, reader, labels)
        searched = labels[plausible(data.spec.target, labels, labels.values)]
        grid = preprocessor.grid.reaching(find_far_delays(preprocessor, reader.history, searched))
        return cls(reader.at(float(labels.known.max())), labels, replace(preprocessor, grid=grid))

    def widened(self, own: Preprocessor) -> Preprocessor:
        """Returns the `own` preprocessor, widened to the sister's ranges and long delays."""
        theirs, pace = self.preprocessor.profile, self.preprocessor.usual_flow / own.usual_flow
        seen = np.array([theirs.seen_low, theirs.seen_high]) + self._shifts(own)
        grid = own.grid.reaching([pace * one for one in self.preprocessor.grid.far_delays])
        return replace(own, grid=grid, profile=own.profile.having_seen(seen))

    def pooled(
        self, own: Preprocessor, library: Library, lagged_inputs: Floats, survey: Survey
    ) -> tuple[Library, Floats, Survey]:
        """Prepends the sister's rows, and returns (library, z-scores, survey of feedback).

        The sister's readings are rescaled to the sensor's z-scores. The sister's results are moved
        to the sensor's median, and dated APART lab intervals before the sensor's first result. The
        survey is that of the unit with more results.
        """
        grid = self.preprocessor.grid.with_lags(own.grid)
        theirs = replace(own, grid=grid, profile=self.preprocessor.profile)
        labels = self.labels[have_past(self.reader, grid, self.labels)]
        rows, inputs = read_library(self.reader, theirs, labels)
        if len(rows) > len(library):  # feedback shows only in many results
            trusted = rows.labels[rows.trusted], inputs[rows.trusted]
            survey = survey_inputs(theirs, self.reader, *trusted, labels[:0])
        readings = inputs * theirs.profile.scale + theirs.profile.centre + self._shifts(own)
        scores = (readings - own.profile.centre) / own.profile.scale * own.profile.has_history
        scores = np.clip(scores, -own.score_limits, own.score_limits).astype(np.float32)
        backdating = rows.times.max() - library.times.min() + APART * lab_interval(rows.times)
        table = rows.labels.table - [backdating, backdating, 0, 0, 0, 0]  # drawn and known
        rows = replace(
            rows,
            labels=Labels(-1 - np.arange(len(rows)), table),
            sample_times=np.full(len(rows), library.sample_times.min()),
        )
        level = np.median(library.targets) - np.median(rows.targets)
        return _raised(rows + library, level), np.concatenate([scores, lagged_inputs]), survey

    def _shifts(self, own: Preprocessor) -> Floats:
        """Returns what to add to each of the sister's tags (tags,) to match the sensor's mean.

        The shift is 0 for a tag whose two means are within SAME_MODE standard deviations.
        """
        differences = own.profile.centre - self.preprocessor.profile.centre
        scales = np.maximum(own.profile.scale, self.preprocessor.profile.scale)
        return np.asarray(differences * (np.abs(differences) > SAME_MODE * scales))


def on_own_level(library: Library, disturbances: Floats) -> tuple[Library, Floats]:
    """Corrects a sister unit's results to match the sensor, and returns (library, gains).

    One regression fits the sensor's gains, and the sister's differences in level and gain. The
    effect of those differences is taken out of the sister's results.
    """
    rows, tags = library[library.trusted], library.responses.shape[1]

    def fitted(x: Floats, stds: Floats) -> Floats:
        """Regresses the trusted values on `x`, and returns the coefficients.

        Their priors are normal about 0, with standard deviations `stds`.
        """
        observed = Observations.of(rows.times, x[library.trusted], rows.values)
        return fit_posterior(observed, GainPrior.about_zero(stds), disturbances).gains

    stds = wide_stds(Observations.of(rows.times, rows.responses, rows.values))
    theirs = np.column_stack([np.ones(len(library)), library.responses]) * ~library.own[:, None]
    x, stds = np.column_stack([library.responses, theirs]), np.r_[stds, 10 * rows.values.std()]
    common = fitted(x[:, : tags + 1], stds)[:tags]
    gains = fitted(x, np.r_[stds, GAIN_SPREAD * np.abs(common)])
    return _raised(library, -theirs @ gains[tags:]), gains[:tags]


def _raised(library: Library, level: Floats | float) -> Library:
    """Returns a copy of the library with `level` added to the sister unit's results only."""
    steps = level * ~library.own
    table = library.labels.table + np.outer(steps, [0, 0, 1, 0, 0, 0])  # the value's column
    return replace(
        library, labels=Labels(library.labels.keys, table), targets=library.targets + steps
    )
