import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, inspect, select, text

from nowlab_storage.admin.restore import restore_into
from nowlab_storage.db.database import Database, sqlite_url
from nowlab_storage.db.tables import metadata
from tests.operations.make_fixture import FORMATS, present_format
from tests.support.site import Site


def test_the_present_format_has_a_fixture():
    assert (FORMATS / f"{present_format()}.backup").exists()


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("*.backup")), ids=lambda path: path.stem)
def test_every_stored_format_opens_whole_and_serves(fixture, database_url):
    held = json.loads(fixture.with_suffix(".json").read_text())
    database = Database(database_url)
    restore_into(database, fixture)
    with database.read() as connection:
        for name in held["rows"].keys() & metadata.tables.keys():
            count = select(func.count()).select_from(metadata.tables[name])
            assert connection.scalar(count) == held["rows"][name], name
    database.close()

    with Site(database_url) as site:
        samples = site.get("/sensors/s/samples")["samples"]
        assert len(samples) == site.counts()["samples"] == 321
        for row in (0, 199, 200, 319):  # imported and sent
            assert samples[row]["values"] == pytest.approx(site.process.sample(row)["values"])
        results = {one["id"]: one for one in site.get("/sensors/s/labels")["labels"]}
        assert (results["S210"]["note"], results["S220"]["state"]) == ("Nachprüfung", "retracted")
        served = site.get("/sensors/s/estimates")["estimates"]
        assert [one["value"] for one in served] == held["estimates"]
        [lot] = site.get("/sensors/lots/labels")["labels"]
        assert (lot["batch"], lot["qualifier"], lot["value"]) == ("L-1", "<", 0.5)
        assert site.get("/sensors/lots/faults")["faults"][0]["fault"] == "fouling"

        site.finish_jobs()
        answers = site.post("/predict", samples=site.process.samples(320, 360))["predictions"]
        errors = [one["value"] for one in answers] - site.process.truth[320:360]
        assert (errors**2).mean() ** 0.5 < site.process.truth.std() / 2


def layout(database):
    """Also what Alembic does not compare: primary keys, sequences and SQLite's table options."""
    with database.read() as connection:
        found = inspect(connection)
        described = {
            name: (
                [repr(sorted(column.items())) for column in found.get_columns(name)],
                found.get_pk_constraint(name)["constrained_columns"],
            )
            for name in metadata.tables
        }
        if database.is_sqlite:
            for name, sql in connection.execute(text("SELECT name, sql FROM sqlite_master")):
                if name in described:
                    described[name] += ("AUTOINCREMENT" in sql, "WITHOUT ROWID" in sql)
    return {name: (sorted(columns), *rest) for name, (columns, *rest) in described.items()}


def test_the_migrations_make_exactly_the_declared_tables(site, request, tmp_path):
    with site.database.read() as connection:
        options = {"compare_type": True, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []
    if site.database.is_sqlite:
        declared = Database(sqlite_url(tmp_path / "declared.db"))
    else:
        declared = Database(request.getfixturevalue("postgres").new_database())
    metadata.create_all(declared.engine)
    assert layout(site.database) == layout(declared)
    declared.close()
