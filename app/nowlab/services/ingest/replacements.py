"""Says what an import replaces, and why it must first be told to."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.times import format_duration, local_text, readings_of
from nowlab.messages.files import Replacements
from nowlab.messages.imports import ImportSummary
from nowlab.services.asset import Asset
from nowlab.services.ingest.series_shifts import Shift
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.labels.importing import ImportedResults
from nowlab_storage.clock import to_datetime
from nowlab_storage.historian import import_log
from nowlab_storage.historian.staging import StagedImport

SEARCHED_IMPORTS = 100


def replacements_of(
    connection: Connection,
    asset: Asset,
    staged: StagedImport,
    outcomes: Sequence[ImportedResults],
    shifts: Sequence[Shift],
    misfit: str | None,
) -> Replacements | None:
    """Sums up what an import would replace or duplicate, or returns None if it only adds.

    `shifts` are time offsets at which the file is stored already. `misfit` is any warning that the
    file's readings are unlike the stored ones.
    """
    labels = sum(one.replaced for one in outcomes)
    if not (staged.replaced or labels or shifts or misfit):
        return None
    examples = [*_replaced_reading_examples(connection, asset, staged)]
    examples += islice((text for one in outcomes for text in one.examples), 3)
    return Replacements(
        readings=staged.replaced,
        labels=labels,
        examples=examples,
        shift=_shift_sentence(connection, asset, shifts[0]) if shifts else None,
        misfit=misfit,
    )


def refusal_message(found: Replacements, asset: Asset, staged: StagedImport) -> str:
    """Returns the message that refuses an import without `replace`, and says what to check."""
    counts = {"stored reading": found.readings, "lab result": found.labels}
    what = " and ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
    said = ["Nothing was stored.", found.shift or found.misfit or ""]
    if what:
        said += [f"This would replace {what}.", *found.examples[: 1 if found.shift else None]]
    if found.shift:
        said.append(
            "Check the time zone. If the file's times are the right ones, import it with replace, "
            "which moves the stored history there. If both are real, use keep_shifted."
        )
    else:
        said += _repeated_hour_advice([one.time for one in staged.examples], asset.layout.zone)
        said.append(
            "Check that the file is of this equipment, and its time zone. If it is right, import "
            "it with replace; that can be undone."
        )
    return " ".join(filter(None, said))


def _replaced_reading_examples(
    connection: Connection, asset: Asset, staged: StagedImport
) -> Iterator[str]:
    """Yields a sentence for each example of a reading that would be replaced."""
    for one in staged.examples:
        [[old, new]] = shown_readings(connection, np.array([[one.old, one.new]]))
        tag, when = asset.layout.name_at(one.slot), local_text(one.time, asset.layout.zone)
        yield f"{tag} at {when} is {old!r}, and the file has {new!r}."


def _shift_sentence(connection: Connection, asset: Asset, shift: Shift) -> str:
    """Returns a sentence that says by how much the file is shifted from the stored history."""
    zone, stored = asset.layout.zone, shift.example - shift.by
    by = format_duration(timedelta(microseconds=abs(shift.by)))
    return (
        f"The file is the same history as the stored one, shifted {by} "
        f"{'later' if shift.by > 0 else 'earlier'}: what it has at "
        f"{local_text(shift.example, zone)} is stored at {local_text(stored, zone)}"
        f"{_import_phrase(connection, asset, stored)}."
    )


def _import_phrase(connection: Connection, asset: Asset, time: int) -> str:
    """Returns ", within import N" for the newest import that spans the time, or "" if none does."""
    for logged in islice(import_log.newest_first(connection, asset.id), SEARCHED_IMPORTS):
        one = ImportSummary.model_validate(logged.summary)
        first, last = one.first_time, one.last_time
        spans_it = first and last and first <= to_datetime(time) <= last
        if spans_it and logged.state == "done" and one.kind == "import":
            return f", within import {logged.summary.get('part_of', logged.id)}"
    return ""


def _repeated_hour_advice(times: Sequence[int], zone: ZoneInfo) -> list[str]:
    """Returns time-zone advice if `times[0]` is in the hour just before clocks go back in autumn.

    The file may mean the repeat of that hour. The list has one sentence, or is empty.
    """
    for time in times[:1]:
        local = to_datetime(time).astimezone(zone).replace(tzinfo=None)
        first, second = readings_of(local, zone, "time")
        if first == time != second:
            offset = to_datetime(second).astimezone(zone).utcoffset() or timedelta()
            hours, rest = divmod(offset, timedelta(hours=1))
            way = "add its offset to the times" if rest else f"set timezone to Etc/GMT{-hours:+d}"
            return [f"That hour came twice in {zone.key}. If the file is of the second, {way}."]
    return []
