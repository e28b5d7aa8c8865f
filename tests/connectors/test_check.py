"""`nowlab connect --check` says what each connector would do, and does none of it."""

import time

import pytest

from nowlab.cli.connect import connect
from nowlab.errors import InvalidError
from tests.connectors.pi_server import PASSWORD, USER, PiServer
from tests.connectors.plc import Plc
from tests.connectors.polled import ONLY_READINGS, ONLY_RESULTS, minutes_ago
from tests.support.process import TAGS
from tests.support.server import free_port


@pytest.fixture
def check(tmp_path, capsys):
    """Returns what the command prints, and its complaint if it has one."""

    def run(settings, **where):
        (file := tmp_path / "connectors.toml").write_text(settings)
        try:
            connect(file, check=True, **where)
        except InvalidError as error:
            return capsys.readouterr().out, error.detail
        return capsys.readouterr().out, None

    return run


@pytest.mark.slow
def test_every_kind_of_connector_is_tried_and_nothing_is_changed(quick, plant, broker, check):
    plant.readings([minutes_ago(300)], TAGS[:2])
    plant.insert("history", [{"tag": "LI999", "time": minutes_ago(300), "value": 1}])
    plant.result("A", minutes_ago(60), "<0.5")
    plant.result("B", minutes_ago(50), "pending")
    before = quick.get("/sensors/s"), quick.get("/audit")
    with PiServer() as pi, Plc() as plc:
        plc.start({TAGS[0]: 150.5})
        pi.point(TAGS[2]).add(time.time() - 600, 5.25)
        estimate = pi.point("EST")
        said, complaint = check(
            f"""
            [sql]
            url = "{plant.url}"
            {ONLY_RESULTS}{ONLY_READINGS}
            [pi]
            url = "{pi.url}"
            username = "{USER}"
            password = "{PASSWORD}"
            outputs.s = {{value = "EST", status = "EST.ST"}}
            [opcua]
            url = "{plc.url}"
            sensors.s.nodes = {{TI101 = "ns=2;s=TI101", typo = "i=1"}}
            sensors.s.status = "ns=2;s=status"
            [mqtt]
            host = "127.0.0.1"
            port = {broker.port}
            [sparkplug]
            host = "127.0.0.1"
            port = {broker.port}
            sources = ["Plant/Edge"]
            publish_as = "Plant/nowlab"
            [[notify]]
            url = "json://127.0.0.1:{free_port()}/hunter2"
            """,
            database_url=str(quick.database.url),
        )
        assert (plc.writes, estimate.values) == ([], [])
    expected = [
        "It would feed s from the first row on",
        "It has no reading of PI103",
        "No sensor reads LI999",
        "Results for s: 1, and 0 cancelled or blank. The last is A: <0.5",
        "Problem: Result 'B'",
        "PI103 is 5.25",
        "Problem: TI101 was not found",
        "It would write the value of s to EST.",
        "Problem: It would write the status of s to EST.ST, which was not found",
        "It would read TI101 of s from ns=2;s=TI101: it is 150.5",
        "It would write the status of s to ns=2;s=status.",
        "Problem: 'typo' is not a tag",
        "It would read nowlab/+/samples",
        "It would read spBv1.0/Plant/NDATA/Edge",
        "It would publish spBv1.0/Plant/DDATA/nowlab/s",
        "It would tell",
    ]
    assert [line for line in expected if line not in said] == [], said
    assert complaint == "The check found 5 problems."
    assert "hunter2" not in said
    assert (quick.get("/sensors/s"), quick.get("/audit")) == before


def test_it_needs_no_database_and_shows_no_secret(plant, check, tmp_path):
    plant.readings([minutes_ago(5)])
    said, complaint = check(
        f'[sql]\nurl = "{plant.url}"\n{ONLY_READINGS}', data_dir=tmp_path / "no"
    )
    assert ("No sensor reads FI102, PI103, TI101" in said, complaint) == (True, None)
    away = f"://reader:hunter2@127.0.0.1:{free_port()}/lab?password=hunter2"
    urls = f"postgresql{away}", f"mariadb{away}", "sqlite:///mistyped.db"
    tables = "".join(f'[[sql]]\nurl = "{url}"\n{ONLY_READINGS}' for url in urls)
    said, complaint = check(tables, data_dir=tmp_path / "no")
    assert (said.count("Connection refused"), complaint) == (2, "The check found 3 problems.")
    assert "hunter2" not in said
    assert not {"no", "mistyped.db"} & {path.name for path in tmp_path.iterdir()}
