"""`nowlab models`."""

from typing import Annotated, Any

import typer
from pydantic import BaseModel, Field

from nowlab.cli.model_tables import print_serving, print_versions
from nowlab.cli.options import AsJson, BasedOn, Remote, SensorName, grouped, json_object
from nowlab.cli.output import print_json, print_table, say, warn
from nowlab.errors import ConflictError
from nowlab.messages.base import Time

app = typer.Typer()

OneSensor = Annotated[str | None, typer.Argument(help="A sensor; else all.")]
AllVersions = Annotated[bool, typer.Option("--all", help="List every stored version.")]
_MOVES = {
    "approve": "Serve a version of any method, and put its gains on record.",
    "promote": "Serve a version until the next update.",
    "pin": "Serve a version, or the present one, until unpinned.",
    "unpin": "Follow lab results again.",
    "rollback": "Pin the last tuned version before the serving one, or the one named.",
}


class Transfer(BaseModel):
    source: str | None = Field(None, description="The sensor to transfer from.")
    source_start: Time | None = Field(None, description="Where the labeled range begins.")
    source_end: Time | None = Field(None, description="Where it ends.")
    target_start: Time | None = Field(None, description="Where the new mode begins.")
    target_end: Time | None = Field(None, description="Where it ends.")

    def fields(self) -> dict[str, Any]:
        """Returns the training request's transfer fields: the source, and any time ranges given."""
        spans = {
            "source_range": {"start": self.source_start, "end": self.source_end},
            "target_range": {"start": self.target_start, "end": self.target_end},
        }
        return {"source": self.source} | {
            name: span for name, span in spans.items() if any(span.values())
        }


@app.callback(invoke_without_command=True)
@grouped
def models(
    context: typer.Context, remote: Remote, every: AllVersions = False, as_json: AsJson = False
) -> None:
    """List, train, name, approve, promote, pin and roll back models. Alone, it lists."""
    if context.invoked_subcommand is None:
        _list(remote, None, every, as_json)
    elif every or as_json or remote.model_fields_set:
        context.fail(f"Put options after {context.invoked_subcommand}.")


@app.command("list")
@grouped
def list_models(
    remote: Remote, sensor: OneSensor = None, every: AllVersions = False, as_json: AsJson = False
) -> None:
    """Show what answers for each method, with its error, its weight and the rows that it uses."""
    _list(remote, sensor, every, as_json)


def _list(remote: Remote, sensor: str | None, every: bool, as_json: bool) -> None:
    """Prints the serving models, or with `every` all versions, of one sensor or of all sensors."""
    with remote.client() as client:
        if every:
            (print_json if as_json else print_versions)(client.models(sensor))
        else:
            (print_json if as_json else print_serving)(client.serving(sensor).models)


@app.command()
@grouped
def methods(remote: Remote, as_json: AsJson = False) -> None:
    """List the methods that the service has installed, the default first."""
    with remote.client() as client:
        found = client.methods()
    if as_json:
        print_json(found)
        return
    rows = [
        (one.name, one.title, one.task, one.kind, ", ".join(one.params["properties"]) or None)
        for one in found
    ]
    print_table(["Method", "What it is", "Task", "Kind", "Params"], rows)


@app.command()
@grouped
def train(
    sensor: SensorName,
    method: str,
    transfer: Transfer,
    remote: Remote,
    params: Annotated[str | None, typer.Option(help="Overrides: JSON, or a JSON file.")] = None,
) -> None:
    """Train a method, wait for the outcome, and keep the method trained."""
    with remote.client() as client:
        job = client.train(
            sensor, method, params=json_object(params, "--params"), **transfer.fields()
        )
        while job.state == "pending":
            client.wait_for_jobs(sensor)
            job = client.job(job)
    if job.state == "failed":
        raise ConflictError(job.detail or "Training failed.")
    say(job.detail or "Done.")


@app.command("name")
@grouped
def name_version(
    sensor: SensorName,
    version: int,
    remote: Remote,
    name: Annotated[str | None, typer.Argument(help="Else it loses its name.")] = None,
) -> None:
    """Name a version, so that it is never pruned."""
    with remote.client() as client:
        models = client.name_version(sensor, version, name)
    print_versions([model for model in models if model.version == version and not model.member_of])


@app.command()
@grouped
def drop(sensor: SensorName, method: str, remote: Remote) -> None:
    """Stop training a method, and delete its versions."""
    with remote.client() as client:
        client.drop_method(sensor, method)
    say(f"The method {method} of {sensor!r} is dropped.")


@app.command()
@grouped
def audit(remote: Remote, sensor: OneSensor = None) -> None:
    """Show who changed what, newest first."""
    with remote.client() as client:
        rows = [
            (one.time, one.actor, one.action, one.sensor, one.detail)
            for one in client.audit(sensor)
        ]
    print_table(["Time", "Who", "What", "Sensor", "Detail"], rows)


def _add_move(action: str, summary: str) -> None:
    """Adds a command that changes which version serves, such as `pin` or `rollback`."""

    @app.command(action, help=summary)
    @grouped
    def move(
        sensor: SensorName,
        remote: Remote,
        version: Annotated[int | None, typer.Argument()] = None,
        method: Annotated[str | None, typer.Option(help="Else the sensor's own.")] = None,
        force: Annotated[bool, typer.Option("--force", help="Go ahead despite a warning.")] = False,
        based_on: BasedOn = None,
    ) -> None:
        """Sends the action to the service, prints the serving versions, and warns of lost pins."""
        with remote.client() as client:
            pinned = [one for one in client.models(sensor) if one.pinned and one.primary]
            models = client.move(action, sensor, version, method, force, based_on)
        print_versions([model for model in models if model.state == "serving"])
        if action != "unpin" and not any(one.pinned and one.primary for one in models):
            for one in pinned:
                warn(f"The estimate is no longer pinned to version {one.version} of {one.method}.")


for _action, _summary in _MOVES.items():
    _add_move(_action, _summary)
