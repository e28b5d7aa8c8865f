"""The one use case of screening, for a file, a frame or a sensor's stored history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.backtest.play import Progress
from nowlab.backtest.reading import read_data, with_target
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.files.table import FileOrFrame, FileResult, ReadOptions
from nowlab.messages.screening import ScreeningView
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensors import SensorSettings
from nowlab.screening.remedies import Remedies
from nowlab.screening.traces import plots_of
from nowlab.services.ingest.file_pairs import require_overlap
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.exclusions import Period, in_periods
from nowlab.services.monitoring.past import MAX_RESULTS, Past
from nowlab_models.core.arrays import Floats
from nowlab_models.data import Exclusion, LabResult
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.screening.run import screen
from nowlab_storage.clock import SECOND


def screen_file(
    path: FileOrFrame,
    options: CaseOptions,
    reading: ReadOptions,
    progress: Progress | None = None,
    plots: bool = True,
    overrides: Mapping[str, Any] | None = None,
) -> ScreeningView:
    """Reads a history file or frame, screens it for flaws, and returns the findings.

    The settings are those of the sensor that a backtest with these options would test.
    """
    options = with_target(path, options, reading)
    load, zone = read_data(path, options, reading), reading.timezone or "UTC"
    require_overlap(load, load.lab, zone)
    settings = settings_for(load, options.target, zone, options.settings, overrides or {})
    lab_shift = options.lab_reading and options.lab_reading.result_shift
    remedies = Remedies(settings, shifted=lab_shift or reading.result_shift or timedelta(0))
    found = _screen(load, settings, options.periods(zone), remedies, (), progress, plots)
    return found.model_copy(update={"roles": dict(load.table.roles)})


def screen_past(past: Past, progress: Progress | None = None, plots: bool = True) -> ScreeningView:
    """Screens a sensor's stored history with its present settings, and returns the findings."""
    periods = CaseOptions("", exclusions=past.exclusions).periods(past.settings.timezone)
    remedies = Remedies(past.settings, stored=past.load.lab)
    return _screen(past.load, past.settings, periods, remedies, past.confirmed, progress, plots)


def _screen(
    load: FileData,
    settings: SensorSettings,
    periods: Sequence[Period],
    remedies: Remedies,
    confirmed: Collection[str],
    progress: Progress | None,
    plots: bool,
) -> ScreeningView:
    """Screens a sensor's own tags and lab results, and returns the findings, notes and plots.

    The excluded `periods` are left out. `confirmed` has the ids of the results that a person has
    confirmed.
    """
    upstream, settings = ", ".join(settings.upstream.values()), settings.without_upstream()
    if not settings.inputs:
        raise InvalidError(f"This sensor reads no tag itself. Screen {upstream}.", "inputs")
    spec, notes = sensor_spec(settings), [*load.remarks, *load.table.warnings]
    notes += [f"Only its own tags were looked at. Screen {upstream} too."] if upstream else []
    times, columns = load.table.times[load.rows] / SECOND, _columns(load, spec.measured)
    lab = _results_outside_exclusions(load.lab, periods, settings.target_key)
    if len(lab) > MAX_RESULTS:
        notes.append(f"Only the newest {MAX_RESULTS} lab results were looked at.")
    labels = Labels.of([_as_result(*one, confirmed) for one in enumerate(lab[-MAX_RESULTS:])])
    places = {tag_key(name): at for at, name in enumerate(spec.measured)}
    exclusions = [
        Exclusion(one.start_time / SECOND, one.end_time / SECOND, places.get(tag_key(one.tag)))
        for one in periods
        if not one.tag or tag_key(one.tag) in places
    ]

    def report(done: int, total: int) -> None:
        """Passes the screening's progress on to `progress`, rescaled to a count of samples."""
        if progress:
            progress(len(times) * done // total, len(times))

    found = screen(spec, times, columns, labels, exclusions, report)
    notes += [
        f"The spectrum {name} is not screened. A sensor checks each scan." for name in spec.spectra
    ]
    if spec.batch is not None:
        notes.append("A batch never runs steadily, so only its columns were compared.")
    elif found.tags and not len(found.results):
        notes.append("Too few lab results differ and have a sample to judge them or their clock.")
    return ScreeningView(
        findings=remedies.findings(found.flaws),
        notes=notes,
        target=spec.target.name,
        timezone=settings.timezone,
        samples=len(times),
        results=len(load.lab),
        plots=plots_of(settings, times, columns, load.lab, found) if plots else None,
    )


def _columns(load: FileData, names: Sequence[str]) -> dict[str, Floats]:
    """Returns each named tag's readings at the samples, by name, if the data have that tag.

    To spare memory, the arrays are views if every row is a sample.
    """
    values, places = load.table.values, {tag_key(name): at for name, at in load.columns.items()}
    rows = slice(None) if len(load.rows) == len(values) else load.rows
    return {name: values[rows, places[tag_key(name)]] for name in names if tag_key(name) in places}


def _results_outside_exclusions(
    lab: Sequence[FileResult], periods: Sequence[Period], key: str
) -> list[FileResult]:
    """Returns the lab results that count, those outside the excluded `periods`, oldest first.

    `key` is the target's tag key, by which a period may exclude the target alone.
    """
    drawn, last = np.array([(one.drawn, one.last) for one in lab], np.int64).reshape(-1, 2).T
    excluded = in_periods(periods, drawn, last, np.full(len(lab), key))
    return [lab[at] for at in np.argsort(last, kind="stable") if not excluded[at]]


def _as_result(key: int, result: FileResult, confirmed: Collection[str]) -> LabResult:
    """Converts a file's lab result to the models' LabResult, as if it arrived with no delay.

    Times become seconds, and the result is marked as confirmed if its id is in `confirmed`.
    """
    last = result.last / SECOND
    plain = LabResult(key, last, last, result.value, result.qualifier, result.id in confirmed)
    return replace(plain, span=(result.last - result.drawn) / SECOND)
