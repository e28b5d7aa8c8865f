"""Uses the order of rows in time: which rows share an episode, and which deserve a label."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints, Texts

MAX_TRANSIENT = 200  # rows that a fault may take to develop
MIN_REACH = 20  # rows on each side of a labeled moment that its fault may cover
MIN_STRETCH = 5  # rows; a shorter stretch is not suggested
MAX_SUGGESTIONS = 10
SURE = 0.7  # the probability from which a class is clear


def runs_of(chosen: Bools, previous: Ints) -> list[Ints]:
    """Splits the chosen rows into runs of consecutive ones, and returns each run's indices.

    `previous` gives the row that each one follows without a break, or -1.
    """
    runs: list[list[int]] = []
    run_of: dict[int, list[int]] = {}
    for row in np.flatnonzero(chosen).tolist():
        run = run_of.pop(int(previous[row]), [])
        if not run:
            runs.append(run)
        run.append(row)
        run_of[row] = run
    return [np.array(run) for run in runs]


def near_moments(moments: Bools, labels: Texts, previous: Ints) -> Bools:
    """Marks the rows near a fault that is labeled at a single time, as it may cover them too.

    `moments` marks the rows with such labels. Each reaches three times as far as successive labels
    of one fault are apart, from MIN_REACH to MAX_TRANSIENT rows each way. A break in the samples,
    or another kind of label, ends the reach.
    """
    near = np.zeros(len(moments), dtype=bool)
    for run in runs_of(moments | (labels == ""), previous):
        labeled = np.flatnonzero(moments[run])
        apart = np.diff(labeled)[labels[run[labeled[1:]]] == labels[run[labeled[:-1]]]]
        apart = apart[apart <= 2 * MAX_TRANSIENT]
        reach = (
            int(np.clip(3 * apart.mean(), MIN_REACH, MAX_TRANSIENT)) if len(apart) else MIN_REACH
        )
        for place in labeled.tolist():
            near[run[max(place - reach, 0) : place + reach + 1]] = True
    return near


def transients(admitted: Bools, faulty: Bools, moments: Bools, previous: Ints) -> Bools:
    """Marks rows that fit no class, but are probably a labeled fault as it develops.

    They are runs of up to MAX_TRANSIENT rows not `admitted` to any class, within an unbroken run of
    such or `faulty` rows that includes one of `moments`, the rows with a single-time fault label. A
    few labels seldom catch that phase.
    """
    in_episode = np.zeros(len(admitted), dtype=bool)
    for episode in runs_of(~admitted | faulty, previous):
        in_episode[episode] = moments[episode].any()
    found = np.zeros(len(admitted), dtype=bool)
    for run in runs_of(in_episode & ~admitted, previous):
        found[run] = len(run) <= MAX_TRANSIENT
    return found


def suggest(
    times: Floats,
    previous: Ints,
    labeled: Bools,
    unknown: Bools,
    probabilities: Floats,
    names: Sequence[str],
) -> tuple[tuple[float, float, str], ...]:
    """Returns (start, end, why) of the unlabeled periods that are most worth labeling.

    Periods that fit no class come first, then ambiguous ones, then likely faults, each kind longest
    first. There are at most MAX_SUGGESTIONS.
    """
    nearest, sure = probabilities.argmax(axis=1), probabilities.max(axis=1) >= SURE
    kinds = [(unknown, "fit no known class"), (~unknown & ~sure, "could be either of two classes")]
    kinds += [
        (~unknown & sure & (nearest == label), f"look like {name}, which no label here confirms")
        for label, name in enumerate(names)
        if label != 0
    ]
    found = [
        (min(rank, 2), -len(run), times[run[0]], times[run[-1]], f"{len(run)} samples {why}")
        for rank, (chosen, why) in enumerate(kinds)
        for run in runs_of(_bridged(chosen, previous), previous)
        if chosen[run].sum() >= MIN_STRETCH and not labeled[run].any()
    ]
    best = sorted(found)[:MAX_SUGGESTIONS]
    return tuple((float(start), float(end), why) for *_, start, end, why in best)


def _bridged(chosen: Bools, previous: Ints) -> Bools:
    """Returns the mask with gaps of one or two rows filled, so that one event is one run."""
    bridged = chosen.copy()
    for hole in runs_of(~chosen, previous):
        if len(hole) <= 2 and previous[hole[0]] >= 0:
            bridged[hole] = True
    return bridged
