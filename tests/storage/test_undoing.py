"""Imports, removals and their undos in any order, against a stack of values for each cell."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from sqlalchemy import select

from nowlab_storage.db import tables
from nowlab_storage.historian import block_store, import_log, removal, staging, undoing
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_set import Readings, merge
from tests.storage.test_samples import (  # noqa: F401
    WIDTH,
    database,
    everything,
    publish,
    random_samples,
    rows,
    send,
    stage,
    state,
)

LOGGED = {"state": "done", "digest": "", "summary": {}}


class Cells:
    """Each cell reads as the last value that was given for it and is not undone."""

    def __init__(self):
        self.stacks = defaultdict(list)

    def give(self, owner, samples, only_blanks=False):
        for key, values in zip(samples.identities(), samples.values, strict=True):
            for slot in np.flatnonzero(~np.isnan(values)):
                if not only_blanks or np.isnan(self.top(key, slot)):
                    self.stacks[key, slot].append((owner, values[slot]))

    def remove(self, owner, span, slots):
        for (key, slot), stack in self.stacks.items():
            named = span.start <= key[0] <= span.end and slot in (slots or range(WIDTH))
            if named and not np.isnan(self.top(key, slot)):
                stack.append((owner, np.nan))

    def undo(self, owner):
        for stack in self.stacks.values():
            left = pairwise([(None, np.nan), *(one for one in stack if one[0] != owner)])
            # A removal forgets a cell once what it took from there is undone.
            stack[:] = [one for below, one in left if not np.isnan([below[1], one[1]]).all()]

    def top(self, key, slot):
        return (self.stacks.get((key, slot)) or [(None, np.nan)])[-1][1]

    def samples(self):
        keys = sorted({key for key, slot in self.stacks if not np.isnan(self.top(key, slot))})
        return keys, np.reshape(
            [[self.top(k, at) for at in range(WIDTH)] for k in keys], (-1, WIDTH)
        )


def logged_import(database, samples):  # noqa: F811
    staged = stage(database, samples)
    publish(database, staged)
    if not staged.changes_samples:
        return None
    with database.write() as connection:
        import_log.change(connection, staged.begin(connection), **LOGGED)
        return staged.begin(connection)


def logged_removal(database, span, slots):  # noqa: F811
    asset = state(database)
    with database.write() as connection:
        import_id = staging.start_import(connection, asset.id)
        import_log.change(connection, import_id, revision=asset.sample_revision, **LOGGED)
        taken = removal.remove_piece(connection, asset, WIDTH, span, slots).readings
        block_store.put(connection, tables.prior_blocks, import_id, taken)
    return import_id


def undo(database, import_id):  # noqa: F811
    with database.write() as connection:
        while undoing.undo_piece(connection, import_log.get(connection, import_id), WIDTH):
            pass


@pytest.mark.parametrize(("seed", "batch_names"), [(0, [""]), (1, ["", "a", "B"])])
def test_undoing_in_any_order_leaves_what_the_others_gave(
    database,  # noqa: F811
    monkeypatch,
    seed,
    batch_names,
):
    monkeypatch.setattr(undoing, "ROWS_A_PIECE", 40)
    rng, cells, standing = np.random.default_rng(seed), Cells(), []
    for step in range(100):
        samples = random_samples(rng, batch_names)
        samples = merge(Readings(samples, ~np.isnan(samples.values)))
        kind = rng.choice(["import", "import", "send", "remove", "undo"]) if step < 24 else "undo"
        if kind == "import" and (import_id := logged_import(database, samples)):
            standing.append(import_id)
            cells.give(import_id, samples)
        elif kind == "send":
            samples, replace = samples.with_values(samples.values + 10 * step + 10), step % 3 == 0
            send(database, samples, ~np.isnan(samples.values), replace)
            cells.give("sent", samples, only_blanks=not replace)
        elif kind == "remove":
            span, slots = Span(*samples.times[[0, -1]].tolist()), [None, [0], [1, 2]][step % 3]
            standing.append(logged_removal(database, span, slots))
            cells.remove(standing[-1], span, slots)
        elif kind == "undo" and standing:
            undo(database, import_id := standing.pop(rng.integers(len(standing))))
            cells.undo(import_id)
        elif step >= 24:
            break
        (keys, values), (expected_keys, expected) = everything(database), cells.samples()
        assert keys == expected_keys
        np.testing.assert_array_equal(values, expected)
        asset = state(database)
        assert (asset.sample_count, asset.last_sample) == (len(keys), keys[-1][0] if keys else None)
        times = {name: [time for time, of in keys if of == name] for name in batch_names[1:]}
        with database.read() as connection:
            spans = {row[1]: row[2:] for row in connection.execute(select(tables.batches))}
        assert spans == {name: (own[0], own[-1]) for name, own in times.items() if own}
    with database.read() as connection:
        for table in (tables.blocks, tables.hidden_blocks, tables.prior_blocks):
            assert connection.execute(select(table)).all() == []


def test_a_sample_with_no_reading_outlives_an_import_and_a_removal(database):  # noqa: F811
    send(database, rows([1, 2], np.nan))
    undo(database, logged_import(database, rows([2, 3])))
    undo(database, logged_removal(database, Span(0, 9), None))
    keys, values = everything(database)
    assert (keys, np.isnan(values).all()) == ([(1, ""), (2, "")], True)
