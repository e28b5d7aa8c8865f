"""Words all that a receiver has yet to be told as one message, in plain text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, get_args
from urllib.parse import quote
from zoneinfo import ZoneInfo

from nowlab.conversion.times import local_text
from nowlab.messages.connectors import TroubleKind
from nowlab_storage.admin.episodes import Episode, Wording

LISTED = 10  # episodes of one kind; the others are counted
MAX_DETAIL_LENGTH = 400

# Apprise escapes a body for each service, but not a title, which chats read as markup.
_MARKUP = re.compile(r"[][<>@*`~|\\]")
_KINDS = get_args(TroubleKind)


class Letter(NamedTuple):
    title: str
    body: str
    all_clear: bool


TEST_LETTER = Letter("[nowlab] Test", "Notifications from nowlab reach you.", all_clear=True)


def compose(due: Sequence[Episode], console: str) -> Letter:
    """Writes one notification about these alerts: ongoing ones first, and grouped by kind.

    `console` is the console's address, which ends in a slash.
    """
    groups = groupby(sorted(due, key=_sort_key), _sort_key)
    paragraphs = (text for _, alike in groups for text in _paragraphs(list(alike), console))
    over = sum(bool(one.ended_at) for one in due)
    counts = {"new": len(due) - over, "over": over}
    title = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    title = _headline(min(due, key=_sort_key)) + (f" (in all, {title})" if len(due) > 1 else "")
    title = _one_line(_MARKUP.sub(" ", title))
    return Letter(f"[nowlab] {title}", "\n\n".join(paragraphs), over == len(due))


def _sort_key(episode: Episode) -> tuple[bool, int]:
    """Returns the sort key that puts ongoing alerts first, and then goes by kind."""
    return bool(episode.ended_at), _KINDS.index(episode.kind)


def _paragraphs(alike: Sequence[Episode], console: str) -> Iterator[str]:
    """Yields a paragraph for each of the first alerts of a kind, and a count of the rest."""
    for one in alike[:LISTED]:
        detail = one.wording.detail[:MAX_DETAIL_LENGTH]
        lines = (
            _headline(one),
            _period_sentence(one),
            f"At its start: {detail}" if one.ended_at else detail,
        )
        yield "\n".join([*map(_one_line, lines), _console_url(one.wording, console)])
    if more := len(alike[LISTED:]):
        yield f"And {more} more like these.\n{console}"


def _headline(episode: Episode) -> str:
    """Returns an alert's headline, as "SENSOR: problem", after "Over: " if it has ended."""
    wording = episode.wording
    headline = wording.says if wording.sensor is None else f"{wording.sensor}: {wording.says}"
    return f"Over: {headline}" if episode.ended_at else headline


def _period_sentence(episode: Episode) -> str:
    """Returns a sentence on when an alert began and ended, in its sensor's time zone."""
    zone = ZoneInfo(episode.wording.timezone)
    began = local_text(episode.began_at, zone)
    if not episode.ended_at:
        return f"Since {began}."
    ending = ", when the sensor was deleted" if episode.wording.deleted else ""
    return f"It lasted from {began} to {local_text(episode.ended_at, zone)}{ending}."


def _console_url(wording: Wording, console: str) -> str:
    """Returns the URL of the console's page for a trouble, or its home for a deleted sensor."""
    if wording.deleted:
        return console
    if wording.sensor is None:
        return f"{console}#/{wording.page}"
    return f"{console}#/sensors/{quote(wording.sensor, safe='')}/{wording.page}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
