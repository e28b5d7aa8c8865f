import gzip
import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, inspect, select, text

from nowlab.services.training.rebuilding import rebuild_serving_versions
from nowlab_storage.admin import audit, keys, restore
from nowlab_storage.admin.restore import restore_into
from nowlab_storage.clock import now
from nowlab_storage.db.database import Database, present_format, sqlite_url
from nowlab_storage.db.tables import metadata
from tests.operations.history import next_estimates, public_view
from tests.operations.make_fixture import FORMATS
from tests.operations.processes import Replica, Worker
from tests.support.process import Process
from tests.support.server import free_port, run_command, wait_until
from tests.support.site import Site, codes

SITES = sorted(FORMATS.glob("*-site.backup"))
# What a rebuilt model may give otherwise.
REBUILT = {
    "etag",
    "checksum",
    "libraries",
    "metrics",
    "params",
    "learned",
    "weight",
    "members",
    "rows",
}
REBUILT |= {"help_training", "pseudo_labels", "pseudo_labels_kept"}


def test_the_present_format_has_a_fixture():
    assert FORMATS / f"{present_format()}-site.backup" in SITES


def assert_holds(now, then, where=""):
    """Later releases may add fields, but all that was shown is shown still."""
    if isinstance(then, dict):
        for key in then.keys() - REBUILT:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == then, where


@pytest.mark.parametrize("way", ["database", "backup"])
@pytest.mark.parametrize("fixture", SITES, ids=lambda path: path.stem)
def test_a_stored_site_opens_whole_and_is_ready_with_its_models(
    launcher, fixture, database_url, tmp_path, way
):
    held = json.loads(gzip.decompress(fixture.with_suffix(".json.gz").read_bytes()))
    database = Database(database_url)
    if way == "backup":
        restore_into(database, fixture)
    else:
        with database.restructuring() as connection:  # as its own release left it
            restore._load_tables(connection, restore._json_lines(fixture))
            if not fixture.name.startswith("0001"):  # the fixture holds no artefacts
                restore._delete_models(connection)
    database.close()

    with Replica(launcher, tmp_path, database_url=database_url) as replica:
        first, view = next_estimates(replica.http), public_view(replica.http)
    for name, before in held["next"].items():
        assert first[name]["status"] != "bad"
        assert first[name]["model"] == before["model"]
        # A rebuilt `auto` has today's members, and may differ by being nearer to the truth.
        low, high = sorted([before["value"], Process().truth[320]])
        if before["model"]["method"] == "lle-gfk":  # it has gained lags, so it is another model
            assert before["lower"] - 0.1 <= first[name]["lower"] < low < first[name]["upper"]
        else:
            assert low - 0.1 <= first[name]["value"] <= high + 0.1
        assert "results_changed" not in codes(first[name]) - codes(before)
    assert "pinned" in codes(first["pinned"])
    entries = view["/audit?limit=1000"]["entries"]
    entries[:] = [one for one in entries if one["action"] != "model.rebuilt"]
    models, shown = (
        view["/models"]["models"],
        {one["method"] for one in held["view"]["/models"]["models"]},
    )
    models[:] = [
        one for one in models if one["method"] in shown or not one["member_of"]
    ]  # new members
    assert_holds(view, held["view"])


def test_tags_that_now_have_one_key_stay_apart(database_url):
    database = Database(database_url)
    with database.restructuring() as connection:
        restore._load_tables(connection, restore._json_lines(FORMATS / "0001.backup"))
        names = ["a b", "a\u00a0b", "c"]
        settings = json.dumps({"inputs": names, "target": "quality"})
        renamed = text("UPDATE sensors SET settings = :settings, slots = :slots WHERE name = 's'")
        connection.execute(renamed, {"settings": settings, "slots": json.dumps(names)})
    database.close()
    with Site(database_url) as site:
        [sample] = site.get("/sensors/s/samples", limit=1)["samples"]
    assert sample["values"] == dict(
        zip(["a b", "a b (2)", "c"], site.process.values[0], strict=True)
    )


def test_an_upgrade_protects_old_corrections_chosen_versions_and_new_sensors(database_url):
    database = Database(database_url)
    with database.restructuring() as connection:
        restore._load_tables(connection, restore._json_lines(FORMATS / "0001-site.backup"))
        audit.record(connection, "admin", "result.restored", "s", id="S220")
        audit.record(connection, "admin", "model.promote", "s", version=1)
        audit.record(connection, "admin", "sensor.deleted", "old")
        for name, sensors in (("only", ["old"]), ("both", ["old", "s"]), ("newer", ["old"])):
            made = now() if name == "newer" else 1
            keys.add(connection, keys.StoredKey(name, "lab", sensors, made, None), name)
    database.close()
    with Site(database_url) as site:
        old = [*site.process.labels(210, 230), {"id": "S220", "action": "restore"}]
        receipts = site.post("/labels", labels=old)["labels"]
        assert [(one["outcome"], "detail" in one) for one in receipts] == [("unchanged", True)] * 3
        assert [one["version"] for one in site.models(method="lwpls", protected=True)] == [1]
        left = {
            one["name"]: (one["sensors"], bool(one["revoked_at"]))
            for one in site.get("/keys")["keys"]
        }
    assert [left[name] for name in ("only", "both", "newer")] == [
        ([], True),
        (["s"], False),
        (["old"], False),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "nowlab"),
        ("UPDATE versions SET format = 9999", "models of format 9999"),
        ("UPDATE deployments SET method = 'gone'", "'gone', which is not installed"),
    ],
)
def test_a_process_that_cannot_read_the_store_says_so_and_stops(
    launcher, tmp_path, change, message
):
    url = str(sqlite_url(tmp_path / "nowlab.db"))
    with Site(url) as site:
        site.trained()
        worker = Worker(launcher, tmp_path / "worker.log", url)
        with worker, Replica(launcher, tmp_path, database_url=url) as replica:
            with site.database.write() as connection:
                connection.execute(text(change))
            wait_until(lambda: None not in (worker.process.poll(), replica.process.poll()))
        assert message in replica.log
        assert message in worker.log_file.read_text()
    refused = run_command("serve", "--port", free_port(), NOWLAB_DATABASE_URL=url)
    assert (refused.returncode, message in " ".join(refused.stderr.split())) == (1, True)


def test_the_first_format_opens_whole_and_serves(database_url):
    fixture = FORMATS / "0001.backup"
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

        rebuild_serving_versions(site.database)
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
