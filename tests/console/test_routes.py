"""Who may call what, the static files, and trying a file."""

import json
import re

import pytest

from nowlab.console.pages import STATIC
from nowlab_models.registry import METHODS
from nowlab_storage.db.database import sqlite_url
from tests.support.process import Process
from tests.support.server import run_command

READS = [
    "/overview?sensor=s",
    *(f"/sensors/s/{x}" for x in ("trend", "comparisons", "explanation")),
]
UPLOADS = ["/files/outline", "/files/backtest?target=quality"]


@pytest.fixture
def database_url(tmp_path):
    """Nothing here depends on the kind of database."""
    return str(sqlite_url(tmp_path / "nowlab.db"))


def as_role(site, role, sensors=None):
    body = {"name": f"{role} of {sensors}", "role": role, "sensors": sensors}
    return {"Authorization": f"Bearer {site.call('POST', '/keys', body)['key']}"}


def test_roles_and_sensor_limits_hold(site):
    site.put()
    site.put("other")
    limited = as_role(site, "viewer", ["other"])
    for headers, read, upload in [
        ({"Authorization": ""}, 401, 401),
        (as_role(site, "gateway"), 403, 403),
        (as_role(site, "viewer"), 200, 403),
        (as_role(site, "lab"), 200, 403),
        (limited, 403, 403),
    ]:
        assert {site.http.get(path, headers=headers).status_code for path in READS} == {read}
        assert {site.http.post(path, headers=headers).status_code for path in UPLOADS} == {upload}
    shown = site.http.get("/overview", headers=limited).json()["sensors"]
    assert [one["name"] for one in shown] == ["other"]


def test_pages_need_no_key_and_allow_nothing_foreign(site):
    del site.http.headers["Authorization"]
    policy = site.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    script = site.http.get("/console/main.js")
    assert script.headers["content-type"].startswith("text/javascript")
    again = site.http.get("/console/main.js", headers={"If-None-Match": script.headers["etag"]})
    assert again.status_code == 304
    assert site.http.get("/console/%2e%2e/pages.py").status_code == 404


def test_no_script_turns_text_into_markup():
    scripts = list(STATIC.rglob("*.js"))
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(")
    assert scripts
    assert [path.name for path in scripts if sinks.search(path.read_text("utf-8"))] == []


def test_each_script_that_is_linted_has_its_types_checked():
    includes = json.loads((STATIC.parents[3] / "biome.json").read_text())["files"]["includes"]
    for path in set(STATIC.rglob("*.js")) - set(STATIC.glob("vendor/*")):
        left_out = f"!**/static/{path.relative_to(STATIC).as_posix()}" in includes
        assert left_out != path.read_text().startswith("// @ts-check\n"), path


def test_no_script_names_a_method():
    own = [path for path in STATIC.rglob("*.js") if "vendor" not in path.relative_to(STATIC).parts]
    # One name is also a plain word, which counts only as a string of its own.
    own_words = "|".join(re.escape(name) for name in METHODS if name != "linear")
    names = re.compile(rf"""\b({own_words})\b|["'`]linear["'`]""")
    assert own
    assert [path.name for path in own if names.search(path.read_text("utf-8"))] == []


def test_an_outline_names_a_column_that_repeats_the_lab(site):
    rows = [f"2024-01-01T00:{n:02}:00Z,{n % 7},{n * n},{'' if n % 5 else n * n}" for n in range(50)]
    content = "\n".join(["time,flow,analyser,lab", *rows])
    outline = site.http.post("/files/outline", content=content).json()
    columns = [(one["name"], one["count"], list(one["copies"])) for one in outline["columns"]]
    assert columns == [("flow", 50, []), ("analyser", 50, ["lab"]), ("lab", 10, [])]


def backtest_events(site, content, **query):
    answer = site.http.post("/files/backtest", params=query, content=content)
    return [json.loads(line) for line in answer.text.splitlines()]


@pytest.mark.slow
def test_the_pages_backtest_is_the_commands(site, tmp_path):
    file, report = tmp_path / "a<b>.csv", tmp_path / "report.html"
    file.write_text(Process().csv(200).replace("TI101", "<script>TI101"))
    options = ["--target", "quality", "--method", "lwpls", "--lab-delay", "5min"]
    command = run_command("backtest", file, *options, "--json", "--report", report)
    assert command.returncode == 0, command.stderr
    query = {"target": "quality", "method": "lwpls", "lab_delay": "5min", "file_name": file.name}
    events = backtest_events(site, file.read_bytes(), **query)
    progress = [event for event in events if event["event"] == "progress"]
    (done,) = [event for event in events if event["event"] == "done"]
    assert progress[-1]["done"] == progress[-1]["total"]
    assert done["findings"]["summary"].items() <= json.loads(command.stdout).items()
    assert done["report"] == report.read_text("utf-8")
    assert site.get("/sensors")["sensors"] == []


def test_a_backtest_that_cannot_run_says_why(site):
    events = backtest_events(site, Process().csv(50), target="quality")
    (problem,) = [event for event in events if event["event"] != "working"]
    assert (problem["event"], problem["field"]) == ("problem", "target")
    assert "5 lab results" in problem["detail"]
    refused = site.http.post("/files/backtest", params={"target": "y", "method": "magic"})
    assert (refused.status_code, refused.json()["field"]) == (422, "method")
