"""`nowlab keys`."""

from typing import Annotated

import typer

from nowlab.cli.options import Remote, grouped
from nowlab.cli.output import print_table, say
from nowlab.messages.access import Role

app = typer.Typer(help="Make, list and revoke keys.", no_args_is_help=True)


@app.command()
@grouped
def create(
    name: str,
    role: Annotated[Role, typer.Option(help="gateway, viewer, lab or admin.")],
    remote: Remote,
    sensor: Annotated[
        list[str] | None, typer.Option(help="Limit it to this sensor; repeatable.")
    ] = None,
) -> None:
    """Make a key and print it. It is never shown again."""
    with remote.client() as client:
        print(client.create_key(name, role, sensor).key)


@app.command("list")
@grouped
def list_keys(remote: Remote) -> None:
    """List the keys."""
    with remote.client() as client:
        rows = [
            (key.name, key.role, ", ".join(key.sensors or ["all"]), key.created_at, key.revoked_at)
            for key in client.list_keys()
        ]
    print_table(["Name", "Role", "Sensors", "Made", "Revoked"], rows)


@app.command()
@grouped
def revoke(name: str, remote: Remote) -> None:
    """Revoke a key."""
    with remote.client() as client:
        client.revoke_key(name)
    say(f"The key {name!r} is revoked.")
