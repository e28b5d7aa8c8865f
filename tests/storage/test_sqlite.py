"""SQLite's version, and checkpoints that no write overlaps."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event

from nowlab.server.worker import Worker
from nowlab_storage.db import sqlite
from nowlab_storage.db.database import Database, sqlite_url

ROW_BYTES = 2**18
ROWS_A_LOG = sqlite.LOG_BYTES // ROW_BYTES


@pytest.fixture
def file(tmp_path):
    return tmp_path / "nowlab.db"


@pytest.fixture
def database(file):
    with closing(Database(sqlite_url(file), durable=False)) as opened:
        with opened.write() as connection:
            connection.exec_driver_sql("CREATE TABLE filler (content BLOB)")
        yield opened


def add_rows(database, count):
    for _ in range(count):
        with database.write() as connection:
            connection.exec_driver_sql(f"INSERT INTO filler VALUES (zeroblob({ROW_BYTES}))")


def can_write(file):
    with closing(sqlite3.connect(file, timeout=0)) as other:
        try:
            other.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


def test_the_log_is_copied_only_while_nobody_can_write(database, file):
    copies = []  # before and after each checkpoint: the size of the file, and if one could write

    def note(_connection, _cursor, statement, *_):
        if "wal_checkpoint" in statement:
            copies.append((file.stat().st_size, can_write(file)))

    event.listen(database.engine, "before_cursor_execute", note)
    event.listen(database.engine, "after_cursor_execute", note)
    empty = file.stat().st_size
    add_rows(database, 3 * ROWS_A_LOG)
    sizes, writable = zip(*copies, strict=True)
    assert not any(writable)
    assert len(sizes) == 2 * 3
    assert (empty, *sizes[1::2]) == (*sizes[::2], file.stat().st_size)  # it never grew in between
    assert sizes[-1] > 3 * sqlite.LOG_BYTES
    assert can_write(file)


def test_a_log_that_a_reader_kept_long_shrinks_afterwards(database, file):
    log = sqlite.log_file(database.url)
    with closing(sqlite3.connect(file)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM filler").fetchall()
        add_rows(database, 2 * ROWS_A_LOG)
        assert log.stat().st_size > 2 * sqlite.LOG_BYTES
    add_rows(database, 2)
    assert log.stat().st_size == sqlite.LOG_BYTES


def test_a_commit_stands_if_another_writer_takes_the_lock_before_the_checkpoint(
    database, file, monkeypatch
):
    checkpoint = sqlite.checkpoint_if_due

    def overtaken(*arguments):
        with closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN IMMEDIATE")
            checkpoint(*arguments)

    monkeypatch.setattr(sqlite, "checkpoint_if_due", overtaken)
    empty = file.stat().st_size
    add_rows(database, ROWS_A_LOG + 1)
    assert file.stat().st_size == empty
    with database.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM filler").scalar() == ROWS_A_LOG + 1


def test_the_queue_has_no_log_even_if_its_file_had_one(database, file):
    with closing(sqlite3.connect(file.with_suffix(".jobs"))) as queue:
        queue.execute("PRAGMA journal_mode = WAL")
    Worker(database).queue.storage.close()
    with closing(sqlite3.connect(file.with_suffix(".jobs"))) as queue:
        assert queue.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_an_old_sqlite_is_refused_with_the_version_that_is_needed(file, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(sqlite.OldSqliteError, match=r"needs SQLite 3\.35 or later.* has 3\.34\.1"):
        Database(sqlite_url(file))
    assert not file.exists()
