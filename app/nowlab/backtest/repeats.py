"""Finds the results of a file that a running service already has under other ids."""

from collections import defaultdict
from collections.abc import Sequence

from nowlab.files.table import FileResult
from nowlab.messages.labels import LAB, ResultView
from nowlab.services.labels.rounded_times import stored_times_of
from nowlab_storage.clock import to_micros


def repeated_results(results: Sequence[FileResult], stored: Sequence[ResultView]) -> set[int]:
    """Returns the positions of the file's results that are already stored under another id.

    As in an import, a result must match some revision of a stored result in time, source, batch and
    value. Each stored result matches at most one result of the file.
    """
    ids, stored_ids = {one.id for one in results}, {one.id for one in stored}
    ever: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for one in (one for one in stored if one.id not in ids):
        for was in one.revisions:
            drawn, end = (time and to_micros(time) for time in (was.time, was.end))
            source = "" if was.source == LAB else was.source
            ever[drawn, end, source, was.batch, was.qualifier, was.value].append(one.id)
    lab_times = stored_times_of(
        (one.drawn for one in results if not one.source),
        (to_micros(one.time) for one in stored if one.source == LAB),
    )
    taken: dict[str, int] = {}
    for at, new in enumerate(results):
        time = new.drawn if new.source else lab_times.get(new.drawn, new.drawn)
        same = ever[time, new.end, new.source, new.batch, new.qualifier, new.value]
        if new.id not in stored_ids and (free := [one for one in same if one not in taken]):
            taken[free[0]] = at
    return set(taken.values())
