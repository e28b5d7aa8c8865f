"""What a message does to a lab result or a fault label, given the label's revisions.

A message that has been acknowledged changes nothing when it comes again, and one that rests on an
old revision is a conflict. Everything else makes a revision.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from sqlalchemy import Connection

from nowlab.conversion.times import local_text
from nowlab.errors import ConflictError, InvalidError, NotFoundError
from nowlab.limits import MAX_LABEL_CHANGES
from nowlab.messages.labels import Action, Outcome
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import SECOND, now, to_datetime
from nowlab_storage.labels.fault_labels import StoredFaultLabel
from nowlab_storage.labels.results import StoredResult
from nowlab_storage.labels.revisions import Revision, RevisionAction

CLOCK_SKEW = 5 * 60 * SECOND  # how far a sender's clock may be ahead of the server's

Stored = TypeVar("Stored", bound=StoredResult | StoredFaultLabel)
Fields = Mapping[str, Any]

_IMPLIED_ID = re.compile(r"(fault )?\d{4}-\d\d-\d\dT[\d:.]+Z")
_OUTCOMES: dict[RevisionAction, Outcome] = {
    "enter": "stored",
    "correct": "corrected",
    "retract": "retracted",
    "restore": "restored",
    "confirm": "confirmed",
}


class FutureTimeError(InvalidError):
    """A label is about a time that has not come yet."""


@dataclass(frozen=True)
class Change:
    """One message about one label. Fields that the message leaves out stay as they were."""

    id: str | None
    fields: Fields  # those that it gives, by their stored names
    action: Action | None = None
    revision: int | None = None  # the one that its sender saw; 0 for none
    batch_times: Fields = field(default_factory=dict)  # stand in for times that it leaves out

    @property
    def message(self) -> dict[str, Any]:
        """Returns the change's fields, action and revision, which are stored to spot a retry."""
        intent = {"action": self.action, "revision": self.revision}
        return {**self.fields, **{name: one for name, one in intent.items() if one is not None}}

    @property
    def deliberate(self) -> bool:
        """Says whether the message has an action or a revision, which shows an intended edit."""
        return self.action is not None or self.revision is not None


class Applied(NamedTuple):
    id: str
    outcome: Outcome
    revision: int
    detail: str | None = None


def without_undone(revisions: Sequence[Revision]) -> list[Revision]:
    """Returns a label's revisions without those that the undo of an import took back."""
    undone = {n for one in revisions for sent in one.messages for n in sent.get("undoes", ())}
    return [one for one in revisions if one.number not in undone]


class LabelEditor(ABC, Generic[Stored]):
    """Gathers one request's changes to a locked sensor's labels of one kind."""

    PLACE: ClassVar[tuple[str, ...]]  # the fields that identify a label which has no id
    FINDING: ClassVar[tuple[str, ...]]  # what it says of that place
    REMARKS: ClassVar[tuple[str, ...]]

    def __init__(self, connection: Connection, sensor: Sensor, actor: str) -> None:
        self._connection = connection
        self._sensor = sensor
        self._actor = actor
        self._received = now()
        self._labels: dict[str, Stored] = {}
        self._revisions: dict[str, list[Revision]] = {}
        self._ever_at: dict[tuple[Any, ...], dict[str, None]] = defaultdict(dict)  # ids, in order
        self._unsaved: dict[str, int] = {}  # by id, the first revision to write
        self._log: list[tuple[Outcome, Stored, Stored | None]] = []  # with the label before

    def get(self, label_id: str) -> Stored | None:
        return self._labels.get(label_id)

    def revision_of(self, label_id: str) -> int:
        """Returns the number of the label's latest revision, counting unsaved ones."""
        return len(self._revisions[label_id])

    def find(self, change: Change) -> Stored | None:
        """Returns the label that a message is about, or None if the label is new.

        A message with no id is about the label that has had the same message before, or else the
        label now at the message's time.
        """
        if change.id is not None:
            return self.get(change.id)
        given = {**change.batch_times, **change.fields}
        place = self._identifying_fields(given)
        ids = [*self._ever_at.get(place, ()), self._implied_id(given)]
        near = [self._labels[one] for one in ids if one in self._labels and _IMPLIED_ID.match(one)]
        if not (near or change.batch_times):
            return None
        here = [one for one in near if self._identifying_fields(one._asdict()) == place]
        here.sort(key=lambda one: one.retracted)
        # The batch may have gone on since the message first came.
        in_batch = self._ever_at.get((given["batch"],), ()) if change.batch_times else ()
        earlier = (self._labels[one] for one in in_batch if _IMPLIED_ID.match(one))
        return next(
            itertools.chain(
                (one for one in (*here, *near) if self.has_had(one, change)),
                (one for one in earlier if self._has_message(one, change)),
                here,
            ),
            None,
        )

    def has_had(self, label: Stored, change: Change) -> bool:
        """Says whether `change` only repeats a message that this lab result or fault label has had.

        It has if the same message is on record, or if a message with no action or revision number
        has the fields of one of the label's revisions.
        """
        return self._has_message(label, change) or (
            not change.deliberate
            and self._ever_had_fields(label, self._without_remarks(change.fields))
        )

    def apply(self, change: Change) -> Applied:
        """Enters, corrects, retracts, restores or confirms a label in memory; returns the outcome.

        A repeated message changes nothing. A message based on an old revision raises ConflictError.
        """
        old = self.find(change)
        if old is None:
            return self._enter(change)
        if self._has_message(old, change) or (
            not change.deliberate and self._ever_had_fields(old, change.fields)
        ):
            return self._unchanged_outcome(old, change)
        if change.revision not in (None, len(self._revisions[old.id])):
            raise ConflictError(self._stale_revision_message(old, change.revision or 0), "revision")
        if change.action in (None, "correct"):
            new = self._corrected(old, change)
        else:
            new = self._after_action(old, change)
        changes = sum(len(revision.messages) or 1 for revision in self._revisions[old.id])
        if changes >= MAX_LABEL_CHANGES and (old.retracted or not new.retracted):
            raise ConflictError(
                f"{old.id!r} has been changed {MAX_LABEL_CHANGES} times, which is the limit. "
                "Retract it, and enter it under another id.",
                "id",
            )
        if new != old:
            return self._revise(new, change.action or "correct", change)
        newest = self._revisions[old.id][-1]
        newest.messages.append(change.message)
        self._unsaved.setdefault(old.id, newest.number)
        return self._unchanged_outcome(old, change)

    @abstractmethod
    def _implied_id(self, fields: Fields) -> str:
        """Returns the id for a label that was sent without one."""

    @abstractmethod
    def _built(self, label_id: str, fields: Fields, old: Stored | None) -> Stored:
        """Returns a new label, or `old` with these fields changed. Raises if it is invalid."""

    @abstractmethod
    def _describe(self, fields: Fields) -> str:
        """Returns a label's value or fault, and its time, as text for a message to the user."""

    @abstractmethod
    def _confirmed(self, label: Stored) -> Stored:
        """Returns the label as it is after a person has vouched for it."""

    def _is_taken(self, label_id: str) -> bool:
        return label_id in self._labels

    def _keep(self, label: Stored, revisions: list[Revision]) -> None:
        """Keeps a label in memory, indexed by every time and batch that it has ever had."""
        self._labels[label.id], self._revisions[label.id] = label, revisions
        for revision in revisions:
            self._ever_at[self._identifying_fields(revision.content)][label.id] = None
            if batch := revision.content["batch"]:
                self._ever_at[batch,][label.id] = None

    def _unsaved_revisions(self) -> Iterator[tuple[str, Revision]]:
        """Yields the label id and the revision, for each revision that is new or has changed."""
        for label_id, first in self._unsaved.items():
            yield from ((label_id, one) for one in self._revisions[label_id][first - 1 :])

    def _require_past(self, time: int, name: str, advice: str = "") -> None:
        """Refuses a time that is ahead of the server's clock."""
        if time > self._received + CLOCK_SKEW:
            zone = self._sensor.layout.zone
            given, clock = (
                to_datetime(one).astimezone(zone).isoformat(" ", "minutes")
                for one in (time, self._received)
            )
            raise FutureTimeError(
                f"{name} is in the future: it is {given}, and the server's clock reads {clock}. "
                f"Check the date, the sender's clock and the sensor's zone, {zone.key}.{advice}",
                name,
            )

    def _enter(self, change: Change) -> Applied:
        """Makes a new label from a message, as revision 1. Refuses an action on an unknown label.

        If the message has no id, one is made from its time, with a number added if that is taken.
        """
        fields = {**change.batch_times, **change.fields}
        label_id = change.id or self._implied_id(fields)
        if change.action or change.revision:
            message = f"There is no label {label_id!r} to {change.action or 'correct'}."
            raise NotFoundError(message, "id")
        if change.id is None and self._is_taken(label_id):  # by one that has moved elsewhere
            numbered = (f"{label_id} #{number}" for number in itertools.count(2))
            label_id = next(one for one in numbered if not self._is_taken(one))
        return self._revise(self._built(label_id, fields, None), "enter", change)

    def _corrected(self, old: Stored, change: Change) -> Stored:
        """Returns `old` with the message's fields, or unchanged if the message is a repeat.

        It refuses to correct a retracted label. It also refuses a new time together with a new
        value, unless the change is deliberate, since that may be another sample under the same id.
        """
        fields = dict(change.fields)
        if self._differs(old, fields, ["batch"]):
            fields = {**change.batch_times, **fields}
        moved, revalued = (self._differs(old, fields, part) for part in (self.PLACE, self.FINDING))
        if moved or revalued:
            if self.has_had(old, change):
                return old
            if old.retracted:
                raise ConflictError(
                    f"{self._present(old)} Restore it before you correct it, "
                    "or enter the new one under another id.",
                    "id",
                )
            if moved and revalued and not change.deliberate:
                raise ConflictError(
                    f"{self._present(old)} This has another time and another {self.FINDING[0]}, "
                    'so it may be of another sample. Check the id, or send "action": "correct" '
                    "to replace it.",
                    "id",
                )
        return self._built(old.id, fields, old)

    def _after_action(self, old: Stored, change: Change) -> Stored:
        """Returns the label retracted, restored or confirmed, as the message asks."""
        if change.action != "confirm":
            return cast(Stored, old._replace(retracted=change.action == "retract"))
        if old.retracted:
            raise InvalidError("It is retracted. Restore it first.", "action")
        return self._confirmed(old)

    def _revise(self, label: Stored, action: RevisionAction, change: Change) -> Applied:
        """Records `label` as a new revision, in memory until saved, and returns the outcome."""
        self._log.append((_OUTCOMES[action], label, self.get(label.id)))
        revisions = self._revisions.get(label.id, [])
        content = {name: getattr(label, name) for name in self.PLACE + self.FINDING + self.REMARKS}
        number = len(revisions) + 1
        # The retry of a plain message is known by the content alone.
        messages = [change.message] if change.deliberate or change.batch_times else []
        made = Revision(number, action, self._actor, self._received, messages, content)
        self._keep(label, [*revisions, made])
        self._unsaved.setdefault(label.id, number)
        return Applied(label.id, _OUTCOMES[action], number)

    def _unchanged_outcome(self, label: Stored, change: Change) -> Applied:
        """Returns the outcome "unchanged", with advice if the stored label is not as asked."""
        number, advice = len(self._revisions[label.id]), None
        again = f'"id": "{label.id}" and "revision": {number}'
        if label.retracted and change.action != "retract":
            advice = f'To bring it back, send "action": "restore" with {again}.'
        elif change.action in (None, "correct"):
            if self._differs(label, change.fields, change.fields.keys() - {"arrived"}):
                advice = f'To go back on purpose, send "action": "correct" with {again}.'
                if change.id is None and self._differs(label, change.fields, self.PLACE):
                    advice += " If this is another sample, give it an id of its own."
        elif not label.retracted and self._after_action(label, change) != label:
            advice = f"To {change.action} it again on purpose, send {again}."
        detail = advice and f"This repeats an earlier message. {self._present(label)} {advice}"
        return Applied(label.id, "unchanged", number, detail)

    def _stale_revision_message(self, label: Stored, seen: int) -> str:
        """Returns the error text that tells a sender what was done since its revision, `seen`."""
        revisions = self._revisions[label.id]
        missed = "; ".join(
            f"{one.actor or 'somebody'} {_OUTCOMES[one.action]} it"
            + (f" at {self._when(one.made_at)}" if one.made_at else "")
            + (f" ({self._describe(one.content)})" if one.action in ("enter", "correct") else "")
            for one in revisions[seen:][-3:]
        )
        why = f"Meanwhile, {missed}" if missed else f"It has no revision {seen} yet"
        return f"Nothing was stored. {why}. Look at it again before you change it."

    def _when(self, instant: int) -> str:
        """Returns a time as text in the sensor's time zone."""
        return local_text(instant, self._sensor.layout.zone)

    def _present(self, label: Stored) -> str:
        """Returns a sentence that says how the label is stored now."""
        retracted = ", and is retracted" if label.retracted else ""
        return f"{label.id!r} is stored as {self._describe(label._asdict())}{retracted}."

    def _has_message(self, label: Stored, change: Change) -> bool:
        """Says whether an identical message is stored with one of the label's revisions."""
        message = change.message
        return any(message in revision.messages for revision in self._revisions[label.id])

    def _ever_had_fields(self, label: Stored, fields: Fields) -> bool:
        """Says whether any revision of the label had these fields, not counting undone ones."""
        return any(
            all(revision.content[name] in (one, None) for name, one in fields.items())
            for revision in without_undone(self._revisions[label.id])
        )

    def _without_remarks(self, fields: Fields) -> Fields:
        """Returns the fields without the remarks, such as the note."""
        return {name: one for name, one in fields.items() if name not in self.REMARKS}

    def _identifying_fields(self, fields: Fields) -> tuple[Any, ...]:
        """Returns the values of the PLACE fields, such as time and batch, that identify a label."""
        return tuple([fields.get(name) or "" for name in self.PLACE])

    @staticmethod
    def _differs(label: Stored, fields: Fields, names: Iterable[str]) -> bool:
        """Says whether `fields` gives any of these `names` another value than the label has."""
        return any(name in fields and fields[name] != getattr(label, name) for name in names)
