"""Writers are lined up behind a leader that is held in its write, so the groups are known."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import event, exc

from nowlab_storage.db import lock_waits
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.db.group_commit import GroupCommit
from tests.support.queues import wait_for_followers


class Writers:
    def __init__(self, database, threads):
        self.database, self.threads = database, threads
        self.commits = GroupCommit(database)
        self.confirmed = []  # each number, with what others could read by then
        self.transactions = 0
        event.listen(database.engine, "commit", self._count)

    def _count(self, _connection):
        self.transactions += 1

    def stored(self):
        with self.database.read() as connection:
            return sorted(connection.exec_driver_sql("SELECT n FROM numbers").scalars())

    def start(self, number, then=lambda _: None, locks="a", hurried=False, **options):
        """The write stores a number, and returns how many it then sees."""

        def apply(connection):
            connection.exec_driver_sql(f"INSERT INTO numbers VALUES ({number})")
            then(connection)
            return connection.exec_driver_sql("SELECT count(*) FROM numbers").scalar()

        def confirm(_count):
            self.confirmed.append((number, self.stored()))

        def write():
            lock_waits.hurried.set(hurried)
            return self.commits.write(locks, apply, confirm, **options)

        return self.threads.submit(write)

    def follow(self, *writes):
        futures = []
        for number, *then in writes:
            futures.append(self.start(number, *then))
            wait_for_followers(self.commits, len(futures))
        return futures

    @contextmanager
    def leader(self, then=lambda _: None):
        """It stores 0, and goes on when the block ends."""
        inside, go_on = threading.Event(), threading.Event()
        future = self.start(0, lambda given: (inside.set(), go_on.wait(), then(given)))
        assert inside.wait(60)
        try:
            yield future
        finally:
            go_on.set()


@pytest.fixture
def writers(database_url):
    with closing(Database(database_url, durable=False)) as database:
        with database.write() as connection:
            connection.exec_driver_sql("CREATE TABLE numbers (n integer PRIMARY KEY)")
        with ThreadPoolExecutor(8) as threads:
            yield Writers(database, threads)


def refuse(_connection):
    raise ValueError("refused")


def repeat_a_key(connection):
    connection.exec_driver_sql("INSERT INTO numbers VALUES (0)")


def test_waiting_writes_run_in_order_and_are_confirmed_after_one_commit(writers):
    with writers.leader() as leader:
        followers = writers.follow([3], [1], [2])
    assert [one.result() for one in (leader, *followers)] == [1, 2, 3, 4]
    assert writers.transactions == 1
    assert writers.confirmed == [(number, [0, 1, 2, 3]) for number in (0, 3, 1, 2)]
    assert writers.start(4).result() == 5


def test_a_write_that_raises_is_undone_alone(writers):
    with writers.leader() as leader:
        first, refused, repeated, last = writers.follow([1], [2, refuse], [3, repeat_a_key], [4])
    assert [one.result() for one in (leader, first, last)] == [1, 2, 3]
    assert isinstance(refused.exception(), ValueError)
    assert isinstance(repeated.exception(), exc.IntegrityError)
    assert writers.confirmed == [(number, [0, 1, 4]) for number in (0, 1, 4)]
    assert writers.transactions == 1


def test_a_leader_that_raises_hands_over(writers):
    with writers.leader(refuse) as leader:
        followers = writers.follow([1], [2])
    assert [one.result() for one in followers] == [1, 2]
    assert isinstance(leader.exception(), ValueError)
    assert (writers.stored(), writers.transactions) == ([1, 2], 1)


@pytest.mark.parametrize("during", ["commit", "write"])
def test_an_outage_fails_the_whole_group_and_stores_nothing(writers, monkeypatch, during):
    def fail(_connection):
        raise exc.OperationalError(None, None, OSError("disk full"))

    with monkeypatch.context() as patch:
        if during == "commit":
            patch.setattr("sqlalchemy.Connection.commit", fail)
        with writers.leader() as leader:
            followers = writers.follow([1], [2, fail] if during == "write" else [2], [3])
        for one in (leader, *followers):
            assert isinstance(one.exception(), StorageUnavailableError)
    assert (writers.stored(), writers.confirmed) == ([], [])
    assert writers.start(5).result() == 1


def test_a_hurried_write_gives_up_waiting_and_never_runs(writers, monkeypatch):
    monkeypatch.setattr(lock_waits, "HURRIED_SECONDS", 0.01)
    with writers.leader():
        assert isinstance(writers.start(1, hurried=True).exception(), StorageUnavailableError)
        [patient] = writers.follow([2])
    assert patient.result() == 2
    assert writers.stored() == [0, 2]


def test_a_bulk_write_has_a_commit_of_its_own(writers):
    with writers.leader() as leader:
        bulk = writers.start(1, bulk=True)
        [live] = writers.follow([2])
    assert not any(one.exception() for one in (leader, bulk, live))
    assert (writers.stored(), writers.transactions) == ([0, 1, 2], 2)


@pytest.mark.parametrize("locks", ["b", None])
def test_writes_with_other_locks_share_on_sqlite_and_pass_on_postgres(writers, locks):
    is_sqlite = writers.database.is_sqlite
    with writers.leader() as leader:
        other = writers.start(1, locks=locks)
        if is_sqlite:
            wait_for_followers(writers.commits, 1)
        else:
            assert other.result(60) == 1
    assert not (leader.exception() or other.exception())
    assert (writers.stored(), writers.transactions) == ([0, 1], 1 if is_sqlite else 2)
