"""`nowlab fetch`."""

from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, SensorName, grouped
from nowlab.cli.output import cell, print_json, progress_bar, say, warn
from nowlab.cli.uploads import say_how_to_undo
from nowlab.errors import InvalidError
from nowlab.messages.fetches import FetchView


@grouped
def fetch(
    sensor: SensorName,
    remote: Remote,
    start: Annotated[str | None, typer.Option(help="The first time, in ISO 8601.")] = None,
    end: Annotated[str | None, typer.Option(help="Excluded. Else up to the present.")] = None,
    source: Annotated[str | None, typer.Option(help="Only from this one; else from all.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="It may replace stored readings.")
    ] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop its running fetches.")] = False,
    as_json: AsJson = False,
) -> None:
    """Import a sensor's history from SQL or PI. The connector goes on if this is interrupted."""
    with remote.client() as client:
        if start is not None and not cancel:
            fetches = client.fetch(sensor, start, end, source, replace)
        else:
            fetches = [one for one in client.fetches(sensor) if one.state == "running"]
        if not fetches:
            warn(f"No fetch is running for {sensor!r}. To begin one, give --start.")
        elif cancel:
            fetches = [client.cancel_fetch(one.id) for one in fetches]
        else:
            with progress_bar("Fetch") as progress:
                fetches = client.wait_for_fetches(fetches, progress)
    if as_json:
        print_json(fetches)
    for one in () if as_json else fetches:
        _print_outcome(one)
    done = [set(one.missing_tags) for one in fetches if one.state == "done"]
    if done and len(done) == len(fetches) and (missing := set.intersection(*done)):
        warn(f"No reading was found for {', '.join(sorted(missing))}. Check the tags' addresses.")
    if stuck := [one for one in fetches if one.state == "running"]:
        raise InvalidError(
            f"{stuck[0].source}: {stuck[0].error} The fetch goes on by itself once that is mended."
        )


def _print_outcome(one: FetchView) -> None:
    """Prints what a fetch stored, its conflicts and bad rows, and how to undo the fetch."""
    span = f"{cell(one.start)} to {cell(one.reached)}"
    ending = " It is cancelled." if one.state == "cancelled" else ""
    say(f"Stored {one.samples} new samples from {one.source}, {span}.{ending}")
    if one.kept_readings:
        say(f"{one.kept_readings} stored readings differ, and stay. --replace would replace them.")
    for why, count in one.bad_rows.items():
        say(f"{count} bad rows: {why}")
    say_how_to_undo(one.import_id)
