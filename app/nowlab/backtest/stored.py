"""The backtest of a sensor that exists, on its own stored history and with its own settings."""

from dataclasses import replace

from nowlab.backtest.case import CaseOptions, case_of
from nowlab.backtest.play import Progress
from nowlab.backtest.reading import in_order_of_arrival, without_copies
from nowlab.backtest.run import Backtest, run_with_settings
from nowlab.services.monitoring.past import Past
from nowlab_storage.clock import to_datetime

# A page waits for it, so it starts later than a file's backtest if there is more than this.
MAX_SCORED_RESULTS, MAX_REPLAYED_SAMPLES = 300, 100_000
FEWEST_SCORED = 30

_NO_DELAY = (
    "Most results count as known the moment that they were drawn, which flatters every model. "
    "If the lab takes longer, set the sensor's lab delay."
)


def backtest_past(past: Past, progress: Progress | None = None) -> Backtest:
    """Backtests a sensor on a copy of its stored history.

    On a long history it starts later, to keep to MAX_SCORED_RESULTS and MAX_REPLAYED_SAMPLES.
    The limit on samples gives way so that FEWEST_SCORED results are still scored.
    """
    settings = past.settings.model_copy(update={"asset": None})
    assert settings.target_tag is not None
    options = CaseOptions(
        settings.target_tag.name,
        lab_delay=settings.lab_delay,
        by_batch=settings.batch is not None,
        settings=settings.model_dump(mode="json"),
        exclusions=past.exclusions,
        studies=past.studies,
        upstream={one.name: one.settings.model_dump(mode="json") for one in past.load.upstream},
    )
    load = without_copies(in_order_of_arrival(past.load, options), options)
    case = case_of(load, options, settings.timezone)
    drawn = case.reference.times
    if len(drawn) > FEWEST_SCORED:
        by_samples = min(case.times[-MAX_REPLAYED_SAMPLES:][0], drawn[-FEWEST_SCORED])
        by_results = drawn[-MAX_SCORED_RESULTS] if len(drawn) > MAX_SCORED_RESULTS else 0
        if case.start < (start := int(max(by_samples, by_results))) <= case.times[-1]:
            case = case_of(load, replace(options, start=to_datetime(start)), settings.timezone)
    if 2 * sum(one.arrived == one.last for one in case.lab) > len(case.lab):
        case = replace(case, notes=(_NO_DELAY, *case.notes))
    return run_with_settings(case, settings, progress)
