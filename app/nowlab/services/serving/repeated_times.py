"""Answers a batch in which several items give different readings for one time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nowlab.services.serving.inference import ModelQuery
from nowlab_models.reasons import Code, Reason
from nowlab_storage.historian.sample_set import conflicts

Answer = TypeVar("Answer")

MAX_REPEATS = 200  # of one time; each costs a call of the model

_TOO_MANY = Code.CLOCK_CONFLICT.reason(
    f"Over {MAX_REPEATS} items of this batch have this time. The sender's clock is stuck.", "bad"
)


def each_as_sent(
    query: ModelQuery,
    ask: Callable[[ModelQuery], list[Answer]],
    unanswered: Callable[[int, str, Reason], Answer],
) -> list[Answer]:
    """Returns an answer from `ask` for each row, by its own values even if rows share a time.

    Rows that agree with the first of their time are asked together, in round 0. The n-th row that
    differs for a time is asked in round n, laid over the rows of round 0. Past MAX_REPEATS, a row
    gets `unanswered`.
    """
    readings = query.readings
    if len(query) < 2 or not (differing := conflicts(readings)).any():
        return ask(query)
    identities, repeats = query.identities(), Counter[tuple[int, str]]()
    rounds = defaultdict(list)  # no round has two differing rows of one time
    for row, differs in enumerate(np.asarray(differing.any(axis=1)).tolist()):
        repeats[identities[row]] += differs
        rounds[repeats[identities[row]] if differs else 0].append(row)
    firsts, query = readings.without(differing), replace(query, shared_drafts=None)
    answers: dict[int, Answer] = {}
    for number, rows in rounds.items():
        if number > MAX_REPEATS:
            made = [unanswered(*identities[row], _TOO_MANY) for row in rows]
        elif number == 0:
            made = ask(replace(query, readings=firsts, asked=np.array(rows)))
        else:
            over = firsts[np.array(rounds[0])].followed_by(readings[np.array(rows)])
            made = ask(replace(query, readings=over, asked=len(rounds[0]) + np.arange(len(rows))))
        answers |= dict(zip(rows, made, strict=True))
    return [answers[row] for row in range(len(query))]
