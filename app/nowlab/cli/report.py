"""`nowlab report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, SensorName, grouped, require_folder
from nowlab.cli.output import cell, print_table, say
from nowlab.messages.reports import ReportPeriod, SensorReport, StatusTime
from nowlab_models.reasons import duration


@grouped
def report(
    sensor: SensorName,
    period: ReportPeriod,
    remote: Remote,
    output: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Write it to this file; else to a pipe. A terminal gets a summary."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report how a sensor did over a period, as one HTML page."""
    require_folder(output)
    with remote.client() as client:
        if as_json:
            text = client.report_figures(sensor, period.start, period.end).model_dump_json(indent=2)
        elif output is None and sys.stdout.isatty():
            _print_summary(client.report_figures(sensor, period.start, period.end))
            return
        else:
            text = client.report(sensor, period.start, period.end)
    if output is None:
        typer.echo(text.encode())
    else:
        output.write_text(text, "utf-8")
        say(f"Wrote {output}.")


def _print_summary(found: SensorReport) -> None:
    """Prints the time in each status with its causes, and how to get the whole page."""
    say(f"Report on {found.sensor!r}, {cell(found.start)} to {cell(found.end)}.")
    if total := sum(one.seconds for one in found.statuses):
        rows = [(one.title, f"{one.seconds / total:.1%}", _causes(one)) for one in found.statuses]
        print_table(["Status", "Share", "Causes"], rows)
    else:
        say("No estimate was served in that time.")
    say("For the whole report, add --output report.html and open that file in a browser.")


def _causes(status: StatusTime) -> str:
    """Returns a line for each reason, with how long it lasted and the tags that it named."""
    return "\n".join(
        f"{one.code}: {duration(one.seconds)}" + f" ({', '.join(one.tags)})" * bool(one.tags)
        for one in status.causes
    )
