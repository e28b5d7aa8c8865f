"""`nowlab connectors`."""

from pathlib import Path
from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, grouped
from nowlab.cli.output import cell, print_json, print_table, say
from nowlab.errors import InvalidError

app = typer.Typer(help="See how the connectors are doing.", no_args_is_help=True)


@app.command("list")
@grouped
def list_connectors(remote: Remote, as_json: AsJson = False) -> None:
    """List the connectors and receivers, with their state, counts and last error."""
    with remote.client() as client:
        found = client.list_connectors()
    if as_json:
        print_json(found)
        return
    rows = [
        (one.name, one.kind, one.state, one.since, _format_counts(one.counts) or None)
        for one in found
    ]
    print_table(["Name", "Kind", "State", "Since", "Counts"], rows)
    for one in found:
        if one.last_error:
            say(f"{one.name}: last error at {cell(one.last_error_at)}: {one.last_error}")


@app.command()
@grouped
def forget(name: str, remote: Remote) -> None:
    """Take a connector that is stopped or gone off the list."""
    with remote.client() as client:
        client.forget_connector(name)


@app.command("test")
def send_test(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="The connectors' file.")
    ],
) -> None:
    """Send a test message to each receiver of notifications in the file."""
    from nowlab.connectors.receiver import DeliveryError, Receiver
    from nowlab.connectors.settings import read_settings
    from nowlab.services.notifications.letters import TEST_LETTER

    if not (tables := read_settings(file).notify):
        raise InvalidError(f"{file} has no table [[notify]].")
    causes = []
    for table in tables:
        try:
            causes.append(Receiver(table).send(TEST_LETTER))
        except DeliveryError as error:
            causes.append(str(error))
        say(f"{table.label}: {causes[-1] or 'sent'}")
    raise typer.Exit(int(any(causes)))


def _format_counts(counts: dict[str, int]) -> str:
    """Formats counts as one line of "name number" pairs with commas between."""
    return ", ".join(f"{what} {number}" for what, number in counts.items())
