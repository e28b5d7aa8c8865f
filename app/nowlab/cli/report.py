"""`nowlab report`."""

from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, SensorName, grouped, require_folder
from nowlab.cli.output import say
from nowlab.messages.reports import ReportPeriod


@grouped
def report(
    sensor: SensorName,
    period: ReportPeriod,
    remote: Remote,
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write it to this file; else print it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report how a sensor did over a period, as one HTML page."""
    require_folder(output)
    with remote.client() as client:
        if as_json:
            text = client.report_figures(sensor, period.start, period.end).model_dump_json(indent=2)
        else:
            text = client.report(sensor, period.start, period.end)
    if output is None:
        typer.echo(text.encode())
    else:
        output.write_text(text, "utf-8")
        say(f"Wrote {output}.")
