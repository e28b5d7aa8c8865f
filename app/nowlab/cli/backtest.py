"""Commands that replay a history: with no server, or to a running one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from nowlab.cli.columns import Columns, Shortlisting, Start, existing, sensor_name
from nowlab.cli.control import print_gains
from nowlab.cli.options import AsJson, PlantFile, Remote, SensorName, grouped, require_folder
from nowlab.cli.output import cell, print_json, print_table, progress_bar, say
from nowlab.cli.uploads import say_roles
from nowlab.client import Client, ServiceError
from nowlab.conversion.spreadsheets import csv_text
from nowlab.errors import InvalidError
from nowlab.messages.backtests import Summary
from nowlab.messages.files import FileQuery
from nowlab.messages.gains import GainView
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import ABSENT
from nowlab.messages.studies import NO_STUDIES
from nowlab_storage.clock import to_datetime

if TYPE_CHECKING:
    from nowlab.backtest.case import Case
    from nowlab.backtest.play import EstimateSeries

SHOWN_GAINS = 10

PredictionsFile = Annotated[
    Path | None, typer.Option(dir_okay=False, help="Write each estimate to this CSV file.")
]
ReportFile = Annotated[
    Path | None, typer.Option(dir_okay=False, help="Write a report to this HTML file.")
]
LabRates = Annotated[
    bool, typer.Option("--lab-rates", help="Also try a half, a quarter and an eighth of results.")
]


@grouped
def backtest(
    file: PlantFile,
    columns: Columns,
    when: Start,
    shortlisting: Shortlisting,
    reading: FileQuery,
    lab_rates: LabRates = False,
    source: Annotated[
        Path | None, typer.Option(exists=True, help="A labeled history to transfer from.")
    ] = None,
    predictions: PredictionsFile = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Replay a history with no server, and say whether a sensor is worth going live."""
    from nowlab import wiring
    from nowlab.backtest.case import read_case
    from nowlab.backtest.findings import findings_of
    from nowlab.backtest.reading import read_data
    from nowlab.backtest.report import render_report
    from nowlab.backtest.run import run_backtest
    from nowlab_models.method_names import canonical_name
    from nowlab_models.registry import METHODS

    wiring.limit_threads()
    require_folder(predictions)
    require_folder(report)
    columns.warn_of_shared_dates(reading)
    options, overrides = columns.case_options(when.start), columns.overrides()
    options = replace(options, studies=shortlisting.studies(lab_rates))
    method = METHODS.get(canonical_name(str(overrides.get("method"))))
    if method is not None and method.classifies:
        if report is not None or options.studies != NO_STUDIES:
            given = "--report" if report else "--lab-rates" if lab_rates else "--select"
            raise InvalidError(f"{given} is for estimates, and {method.name} makes none.")
        _backtest_faults(file, columns, when, reading, predictions, as_json)
        return
    with progress_bar("Backtest") as progress:
        case = read_case(file, options, reading, transferred=source is not None)
        labeled = source and read_data(
            source, replace(case.options, inputs=case.inputs, labels=None), reading
        )
        result = run_backtest(case, overrides, progress, labeled or None)
    _write_trace(predictions, result.trace)
    if report is not None:
        report.write_text(render_report(findings_of(result), file.name), "utf-8")
    learned = result.sensor.learned
    facts = _facts(case)._replace(notes=[*case.notes, *learned.remarks])
    answers = columns.answers(case.options.target)
    _print_summary(facts, result.scores.summary, result.gains, as_json, answers, learned=learned)


@grouped
def replay(
    file: PlantFile,
    columns: Columns,
    when: Start,
    reading: FileQuery,
    remote: Remote,
    sensor: Annotated[
        str | None, typer.Option(help="Made if it is new; else the file's name.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the jobs after each lab result.")] = True,
    speed: Annotated[
        float | None, typer.Option(min=1e-3, help="Times real time; else flat out.")
    ] = None,
    replaces: Annotated[
        bool, typer.Option("--replace", help="It may correct stored lab results.")
    ] = False,
    predictions: PredictionsFile = None,
    as_json: AsJson = False,
) -> None:
    """Stream a history to a running service, as a gateway and a lab would."""
    from nowlab.backtest.case import read_case
    from nowlab.backtest.control_verdict import with_gains
    from nowlab.backtest.replay import replay as stream
    from nowlab.backtest.scores import score

    require_folder(predictions)
    columns.warn_of_shared_dates(reading)
    name = sensor_name(sensor, file)
    with remote.client() as client, progress_bar("Replay") as progress:
        known = existing(client, name, columns)
        if known is not None:
            columns = columns.completed_by(known)
            reading = reading.model_copy(update={"timezone": reading.timezone or known.timezone})
        options = columns.case_options(when.start)
        stored = [
            ExclusionRequest(start=one.start, end=one.end, tag=one.tag)
            for one in (client.exclusions(name) if known else ())
        ]
        options = replace(options, upstream=_served_upstream(client, options.outline()))
        case = read_case(file, replace(options, exclusions=[*stored, *options.exclusions]), reading)
        settings = known or client.put_sensor(name, case.settings({}), based_on=ABSENT)
        trace, notes = stream(case, client, name, wait, speed, progress, replaces)
        gains = _served_gains(client, name)
    _write_trace(predictions, trace)
    summary = with_gains(score(case, trace, settings), gains).summary
    facts = _facts(case)._replace(notes=[*notes, *case.notes])
    _print_summary(facts, summary, gains, as_json, columns.answers(case.options.target))


@grouped
def backtest_sensor(
    sensor: SensorName,
    shortlisting: Shortlisting,
    remote: Remote,
    lab_rates: LabRates = False,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Say how a sensor would have done on its stored history, with its present settings."""
    require_folder(report)
    with remote.client() as client, progress_bar("Backtest") as progress:
        done = client.backtest(sensor, progress, **dict(shortlisting.studies(lab_rates)))
    found = done.findings
    if report is not None:
        report.write_text(done.report, "utf-8")
    _print_summary(_Facts(found.trend.start, found.notes), found.summary, found.gains, as_json)


class _Facts(NamedTuple):
    """What a backtest's summary says of the data: the start, notes and the columns' roles."""

    start: datetime
    notes: Sequence[str]
    roles: Mapping[str, str] = {}
    lab_roles: Mapping[str, str] = {}


def _facts(case: "Case") -> _Facts:
    """Collects a backtest's start time, notes and column roles for the printed summary."""
    return _Facts(to_datetime(case.start), case.notes, case.load.table.roles, case.load.lab_roles)


def _served_upstream(client: Client, settings: SensorSettings) -> dict[str, dict[str, Any]]:
    """Fetches, by name, the settings of every sensor that feeds this one, even indirectly."""
    found: dict[str, dict[str, Any]] = {}
    for name in settings.upstream.values():
        theirs = client.sensor(name).settings()
        found |= {name: theirs.model_dump(mode="json"), **_served_upstream(client, theirs)}
    return found


def _served_gains(client: Client, sensor: str) -> list[GainView]:
    """Fetches a sensor's gains from the service, or an empty list if the sensor has none."""
    try:
        return client.gains(sensor).gains
    except ServiceError as error:
        if error.problem.status == 409:  # a batch sensor has none
            return []
        raise


def _backtest_faults(
    file: Path,
    columns: Columns,
    when: Start,
    reading: FileQuery,
    predictions: Path | None,
    as_json: bool,
) -> None:
    """Backtests a fault classifier, prints its scores, and writes diagnoses to `predictions`."""
    from nowlab.backtest.faults import backtest_faults

    with progress_bar("Backtest") as progress:
        options = columns.case_options(when.start)
        summary, answers = backtest_faults(file, options, reading, columns.overrides(), progress)
    _write_csv(predictions, ["time", "fault", "status"], answers)
    if as_json:
        print_json(summary)
        return
    rows = [
        (name, one.rows, f"{one.correct:.0%}", f"{one.unknown:.0%}", "yes" if one.taught else "no")
        for name, one in summary.classes.items()
    ]
    print_table(["Class", "Rows", "Right", "Unknown", "Labeled before"], rows)
    say(f"{summary.accuracy:.1%} of {summary.scored} rows are classed rightly.")
    say_roles(summary.roles, answers=columns.answers())
    for note in summary.notes:
        say(note)


def _write_trace(path: Path | None, trace: "EstimateSeries") -> None:
    """Writes each estimate to a CSV file, if a path is given.

    The column `off_spec` is written only if some estimate has that probability.
    """
    columns = [trace.values, trace.lower, trace.upper, trace.off_spec]
    values, lower, upper, off_spec = (
        [None if math.isnan(number) else number for number in column.tolist()] for column in columns
    )
    table: dict[str, Iterable[Any]] = {
        "time": map(to_datetime, trace.times.tolist()),
        "value": values,
        "lower": lower,
        "upper": upper,
        "status": trace.statuses,
    }
    table |= {"off_spec": off_spec} if any(one is not None for one in off_spec) else {}
    _write_csv(path, list(table), zip(*table.values(), strict=True))


def _write_csv(path: Path | None, header: list[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes the header and rows to a CSV file, or does nothing if `path` is None."""
    if path is not None:
        path.write_text(csv_text([header, *rows]), "utf-8", newline="")


def _print_summary(
    facts: _Facts,
    summary: Summary,
    gains: list[GainView],
    as_json: bool,
    answers: Mapping[str, str] | None = None,
    **more: Any,
) -> None:
    """Prints the verdict, scores, notes, studies and doubtful gains. `more` is only for JSON."""
    from nowlab.backtest.control_verdict import in_doubt, most_pressing_first, with_advice
    from nowlab.backtest.tables import study_tables

    gains = most_pressing_first(gains)
    if as_json:
        print_json(dict(summary) | facts._asdict() | {"gains": gains} | more)
        return
    say(summary.verdict)
    rows = [(summary.method, summary.rmse, summary.mae, summary.r2, f"{summary.coverage:.0%}")]
    rows += [(name, one.rmse, one.mae, one.r2, "-") for name, one in summary.baselines.items()]
    print_table(["", "RMSE", "MAE", "R²", f"{summary.nominal_coverage:.0%} interval covers"], rows)
    if summary.off_spec:
        every = {summary.method: summary, **summary.baselines}
        calls = [(name, one.off_spec) for name, one in every.items()]
        counts = [
            (name, one.results, one.off_spec, one.missed, one.false) for name, one in calls if one
        ]
        print_table(["", "Values", "Off spec", "Missed", "False calls"], counts)
    start = cell(facts.start)
    say(f"Scored on {summary.scored} values from {start}, with {len(summary.inputs)} inputs.")
    say(
        "Status: "
        + ", ".join(f"{one.share:.0%} {name}" for name, one in summary.statuses.items())
        + "."
    )
    for sentence in summary.partial_baselines:
        say(sentence)
    if summary.unscored:
        say(f"{summary.unscored} values had no estimate to be scored against.")
    say_roles(facts.roles, answers=answers)
    say_roles(facts.lab_roles, "The lab file's columns", answers)
    for note in facts.notes:
        say(note)
    for study in study_tables(summary):
        say(f"\n{study.title}")
        print_table(study.header, study.rows)
        say(study.caption)
    doubtful = [one for one in gains if in_doubt(one) or one.contradicts_bound]
    if summary.worth_going_live == "no":  # then only those matter that call for action
        doubtful = with_advice(doubtful)
    if doubtful:
        print_gains(doubtful[:SHOWN_GAINS], with_advice(doubtful[:SHOWN_GAINS]))
    if doubtful[SHOWN_GAINS:]:
        say(f"{len(doubtful) - SHOWN_GAINS} more gains are in doubt. --json lists them all.")
