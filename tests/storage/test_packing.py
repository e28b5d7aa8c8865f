"""A store that packs at random moments, against one that never does, through every read."""

import itertools
import os
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import delete, insert, select

from nowlab.services.ingest.packing import pack_history
from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import EARLIEST, LATEST, MAX_SKEW
from nowlab_storage.db import prepared, tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.estimates import buckets, latest, served_estimates, verdicts
from nowlab_storage.estimates.estimate_reader import ESTIMATES, EstimateReader
from nowlab_storage.estimates.periods import OutputReader
from nowlab_storage.estimates.served_estimates import Origin, StoredEstimate
from nowlab_storage.historian import assets, expiry, packed_reader, tag_snapshots
from nowlab_storage.historian.column_reader import ColumnReader
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array, merge
from nowlab_storage.historian.tag_snapshots import REPORT, TagSnapshot
from tests.storage.test_column_codec import ODD_BITS
from tests.storage.test_samples import WIDTH, publish, send, stage, state
from tests.storage.test_undoing import logged_import, logged_removal, undo
from tests.support.packing import small_blocks

FIRST, LAST = 10 * MAX_SKEW, 10 * MAX_SKEW + 100  # the times of the history
SENSOR = 1
BATCHES = ["", "a", "B"]
ORIGINS = [Origin(), Origin("other"), Origin(None, (1,)), Origin("own", (1, 2))]
SEEDS = st.integers(0, 2**32)
BLOCKS = tables.sample_blocks, tables.snapshot_blocks, tables.estimate_blocks


def some_times(rng):
    start = rng.integers(FIRST, LAST - 20)
    return rng.integers(start, min(start + rng.choice([5, 40, 100]), LAST), rng.integers(1, 60))


def some_span(rng):
    return Span(*sorted(rng.integers(FIRST - 3, LAST + 3, 2).tolist()))


def some_samples(rng, width=WIDTH, odd=False):
    times = some_times(rng)
    values = rng.choice([0.0, -0.0, 1.5, rng.normal(), np.nan], (len(times), width))
    if odd:
        values.view(np.uint64)[:, 0] = rng.choice(ODD_BITS[[0, 2, 3, 5]], len(times))
    names = BATCHES[: rng.choice([1, 3])]
    return SampleSet(times, values, batch_array(rng.choice(names, len(times)).tolist()))


def some_estimate(rng, time, served_at):
    """Returns one of a few answers, so that many are repeats."""

    def either(*choices):
        return choices[rng.integers(len(choices))]

    kind = either(0, 0, 0, 1, 2, 3)
    value = [0.1, None, -2.5, 1e300][kind]
    reasons = [{"code": "stuck", "message": f"Prüfe {rng.random()}", "severity": "uncertain"}]
    return StoredEstimate(
        time=time,
        batch=either("", *BATCHES),
        method="other" if kind == 3 else "own",
        version=[1, None, 2, 2][kind],
        value=value and value * (1 + 1e-13 * rng.random()),
        lower=value and value - 1,
        upper=value and value + 1,
        status=STATUSES[kind % 3],
        reasons=reasons * (kind > 0),
        fault=either(None, None, None, "normal", "unknown", "fouling"),
        primary_output=kind != 3,
        hindsight=rng.random() < 0.2,
        served_at=either(*[served_at] * 9, served_at - 2 * MAX_SKEW),
        output_at=either(None, served_at),
        unbiased=either(None, rng.normal()),
        bias=either(None, 0.0, -0.0, rng.normal()),
        heading=either(None, rng.normal()),
        off_spec=either(None, rng.random()),
    )


def exact(found):
    """Spells out what a read returned, to the bit."""
    if isinstance(found, SampleSet):
        return found.identities(), found.values.tobytes()
    if isinstance(found, TagSnapshot):
        return found.time, found.start, found.reports.tobytes(), found.flags.tobytes()
    if isinstance(found, buckets.Buckets):  # of 0.0 and -0.0, either is the extreme
        return found
    return list(map(exact, found)) if isinstance(found, list) else repr(found)


def reads(connection, asset, rng):
    """Yields every kind of read, with a name. Readers are shared, as within a job."""
    span, limit, times = some_span(rng), int(rng.choice([1, 2, 7, 50])), np.unique(some_times(rng))
    revision, batch = int(rng.integers(asset.sample_revision + 1)), str(rng.choice(BATCHES))
    whole, origin = SampleReader(connection, asset.id, WIDTH), ORIGINS[rng.integers(len(ORIGINS))]
    own = ColumnReader(connection, asset.id, [2, 0], [1])
    for reader in (whole, (own, SampleReader(connection, asset.id, 0))[limit % 2]):
        yield "first", reader.first(*span, limit)
        yield "last", reader.last(*span, limit)
        yield "at", reader.at(times)
        yield "sent_since", reader.sent_since(revision, *span, limit)
    yield "batch", whole.batch(batch, 1000)
    yield "samples", (samples := whole.first(EARLIEST, LATEST, LATEST))
    where = connection, asset.id, WIDTH
    yield "last_up_to", tag_snapshots.last_up_to(*where, span.end)
    yield "first_after", tag_snapshots.first_after(*where, span.start, limit)
    yield "snapshots", tag_snapshots.first_after(*where, EARLIEST, LATEST)
    yield "only_held", tag_snapshots.carried_forward_mask(connection, asset.id, samples).tolist()
    where, served = (connection, SENSOR), served_estimates
    for read in (served.between, served.first_outputs, served.newest_outputs):
        yield read.__name__, read(*where, *span, limit)
    yield "control_outputs", served.control_outputs(*where, *span, limit)
    yield "last_control_answers", served.last_control_answers(*where, limit)
    scored = EstimateReader(*where)
    yield "served_for", served.served_for(scored, origin, *span, batch)
    yield "served_by_each", served.served_by_each(scored, ORIGINS, *span)
    yield "served_over", served.served_over(scored, origin, *span, 20)
    yield "last_number", served.last_number(*where, origin, *span)
    yield "outputs", latest.outputs(*where, span.end, limit)
    yield "last_until", verdicts.last_until(*where, span.end, batch)
    yield "alarm_share", verdicts.alarm_share(*where, *span)
    outputs = OutputReader(*where)
    yield (
        "report",
        [outputs.has_more_than(*span, limit), outputs.first(*span, limit), outputs.last(*span)],
    )
    yield "buckets", buckets.estimate_buckets(*where, *span, limit, by_batch=bool(batch))


@contextmanager
def before_each_statement(act):
    execute, acting = prepared._execute, []

    def intercepted(*arguments, **options):
        if not acting:
            acting.append(True)
            act()
            acting.clear()
        return execute(*arguments, **options)

    with patch.object(prepared, "_execute", intercepted):
        yield


class Twins(RuleBasedStateMachine):
    def __init__(self, stores):
        super().__init__()
        self.stores = self.packing, self.plain = stores
        self.clock, self.standing, self.checks = itertools.count(FIRST), [], itertools.count()
        self.steps = iter(())
        for store in stores:
            with store.write() as connection:
                for table in (tables.sensors, tables.assets):
                    connection.execute(delete(table))
                row = {one.name: 0 for one in tables.sensors.c if not one.nullable}
                row |= {"id": SENSOR, "name": "s", "asset_id": assets.create(connection, "s").id}
                connection.execute(insert(tables.sensors), row)

    def both(self, change):
        for store in self.stores:
            with store.write() as connection:
                change(connection, assets.get(connection, state(store).id, lock=True))

    def pack_a_piece(self):
        """Goes on with a round that may have begun many changes ago."""
        if next(self.steps, None) is None:
            self.steps = pack_history(self.packing)

    @initialize(seed=SEEDS)
    def begin_with_history(self, seed):
        for step in range(3):
            self.send(seed + step, width=step + 1, replace=False)
            self.serve(seed + step)
            self.take_snapshots(seed + step, width=step + 1)
        self.pack()

    @rule()
    def pack(self):
        list(pack_history(self.packing))

    @rule(statements=st.integers(0, 30))
    def pack_until_killed(self, statements):
        counts = itertools.count()

        def die():
            if next(counts) == statements:
                raise InterruptedError

        with suppress(InterruptedError), before_each_statement(die):
            self.pack()

    @rule(seed=SEEDS, width=st.just(WIDTH), replace=st.booleans())
    def send(self, seed, width, replace):
        samples = some_samples(rng := np.random.default_rng(seed), width, odd=True)
        sent = rng.random(samples.values.shape) < 0.8
        first, second = (send(store, samples, sent, replace) for store in self.stores)
        assert exact(first) == exact(second)

    @rule(seed=st.integers(0, 3))
    def serve(self, seed):
        """Few seeds, so that whole requests come again."""
        rng, now = np.random.default_rng(seed), next(self.clock)
        served = {SENSOR: [some_estimate(rng, time, now) for time in some_times(rng).tolist()]}
        self.both(lambda connection, _: served_estimates.store(connection, served))

    @rule(seed=SEEDS)
    def serve_anew(self, seed):
        self.serve(seed)

    @rule(seed=SEEDS, width=st.just(WIDTH))
    def take_snapshots(self, seed, width):
        rng, taken = np.random.default_rng(seed), []
        for time in np.unique(some_times(rng)).tolist():
            reports = np.array([(time - rng.integers(3), LATEST, 1.5)] * width, REPORT)
            flags = rng.choice([0, 0, 1, 8], width).astype(np.uint8)
            taken.append(TagSnapshot(time, time - int(rng.integers(2)), reports, flags))
        self.both(lambda connection, asset: tag_snapshots.store(connection, asset, taken))

    @rule(seed=SEEDS)
    def import_file(self, seed):
        samples = some_samples(np.random.default_rng(seed))
        samples = merge(Readings(samples, ~np.isnan(samples.values)))
        if all(ids := [logged_import(store, samples) for store in self.stores]):
            self.standing.append(ids)

    @rule(seed=SEEDS)
    def import_while_samples_come_and_are_packed(self, seed):
        samples = some_samples(np.random.default_rng(seed))
        staged = [stage(store, samples) for store in self.stores]
        self.send(seed + 1, WIDTH, replace=False)
        self.pack()
        stale = set()
        for store, one in zip(self.stores, staged, strict=True):
            with store.read() as connection:
                stale.add(one.is_stale(connection, state(store)))
            publish(store, one)
        assert len(stale) == 1

    @rule(seed=SEEDS, slots=st.sampled_from([None, [0], [1, 2]]))
    def remove(self, seed, slots):
        span = some_span(np.random.default_rng(seed))
        self.standing.append([logged_removal(store, span, slots) for store in self.stores])

    @rule(pick=st.integers(0, 9))
    def undo(self, pick):
        if self.standing:
            ids = self.standing.pop(pick % len(self.standing))
            for store, import_id in zip(self.stores, ids, strict=True):
                undo(store, import_id)

    @rule(seed=SEEDS)
    def thin_samples(self, seed):
        span, kept = some_span(rng := np.random.default_rng(seed)), some_times(rng)
        self.both(lambda connection, asset: expiry.thin_samples(connection, asset, span, kept))

    @rule(seed=SEEDS)
    def drop_estimates_and_snapshots(self, seed):
        start, end = some_span(np.random.default_rng(seed))

        def drop(connection, asset):
            expiry.drop_snapshots(connection, asset, Span(start, end))
            resume = start
            while resume <= end:
                resume = expiry.drop_piece(connection, ESTIMATES, SENSOR, Span(resume, end))

        self.both(drop)

    @invariant()
    def every_read_agrees_even_while_packing_goes_on(self):
        seed, moments = next(self.checks), np.random.default_rng(next(self.clock))

        def read(store):
            with store.read() as connection:
                found = reads(connection, state(store), np.random.default_rng(seed))
                return [(name, exact(one)) for name, one in found]

        expected = read(self.plain)
        with before_each_statement(
            lambda: moments.random() < 0.1 * (seed % 2) and self.pack_a_piece()
        ):
            for found, wanted in zip(read(self.packing), expected, strict=True):
                assert found == wanted

    @invariant()
    def every_column_and_counter_agrees(self):
        def stored(store):
            with store.read() as connection:
                every = EstimateReader(connection, SENSOR).take(EARLIEST, LATEST, LATEST)
                rows = ESTIMATES.listed(every, tables.estimates.c.keys()[1:])
                return exact(rows), state(store)[1:]

        assert stored(self.packing) == stored(self.plain)

    @invariant()
    def no_blocks_overlap(self):
        with self.packing.read() as connection:
            for table in BLOCKS:
                spans = sorted(connection.execute(select(*table.c["first_time", "last_time"])))
                assert all(one[1] < other[0] for one, other in itertools.pairwise(spans))


@pytest.mark.slow
def test_packing_changes_no_read(database_url, request, tmp_path):
    """For a longer search, set NOWLAB_PACKING_EXAMPLES."""
    other = sqlite_url(tmp_path / "plain.db")
    if not database_url.startswith("sqlite"):
        other = request.getfixturevalue("postgres").new_database()
    with ExitStack() as stack:
        stores = [
            stack.enter_context(closing(Database(url, durable=False)))
            for url in (database_url, other)
        ]
        for store in stores:
            store.migrate()
        stack.enter_context(small_blocks(kept=1, rows=8))
        stack.enter_context(patch.object(packed_reader, "LARGEST_PAGE", 16))
        stack.enter_context(patch.multiple(buckets, MAX_ROWS=60, MAX_BUCKETS=30))
        examples = int(os.environ.get("NOWLAB_PACKING_EXAMPLES", 2))
        sizes = settings(phases=[Phase.generate], max_examples=examples, stateful_step_count=25)
        run_state_machine_as_test(lambda: Twins(stores), settings=sizes)
