"""Methods go by the papers' spellings on every way in, and each has a page."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nowlab import SoftSensor
from nowlab.cli import app
from nowlab.messages.previews import BacktestQuery
from nowlab_models.method_names import FOLDERS, canonical_name
from nowlab_models.registry import METHODS
from tests.support.process import SETTINGS, Process

BUILT_IN = [name for name in METHODS if name.replace("-", "_") in FOLDERS]


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("auto", ["Auto"]),
        ("lwpls", ["LW-PLS", "LWPLS", "lw_pls", "LW PLS"]),
        ("ssejitgpr", ["SSEJITGPR", "SSE-JIT-GPR"]),
        ("tsvr", ["TSVR"]),
        ("htsvr", ["HTSVR", "HT-SVR"]),
        ("lle-gfk", ["LLE-GFK", "lle_gfk", "LleGfk", "LLE\N{EN DASH}GFK"]),
        ("ddlp-sfda", ["DDLP-SFDA"]),
        ("My_Plugin", []),
    ],
)
def test_every_spelling_gives_one_name(name, spellings):
    assert set(map(canonical_name, [name, *spellings])) == {name}


def test_each_built_in_method_is_called_as_its_folder_and_has_a_page():
    assert len(BUILT_IN) == len(FOLDERS)
    docs = Path(__file__).parents[2] / "docs"
    for name in BUILT_IN:
        assert (docs / f"methods/{name}.md").is_file()
        assert f"(../methods/{name}.md)" in (docs / "reference/models.md").read_text()


def test_the_api_takes_any_spelling_and_answers_with_one(site):
    site.trained(rows=120, method="LW-PLS", params={"SSEJITGPR": {"neighbours": 8}})
    plain = {"method": "lwpls", "params": {"ssejitgpr": {"neighbours": 8}}}
    shown = site.get("/sensors/s")
    assert plain.items() <= shown.items()
    assert site.put(**plain)["digest"] == shown["digest"]
    assert site.predict(120, method="SSE-JIT-GPR")["model"]["method"] == "ssejitgpr"

    job = site.post("/models", method="Linear", params={"LW-PLS": {"components": 1}})
    site.finish_jobs()
    done = site.get(f"/sensors/s/models/LINEAR/jobs/{job['id']}")
    assert (job["method"], done["method"], done["state"]) == ("linear", "linear", "done")
    for found in (
        site.get("/sensors/s/gains", method="LINEAR"),
        site.get("/sensors/s/equation", method="LINEAR", format="json"),
        site.post("/what-if", method="LINEAR", changes={"TI101": 1}),
    ):
        assert found["model"]["method"] == "linear"
    site.post("/models/pin", method="LINEAR")
    assert site.models(method="linear", pinned=True)
    site.call("DELETE", "/sensors/s/models/Linear")
    assert not site.models(method="linear")

    site.call("PUT", "/site", {"sensors": {"other": SETTINGS | {"method": "HTSVR"}}})
    assert site.get("/sensors/other")["method"] == "htsvr"
    stored = json.dumps([site.get("/audit"), site.get("/site")])
    assert not [
        one for one in ("LW-PLS", "SSEJITGPR", "Linear", "LINEAR", "HTSVR") if one in stored
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "LW-PCR"}, "There is no method 'LW-PCR'. Use auto, "),
        ({"params": {"SSEJITGPR": {}, "ssejitgpr": {}}}, "params: ssejitgpr is named twice"),
    ],
)
def test_an_unknown_name_and_two_spellings_of_one_are_refused(site, given, message):
    refused = site.http.put("/sensors/s", json=SETTINGS | given)
    assert refused.status_code == 422
    assert message in refused.json()["detail"]


def test_backtests_and_notebooks_take_any_spelling(tmp_path):
    given = SoftSensor("quality", method="LW-PLS", params={"SSEJITGPR": {"neighbours": 8}}).settings
    assert (given["method"], list(given["params"])) == ("lwpls", ["ssejitgpr"])
    assert BacktestQuery(target="quality", method="LW-PLS").method == "lwpls"

    (history := tmp_path / "history.csv").write_text(Process().csv(150))
    command = ["backtest", str(history), "--target", "quality", "--method"]
    done = CliRunner().invoke(app, [*command, "LINEAR", "--json"], catch_exceptions=False)
    assert json.loads(done.stdout)["method"] == "linear"
    refused = CliRunner().invoke(app, [*command, "DDLP-SFDA", "--report", str(tmp_path / "r.html")])
    assert "ddlp-sfda makes none" in str(refused.exception)
