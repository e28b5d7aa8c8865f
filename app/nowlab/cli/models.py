"""`nowlab models`."""

from typing import Annotated

import typer
from pydantic import BaseModel, Field

from nowlab.cli.options import AsJson, Remote, SensorName, grouped, json_object
from nowlab.cli.output import cell, print_json, print_table, say
from nowlab.errors import ConflictError
from nowlab.messages.base import Time
from nowlab.messages.models import ModelView

app = typer.Typer(
    help="List, train, name, approve, promote, pin and roll back models.", no_args_is_help=True
)

OneSensor = Annotated[str | None, typer.Argument(help="A sensor; else all.")]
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

    def fields(self) -> dict[str, object]:
        spans = {
            "source_range": {"start": self.source_start, "end": self.source_end},
            "target_range": {"start": self.target_start, "end": self.target_end},
        }
        return {"source": self.source} | {
            name: span for name, span in spans.items() if any(span.values())
        }


@app.command("list")
@grouped
def list_models(remote: Remote, sensor: OneSensor = None, as_json: AsJson = False) -> None:
    """List versions, with their live error beside that of the last lab value."""
    with remote.client() as client:
        models = client.models(sensor)
    if as_json:
        print_json(models)
    else:
        _print_models(models)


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
    _print_models([model for model in models if model.version == version and not model.member_of])


@app.command()
@grouped
def drop(sensor: SensorName, method: str, remote: Remote) -> None:
    """Stop training a method, and delete its versions."""
    with remote.client() as client:
        client.drop_method(sensor, method)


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
    @app.command(action, help=summary)
    @grouped
    def move(
        sensor: SensorName,
        remote: Remote,
        version: Annotated[int | None, typer.Argument()] = None,
        method: Annotated[str | None, typer.Option(help="Else the sensor's own.")] = None,
        force: Annotated[bool, typer.Option("--force", help="Go ahead despite a warning.")] = False,
    ) -> None:
        with remote.client() as client:
            models = client.move(action, sensor, version, method, force)
        _print_models([model for model in models if model.state == "serving"])


def _print_models(models: list[ModelView]) -> None:
    rows = [
        (
            one.sensor,
            one.method,
            one.version,
            _state(one),
            one.version and ("tuned" if one.tuned else "update"),
            one.name,
            one.labels,
            f"{one.pseudo_labels_kept}/{one.pseudo_labels}",
            one.metrics.get("live", {}).get("rmse"),
            one.metrics.get("live", {}).get("last_lab_rmse"),
            one.metrics.get("live", {}).get("results"),
            one.metrics.get("live", {}).get("suspects"),
        )
        for one in models
    ]
    header = [
        "Sensor",
        "Method",
        "Version",
        "State",
        "Kind",
        "Name",
        "Labels",
        "Pseudo kept",
        "Live RMSE",
        "Last lab",
        "Scored",
        "Suspect",
    ]
    print_table(header, rows)
    for one in models:
        live = one.metrics.get("live", {})
        if (live := live if one.shadow else live.get("compared", {})).get("results"):
            whose = "the shadow" if one.shadow else one.method
            say(
                f"{one.sensor}: on the last {live['results']} results, {whose}'s RMSE is "
                f"{cell(live['rmse'])} and the serving version's {cell(live['serving_rmse'])}."
            )


def _state(model: ModelView) -> str:
    state: str = "pinned" if model.pinned else "shadow" if model.shadow else model.state
    if model.state == "serving" and not model.primary:
        role = "diagnosing" if model.diagnoses else "on request"
        state = f"{role}, pinned" if model.pinned else role
    return f"{state}, approved" if model.approved else state


for _action, _summary in _MOVES.items():
    _add_move(_action, _summary)
