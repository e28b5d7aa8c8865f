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
from nowlab.errors import InvalidError
from nowlab.messages.files import FileQuery, ImportReport, NewSensorQuery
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
    exclusions = columns.exclusions()
    may = {"replace": replace, "keep_shifted": keep_shifted}
    with remote.client() as client, progress_bar("Import") as progress:
        if existing(client, name, columns):
            reports = _add_history(client, name, file, columns, reading, dry_run, may, progress)
        else:
            new, reports = _make_sensor(
                client, name, file, columns, reading, dry_run, may, progress
            )
        for period in () if dry_run else exclusions:
            client.exclude(name, **dict(period))
    if as_json:
        print_json(reports if columns.labels else reports[0])
        return
    if new is not None:
        verb, inputs = "Would make" if dry_run else "Made", (tag.name for tag in new.input_tags)
        where = f" on the asset {new.asset!r}" if new.asset else ""
        say(f"{verb} the sensor {name!r}{where}, with the inputs {', '.join(inputs)}.")
    for report in reports:
        print_report(report)


def _add_history(
    client: Client,
    name: str,
    file: Path,
    columns: Columns,
    reading: FileQuery,
    dry_run: bool,
    permissions: dict[str, bool],
    progress: Progress,
) -> list[ImportReport]:
    """Imports the file, and then any lab file, into an existing sensor. Returns their reports."""

    def send(path: Path, options: Any, only: str | None = None) -> ImportReport:
        query = options.model_dump(mode="json") | {"dry_run": dry_run, "only": only}
        query |= permissions | {"file_name": file_name(path)}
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
    dry_run: bool,
    permissions: dict[str, bool],
    progress: Progress,
) -> tuple[SensorSettings, list[ImportReport]]:
    """Makes a sensor from the file's columns, and returns its settings and import reports.

    Its time zone is the one that is given, else the asset's, else UTC.
    """
    from nowlab.backtest.options import settings_for
    from nowlab.backtest.reading import read_data, with_target
    from nowlab.cli.dry_run import import_into_scratch

    if columns.target is None and columns.labels is None:
        raise InvalidError(
            f"There is no sensor {name!r}. Name one with --sensor, or make it with --target."
        )
    overrides = {"lab_delay": columns.lab_delay} | columns.overrides()
    asset = client.find_asset(str(overrides["asset"])) if overrides.get("asset") else None
    zone = reading.timezone or (asset.timezone if asset else None) or "UTC"
    in_zone = reading.model_copy(update={"timezone": zone})
    wanted = with_target(file, columns.case_options(), in_zone)
    load = read_data(file, wanted, in_zone)
    for sentence in load.remarks:
        warn(sentence)
    settings = settings_for(load, wanted.target, zone, overrides)
    query = NewSensorQuery(
        **dict(reading), **permissions, lab_reading=columns.lab_reading(), file_name=file_name(file)
    )
    if dry_run:
        first, last = map(to_datetime, load.table.times[load.rows[[0, -1]]].tolist())
        files = file, columns.labels
        return settings, import_into_scratch(client, name, settings, files, query, (first, last))
    options = query.model_dump(mode="json", exclude_unset=True)
    made = client.create_sensor(
        name, settings, upload(file, progress), columns.labels, progress, **options
    )
    return settings, made.imports
