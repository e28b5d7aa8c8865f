"""Sends a file to the service, and prints what came of importing it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from nowlab.cli.output import cell, say
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.files import ImportReport

_PIECE_BYTES = 2**20
_LISTED_COLUMNS = 30  # of one role


def upload(path: Path, progress: Callable[[int, int | None], None]) -> Iterator[bytes]:
    """Yields the file in pieces, and reports progress after each."""
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece
            progress(file.tell(), path.stat().st_size)
    progress(0, None)  # the service is reading it


def say_roles(
    roles: Mapping[str, str], whose: str = "Columns", answers: Mapping[str, str] | None = None
) -> None:
    """Prints a file's columns on one line, grouped by role (such as "value"), after `whose`.

    `answers` maps a column to a label such as "the target", which is shown in place of its role.
    """
    by_role = defaultdict(list)
    uses = {tag_key(column): use for column, use in (answers or {}).items()}
    for column, role in roles.items():
        use = uses.get(tag_key(column)) if role == "value" else None
        by_role[use or role].append(column)
    for names in by_role.values():
        if len(names) > _LISTED_COLUMNS:
            names[_LISTED_COLUMNS - 1 :] = [f"and {len(names) - _LISTED_COLUMNS + 1} more"]
    if by_role:
        listed = (f"{', '.join(names)} ({role})" for role, names in by_role.items())
        say(f"{whose}: {'; '.join(listed)}.")


def print_report(report: ImportReport, answers: Mapping[str, str] | None = None) -> None:
    """Prints what an import stored, skipped or would replace, and how to undo it."""
    say_roles(report.roles, answers=answers)
    for sentence in report.understood if report.dry_run else report.warnings:
        say(sentence)
    span = f", {cell(report.first_time)} to {cell(report.last_time)}" if report.first_time else ""
    verb = "Would store" if report.dry_run else "Stored"
    say(f"{verb} {report.samples} new samples and {report.labels} lab results{span}.")
    for sensor, count in (report.labels_by_sensor or {}).items():
        say(f"Lab results for {sensor!r}: {count}.")
    if report.new_tags:
        say(f"New tags: {', '.join(report.new_tags)}.")
    for why in report.rejected:
        say(f"Refused: {why}")
    if report.updated_samples:
        say(f"{report.updated_samples} stored samples gain or change a reading.")
    if report.refusal:
        say(report.refusal.detail)
    elif report.replaces:
        found = report.replaces
        counts = f"{found.readings} stored readings and {found.labels} lab results"
        say(" ".join(filter(None, [found.shift, found.misfit, f"It replaces {counts}."])))
    for why, count in report.skipped_why.items():
        say(f"Skipped {count}: {why}.")
    for column, count in report.bad_readings.items():
        say(f"{column}: {count} cells hold text, not a number.")
    if report.missing_inputs and report.samples:
        say(f"Inputs that the file lacks: {', '.join(report.missing_inputs)}.")
    if report.ignored_columns:
        say(f"Columns that were not used: {', '.join(report.ignored_columns)}.")
    say_how_to_undo(report.import_id)


def say_how_to_undo(import_id: int | None) -> None:
    """Prints the command that undoes the import, unless `import_id` is None."""
    if import_id is not None:
        say(f"To undo it: nowlab imports undo {import_id}")
