"""`nowlab sensors`."""

from typing import Annotated

import typer

from nowlab.cli.changes import OnlySettings, OnlyShow, print_changes
from nowlab.cli.misdated import add_misdated
from nowlab.cli.options import (
    AsJson,
    BasedOn,
    Changes,
    Remote,
    Renames,
    SensorName,
    Yes,
    grouped,
    json_object,
)
from nowlab.cli.output import print_json, print_table, say, warn
from nowlab.cli.removal import add_remove_samples
from nowlab.client import Client
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.base import parse_item
from nowlab.messages.sensor_changes import changed_settings, rename_pairs
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import ABSENT, is_complete

_DECLARED = {"gain", "dead_time", "lag", "critical", "formula", "kind"}

app = typer.Typer(help="List, show, make, change, rename and delete sensors.", no_args_is_help=True)


@app.command("list")
@grouped
def list_sensors(remote: Remote, as_json: AsJson = False) -> None:
    """List the sensors."""
    with remote.client() as client:
        sensors = client.sensors()
    if as_json:
        print_json(sensors)
        return
    rows = [
        (
            one.name,
            one.asset,
            one.method,
            len(one.inputs),
            one.counts.samples,
            one.counts.labels,
            one.last_sample,
        )
        for one in sensors
    ]
    header = ["Sensor", "Asset", "Method", "Inputs", "Samples", "Lab results", "Last sample"]
    print_table(header, rows)


@app.command()
@grouped
def show(sensor: SensorName, remote: Remote, only_settings: OnlySettings = False) -> None:
    """Print a sensor's settings, counts, and learned tags and delays. `set` takes it back."""
    with remote.client() as client:
        view = client.sensor(sensor)
    print_json(view.settings() if only_settings else view)


@app.command("set")
@grouped
def set_sensor(
    sensor: SensorName,
    settings: Changes,
    remote: Remote,
    asset: Annotated[str | None, typer.Option(help="In place of the file's asset.")] = None,
    rename_target: Annotated[
        bool, typer.Option("--rename-target", help="Keep its lab results.")
    ] = False,
    rename_input: Renames = None,
    dry_run: OnlyShow = False,
    based_on: BasedOn = None,
    as_json: AsJson = False,
) -> None:
    """Make a sensor, or change some of its settings. The whole output of `show` replaces all.

    To change one input only, give such as {"inputs": {"TI101": {"gain": [0.5, 2]}}}. A new
    name with a formula or a kind adds an input. {"target": {"spec": [45, 60]}} sets only that.
    """
    given, renames = json_object(settings, "The settings argument"), rename_input or []
    changes = given | ({"asset": asset} if asset else {})
    with remote.client() as client:
        known = client.find_sensor(sensor)
        keeps = known is not None and not is_complete(given)
        before = known.settings().model_dump(mode="json") if known and keeps else {}
        after = changed_settings(before, changes, renames)
        based_on = based_on or (known.etag if known else ABSENT)
        report = client.try_sensor(sensor, after, rename_target, renames, based_on)
        if not (dry_run or report.refusal):
            view = client.put_sensor(sensor, after, rename_target, renames, based_on)
            if known and isinstance(changes.get("inputs"), list):
                _warn_of_dropped(known, view, renames)
    print_changes(report, dry_run, as_json)
    if asset and asset != given.get("asset"):
        _warn_of_addresses(parse_item(SensorSettings, after))
    codes = {follows.code for one in report.changed for follows in one.consequences}
    if "no_history" in codes and not as_json:
        say("Import some or, for an input's new name, run this again with --rename-input OLD:NEW.")


def _warn_of_addresses(settings: SensorSettings) -> None:
    """Warns the user to check the tag addresses of a sensor that is copied to another asset.

    The copy's estimates would look sound while they came from the first asset's instruments.
    """
    if named := [tag.name for tag in settings.measured_tags if tag.address]:
        warn(f"Check that the addresses of {', '.join(named)} are those of {settings.asset!r}.")


def _warn_of_dropped(before: SensorSettings, after: SensorSettings, renames: list[str]) -> None:
    """Warns of each input setting, such as `gain`, that `before` has and `after` has lost.

    This happens since an object in a list of inputs replaces all of that input's settings.
    """
    names = {tag_key(old): new for text in renames for old, new in rename_pairs(text)}
    for tag in before.input_tags:
        now = after.input_tag(names.get(tag_key(tag.name), tag.name))
        had, has = (
            one.model_dump(include=_DECLARED, exclude_defaults=True) if one else {}
            for one in (tag, now)
        )
        if dropped := [key for key in had if key not in has]:
            warn(f"No longer declared for {tag.name}: {', '.join(dropped)}.")


add_remove_samples(app, "sensor", Client.remove_samples)
add_misdated(app, "sensor", Client.misdated, Client.restore_misdated)


@app.command()
@grouped
def rename(
    sensor: SensorName, name: Annotated[str, typer.Argument(help="Its new name.")], remote: Remote
) -> None:
    """Rename a sensor. Its history, models and keys go with it."""
    with remote.client() as client:
        client.rename_sensor(sensor, name)
    say(f"Renamed {sensor!r} to {name!r}. Change it in the feeds and connectors that name it.")


@app.command()
@grouped
def delete(sensor: SensorName, remote: Remote, yes: Yes = False) -> None:
    """Delete a sensor, with its lab results and models. Samples go too, unless an asset's."""
    with remote.client() as client:
        view = client.sensor(sensor)
        results, samples = f"{view.counts.labels} lab results", f"{view.counts.samples} samples"
        question = (
            f"Delete {sensor!r}, its {samples} and its {results}?"
            if view.asset is None
            else f"The asset {view.asset!r} keeps its samples. Delete {sensor!r} and its {results}?"
        )
        if yes or typer.confirm(question, abort=True):
            client.delete_sensor(sensor, view.etag)
    say(f"The sensor {sensor!r} is deleted.")
