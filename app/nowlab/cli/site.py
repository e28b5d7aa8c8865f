"""`nowlab site`."""

from typing import Annotated

import typer

from nowlab.cli.changes import OnlyShow, print_changes
from nowlab.cli.options import AsJson, BasedOn, Remote, grouped, json_object
from nowlab.cli.output import print_json

app = typer.Typer(help="The settings of all assets and sensors, as one file.", no_args_is_help=True)


@app.command()
@grouped
def show(remote: Remote) -> None:
    """Print them, in a stable order and with nothing else."""
    with remote.client() as client:
        print_json(client.site())


@app.command("set")
@grouped
def set_site(
    file: Annotated[str, typer.Argument(help="JSON, or a JSON file, as `show` prints it.")],
    remote: Remote,
    dry_run: OnlyShow = False,
    based_on: BasedOn = None,
    as_json: AsJson = False,
) -> None:
    """Give the file's assets and sensors exactly its settings, all or none. Nothing is deleted."""
    with remote.client() as client:
        report = client.put_site(json_object(file, "The file"), dry_run, based_on)
    print_changes(report, dry_run, as_json)
