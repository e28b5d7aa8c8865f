"""Chooses the results that a tuning learns from, and reads their inputs."""

from dataclasses import replace

import numpy as np

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import correlations
from nowlab_models.ensemble.library import Library, choose_rows
from nowlab_models.lab_evidence.verdicts import impossible, impute_censored, plausible
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import SCORE_LIMIT, Profile, indicators_of
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

LEVEL_WEIGHT = 10.0  # of an indicator when rare rows are chosen, so that every level keeps some
DISTINCT_VARIANCE = 0.25  # of a tag's z-score, that the other tags leave unexplained
DRIVING_CORRELATION = 0.45  # with the results
OUTAGES = 2  # of one tag; more are a habit


def read_library(
    reader: HistoryReader, preprocessor: Preprocessor, candidates: Labels
) -> tuple[Library, Floats]:
    """Picks the results to train on, and returns their library and z-scores (n, lags, tags).

    They are the newest `candidates` and the most unusual older ones. The library has no features
    yet. Censored values get a rough guess, and implausible results start out distrusted.
    """
    spec, scores = preprocessor.spec, preprocessor.profile.z_scores(reader.samples(candidates)[1])
    informed = _informed(preprocessor.profile, scores, candidates.values)
    candidates, scores = candidates[informed], np.nan_to_num(scores[informed])
    indicators = indicators_of(spec)
    scores = np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT) * np.where(indicators, LEVEL_WEIGHT, 1)
    labels = candidates[choose_rows(scores)]
    times, lagged_inputs = read_lagged_inputs(preprocessor, reader, labels)
    values = labels.values
    exact = values[(labels.sides == 0) & plausible(spec.target, labels, values)]
    if labels.sides.any() and len(exact) > 2 and exact.std():  # a loose bound is no value
        values = impute_censored(labels, np.median(exact) + 0 * values, exact.std() + 0 * values)
    levelled = _within_levels(values, lagged_inputs[:, :, indicators])
    trusted = enough(plausible(spec.target, labels, levelled), ~impossible(spec.target, labels))
    odd = preprocessor.profile.odd(reader.samples(labels)[1])
    return replace(Library.of(labels, times, trusted, odd), targets=values.copy()), lagged_inputs


def _informed(profile: Profile, scores: Floats, values: Floats) -> Bools:
    """Marks the results to keep: those whose sample has a reading of every vital tag.

    A tag is vital if it correlates with the results and the other tags cannot stand in for it, so
    that a guessed reading would be learned as the truth. A tag with more than OUTAGES outages is
    not vital, since estimates must do without it too. If too few results would be left, all are
    kept.
    """
    missing, found = np.isnan(scores), np.ones(len(values), bool)
    distinct = 1 / np.diag(profile.precision) > DISTINCT_VARIANCE
    for tag in np.flatnonzero(distinct & (missing.sum(axis=0) > 1) & (missing.mean(axis=0) < 0.5)):
        read = ~missing[:, tag]
        if np.sum(np.r_[True, read[:-1]] & ~read) > OUTAGES:
            continue
        strength = abs(correlations(np.column_stack([scores[read, tag], values[read]]))[0, 1])
        if strength > max(DRIVING_CORRELATION, 2.5 / np.sqrt(read.sum())):
            found &= read
    return found if found.sum() >= max(MIN_RESULTS, len(found) / 2) else np.ones_like(found)


def _within_levels(values: Floats, indicators: Floats) -> Floats:
    """Returns each value (n,) less the median of the results of the same grade or other category.

    `indicators` are (n, lags, categories' levels). Results are grouped by the newest and the oldest
    lag, so those during a change of grade form a group of their own.
    """
    if not indicators.size:
        return values
    groups = np.unique(indicators[:, [0, -1]].round(1), axis=0, return_inverse=True)[1].ravel()
    medians: Floats = np.array([np.median(values[groups == group]) for group in groups])
    return values - medians


def enough(trusted: Bools, possible: Bools) -> Bools:
    """Returns the mask `trusted`, widened if it marks no more than half of the results.

    So few mean that the check itself is at fault, so all `possible` results (within the target's
    limits) are then trusted too. If even those are very few, every result is trusted.
    """
    if trusted.mean() > 0.5:
        return trusted
    return possible | trusted if possible.sum() >= MIN_RESULTS / 2 else np.ones_like(trusted)
