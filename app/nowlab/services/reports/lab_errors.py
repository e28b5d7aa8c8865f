"""A period's errors against the lab, and their control limits."""

from collections.abc import Sequence
from itertools import compress, groupby

import numpy as np
from scipy.special import stdtrit

from nowlab.messages.reports import ChartPoint, ControlLimits, ErrorSummary, LabComparison
from nowlab.services.labels.accuracy import Accuracy
from nowlab.services.labels.scoring import (
    ScoredResult,
    errors_of,
    lab_only_baselines_for,
    score,
    without_suspects,
)
from nowlab_models.core.arrays import Floats
from nowlab_models.yardstick.lab_alone import LAST_VALUE
from nowlab_storage.clock import to_datetime

FEWEST_FOR_LIMITS = 10
MEDIAN_RANGE = 0.954  # of two normal values, in standard deviations: 0.6745 * sqrt(2)


def against_lab(every: Sequence[ScoredResult]) -> LabComparison | None:
    """Returns error statistics and a control chart of a period's estimates against the lab.

    Suspect results are charted, but not scored. Returns None if there is no result to score.
    """
    if not (compared := without_suspects(every)):
        return None
    lab, value = np.array([(one.result.value, one.estimate.value) for one in compared], float).T
    rivals = lab_only_baselines_for(compared)
    good = np.array([one.estimate.status == "good" for one in compared])
    errors, scores = np.array(list(errors_of(every).values())), score(every)
    return LabComparison(
        sensor=_error_summary(lab, value),
        last_lab=_error_summary(lab, rivals[LAST_VALUE]),
        lab_alone=_error_summary(lab, rivals[scores["margin"]["rival"]]),
        margin=scores["margin"],
        suspects=scores["suspects"],
        coverage=scores["coverage"],
        off_spec=scores.get("off_spec"),
        good=_error_summary(lab[good], value[good]) if good.any() else None,
        good_coverage=score(list(compress(compared, good)))["coverage"],
        points=[
            ChartPoint(
                time=to_datetime(one.result.last),
                batch=one.result.batch,
                lab=one.result.value,
                error=error,
                status=one.estimate.status,
            )
            for one, error in zip(every, errors.tolist(), strict=True)
        ],
        limits=_control_limits(errors),
        longest_run=max(len(list(run)) * bool(sign) for sign, run in groupby(np.sign(errors))),
    )


def _error_summary(lab: Floats, values: Floats) -> ErrorSummary:
    """Returns the estimates' RMSE, MAE and mean error, with the mean's 95% margin."""
    accuracy, errors, count = Accuracy.of(lab, values), values - lab, len(lab)
    margin = stdtrit(count - 1, 0.975) * errors.std(ddof=1) / count**0.5 if count > 1 else None
    return ErrorSummary(
        results=count, rmse=accuracy.rmse, mae=accuracy.mae, bias=errors.mean(), bias_margin=margin
    )


def _control_limits(errors: Floats) -> ControlLimits | None:
    """Returns control limits three standard deviations from the median error.

    Returns None for too few errors. The standard deviation comes from the median step between
    successive errors, which outliers barely move.
    """
    if len(errors) < FEWEST_FOR_LIMITS:
        return None
    ranges = np.abs(np.diff(errors))
    centre, reach = np.median(errors), 3 * np.median(ranges) / MEDIAN_RANGE
    return ControlLimits(centre=centre, lower=centre - reach, upper=centre + reach)
