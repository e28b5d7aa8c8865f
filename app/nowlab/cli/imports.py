"""`nowlab import`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from nowlab.cli.columns import Columns, existing, sensor_name
from nowlab.cli.options import AsJson, PlantFile, Remote, grouped
from nowlab.cli.output import cell, print_json, progress_bar, say
from nowlab.errors import InvalidError
from nowlab.messages.files import FileQuery, ImportQuery, ImportReport
from nowlab.messages.sensors import SensorSettings

_PIECE_BYTES = 2**20


@grouped
def import_file(
    file: PlantFile,
    columns: Columns,
    reading: FileQuery,
    remote: Remote,
    sensor: Annotated[
        str | None, typer.Option(help="Made if it is new; else the file's name.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what is understood.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Load a history file. With --target, a new sensor is made from the file's columns."""
    name = sensor_name(sensor, file)
    files = [(file, "samples"), (columns.labels, "labels")] if columns.labels else [(file, None)]
    with remote.client() as client, progress_bar("Import") as progress:
        new = None if existing(client, name, columns) else _new_sensor(file, name, columns, reading)
        if new is not None and dry_run:
            reports = _rehearse(new, files, reading)
        else:
            if new is not None:
                client.put_sensor(name, new)
            options = reading.model_dump(mode="json") | {"dry_run": dry_run}
            reports = [
                client.import_file(name, _upload(path, progress), **options, only=only)
                for path, only in files
            ]
    if as_json:
        print_json(reports if columns.labels else reports[0])
        return
    if new is not None:
        inputs = ", ".join(tag.name for tag in new.input_tags)
        say(f"{'Would make' if dry_run else 'Made'} the sensor {name!r}, with the inputs {inputs}.")
    for report in reports:
        _print_report(report)


def _new_sensor(file: Path, name: str, columns: Columns, reading: FileQuery) -> SensorSettings:
    from nowlab.backtest.case import read_data, settings_for

    if columns.target is None:
        raise InvalidError(
            f"There is no sensor {name!r}. Name one with --sensor, or make it with --target."
        )
    load = read_data(file, columns.case_options(), reading)
    overrides = {"lab_delay": columns.lab_delay} | columns.overrides()
    return settings_for(load, columns.target, reading.timezone or "UTC", overrides)


def _rehearse(settings: SensorSettings, files: list[Any], reading: FileQuery) -> list[ImportReport]:
    """A dry run must not leave a new sensor behind, so it runs on a scratch one."""
    from nowlab.backtest.run import ACTOR, ScratchSensor, scratch_context
    from nowlab.services.ingest import imports

    with scratch_context() as context:
        name = ScratchSensor(context, "rehearsal", settings).name
        return [
            imports.import_file(
                context, ACTOR, name, path, ImportQuery(**dict(reading), dry_run=True, only=only)
            )
            for path, only in files
        ]


def _upload(path: Path, progress: Callable[[int, int | None], None]) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece
            progress(file.tell(), path.stat().st_size)
    progress(0, None)  # the service is reading it


def _print_report(report: ImportReport) -> None:
    for sentence in report.understood if report.dry_run else ():
        say(sentence)
    span = f", {cell(report.first_time)} to {cell(report.last_time)}" if report.first_time else ""
    verb = "Would store" if report.dry_run else "Stored"
    say(f"{verb} {report.samples} new samples and {report.labels} lab results{span}.")
    if report.updated_samples:
        say(f"{report.updated_samples} stored samples gain or change a reading.")
    for why, count in report.skipped_why.items():
        say(f"Skipped {count}: {why}.")
    for column, count in report.bad_readings.items():
        say(f"{column}: {count} cells hold text, not a number.")
    if report.missing_inputs and report.samples:
        say(f"Inputs that the file lacks: {', '.join(report.missing_inputs)}.")
    if report.ignored_columns:
        say(f"Columns that were not used: {', '.join(report.ignored_columns)}.")
