"""`nowlab import`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from nowlab.cli.columns import Columns, ImportColumns, existing, sensor_name
from nowlab.cli.options import AsJson, DryRun, KeepShifted, PlantFile, Remote, Replace, grouped
from nowlab.cli.output import print_json, progress_bar, say, warn
from nowlab.cli.uploads import print_report, upload
from nowlab.client import Client, ServiceError
from nowlab.client.bodies import file_name
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.files import FileQuery, ImportReport, NewSensorQuery
from nowlab.messages.sensor_changes import named_target
from nowlab.messages.sensors import SensorSettings
from nowlab_storage.clock import to_datetime

Progress = Callable[[int, int | None], None]


@grouped
def import_file(
    file: PlantFile,
    columns: ImportColumns,
    reading: FileQuery,
    remote: Remote,
    sensor: Annotated[
        str | None, typer.Option(help="Made if it is new; else the file's name.")
    ] = None,
    dry_run: DryRun = False,
    replace: Replace = False,
    keep_shifted: KeepShifted = False,
    as_json: AsJson = False,
) -> None:
    """Load a history file. With --target, a new sensor is made from the file's columns."""
    name, new = sensor_name(sensor, file), None
    columns.warn_of_shared_dates(reading)
    with remote.client() as client, progress_bar("Import") as progress:
        known = existing(client, name, columns)
        if known is None:
            columns, zone = _for_new_sensor(client, name, file, columns, reading)
        options = {"replace": replace, "keep_shifted": keep_shifted} | _target_column(columns)
        exclusions = (
            columns.case_options().sensor_exclusions if columns.target else columns.exclusions()
        )
        if known is None:
            new, reports = _make_sensor(
                client, name, file, columns, reading, zone, dry_run, options, progress
            )
        else:
            _warn_of_other_inputs(name, known, columns)
            reports = _add_history(client, name, file, columns, reading, dry_run, options, progress)
        for period in () if dry_run else exclusions:
            client.exclude(name, **dict(period))
    if as_json:
        print_json(reports if columns.labels else reports[0])
        return
    if new is not None:
        verb, inputs = "Would make" if dry_run else "Made", (tag.name for tag in new.input_tags)
        where = f" on the asset {new.asset!r}" if new.asset else ""
        say(f"{verb} the sensor {name!r}{where}, with the inputs {', '.join(inputs)}.")
    target = known.target_tag.name if known and known.target_tag else None
    for report in reports:
        print_report(report, columns.answers(target))


def _for_new_sensor(
    client: Client, name: str, file: Path, columns: ImportColumns, reading: FileQuery
) -> tuple[ImportColumns, str]:
    """Returns the options with the lab column filled in, and the new sensor's time zone.

    The zone is --timezone, else the asset's, else UTC. Raises without --target or --labels.
    """
    from nowlab.backtest.reading import with_target

    if columns.target is None and columns.labels is None:
        raise InvalidError(
            f"There is no sensor {name!r}. Name one with --sensor, or make it with --target."
        )
    joined = columns.overrides().get("asset")
    asset = client.find_asset(str(joined)) if joined else None
    zone = reading.timezone or (asset.timezone if asset else None) or "UTC"
    found = with_target(file, columns.case_options(), reading.model_copy(update={"timezone": zone}))
    return columns.model_copy(update={"target": found.target}), zone


def _target_column(columns: Columns) -> dict[str, Any]:
    """Returns {"target_column": --target} if the settings give the target another name.

    Otherwise it returns an empty dict.
    """
    own = named_target(columns.overrides())
    renamed = own and columns.target and tag_key(own) != tag_key(columns.target)
    return {"target_column": columns.target} if renamed else {}


def _warn_of_other_inputs(name: str, known: SensorSettings, columns: Columns) -> None:
    """Warns if --inputs names a column that the existing sensor does not read."""
    read = {tag_key(tag.name) for tag in (*known.input_tags, *known.measured_tags)}
    if others := [one for one in columns.inputs if tag_key(one) not in read]:
        warn(
            f"{name!r} exists, and --inputs adds none to it: {', '.join(others)}. "
            "Add them with nowlab sensors set, and import the file again."
        )


def _add_history(
    client: Client,
    name: str,
    file: Path,
    columns: Columns,
    reading: FileQuery,
    dry_run: bool,
    extra: dict[str, Any],
    progress: Progress,
) -> list[ImportReport]:
    """Imports the file, then any lab file, into an existing sensor, and returns their reports."""

    def send(path: Path, options: Any, only: str | None = None) -> ImportReport:
        """Uploads and imports one file. `only` limits the import to samples or to labels."""
        query = options.model_dump(mode="json") | {"dry_run": dry_run, "only": only}
        query |= extra | {"file_name": file_name(path)}
        return client.import_file(name, upload(path, progress), **query)

    if columns.labels is None:
        return [send(file, reading)]
    from nowlab.services.ingest.file_pairs import lab_refusal, options_for_pair

    history, lab = options_for_pair(file, columns.labels, reading, columns.lab_reading())
    samples = send(file, history, "samples")
    try:
        return [samples, send(columns.labels, lab, "labels")]
    except ServiceError as error:
        if samples.import_id is not None:
            warn(f"The history file is stored, as import {samples.import_id}.")
        raise lab_refusal(error.problem.detail, error.problem.field) from None


def _make_sensor(
    client: Client,
    name: str,
    file: Path,
    columns: Columns,
    reading: FileQuery,
    zone: str,
    dry_run: bool,
    extra: dict[str, Any],
    progress: Progress,
) -> tuple[SensorSettings, list[ImportReport]]:
    """Makes a sensor from the file's columns, and returns its settings and import reports.

    With `dry_run`, the sensor is made only in a scratch database. `reading` says how to parse the
    file, and `extra` holds further fields of the import request.
    """
    from nowlab.backtest.options import settings_for
    from nowlab.backtest.reading import read_data
    from nowlab.cli.dry_run import import_into_scratch

    overrides = {"lab_delay": columns.lab_delay} | columns.overrides()
    wanted = columns.case_options()
    load = read_data(file, wanted, reading.model_copy(update={"timezone": zone}))
    for sentence in load.remarks:
        warn(sentence)
    settings = settings_for(load, wanted.target, zone, overrides)
    query = NewSensorQuery(
        **dict(reading), **extra, lab_reading=columns.lab_reading(), file_name=file_name(file)
    )
    if dry_run:
        first, last = map(to_datetime, load.table.times[load.rows[[0, -1]]].tolist())
        files = file, columns.labels
        reports = import_into_scratch(client, name, settings, files, query, (first, last))
    else:
        options = query.model_dump(mode="json", exclude_unset=True)
        reports = client.create_sensor(
            name, settings, upload(file, progress), columns.labels, progress, **options
        ).imports
    # The service doubts no column that a sensor reads, but nobody has chosen these inputs.
    said = {sentence for report in reports for sentence in report.warnings}
    doubts = [sentence for sentence in load.table.warnings if sentence not in said]
    reports[0].warnings += doubts
    reports[0].understood += doubts
    return settings, reports
