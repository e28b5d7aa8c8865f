import gzip
import json
import stat
import tracemalloc

import pytest
from sqlalchemy import Column, Integer, LargeBinary, Table, insert, inspect, select, text

from nowlab_storage.admin import backup
from nowlab_storage.admin.backup import BackupError, back_up
from nowlab_storage.admin.restore import restore_into
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.registry import artefacts
from tests.operations.history import contents, fill
from tests.support.history_files import history_file
from tests.support.server import run_command
from tests.support.site import Site, codes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A site on SQLite, and its backup."""
    folder = tmp_path_factory.mktemp("saved")
    with Site(sqlite_url(folder / "nowlab.db")) as site:
        fill(site)
        site.file, site.folder = folder / "site.backup", folder
        back_up(site.database, site.file)
        yield site


@pytest.fixture
def empty(database_url):
    database = Database(database_url, durable=False)
    yield database
    database.close()


def rewritten(source, target, change):
    lines = [json.loads(line) for line in gzip.decompress(source.read_bytes()).splitlines()]
    target.write_bytes(gzip.compress("\n".join(map(json.dumps, change(lines))).encode()))
    return target


def test_a_site_moves_to_either_database_and_back_unchanged(saved, empty, tmp_path):
    restore_into(empty, saved.file, trust_models=True)
    assert contents(empty) == contents(saved.database)

    back_up(empty, tmp_path / "again")
    back = Database(sqlite_url(tmp_path / "back.db"))
    restore_into(back, tmp_path / "again", trust_models=True)
    assert contents(back) == contents(saved.database)
    back.close()


def test_a_moved_site_gives_the_same_estimate_and_numbers_its_new_rows(saved, empty):
    restore_into(empty, saved.file, trust_models=True)
    with Site(empty.url) as moved:
        expected = saved.predict(330, store=False)["value"]
        assert moved.predict(330, store=False)["value"] == pytest.approx(expected)
        moved.trained("new")  # takes the next sensor, result, version and audit id
        moved.http.post("/sensors/new/import", content=moved.process.csv(400)).raise_for_status()
        assert moved.counts("new")["samples"] == 400


def test_after_a_restore_an_undo_takes_no_results_of_a_later_sensor(empty, tmp_path):
    with Site(sqlite_url(tmp_path / "first.db")) as first:
        first.put(asset="column")
        file = history_file(first.process, range(20))
        old = first.http.post("/sensors/s/import", content=file).json()["import_id"]
        first.http.delete("/sensors/s").raise_for_status()
        back_up(first.database, tmp_path / "first")
    restore_into(empty, tmp_path / "first")
    back_up(empty, tmp_path / "second")
    back = Database(sqlite_url(tmp_path / "back.db"))
    restore_into(back, tmp_path / "second")
    back.close()
    for url in (empty.url, back.url):
        with Site(url) as moved:
            moved.put(asset="column")
            moved.post("/labels", **moved.process.label(30))
            moved.call("DELETE", f"/imports/{old}")
            assert (moved.counts()["samples"], moved.counts()["labels"]) == (0, 1)


def test_models_in_a_backup_are_rebuilt_and_never_opened(saved, empty, monkeypatch):
    expected = saved.predict(330, store=False)["value"]
    restore_into(empty, saved.file)
    opened = []
    with Site(empty.url) as moved:
        with monkeypatch.context() as patch:
            patch.setattr(artefacts.joblib, "load", opened.append)
            assert "rebuilding" in codes(moved.predict(330, store=False))
            assert moved.get("/sensors/s")["pending_jobs"] == 1
        assert not opened
        moved.finish_jobs()
        assert moved.predict(330, store=False)["value"] == pytest.approx(expected)


def test_a_backup_is_one_moment_although_writers_go_on(site, tmp_path, monkeypatch):
    site.put()
    site.post("/samples", samples=site.process.samples(0, 10))
    before, rows, pages = contents(site.database), iter(range(10, 100)), backup._pages

    def write_then_read(connection, table):
        site.predict(next(rows))
        return pages(connection, table)

    monkeypatch.setattr(backup, "_pages", write_then_read)
    back_up(site.database, tmp_path / "file")
    copy = Database(sqlite_url(tmp_path / "copy.db"))
    restore_into(copy, tmp_path / "file", trust_models=True)
    assert contents(copy) == before != contents(site.database)
    copy.close()


def test_restore_takes_an_empty_database_only(saved, empty):
    empty.migrate()  # as a worker that started early leaves it
    restore_into(empty, saved.file)
    before = contents(empty)
    with pytest.raises(BackupError, match="not empty"):
        restore_into(empty, saved.file)
    assert contents(empty) == before


def test_a_damaged_backup_leaves_nothing_behind(saved, empty, tmp_path):
    whole = saved.file.read_bytes()
    for name, content in {
        "cut": whole[: len(whole) * 3 // 4],
        "checksum": whole[:-8] + bytes(4) + whole[-4:],
        "other": b"time,TI101\n",
        "blank": b"",
    }.items():
        (tmp_path / name).write_bytes(content)
    rewritten(saved.file, tmp_path / "short", lambda lines: lines[:-2] + lines[-1:])
    rewritten(saved.file, tmp_path / "doubled", lambda lines: lines[:-1] + lines[1:])
    for name in ("cut", "checksum", "other", "blank", "short", "doubled"):
        with pytest.raises(BackupError, match="damaged"):
            restore_into(empty, tmp_path / name)
        assert inspect(empty.engine).get_table_names() == []


def test_a_backup_from_a_newer_nowlab_is_refused(saved, empty, tmp_path):
    newer = rewritten(saved.file, tmp_path / "newer", lambda lines: [lines[0] | {"revision": "x"}])
    with pytest.raises(BackupError, match="Upgrade nowlab"):
        restore_into(empty, newer)


def test_a_database_of_another_format_is_neither_saved_nor_migrated(site, tmp_path):
    with site.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'other'"))
    with pytest.raises(BackupError, match="format other"):
        back_up(site.database, tmp_path / "file")
    assert not list(tmp_path.glob("file*"))


def test_a_table_that_is_added_later_is_saved_too(sqlite_site, tmp_path):
    added = Table("added", tables.metadata, Column("id", Integer), Column("raw", LargeBinary))
    try:
        with sqlite_site.database.write() as connection:
            added.create(connection)
            connection.execute(insert(added), [{"id": 1, "raw": b"\0"}, {"id": 2, "raw": None}])
        assert back_up(sqlite_site.database, tmp_path / "file")["added"] == 2
    finally:
        tables.metadata.remove(added)


def test_memory_does_not_grow_with_the_database(site, tmp_path):
    site.put()
    with site.database.write() as connection:
        sensor = connection.scalar(select(tables.assets.c.id))
        row = {"asset_id": sensor, "batch": "", "revision": 1, "readings": bytes(32_000)}
        connection.execute(insert(tables.samples), [row | {"time": time} for time in range(2500)])
    copy = Database(sqlite_url(tmp_path / "copy.db"), durable=False)
    tracemalloc.start()
    try:
        back_up(site.database, tmp_path / "file")
        assert restore_into(copy, tmp_path / "file")["samples"] == 2500
        assert tracemalloc.get_traced_memory()[1] < 2500 * 32_000 / 2
    finally:
        tracemalloc.stop()
        copy.close()


def test_the_commands_keep_the_file_private_and_never_overwrite_unasked(saved, tmp_path):
    file = tmp_path / "plant.backup"
    file.write_text("precious")
    refused = run_command("backup", file, "--data-dir", saved.folder)
    assert (refused.returncode, file.read_text()) == (1, "precious")
    assert "--force" in refused.stderr

    assert run_command("backup", file, "--data-dir", saved.folder, "--force").returncode == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [file]
    assert (
        "Restored 2 sensors" in run_command("restore", file, "--data-dir", tmp_path / "new").stdout
    )


def test_a_mistyped_folder_is_not_saved_as_an_empty_site(tmp_path):
    refused = run_command("backup", tmp_path / "file", "--data-dir", tmp_path / "typo")
    assert "holds no database" in refused.stderr
    assert not list(tmp_path.iterdir())
