"""The one rule by which a row of a file or a LIMS repeats a result stored under another id."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from nowlab.conversion.tag_names import tag_key
from nowlab.services.labels.editor import Change, Fields, without_undone
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.labels.rounded_times import MINUTE, stored_times_of
from nowlab_storage.clock import LATEST
from nowlab_storage.labels.results import ResultStore, StoredResult
from nowlab_storage.labels.revisions import Revision

Row = TypeVar("Row")

_SPOT_SAMPLE: dict[str, Any] = {"batch": "", "end_time": 0, "source": ""}  # for blank cells


class Match(NamedTuple):
    """The stored result that a row stands for."""

    result: StoredResult
    revisions: list[Revision]
    drawn: int  # the row's time, with the seconds that are stored


def find_repeats(
    store: ResultStore,
    rows: Mapping[Row, Fields],
    taken_ids: Collection[str | None],
    own_actors: Collection[str] = (),
    once: bool = True,
) -> dict[Row, Match]:
    """Finds the stored result that each row repeats: one that has ever had the row's fields.

    With `once`, a stored result matches one row only, so equal replicates stay apart. Rows with no
    id do not need that, since their times tell them apart. A result matches none if it has one of
    `taken_ids`, or if one of `own_actors`, who sent these rows, has entered or changed it.
    """
    ids = store.ids_ever_with("drawn", sorted({fields["drawn"] for fields in rows.values()}))
    results = sorted(store.find(sorted(ids.difference(taken_ids))).values())
    revisions = store.revisions.find([one.key for one in results])
    free = {
        one.key for one in results if not any(r.actor in own_actors for r in revisions[one.key])
    }
    ever_at: dict[int, dict[int, StoredResult]] = defaultdict(dict)  # by time, then by key
    for result in results:
        for revision in revisions[result.key]:
            ever_at[revision.content["drawn"]][result.key] = result
    matches = {}
    for row, fields in rows.items():
        for key, result in ever_at[fields["drawn"]].items():
            if key in free and (drawn := _time_when_equal(revisions[key], fields)) is not None:
                matches[row] = Match(result, revisions[key], drawn)
                if once:
                    free.remove(key)
                break
    return matches


def match_file_rows(
    store: ResultStore, rows: Sequence[Change], save: bool, moved_ids: Collection[str] = ()
) -> list[Change]:
    """Returns a file's rows, with the stored id and time in each that is stored under another id.

    With `save`, the row's own id becomes an alias of that result, by which later files and
    messages reach it. An alias ends if its result stands for another row of the same file, as
    those with `moved_ids` do.
    """
    row_ids = {row.id for row in rows if row.id}
    taken_ids = set(store.find(sorted(row_ids)))
    unknown = {at: row for at, row in enumerate(rows) if row.id not in taken_ids}
    if not unknown or store.is_empty():
        return list(rows)
    aliased = store.find_by_alias(sorted(row_ids - taken_ids))
    taken_ids.update(moved_ids)
    revisions = store.revisions.find([one.key for one in aliased.values()])
    facts = _facts_at_stored_times(store, rows)
    matches: dict[int, Match] = {}
    for at, row in unknown.items():
        if (result := aliased.get(row.id or "")) and result.id not in taken_ids:
            drawn = _time_when_equal(revisions[result.key], facts[at]) or facts[at]["drawn"]
            matches[at] = Match(result, revisions[result.key], drawn)
            taken_ids.add(result.id)
    for has_id in (False, True):
        rest = [at for at, row in unknown.items() if at not in matches and bool(row.id) == has_id]
        matches |= find_repeats(store, {at: facts[at] for at in rest}, taken_ids, once=has_id)
        taken_ids.update(one.result.id for one in matches.values())
    if save:
        keys = {name: one.result.key for at, one in matches.items() if (name := rows[at].id)}
        store.replace_aliases(aliased, keys)
    return [_as_stored(row, matches[at]) if at in matches else row for at, row in enumerate(rows)]


def has_fields(content: Fields, fields: Fields) -> bool:
    """Says whether a result's content agrees with all these fields."""
    return all(
        tag_key(content[name]) == tag_key(value) if name == "source" else content[name] == value
        for name, value in fields.items()
    )


def _time_when_equal(revisions: Sequence[Revision], fields: Fields) -> int | None:
    """Returns the result's time in its last revision with these fields, or None if it has none.

    The two times may differ by their seconds.
    """
    for revision in reversed(without_undone(revisions)):
        drawn: int = revision.content["drawn"] or fields["drawn"]  # an old format lost some times
        is_near = abs(drawn - fields["drawn"]) < (1 if fields.get("source") else MINUTE)
        if is_near and has_fields({**revision.content, "drawn": fields["drawn"]}, fields):
            return drawn
    return None


def _facts_at_stored_times(store: ResultStore, rows: Sequence[Change]) -> list[Fields]:
    """Returns the fields by which each row is compared, with any seconds that the file has lost."""
    names = ResultEditor.PLACE + ResultEditor.FINDING
    facts = [_SPOT_SAMPLE | {n: row.fields[n] for n in names if n in row.fields} for row in rows]
    of_lab = [one for one in facts if not one["source"]]
    if times := [one["drawn"] for one in of_lab]:
        stored = store.drawn_between(
            min(times) - MINUTE, max(times) + MINUTE, LATEST, retracted=True
        )
        stored_times = stored_times_of(times, (one.drawn for one in stored))
        for one in of_lab:
            one["drawn"] = stored_times.get(one["drawn"], one["drawn"])
    return list(facts)


def _as_stored(row: Change, match: Match) -> Change:
    """Returns a row as a message about the stored result that it matches."""
    fields = {**row.fields, "drawn": match.drawn}
    if row.id or fields != row.fields:  # another system's record knows no better when it arrived
        fields.pop("arrived", None)
    return replace(row, id=match.result.id, fields=fields)
