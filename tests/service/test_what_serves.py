"""The short list of models, and what it says of help-training."""

import json
import re

import httpx
import pytest
from typer.testing import CliRunner

from nowlab.cli import app
from nowlab.client import Client
from nowlab.services.training.catalog import _help_training_view
from nowlab_storage.db.database import sqlite_url
from nowlab_storage.registry import versions
from tests.support.server import ADMIN_KEY
from tests.support.site import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`s` has three versions of `auto`, and `new` has none."""
    with Site(sqlite_url(tmp_path_factory.mktemp("serving") / "nowlab.db")) as opened:
        opened.trained(rows=160, method="auto")
        for row in (169, 179):
            for method in ("auto", "linear"):
                opened.post(
                    "/predict", samples=opened.process.samples(row - 9, row + 1), method=method
                )
            opened.post("/labels", **opened.process.label(row))
            opened.finish_jobs()
        opened.put("new")
        opened.finish_jobs("new")
        yield opened


@pytest.fixture
def run(site, monkeypatch):
    """Runs `nowlab models`. Any client now reaches the API in this process."""
    monkeypatch.setattr(httpx, "Client", site.connect)
    runner = CliRunner(env={"NOWLAB_KEY": ADMIN_KEY})
    return lambda *arguments: runner.invoke(app, ["models", *arguments], catch_exceptions=False)


def serving(site):
    return {one["method"]: one for one in site.get("/models/serving", sensor="s")["models"]}


def test_the_short_form_has_each_method_that_answers_and_no_other_version(site):
    short, full = serving(site), site.models(state="serving")
    assert list(short) == [one["method"] for one in full]
    assert short.keys() >= {"auto", "ssejitgpr", "lwpls", "htsvr", "linear"}
    assert len(json.dumps(short)) < len(json.dumps(site.models())) / 2
    for one in full:
        brief = short[one["method"]]
        assert (brief["version"], brief["primary"]) == (3, one["method"] == "auto")
        assert (brief["test_rmse"], brief["rows"]) == (one["metrics"]["rmse"], one["rows"])
        assert brief["live_rmse"] == one["metrics"]["live"]["rmse"]
        assert 0 < brief["rows"] <= one["labels"] == 18
    assert short["auto"]["scored"] == short["linear"]["compared"]["results"] == 2
    assert short["auto"]["live_rmse"] > 0
    [new] = site.get("/models/serving", sensor="new")["models"]
    assert (new["state"], new["version"], new["rows"]) == ("warming_up", None, None)


def test_the_weights_are_those_that_an_estimate_has(site):
    short = serving(site)
    members = short.pop("auto")["members"]
    assert members == pytest.approx(site.get("/sensors/s")["learned"]["insights"]["members"])
    assert sum(members.values()) == pytest.approx(1)
    assert short["linear"]["weight"] is not None
    members["htsvr"] = members.get("htsvr", 0) + members.get("tsvr", 0)  # without pseudo-labels
    assert all((one["weight"] or 0) == members.get(name, 0) for name, one in short.items())


def test_the_command_and_the_client_give_the_short_form_unless_asked_for_all(site, run):
    short, auto = run("list").stdout, serving(site)["auto"]
    assert run().stdout == short
    assert re.search(
        f"auto +3 +serving +- +18 +{auto['test_rmse']:.4g} +{auto['live_rmse']:.4g}", short
    )
    assert re.search(r"linear +3 +in auto +\d+% +18", short)
    assert re.search(r"s: the estimate is made of \w+ \d+%, ", short)
    assert re.search("new: lwpls: .*10", short)
    assert "retired" not in short
    assert run("list", "s", "--all").stdout.count("retired") == 2
    assert json.loads(run("--json").stdout) == site.get("/models/serving")["models"]
    assert json.loads(run("list", "--all", "--json").stdout) == site.get("/models")["models"]
    assert "Put options after list" in run("--url", "http://127.0.0.1", "list").output
    frame = Client(key=ADMIN_KEY).serving("s").to_polars()
    assert frame["weight"].to_list() == [one["weight"] for one in serving(site).values()]


def test_each_lab_result_shows_as_a_run_of_help_training(site, run):
    site.trained("helped", rows=160, method="htsvr")
    runs = []
    for label in ({}, site.process.label(155), site.process.label(157) | {"value": 9999}):
        if label:
            site.post("/labels", "helped", **label)
            site.finish_jobs("helped")
        [model] = site.models("helped", primary=True)
        runs.append(helped := model["help_training"])
        assert model["pseudo_labels"] == helped["made"] >= helped["kept"]
        assert model["pseudo_labels_kept"] == helped["kept"]
    tuned, updated, after_a_typo = runs
    assert (tuned["updates"], updated["updates"]) == (1, 2)
    assert updated["made"] > tuned["made"] > 0
    assert updated["last_run"] > tuned["last_run"]
    assert (after_a_typo["updates"] == 2) == (after_a_typo["last_run"] == updated["last_run"])
    said = f"help-training of htsvr last ran at {helped['last_run'][:19]}Z. {helped['message']}"
    assert said in run("list", "helped").stdout
    assert serving(site)["htsvr"]["help_training"]["updates"] == 3  # within `auto`


def test_a_version_of_an_earlier_release_claims_no_rows(site):
    with site.database.write() as connection:
        oldest = versions.find(connection, site.service.context.sensor(connection, "s").id, 1)
        for method in oldest.summary["methods"].values():
            del method["rows"]
            method.pop("help_training", None)
        versions.change(connection, oldest, summary=oldest.summary)
    [shown] = site.models(version=1)
    assert (shown["rows"], shown["help_training"], shown["labels"]) == (None, None, 16)


@pytest.mark.parametrize(
    ("kept", "gain", "effect"),
    [
        (80, 0.062, "80. They lower this method's error on recent lab results by 6.2%"),
        (80, -0.01, "80. They raise this method's error on recent lab results by 1.0%"),
        (0, -0.01, "none. They would raise this method's error on recent lab results by 1.0%"),
        (80, 0.0001, "80. They make no difference to the error so far"),
        (80, None, "80. They make no difference to the error so far"),
    ],
)
def test_help_training_is_put_in_words(kept, gain, effect):
    stored = {
        "last_run": "2026-03-01T08:00Z",
        "updates": 1,
        "made": 1200,
        "kept": kept,
        "gain": gain,
    }
    assert _help_training_view(stored).message == (
        f"It has made 1,200 pseudo-labels in 1 update since the last tuning, and keeps {effect}."
    )
