"""`nowlab exclusions`."""

from typing import Annotated

import typer

from nowlab.cli.options import AsJson, End, Remote, SensorName, Start, grouped
from nowlab.cli.output import cell, print_json, print_table, say

app = typer.Typer(help="Keep periods out of training and scores.", no_args_is_help=True)


@app.command()
@grouped
def add(
    sensor: SensorName,
    start: Start,
    end: End,
    remote: Remote,
    tag: Annotated[
        list[str] | None,
        typer.Option(help="Only this tag, the target's results or an analyser. Repeatable."),
    ] = None,
    note: Annotated[str, typer.Option(help="Why.")] = "",
) -> None:
    """Exclude a period. Nothing is deleted, and models that learned from it are retrained."""
    tags: list[str | None] = [*(tag or ())]
    with remote.client() as client:
        for one in tags or [None]:
            made = client.exclude(sensor, start, end, one, note)
            period = f"from {cell(made.start)} to {cell(made.end)}"
            say(f"Exclusion {made.id} covers {made.tag or 'everything'} {period}.")


@app.command("list")
@grouped
def list_exclusions(sensor: SensorName, remote: Remote, as_json: AsJson = False) -> None:
    """List a sensor's exclusions."""
    with remote.client() as client:
        found = client.exclusions(sensor)
    if as_json:
        print_json(found)
        return
    rows = [(one.id, one.start, one.end, one.tag or "all", one.actor, one.note) for one in found]
    print_table(["Id", "Start", "End", "Tag", "By", "Note"], rows)


@app.command()
@grouped
def undo(
    sensor: SensorName,
    id: Annotated[int, typer.Argument(help="As `list` shows it.")],
    remote: Remote,
) -> None:
    """Undo an exclusion, so that its period is learned from and scored again."""
    with remote.client() as client:
        client.undo_exclusion(sensor, id)
    say(f"Exclusion {id} is undone.")
