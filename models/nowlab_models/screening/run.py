"""Runs every finder over a history, in the order in which each clears the view for the next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Exclusion, SensorSpec
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.screening.delay_scan import DelayScan, Windows, moments_of
from nowlab_models.screening.doubtful import find_doubtful
from nowlab_models.screening.duplicates import find_duplicates
from nowlab_models.screening.filled import FILLED
from nowlab_models.screening.findings import Flaw
from nowlab_models.screening.gaps import ABSENT, find_gaps
from nowlab_models.screening.lab_clock import find_lab_clock
from nowlab_models.screening.rescaled import RESCALED
from nowlab_models.screening.standby import find_standbys
from nowlab_models.screening.start_ups import find_start_ups
from nowlab_models.screening.stops import find_stops
from nowlab_models.screening.stretches import flaws_of
from nowlab_models.screening.stuck import STUCK
from nowlab_models.screening.survey import DataSurvey


@dataclass(frozen=True)
class BestDelay:
    """A tag at the delay at which it says the most about the lab's results."""

    seconds: float  # negative only where the lab's clock is off
    readings: Floats  # (results,) NaN where it has no sound one


@dataclass(frozen=True)
class Screened:
    flaws: list[Flaw]  # the gravest first
    tags: list[str]  # those that were looked at
    results: Floats  # the values that the `delays` are of; empty if there were too few
    delays: dict[str, BestDelay]


def screen(
    spec: SensorSpec,
    times: Floats,
    columns: Mapping[str, Floats],
    labels: Labels,
    exclusions: Sequence[Exclusion] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Screened:
    """Runs every data check on a history, and returns the findings and each tag's best delay.

    `columns` are the measured tags' readings (n,), and `labels` the lab results. Stops by the
    `running` condition and excluded periods are not looked at. A batch never runs steadily, so a
    batch sensor is only checked for duplicate inputs.
    """
    survey = DataSurvey.of(spec, times, columns, labels, exclusions)
    names = [tag.name for tag in survey.tags]
    if spec.batch is not None:
        return Screened(list(find_duplicates(survey)), names, np.empty(0), {})
    flaws = [*find_gaps(survey), *find_stops(survey), *find_start_ups(survey)]
    flaws += find_standbys(survey)
    finders, count = (RESCALED, ABSENT, FILLED, STUCK), len(survey.tags)
    for done, finder in enumerate(finders):
        stretches = []
        for tag in range(count):
            progress(done * count + tag, (len(finders) + 1) * count)
            stretches += finder.find(survey, tag)
        flaws += flaws_of(survey, finder, stretches)
        for one in stretches:
            survey.hide(slice(one.first, one.last + 1), one.tag)
    flaws += find_duplicates(survey)
    scan = DelayScan.of(survey)
    clock = find_lab_clock(survey, scan) if scan else None
    shift = clock.result_shift if clock else 0.0
    flaws += [*filter(None, [clock]), *find_doubtful(survey, scan, shift)]
    flaws.sort(key=lambda flaw: flaw.rank)
    if scan is None:
        return Screened(flaws, names, np.empty(0), {})
    results = survey.labels.values[scan.results]
    return Screened(flaws, names, results, _best_delays(survey, scan, shift))


def _best_delays(survey: DataSurvey, scan: DelayScan, shift: float) -> dict[str, BestDelay]:
    """Returns by tag name the delay that best correlates with the results, and the readings there.

    Short delays are favoured. The results are taken to be drawn `shift` seconds later than stated.
    """
    moments, found = moments_of(survey)[scan.results], {}
    # A long delay needs more evidence, since there are many of them.
    prior = np.where(
        scan.delays >= -shift, -np.log(abs(scan.delays + shift) + survey.period), -np.inf
    )
    log_odds = prior - len(moments) / 2 * np.log1p(-np.minimum(scan.correlations**2, 1 - 1e-9))
    for tag, at in enumerate(log_odds.argmax(axis=1).tolist()):
        near, far = scan.edges[at : at + 2, None]
        readings = Windows.of(survey, moments, near, far).means(survey.readings[tag])[:, 0]
        found[survey.tags[tag].name] = BestDelay(float(near[0]), readings)
    return found
