"""`nowlab assets`."""

from typing import Annotated, Any

import typer

from nowlab.cli.changes import OnlySettings, OnlyShow, print_changes
from nowlab.cli.misdated import add_misdated
from nowlab.cli.options import (
    AsJson,
    BasedOn,
    Changes,
    DryRun,
    KeepShifted,
    PlantFile,
    Remote,
    Renames,
    Replace,
    Yes,
    grouped,
    json_object,
)
from nowlab.cli.output import print_json, print_table, progress_bar, say
from nowlab.cli.removal import add_remove_samples
from nowlab.cli.uploads import print_report, upload
from nowlab.client import Client
from nowlab.client.bodies import file_name
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.assets import AssetSettings, AssetView
from nowlab.messages.base import parse_item
from nowlab.messages.files import FileQuery
from nowlab.messages.settings_files import ABSENT, without_asset_state

app = typer.Typer(help="List, show, make, change, load and delete assets.", no_args_is_help=True)

AssetName = Annotated[str, typer.Argument(help="The asset's name.")]


@app.command("list")
@grouped
def list_assets(remote: Remote, as_json: AsJson = False) -> None:
    """List the assets: the equipment whose samples sensors share."""
    with remote.client() as client:
        assets = client.assets()
    if as_json:
        print_json(assets)
        return
    rows = [
        (
            one.name,
            ", ".join(one.sensors) or None,
            len(one.tags),
            one.counts.samples,
            one.last_sample,
        )
        for one in assets
    ]
    print_table(["Asset", "Sensors", "Tags", "Samples", "Last sample"], rows)


@app.command()
@grouped
def show(asset: AssetName, remote: Remote, only_settings: OnlySettings = False) -> None:
    """Print an asset's settings, tags, sensors and counts. `set` takes it back."""
    with remote.client() as client:
        view = client.asset(asset)
    print_json(view.settings() if only_settings else view)


@app.command("set")
@grouped
def set_asset(
    asset: AssetName,
    settings: Changes,
    remote: Remote,
    rename_tag: Renames = None,
    dry_run: OnlyShow = False,
    based_on: BasedOn = None,
    as_json: AsJson = False,
) -> None:
    """Make an asset, or change some of its settings. Tags that are not named stay as they are."""
    changes = without_asset_state(json_object(settings, "The settings argument"))
    with remote.client() as client:
        known = client.find_asset(asset)
        after = _with_changes(known, changes) if known else changes
        based_on = based_on or (known.digest if known else ABSENT)
        report = client.try_asset(asset, after, rename_tag or (), based_on)
        if not (dry_run or report.refusal):
            client.put_asset(asset, after, rename_tag or (), based_on)
    print_changes(report, dry_run, as_json)


@app.command("import")
@grouped
def import_file(
    asset: AssetName,
    file: PlantFile,
    reading: FileQuery,
    remote: Remote,
    dry_run: DryRun = False,
    replace: Replace = False,
    keep_shifted: KeepShifted = False,
    as_json: AsJson = False,
) -> None:
    """Load every column of a file: its sensors' targets as lab results, the rest as tags."""
    options = reading.model_dump(mode="json") | {"dry_run": dry_run, "file_name": file_name(file)}
    options |= {"replace": replace, "keep_shifted": keep_shifted}
    with remote.client() as client, progress_bar("Import") as progress:
        is_new = client.find_asset(asset) is None
        report = client.import_into_asset(asset, upload(file, progress), **options)
        if is_new and reading.timezone and not dry_run:  # so that later files are read alike
            made = client.asset(asset)
            zoned = made.settings().model_copy(update={"timezone": reading.timezone})
            client.put_asset(asset, zoned, based_on=made.digest)
    if as_json:
        print_json(report)
        return
    if is_new:
        say(f"{'Would make' if dry_run else 'Made'} the asset {asset!r}.")
    print_report(report)


add_remove_samples(app, "asset", Client.remove_asset_samples)
add_misdated(app, "asset", Client.asset_misdated, Client.restore_asset_misdated)


@app.command()
@grouped
def delete(asset: AssetName, remote: Remote, yes: Yes = False) -> None:
    """Delete an asset, with all its samples. No sensor may still read it."""
    with remote.client() as client:
        view = client.asset(asset)
        samples = view.counts.samples
        if yes or typer.confirm(f"Delete {asset!r} and its {samples} samples?", abort=True):
            client.delete_asset(asset, view.digest)
    say(f"The asset {asset!r} is deleted.")


def _with_changes(known: AssetView, changes: dict[str, Any]) -> AssetSettings:
    """Returns the asset's settings with the changes applied.

    Tags that the changes do not name keep their settings. A time zone that the changes do not give
    is left unset, so that the service keeps the stored zone.
    """
    new = parse_item(AssetSettings, known.model_dump(include={"hold", "scan"}) | changes)
    named = {tag_key(tag.name) for tag in new.tag_objects}
    described = [tag for tag in known.tags if not isinstance(tag, str)]
    kept = [tag for tag in described if tag_key(tag.name) not in named]
    return new.model_copy(update={"tags": [*kept, *new.tags]})
