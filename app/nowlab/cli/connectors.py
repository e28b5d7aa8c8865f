"""`nowlab connectors`."""

import typer

from nowlab.cli.options import AsJson, Remote, grouped
from nowlab.cli.output import cell, print_json, print_table, say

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
        (one.name, one.kind, one.state, one.since, _totals(one.counts) or None) for one in found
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


def _totals(counts: dict[str, int]) -> str:
    return ", ".join(f"{what} {number}" for what, number in counts.items())
