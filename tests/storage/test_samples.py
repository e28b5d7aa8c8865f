"""The historian against a plain dictionary."""

import numpy as np
import pytest
from sqlalchemy import func, select

from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets, block_store, column_reader, sample_writer, staging
from nowlab_storage.historian.column_reader import ColumnReader
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array
from nowlab_storage.historian.staging import StagedImport

WIDTH = 3


@pytest.fixture
def database(database_url, monkeypatch):
    monkeypatch.setattr(
        block_store, "BLOCK_CELLS", 1
    )  # the smallest blocks, so that there are many
    opened = Database(database_url, durable=False)
    opened.migrate()
    with opened.write() as connection:
        assets.create(connection, "s")
    yield opened
    opened.close()


def state(database):
    with database.read() as connection:
        return assets.find(connection, "s")


def send(database, samples, sent=None, replace=False):
    with database.write() as connection:
        locked = assets.get(connection, assets.find(connection, "s").id, lock=True)
        return sample_writer.store(connection, locked, Readings(samples, sent), replace).changed


def stage(database, samples):
    staged = StagedImport(database, state(database))
    staged.add(samples[np.argsort(samples.times, kind="stable")])
    return staged


def publish(database, staged):
    with database.write() as connection:
        staged.publish(
            connection, assets.get(connection, assets.find(connection, "s").id, lock=True)
        )


def read(database, how, *arguments):
    with database.read() as connection:
        found = getattr(SampleReader(connection, state(database).id, WIDTH), how)(*arguments)
    return list(zip(found.times.tolist(), found.batch_ids(), strict=True)), found.values


def everything(database):
    return read(database, "first", EARLIEST, LATEST, 10**6)


def rows(times, value=1.0):
    return SampleSet(np.array(times), np.full((len(times), WIDTH), value))


def random_samples(rng, batch_names):
    count = rng.integers(1, 90)
    values = rng.integers(0, 4, (count, WIDTH)).astype(float)
    values[:, 1:][rng.random((count, WIDTH - 1)) < 0.3] = np.nan
    times = rng.integers(1, 60) * 3 + rng.integers(0, 120, count)
    return SampleSet(times, values, batch_array(rng.choice(batch_names, count).tolist()))


def remember(oracle, samples, sent, replace=True):
    keys = zip(samples.times.tolist(), samples.batch_ids(), strict=True)
    for key, cells, mask in zip(keys, samples.values, sent, strict=True):
        stored = oracle.setdefault(key, np.full(WIDTH, np.nan))
        taken = mask & (replace | np.isnan(stored))
        stored[taken] = cells[taken]


@pytest.mark.parametrize("batch_names", [[""], ["", "a", "B"]])
@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_sending_and_importing_reads_back_like_a_dictionary(database, seed, batch_names):
    rng, oracle = np.random.default_rng(seed), {}
    for _ in range(14):
        samples = random_samples(rng, batch_names)
        if rng.random() < 0.5:
            sent = rng.random(samples.values.shape) < 0.7
            replace = rng.random() < 0.3
            remember(oracle, samples, sent, replace)
            send(database, samples, sent, replace)
        else:
            remember(oracle, samples, ~np.isnan(samples.values))
            publish(database, stage(database, samples))
        assert state(database).sample_count == len(oracle)
        for _ in range(4):
            start, end = sorted(rng.integers(0, 320, 2).tolist())
            limit = int(rng.integers(1, 60))
            within = sorted(key for key in oracle if start <= key[0] <= end)
            for how, expected in (("first", within[:limit]), ("last", within[-limit:])):
                keys, values = read(database, how, start, end, limit)
                assert keys == expected
                np.testing.assert_array_equal(
                    values, np.reshape([oracle[key] for key in keys], (-1, WIDTH))
                )


def test_sending_the_same_again_moves_no_revision(database):
    send(database, rows([1, 2, 3], np.nan))
    before = state(database)
    assert len(send(database, rows([3, 1], np.nan))) == 0
    assert state(database) == before


def test_an_import_is_invisible_until_it_is_published(database):
    staged = stage(database, rows(range(1, 400)))
    assert everything(database)[0] == []
    publish(database, staged)
    staged.discard()  # too late to matter
    assert len(everything(database)[0]) == 399


def test_a_discarded_or_repeated_import_leaves_no_blocks(database):
    publish(database, stage(database, rows([1, 2])))
    stage(database, rows(range(5, 400))).discard()
    repeated = stage(database, rows([1, 2]))
    publish(database, repeated)
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.blocks)) == 1
    assert (repeated.added, repeated.updated) == (0, 0)


def test_a_sample_sent_during_an_import_is_counted_once(database):
    staged = stage(database, rows([1, 2, 3]))
    send(database, rows([3, 4], 2.0))
    publish(database, staged)
    assert state(database).sample_count == len(everything(database)[0]) == 4


def test_an_abandoned_import_is_freed(database, monkeypatch):
    stage(database, rows(range(1, 50)))
    monkeypatch.setattr(staging, "ABANDONED_AFTER", -1)
    staging.discard_abandoned(database)
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.blocks)) == 0


@pytest.mark.parametrize("batch_names", [[""], ["A", "B", "C"]])
def test_a_column_reader_gives_the_samples_that_have_an_input(database, monkeypatch, batch_names):
    monkeypatch.setattr(column_reader, "FIRST_PAGE", 2)
    rng = np.random.default_rng(5)
    for store in (send, lambda database, samples: publish(database, stage(database, samples))):
        values = np.where(
            rng.random((300, WIDTH)) < [0.9, 0.5, 0.1], rng.random((300, WIDTH)), np.nan
        )
        batches = batch_array(rng.choice(batch_names, 300).tolist())
        store(database, SampleSet(rng.integers(0, 200, 300), values, batches))
    keys, values = everything(database)
    with database.read() as connection:
        reader = ColumnReader(connection, state(database).id, columns=[2, 0], inputs=[0])
        for start, end, limit in rng.integers([0, 100, 1], [100, 200, 25], (40, 3)).tolist():
            wanted = [
                row
                for row, (time, _) in enumerate(keys)
                if start <= time <= end and not np.isnan(values[row, 2])
            ]
            for found, rows in (
                (reader.first(start, end, limit), wanted[:limit]),
                (reader.last(start, end, limit), wanted[-limit:]),
            ):
                assert found.identities() == [keys[row] for row in rows]
                np.testing.assert_array_equal(found.values, values[rows][:, [2, 0]])
