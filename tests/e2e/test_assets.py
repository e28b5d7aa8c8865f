"""Assets from the Python client and from the terminal, against a real server."""

import json
import re
from datetime import timedelta

import pytest

from nowlab.client import ServiceError
from nowlab.errors import RefusalError
from nowlab_models.registry import METHODS
from tests.support.process import SETTINGS, START, TAGS, Process, at
from tests.support.server import Server

PROCESS = Process()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("assets")) as started:
        yield started


def local_file(folder, rows):
    """Its times carry no offset."""
    path = folder / f"{rows}.csv"
    path.write_text(PROCESS.csv(rows).replace("Z,", ","))
    return path


@pytest.mark.slow
def test_the_client_feeds_two_sensors_through_their_asset(server, tmp_path):
    client, name = server.client, "unit #3?"
    assert client.put_asset(name, {"tags": ["spare"]}).tags == ["spare"]
    for sensor in "ab":
        client.put_sensor(sensor, SETTINGS | {"asset": name})
    report = client.import_into_asset(name, local_file(tmp_path, 200))
    assert (report.samples, report.labels_by_sensor) == (200, {"a": 20, "b": 20})
    assert client.store_asset_samples(name, PROCESS.samples(200, 210)).stored == 10
    for sensor in "ab":
        client.wait_for_jobs(sensor)

    one = client.predict_asset(name, **PROCESS.sample(210)).predictions
    batch = client.predict_asset(name, samples=PROCESS.samples(211, 213), store=False).predictions
    assert [answer.sensor for answer in one + batch] == ["a", "b"] * 3
    truth = PROCESS.truth[210:213].repeat(2)
    assert [answer.value for answer in one + batch] == pytest.approx(truth, abs=1)
    [last] = client.asset_samples(name, start=at(210)).samples
    assert last.values == PROCESS.sample(210)["values"] | {"spare": None}
    assert client.asset(name) in client.assets()

    for sensor in "ab":
        client.delete_sensor(sensor)
    client.delete_asset(name)
    assert client.find_asset(name) is None


@pytest.mark.slow
def test_an_asset_is_made_changed_and_deleted_from_the_terminal(server, run, tmp_path):
    client, name = server.client, "[red]kiln"
    loading = ["assets", "import", name, local_file(tmp_path, 50), "--timezone", "Asia/Tokyo"]
    assert "Would store 50 new samples" in run(*loading, "--dry-run")
    assert client.find_asset(name) is None
    assert f"New tags: {', '.join(TAGS)}" in run(*loading)
    assert re.search(r"\[red\]kiln +- +4 +50 +2023-12-31T15:49:00Z", run("assets", "list"))

    run("assets", "set", name, '{"hold": "5min", "tags": [{"name": "dp", "address": "Ch.PD7"}]}')
    run("assets", "set", name, '{"scan": "2s", "tags": ["later"]}')
    shown = json.loads(run("assets", "show", name))
    assert (shown["hold"], shown["scan"], shown["timezone"]) == ("5min", "2s", "Asia/Tokyo")
    assert (shown["tags"][-2]["address"], shown["tags"][-1]) == ("Ch.PD7", "later")

    assert "its 50 samples?" in run("assets", "delete", name, answer="n\n", status=1)
    assert client.find_asset(name) is not None
    run("assets", "delete", name, "--yes")
    assert client.find_asset(name) is None


@pytest.mark.slow
def test_an_import_is_refused_replaced_listed_and_undone_from_the_terminal(server, run, tmp_path):
    client, loading = server.client, ["assets", "import", "vat", local_file(tmp_path, 50)]
    run(*loading)
    before = client.asset_samples("vat").samples
    loading += ["--timezone", "Asia/Tokyo"]
    assert "shifted 9h earlier" in run(*loading, "--dry-run")
    with pytest.raises(ServiceError, match="shifted 9h earlier"):
        run(*loading)
    undoing = run(*loading, "--replace").split()[-3:]
    assert client.asset_samples("vat").samples[0].time == START - timedelta(hours=9)
    assert re.search(r"vat +import of 50.csv +50 samples, 155 replaced", run("imports", "list"))
    assert "Undo the import of 50.csv in vat" in run(*undoing, answer="n\n", status=1)
    assert "Undid" in run(*undoing, "--yes")
    assert client.asset_samples("vat").samples == before

    client.undo_import(client.remove_asset_samples("vat", at(0), at(9)).import_id)
    assert client.asset_samples("vat").samples == before
    assert [one.state for one in client.imports(asset="vat")] == ["undone", "undone", "done"]


@pytest.mark.slow
def test_a_new_sensor_joins_an_asset_and_reads_its_file_in_that_zone(server, run, tmp_path):
    def importing(sensor, rows, *more):
        options = ["--asset", "tower", "--target", "quality", "--method", "lwpls"]
        return run("import", local_file(tmp_path, rows), "--sensor", sensor, *options, *more)

    client = server.client
    assert "on the asset 'tower'" in importing("top", 50, "--dry-run")
    assert (client.find_asset("tower"), client.find_sensor("top")) == (None, None)
    importing("top", 50, "--timezone", "Asia/Tokyo", "--inputs", TAGS[0])

    before = client.asset("tower")
    trial = json.loads(importing("bottom", 80, "--json", "--dry-run"))
    assert (trial["samples"], trial["updated_samples"], trial["labels"]) == (30, 50, 8)
    with pytest.raises(RefusalError, match="has the timezone Asia/Tokyo"):
        importing("bottom", 80, "--timezone", "UTC", "--dry-run")
    with pytest.raises(ServiceError, match="has the timezone Asia/Tokyo"):
        importing("bottom", 80, "--timezone", "UTC")
    assert (client.asset("tower"), client.find_sensor("bottom")) == (before, None)
    stored = json.loads(importing("bottom", 80, "--json"))
    assert stored | {"import_id": None} == trial | {"dry_run": False}
    assert client.labels("bottom").labels[0].time == START - timedelta(hours=9)
    assert re.search(r"bottom +tower +lwpls +3 +80 +8", run("sensors", "list"))

    assert "Stored 0 new samples" in importing("bottom", 80)
    with pytest.raises(RefusalError, match="exists with other settings"):
        importing("bottom", 80, "--asset", "another")


@pytest.mark.slow
def test_deleting_a_sensor_says_what_becomes_of_its_samples(server, run):
    for sensor, asset in (("shares", "drum"), ("alone", None)):
        server.client.put_sensor(sensor, SETTINGS | {"asset": asset})
        server.client.store_samples(sensor, PROCESS.samples(0, 5))
    assert "its 5 samples" in run("sensors", "delete", "alone", answer="y\n")
    question = run("sensors", "delete", "shares", answer="y\n")
    assert "'drum' keeps its samples. Delete 'shares' and its 0 lab results?" in question
    drum = server.client.asset("drum")
    assert (drum.sensors, drum.counts.samples) == ([], 5)


@pytest.mark.slow
def test_the_methods_are_listed(run):
    assert [one["name"] for one in json.loads(run("models", "methods", "--json"))] == list(METHODS)
    table = run("models", "methods")
    assert re.search(r"lwpls +locally weighted PLS +regression +just-in-time +\w", table)
