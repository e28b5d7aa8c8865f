"""Chooses the inputs to examine, looks for feedback, and sets up the gain model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import MAX_DECLARED, IndicatorTag, LabResult, settling_time
from nowlab_models.gains.delays import filtered, find_delays, timing_variance
from nowlab_models.gains.feedback import (
    ANSWERED,
    Feedback,
    ReactionWindow,
    duplicates,
    find_feedback,
    reaction_scores,
)
from nowlab_models.gains.model import GainModel
from nowlab_models.gains.posterior import GainPrior, Observations, disturbance_grid, fit_posterior
from nowlab_models.gains.priors import (
    relevance_stds,
    wide_stds,
    with_estimates,
    with_feedback,
    with_ranges,
)
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import SCORE_LIMIT, indicators_of, scores_of
from nowlab_models.preprocessing.responses import Delay, drift_whitener, lab_interval
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

MAX_EXAMINED = MAX_DECLARED  # inputs; a fit costs their cube
FEEDBACK_CANDIDATES = 8  # of a wider sensor's inputs, those that seem to react most are examined
REACTION_TIME = 0.75  # lab intervals after a result's arrival, in which a move may answer it
EARLIER_RESULTS = 1000  # under feedback, gains also rest on so many before the library's newest
QUICK_REACTION = 0.1  # the same, for a move that comes at once
FEWEST_SPOT_RESULTS = 25  # among composites, that show how the quality follows quick moves
SPOT_PROBES = 60
UNSEEN_SPREAD = 0.1  # of the results: what a spot result may show that composites have not
SPIKE_STDS = 7.0  # in median misses; an earlier result that is so far from its neighbours is a typo


@dataclass(frozen=True)
class Survey:
    """The inputs chosen for the gain model, the feedback on them, and extra rows to fit on.

    A tuning finds these once, before results are checked for outliers and shifts.
    """

    tags: Ints
    feedback: Feedback
    copies: Bools  # the duplicates of a bounded handle, whose gain it already has
    earlier: Labels
    earlier_inputs: Floats  # (n, lags, tags)
    spot_inputs: Floats  # the same at single samples, if the results are nearly all composites

    @property
    def averaged(self) -> bool:
        """Says whether nearly all results are composite samples."""
        return len(self.spot_inputs) > 0


def survey_inputs(
    preprocessor: Preprocessor,
    reader: HistoryReader,
    labels: Labels,
    lagged_inputs: Floats,
    earlier: Labels,
) -> Survey:
    """Chooses the inputs for the gain model, and finds those that move in answer to lab results.

    Of more than MAX_EXAMINED inputs it prefers declared ones, then indicators, then those that seem
    to react, then those that correlate most with the results.

    `labels` are the newest consecutive results, with their z-scores (n, lags, inputs). `earlier`
    are the older ones, which are read only if an input is declared or clearly found to be under
    feedback.
    """
    spec, has_history = preprocessor.spec, preprocessor.profile.has_history
    windows = [
        _after_arrival(preprocessor, reader, labels),
        *_later_windows(labels, lagged_inputs[:, 0]),
    ]
    tags = np.flatnonzero(has_history | ~has_history.any())
    if len(tags) > MAX_EXAMINED:
        scores = _relevance(labels, lagged_inputs)
        reacts = np.max([reaction_scores(window) for window in windows], axis=0)
        scores[np.argsort(-reacts)[:FEEDBACK_CANDIDATES]] += 1
        scores[indicators_of(spec)] += 2
        scores[list(spec.declared)] += 4
        tags = np.sort(tags[np.argsort(-scores[tags], kind="stable")[:MAX_EXAMINED]])
    declared = np.array([(one.handle, one.is_bounded) for one in spec.declarations])[tags]
    feedback = find_feedback(
        [window.of(tags) for window in windows], declared[:, 0] | declared[:, 1]
    )
    feedback = feedback.among(~scores_of(spec)[tags])  # a scan shows the product, and is no handle
    # Through a handle's duplicate, members would learn the gain that feedback makes up.
    same = duplicates(lagged_inputs[:, 0, tags])
    governed = feedback.governed | declared[:, 0]
    governed |= same[governed].any(axis=0)
    feedback = replace(feedback, handles=feedback.handles | governed, governed=governed)
    copies = same[governed & declared[:, 1]].any(axis=0) & ~declared.any(axis=1)
    earlier = earlier[earlier.sides == 0][-EARLIER_RESULTS:]
    earlier = earlier[(earlier.drawn < np.median(labels.drawn)) & governed.any()]
    earlier_inputs = read_lagged_inputs(preprocessor, reader, earlier, tags)[1]
    spots = int((labels.spans == 0).sum())
    averaged = spec.dynamics and spots < min(FEWEST_SPOT_RESULTS, len(labels) / 2)
    ends = [LabResult(0, time, time, 0.0) for time in labels.drawn[-SPOT_PROBES:] if averaged]
    probes = Labels.of(ends)
    spot_inputs = read_lagged_inputs(preprocessor, reader, probes[reader.usable(probes)], tags)[1]
    return Survey(tags, feedback, copies, earlier, earlier_inputs, spot_inputs)


def tune_gain_model(
    preprocessor: Preprocessor,
    survey: Survey,
    times: Floats,
    lagged_inputs: Floats,
    y: Floats,
    earlier_offset: float,
) -> tuple[GainModel, list[Delay]]:
    """Returns the gain model of the trusted results, and the delay of each of its inputs.

    It finds the delays, again with the survey's earlier results if there are any, and then builds
    the gains' prior from relevance, feedback and bounds. `y` is free of level shifts, and
    `earlier_offset` is the shift of those earlier results.
    """
    spec, grid, tags = preprocessor.spec, preprocessor.grid, survey.tags
    declared = [spec.declarations[tag] for tag in tags]
    bounds = np.array([one.gain for one in declared]).T * preprocessor.profile.scale[tags]
    bounds[:, survey.copies] = 0.0
    lagged_inputs = lagged_inputs[:, :, tags].astype(float)
    disturbances = disturbance_grid(lab_interval(times))
    wide = GainPrior.about_zero(wide_stds(Observations(times, lagged_inputs[:, 0], y)))
    categories: dict[str, list[int]] = {}
    for place, one in enumerate(spec.inputs[tag] for tag in tags):
        if isinstance(one, IndicatorTag):
            categories.setdefault(one.category, []).append(place)

    def delays_for(times: Floats, lagged_inputs: Floats, y: Floats) -> list[Delay]:
        """Returns each input's dead time and lag on these rows, allowing for any feedback."""
        prior = with_feedback(wide, survey.feedback.reactions)
        controlled = bool(survey.feedback.governed.any())
        rows = times, lagged_inputs, y
        return find_delays(
            grid,
            declared,
            *rows,
            prior,
            disturbances,
            spec.dynamics,
            controlled,
            list(categories.values()),
            survey.averaged,
        )

    delays = delays_for(times, lagged_inputs, y)
    rows = Observations.of(times, filtered(grid, delays, lagged_inputs), y)
    earlier = rows[:0]
    if len(survey.earlier):
        drawn, values = survey.earlier.drawn, survey.earlier.values - earlier_offset
        gains = fit_posterior(rows, wide, disturbances).gains
        kept = _without_spikes(values - filtered(grid, delays, survey.earlier_inputs) @ gains)
        drawn, inputs, values = drawn[kept], survey.earlier_inputs[kept], values[kept]
        later = times > drawn.max()
        joined = zip((drawn, inputs, values), (times, lagged_inputs, y), strict=True)
        delays = delays_for(*(np.concatenate([old, new[later]]) for old, new in joined))
        earlier = Observations.of(drawn, filtered(grid, delays, inputs), values)
        rows = Observations.of(times, filtered(grid, delays, lagged_inputs), y)
    settling = np.array([settling_time(*delay) for delay in delays])
    indicators = indicators_of(spec)[tags]
    model = GainModel(
        tags, bounds, settling, survey.feedback, wide, disturbances, earlier, indicators
    )
    estimated = np.isin(tags, spec.estimated)
    model = replace(model, estimated=estimated)
    if survey.averaged:
        in_order = lagged_inputs[np.argsort(times, kind="stable")]
        variance = timing_variance(
            grid, declared, delays, rows, in_order, wide, disturbances, survey.spot_inputs
        )
        allowance = float(np.sqrt(variance + (UNSEEN_SPREAD * y.std()) ** 2))
        model = replace(model, timing_variance=variance, spot_allowance=allowance)
    rows = model.with_earlier(rows)
    stds = relevance_stds(rows, disturbances, model.governed | survey.feedback.reacting)
    prior = with_feedback(GainPrior.about_zero(stds), survey.feedback.reactions)
    prior = with_estimates(prior, rows, estimated) if estimated.any() else prior
    return replace(model, prior=with_ranges(prior, bounds)), delays


def _after_arrival(
    preprocessor: Preprocessor, reader: HistoryReader, labels: Labels
) -> ReactionWindow:
    """Returns the results, with the inputs' z-scores before, soon after and well after arrival.

    Results that arrived too near the last lab sample are left out.
    """
    period, interval = preprocessor.grid.period, lab_interval(labels.drawn)
    soon, late = (max(share * interval, period) for share in (QUICK_REACTION, REACTION_TIME))
    drawn = np.sort(labels.drawn)
    past = labels[labels.known + late <= drawn[-1]]  # a model never reads beyond its last result
    following = drawn[drawn.searchsorted(past.known + late)]

    def scores(times: Floats, kept: Floats) -> Floats:
        """Returns clipped z-scores at `times`, or at the fallback `kept` where no sample exists."""
        readings = reader.readings(times)
        gone = np.isnan(readings).all(axis=1)
        readings[gone] = reader.readings(kept[gone])
        return np.clip(preprocessor.profile.z_scores(readings), -SCORE_LIMIT, SCORE_LIMIT)

    times = np.maximum(past.known - period / 2, past.drawn), past.known + soon, past.known + late
    # In one call, so that the times which lie close together share a read.
    found = scores(np.concatenate(times), np.r_[past.drawn, following, following])
    before, *after = np.split(found, len(times))
    moves, before = np.nan_to_num(np.array(after) - before), np.nan_to_num(before)
    return ReactionWindow(past.values, before, before + moves[0], before + moves[1])


def _later_windows(labels: Labels, scores: Floats) -> list[ReactionWindow]:
    """Returns the data to test whether operators move the inputs hours after a lab result.

    Each window pairs every result with the inputs' z-scores at two consecutive later lab samples.
    The first window starts one lab sample after the result, the next two after, and so on.
    """
    order = np.argsort(labels.drawn, kind="stable")
    values, scores = labels.values[order], scores[order]
    return [
        ReactionWindow(values[: -wait - 1], scores[wait:-1], scores[wait + 1 :], scores[wait + 1 :])
        for wait in range(1, ANSWERED)
    ]


def _relevance(labels: Labels, lagged_inputs: Floats) -> Floats:
    """Returns each input's largest absolute correlation with the results, over a few lags.

    Slow drift is first removed from both.
    """
    y, some = (
        labels.values - labels.values.mean(),
        lagged_inputs[:, :: 1 + lagged_inputs.shape[1] // 8],
    )
    whitener = drift_whitener(labels.drawn, y)
    x, y = np.tensordot(whitener, some - some.mean(axis=0), 1), whitener @ y
    norms = np.linalg.norm(x, axis=0) * np.linalg.norm(y) + 1e-300
    return np.asarray((np.abs(np.tensordot(y, x, 1)) / norms).max(axis=0))


def _without_spikes(residuals: Floats) -> Ints:
    """Returns the indices of the residuals that are near their running median (a Hampel filter).

    Single spikes are dropped, and a lasting shift is kept.
    """
    misses = np.abs(residuals - median_filter(residuals, 7, mode="mirror"))
    return np.flatnonzero(misses <= SPIKE_STDS * np.quantile(misses, 0.6))
