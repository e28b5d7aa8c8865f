"""Group commit: small writes that wait at the same time share one transaction, and one fsync."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from nowlab_storage.db.database import OUTAGES, Database, StorageUnavailableError
from nowlab_storage.db.lock_waits import LockTimeoutError
from nowlab_storage.db.prepared import run_text

Result = TypeVar("Result")


@dataclass(eq=False)
class _Write(Generic[Result]):
    apply: Callable[[Connection], Result]
    on_commit: Callable[[Result], None]
    woken: threading.Event = field(default_factory=threading.Event)  # it is done, or it leads
    done: bool = False
    result: Result = field(init=False)
    error: BaseException | None = None


class GroupCommit:
    """Lets concurrent writes share one transaction.

    One thread, the leader, runs its own write, then the waiting writes of the followers, and
    commits for all. There is no timer and no extra thread, so a lone writer waits for nothing.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[Hashable, list[_Write[Any]]] = {}  # of each group that has a leader
        self._lock = threading.Lock()

    def write(
        self,
        locks: Hashable | None,
        apply: Callable[[Connection], Result],
        on_commit: Callable[[Result], None],
        bulk: bool = False,
    ) -> Result:
        """Runs `apply` in a transaction that other writes may share, and returns its result.

        The write is durable when this returns, and undone if `apply` raises.

        Both functions run at most once, perhaps in another thread. `on_commit` follows the commit,
        in the order of the writes.

        `locks` names the rows that `apply` locks, or is None if that is not known. On PostgreSQL
        only writes with the same locks share, so a group cannot deadlock where its writes alone
        would not, and a held lock stops no others. A `bulk` write never shares, since all the
        others would wait for it.
        """
        if bulk or (locks is None and not self._database.is_sqlite):
            with self._database.write() as connection:
                result = apply(connection)
            on_commit(result)
            return result
        group, own = None if self._database.is_sqlite else locks, _Write(apply, on_commit)
        with self._database.waits.allowance(patient=False) as seconds:
            deadline = time.monotonic() + seconds
            self._wait(group, own, seconds)
            if not own.done:
                self._lead(group, own, max(deadline - time.monotonic(), 0.0))
            if own.error is not None:
                raise own.error
        return own.result

    def _wait(self, group: Hashable, own: _Write[Any], seconds: float) -> None:
        """Queues the write `own`, and waits until a leader has run it or this thread must lead.

        If the group has no leader, this thread leads at once. Raises StorageUnavailableError if the
        write is still queued after `seconds`.
        """
        with self._lock:
            waiting = self._waiting.get(group)
            if waiting is None:
                self._waiting[group] = []
                return
            waiting.append(own)
        if not own.woken.wait(seconds):
            with self._lock:
                if own in waiting:
                    waiting.remove(own)
                    raise StorageUnavailableError("database is locked") from LockTimeoutError()
            own.woken.wait()  # a leader has taken it, so it may yet be committed

    def _lead(self, group: Hashable, own: _Write[Any], seconds: float) -> None:
        """Runs this thread's write and the group's queued writes, and commits them together.

        It then calls each write's `on_commit`, and wakes the followers and the next leader.
        """
        followers: list[_Write[Any]] = []
        try:
            with ExitStack() as running:
                running.enter_context(self._database.time_slice())
                with self._database.transaction(seconds) as connection:
                    own.result = own.apply(connection)
                    # Only now are the locks held. Until then, the others must be free to give up.
                    followers += self._take_waiting(group)
                    for follower in followers:
                        _apply_or_undo(connection, follower)
                    running.close()  # others compute during the fsync
        except BaseException as error:
            for follower in followers:
                follower.error = StorageUnavailableError(str(error))
            raise
        else:
            for write in (own, *followers):
                _confirm(write)
        finally:
            self._hand_over(group)
            for follower in followers:
                follower.done = True
                follower.woken.set()

    def _take_waiting(self, group: Hashable) -> list[_Write[Any]]:
        """Empties a group's queue, and returns the writes that were in it."""
        with self._lock:
            taken = self._waiting[group].copy()
            self._waiting[group].clear()
        return taken

    def _hand_over(self, group: Hashable) -> None:
        """Wakes the first waiting writer to lead the group, or ends the group if none waits."""
        with self._lock:
            if waiting := self._waiting[group]:
                waiting.pop(0).woken.set()
            else:
                del self._waiting[group]


def _apply_or_undo(connection: Connection, write: _Write[Any]) -> None:
    """Runs a follower's write in a savepoint, and keeps the result or the error on `write`.

    A failure rolls back this write alone. An outage of the database is raised.
    """
    run_text(connection, "SAVEPOINT follower")
    try:
        write.result = write.apply(connection)
    except OUTAGES:
        raise  # the whole transaction may be lost
    except Exception as error:
        write.error = error
        run_text(connection, "ROLLBACK TO follower")
    run_text(connection, "RELEASE follower")


def _confirm(write: _Write[Any]) -> None:
    """Calls a successful write's `on_commit`, and keeps any error for its thread to raise."""
    if write.error is None:
        try:
            write.on_commit(write.result)
        except Exception as error:
            write.error = error
