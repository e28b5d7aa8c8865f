"""What a sensor's error would be if the lab gave fewer results."""

from dataclasses import replace

from nowlab.backtest.case import Case
from nowlab.backtest.reading import usable_from
from nowlab.messages.backtests import Summary
from nowlab.messages.studies import LabRate

THINNINGS = 2, 4, 8  # one result in so many is kept


def thinned(case: Case, every: int) -> Case:
    """Returns the case with only one in `every` of the lab results that arrive after its start.

    The reference values are unchanged, so all results are still scored.
    """
    results = case.load.results
    later = [
        at
        for at, one in enumerate(results)
        if usable_from(one) > case.start and not (one.source or one.sensor)
    ]
    later.sort(key=lambda at: results[at].last)
    dropped = set(later) - set(later[every - 1 :: every])
    kept = [one for at, one in enumerate(results) if at not in dropped]
    return replace(case, load=replace(case.load, results=kept))


def lab_rate(every: int, found: Summary, full: Summary) -> LabRate:
    """Returns the scores of a backtest with fewer lab results, and the relative rise in RMSE.

    `found` summarizes the run that kept one in `every` results, and `full` the run with all.
    """
    return LabRate(
        share=1 / every,
        rmse=found.rmse,
        cost=found.rmse / full.rmse - 1 if full.rmse else None,
        coverage=found.coverage,
        lab_alone_rmse=found.margin.rival_rmse if found.margin else None,
    )
