"""Tells what came of importing a file, or would come of it."""

from collections import Counter

from nowlab.conversion.tag_names import tag_key
from nowlab.files.table import EXPORTED_RESULTS
from nowlab.messages.change_reports import Refusal
from nowlab.messages.files import ImportReport
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.ingest.pending_import import PendingImport
from nowlab_storage.clock import to_datetime


def import_report(
    done: PendingImport, load: FileData | None = None, per_sensor: bool = False
) -> ImportReport:
    """Builds the report of what an import stored, skipped and replaced.

    With `load`, one of the import's two files, it covers only that file. With `per_sensor`, it also
    counts the lab results by sensor.
    """
    results = done.results if load is None else dict.fromkeys(done.results, load.results)
    outcomes = done.outcomes if load is None or load.results else {}
    load = load or done.load
    table, layout = load.table, done.asset.layout
    added, updated = (done.staged.added, done.staged.updated) if len(load.rows) else (0, 0)
    skipped: Counter[str] = sum((one.skipped for one in outcomes.values()), load.skipped.copy())
    skipped["sample already stored or repeated"] += len(load.rows) - added - updated
    sensors = [layout.sensors[name] for name in results]
    used = {*map(tag_key, (*load.columns, *load.lab_columns)), *(one.target_key for one in sensors)}
    used |= {EXPORTED_RESULTS} if any(results.values()) else set()
    inputs = {tag_key(tag.name): tag.name for one in sensors for tag in one.measured_tags}
    times = [*table.times[load.rows[[0, -1]] if len(load.rows) else load.rows].tolist()]
    times += [result.drawn for own in results.values() for result in own]
    by_sensor = {name: one.stored for name, one in outcomes.items()}
    return ImportReport(
        import_id=done.import_id,
        samples=added,
        labels=sum(by_sensor.values()),
        rejected=[why for one in outcomes.values() for why in one.rejected],
        labels_by_sensor=by_sensor if per_sensor else None,
        skipped=skipped.total(),
        skipped_why=dict(+skipped),
        updated_samples=updated,
        replaces=done.replaces if load is done.load else None,
        refusal=Refusal(detail=done.refusal, field="replace") if done.refusal else None,
        bad_readings=dict(table.bad_readings),
        missing_inputs=[name for key, name in inputs.items() if key not in used],
        new_tags=done.new_tags,
        ignored_columns=[*(c for c in table.columns if tag_key(c) not in used), *table.left_out],
        first_time=to_datetime(min(times)) if times else None,
        last_time=to_datetime(max(times)) if times else None,
        roles=dict(table.roles),
        understood=list(table.understood),
        warnings=[*table.warnings, *_only_new_tags_warning(done)],
        dry_run=done.dry_run,
    )


def _only_new_tags_warning(done: PendingImport) -> list[str]:
    """Returns a one-item list with a warning if a file brought only new tags and no lab results.

    Such a file may be a lab file whose column is not named after a sensor's target.
    """
    targets = {one.target_tag.name for one in done.asset.layout.sensors.values() if one.target_tag}
    only_new = done.new_tags and done.new_tags == list(done.load.columns)
    if not targets or not only_new or any(done.results.values()):
        return []
    return [
        "No column is a known tag or a target, so these become process tags: "
        f"{', '.join(done.new_tags[:12])}. Lab results need a column that is named as a sensor's "
        f"target: {', '.join(sorted(targets)[:12])}."
    ]
