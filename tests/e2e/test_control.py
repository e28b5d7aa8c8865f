"""A control engineer's commands, against the whole API."""

import json
import re
from types import SimpleNamespace

import httpx
import pytest

from nowlab.client import DEFAULT_URL, Client, ServiceError
from nowlab.errors import InvalidError
from nowlab_storage.db.database import sqlite_url
from tests.support.process import Process, at
from tests.support.server import ADMIN_KEY
from tests.support.site import Site
from tests.support.structured_text import FunctionBlock

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*'timeout' argument")]

PROCESS = Process()
DECLARED = {"unit": "K", "gain": [0.2, 2.0], "dead_time": "3min", "lag": "0s", "critical": True}
CONTROL = {"adapt": "bias", "bias": {"max_step": 0.5, "ramp": "2min"}}
SETTINGS = json.dumps({"inputs": {"ti101": DECLARED}} | CONTROL)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Clients reach it in this process, and to wait for jobs is to run them."""
    with Site(str(sqlite_url(tmp_path / "nowlab.db"))) as site:
        monkeypatch.setattr(httpx, "Client", site.connect)
        monkeypatch.setattr(Client, "wait_for_jobs", lambda _, name: site.finish_jobs(name))
        yield SimpleNamespace(url=DEFAULT_URL, client=Client(key=ADMIN_KEY))


@pytest.fixture
def history(tmp_path):
    """The arguments that make a sensor of a file."""
    path = tmp_path / "history.csv"
    path.write_text(PROCESS.csv(300))
    return path, "--target", "quality", "--method", "linear"


def test_from_a_file_to_an_approved_equation(server, run, history, tmp_path):
    client = server.client
    run("import", *history, "--sensor", "s", "--settings", SETTINGS)
    client.wait_for_jobs("s")
    held = client.gains("s")
    first = held.gains[0]
    row = f"TI101 +{first.gain:.4g} +{first.lower:.3g} to {first.upper:.3g} +yes +3 min +0 s"
    assert re.search(row, run("gains", "s"))
    assert json.loads(run("gains", "s", "--json")) == held.model_dump(mode="json")
    assert f"a change of {-2 * first.gain:+.4g}." in run("what-if", "s", "TI101=-2")
    assert f"settles at {client.what_if('s').heading:.6g}" in run("what-if", "s")

    for row in (300, 310):
        client.predict_batch("s", PROCESS.samples(row, row + 10))
        client.label("s", **PROCESS.label(row))
        client.wait_for_jobs("s")
    shadow = next(one for one in client.models("s") if one.shadow)
    listed = run("models", "list", "s")
    assert re.search(f"{shadow.version} +shadow .* {shadow.metrics['live']['rmse']:.4g}", listed)
    retrained = client.gains("s", shadow.version).gains[0]
    assert re.search(f"0.2 to 2 +{retrained.gain:.4g}", run("gains", "s"))
    change = f"0.2 to 2 +{retrained.gain - first.gain:.4g}"
    assert re.search(change, run("gains", "s", "--version", shadow.version))

    said = run("reset-bias", "s", "--bias", "-0.25", "--note", "TI101 recalibrated")
    assert said.startswith(f"The bias is -0.25 from {at(319)} on.")
    assert client.equation("s").bias == -0.25
    assert "serving, approved" in run("models", "approve", "s", shadow.version)
    assert client.gains("s").approved.version == shadow.version
    assert [one.version for one in client.approve("s", held.model.version) if one.approved] == [1]

    run("equation", "s", "--output", tmp_path / "s.st")
    block = FunctionBlock((tmp_path / "s.st").read_text())
    for values in PROCESS.values[:320].tolist():
        value = block(**dict(zip(block.inputs, values, strict=False)))["value"]
    assert value == pytest.approx(client.predict("s", **PROCESS.sample(319), store=False).value)
    assert run("equation", "s", "--format", "csv").startswith("row,name,unit,")


def test_a_method_is_trained_and_rolled_back(server, run, history):
    run("import", *history, "--sensor", "s")
    server.client.wait_for_jobs("s")
    assert "Version 2 serves" in run("models", "train", "s", "linear")
    assert re.search(r"linear +1 +pinned", run("models", "rollback", "s"))


def test_no_command_loses_what_was_declared(server, run, history):
    def kept(name="TI101", **more):
        found = (
            server.client.sensor("kept").settings().model_dump(mode="json", exclude_defaults=True)
        )
        return found["inputs"][0] == {"name": name} | DECLARED | more and all(
            found[key] == value for key, value in CONTROL.items()
        )

    run("import", *history, "--sensor", "kept", "--settings", SETTINGS)
    for command in (
        ("import", *history, "--sensor", "kept", "--settings", SETTINGS),
        ("replay", *history, "--sensor", "kept", "--start", at(289)),
        ("sensors", "set", "kept", '{"asset": "column", "bias": {"ramp": "2min"}}'),
        ("sensors", "set", "kept", '{"inputs": ["TI101", "FI102"]}'),
        ("assets", "set", "column", '{"timezone": "Europe/Rome", "tags": ["TI101"]}'),
        ("assets", "import", "column", history[0]),
    ):
        run(*command)
        assert kept(), command
    run("assets", "set", "column", "{}", "--rename-tag", "TI101:A")
    assert kept("A")
    run("sensors", "set", "kept", '{"inputs": ["B:1", "FI102"]}', "--rename-input", "A:B:1")
    assert kept("B:1")
    run("sensors", "set", "kept", '{"inputs": {"b:1": {"gain": [0, null]}}}')
    assert kept("B:1", gain=[0, None])
    run("sensors", "set", "kept", '{"inputs": {"B:1": {"critical": null}}}')
    said = run("sensors", "set", "kept", '{"inputs": [{"name": "B:1", "lag": 0}]}', warnings=True)
    assert "No longer declared for B:1: gain, dead_time." in said


def test_a_backtest_takes_declarations_and_shows_what_the_data_say(run, history):
    bound = '{"inputs": {"TI101": {"gain": [1, 2]}}}'
    command = "backtest", *history, "--start", at(285), "--settings", bound
    found = json.loads(run(*command, "--json"))
    assert found["verdict"].endswith("the gain of TI101 is outside the declared bounds.")
    tags = [one["tag"] for one in found["gains"]]
    assert tags[0] == "TI101" and sorted(tags) == sorted(found["inputs"])
    assert found["gains"][0]["advice"] in run(*command)


def test_mistakes_are_named(run):
    run("sensors", "set", "new", '{"inputs": ["A", "B"], "target": "y"}')
    for command, cause in (
        (("what-if", "new", "A"), "must be TAG=STEP"),
        (("what-if", "new", "A=nan"), "must be TAG=STEP"),
        (("what-if", "new", "A=1", "A=2"), "named twice"),
        (("equation", "new", "--format", "xml"), "format"),
        (("gains", "new"), "Warming up"),
        (("sensors", "set", "new", '{"inputs": {"C": {"lag": 1}}}'), "'C' is not among.*A, B"),
        (("sensors", "set", "new", '{"inputs": {"A": [0, 1]}}'), "an object of settings"),
    ):
        with pytest.raises((InvalidError, ServiceError), match=cause):
            run(*command)


def test_an_import_needs_no_target_and_its_inputs_may_all_be_calculated(server, run, history):
    lab = history[0].with_name("lab.csv")
    lab.write_text("time,rvp\n" + "".join(f"{at(n)},{PROCESS.lab[n]}\n" for n in range(0, 120, 10)))
    settings = '{"inputs": [{"name": "ratio", "formula": "TI101 / FI102"}], "method": "linear"}'
    run("import", history[0], "--labels", lab, "--sensor", "s", "--settings", settings)
    made = server.client.sensor("s")
    assert (made.target_key, made.counts.samples, made.counts.labels) == ("rvp", 300, 12)
