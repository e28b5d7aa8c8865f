"""`nowlab imports`."""

from typing import Annotated

import typer

from nowlab.cli.options import AsJson, BasedOn, Remote, Yes, grouped
from nowlab.cli.output import cell, print_json, print_table, say
from nowlab.errors import NotFoundError
from nowlab.messages.imports import ImportView

app = typer.Typer(help="List imports and removals of samples, and undo them.", no_args_is_help=True)


@app.command("list")
@grouped
def list_imports(
    remote: Remote,
    sensor: Annotated[str | None, typer.Option(help="Only this sensor's.")] = None,
    asset: Annotated[str | None, typer.Option(help="Only this asset's.")] = None,
    limit: Annotated[int, typer.Option(help="So many of the newest.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List imports and removals of samples, newest first."""
    with remote.client() as client:
        found = client.imports(sensor=sensor, asset=asset, limit=limit)
    if as_json:
        print_json(found)
        return
    rows = [
        (
            one.id,
            one.made_at,
            one.actor,
            _owner_names(one),
            _describe_kind(one),
            _describe_contents(one),
            one.state,
        )
        for one in found
    ]
    print_table(["Id", "Made", "By", "In", "What", "Contents", "State"], rows)


@app.command()
@grouped
def undo(
    import_id: Annotated[int, typer.Argument(metavar="ID", min=1, help="As in the list.")],
    remote: Remote,
    yes: Yes = False,
    based_on: BasedOn = None,
    as_json: AsJson = False,
) -> None:
    """Take back an import's samples, results and tags, and restore what it replaced or removed."""
    with remote.client() as client:
        if not yes:
            found = [
                one for one in client.imports(before=import_id + 1, limit=1) if one.id == import_id
            ]
            if not found:
                raise NotFoundError(f"There is no import {import_id}. See nowlab imports list.")
            one = found[0]
            what = f"{_describe_kind(one)} in {_owner_names(one)} ({_describe_contents(one)})"
            typer.confirm(f"Undo the {what}?", abort=True)
        undone = client.undo_import(import_id, based_on)
    if as_json:
        print_json(undone)
        return
    say(f"Undid the {_describe_kind(undone)} in {_owner_names(undone)}.")
    if undone.kept_readings or undone.kept_labels:
        kept = f"{undone.kept_readings} readings and {undone.kept_labels} lab results"
        say(f"{kept} stay, since they were given or corrected later.")
    if undone.kept_tags:
        say(f"These tags stay, since they are in use: {', '.join(undone.kept_tags)}.")


def _owner_names(one: ImportView) -> str:
    """Returns the name of the import's asset, or else the names of its sensors."""
    return one.asset or ", ".join(one.sensors)


def _describe_kind(one: ImportView) -> str:
    """Returns the record's kind with its file name, if any, such as "import of lab.csv"."""
    return f"{one.kind} of {one.file_name}" if one.file_name else one.kind


def _describe_contents(one: ImportView) -> str:
    """Describes an import in one line: its counts that are not zero, and its time range."""
    counts = {
        "samples": one.samples + one.updated_samples,
        "lab results": one.labels,
        "new tags": len(one.new_tags),
        "replaced": one.replaced_readings + one.replaced_labels,
    }
    parts = [f"{count} {name}" for name, count in counts.items() if count]
    return f"{', '.join(parts)}; {cell(one.first_time)} to {cell(one.last_time)}"
