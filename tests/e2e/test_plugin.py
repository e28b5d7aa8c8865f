"""A method from another package, installed through the entry-point group `nowlab.methods`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from nowlab.client import ServiceError
from tests.console.browsing import Tab, chromium
from tests.support.process import SETTINGS, Process
from tests.support.server import Server, clean_environment

ROOT = Path(__file__).parents[2]
PROCESS = Process()
TOY = SETTINGS | {"method": "toy", "params": {"ridge": 0.05}}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment variables of a Python that has the files which pip would have put down."""
    folder = tmp_path_factory.mktemp("site-packages")
    shutil.copy(ROOT / "tests/plugins/toy_method.py", folder)
    info = folder / "toy_method-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-method\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[nowlab.methods]\ntoy = toy_method\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def server(installed, tmp_path_factory):
    """Its worker has trained the sensor `s`, whose own method is the toy."""
    with Server(tmp_path_factory.mktemp("plugin"), env=installed) as started:
        started.client.put_sensor("s", TOY)
        started.client.import_file("s", PROCESS.csv(300).encode())
        started.client.wait_for_jobs("s")
        yield started


def test_it_is_listed_with_its_params(server):
    [toy] = [one for one in server.client.methods() if one.name == "toy"]
    assert (toy.title, toy.task, toy.needs_source) == ("ridge regression", "regression", False)
    assert toy.params["properties"]["ridge"]["exclusiveMinimum"] == 0


@pytest.mark.parametrize("params", [{"ridge": -1}, {"rigde": 1}])
def test_bad_params_are_refused(server, params):
    with pytest.raises(ServiceError, match=next(iter(params))) as refusal:
        server.client.put_sensor("refused", TOY | {"params": params})
    assert refusal.value.problem.status == 422


@pytest.mark.slow
def test_it_trains_serves_and_outlives_a_restart(server):
    client = server.client
    model = client.models("s")[0]
    assert (model.method, model.state, model.params["ridge"]) == ("toy", "serving", 0.05)
    answer = client.predict("s", **PROCESS.sample(300))
    assert (answer.model.method, answer.model.version, answer.status) == ("toy", 1, "good")
    assert answer.value == pytest.approx(PROCESS.truth[300], abs=0.5)
    assert answer.value != client.predict("s", **PROCESS.sample(300), method="lwpls").value

    server.stop()
    server.start()
    assert client.predict("s", **PROCESS.sample(300)) == answer
    client.label("s", **PROCESS.label(300))
    client.wait_for_jobs("s")
    assert client.predict("s", **PROCESS.sample(301)).model.version == 2


def test_the_console_shows_and_offers_it(server, tmp_path):
    (tmp_path / "history.csv").write_text(PROCESS.csv(120))
    with chromium() as browser:
        tab = Tab(browser.new_page(), server.url)
        method = tab.page.get_by_label("Method")
        tab.open("s", "models")
        expect(tab.row("Serving", "toy").first).to_contain_text("Serving")
        tab.press("Train…")
        expect(method).to_have_value("toy")
        tab.confirm("Cancel")
        tab.page.get_by_role("link", name="New sensor").click()
        tab.page.locator("[name=history]").set_input_files(tmp_path / "history.csv")
        expect(method.locator("[value=toy]")).to_have_text("toy: ridge regression")
        tab.assert_clean()


@pytest.mark.slow
def test_it_passes_the_contract_tests(installed, tmp_path):
    report = tmp_path / "report.xml"
    arguments = ["tests/models/test_contract.py", "-k", "toy", f"--junitxml={report}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments],
        cwd=ROOT,
        env=clean_environment(**installed),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    cases = list(ElementTree.parse(report).iter("testcase"))
    assert {"toy]", "toy-batch]"} <= {case.get("name").partition("[")[2] for case in cases}
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == []
