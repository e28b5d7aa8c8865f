import re
import sys
from pathlib import Path

import pytest

from nowlab.cli.serve import serve
from nowlab.connectors.runner import prepare
from nowlab.connectors.settings import read_settings
from nowlab.errors import InvalidError
from tests.support.server import free_port

OPCUA = '[opcua]\nurl = "opc.tcp://127.0.0.1:4840"\n'
SENSOR = "\n[opcua.sensors.s]\n"
MQTT = '[mqtt]\nhost = "127.0.0.1"\n'
SPARKPLUG = '[[sparkplug]]\nhost = "127.0.0.1"\n'
NOTIFY = '[[notify]]\nurl = "json://u:hunter2@127.0.0.1/hook"\n'
LOGIN = 'username = "u"\npassword = "hunter2"\n'
PI = '[pi]\nurl = "https://127.0.0.1/piwebapi"\n'
SQL = '[sql]\nurl = "postgresql://u:hunter2@127.0.0.1/lab"\n'
QUERY = '[[sql.readings]]\nquery = "select * from h where time >= :since"\n'
KEYS = "certificate = 'CERTS/client.pem'\nprivate_key = 'CERTS/stranger-key.pem'\n"

MISTAKES = [
    ("", "[opcua] or [mqtt]"),
    (MQTT + "password = hunter2", "not TOML"),
    (MQTT + 'pasword = "hunter2"', "mqtt.0.pasword: unknown key"),
    (MQTT + 'password = "hunter2"', "password needs username"),
    (MQTT + 'username = "u"\npassword = {env = "NO_SUCH_SECRET"}', "NO_SUCH_SECRET"),
    (MQTT + 'username = "u"\npassword = {text = "hunter2"}', "write the secret as"),
    (MQTT + 'ca_file = "absent.pem"', "there is no file"),
    (MQTT + 'ca_file = "connectors.toml"', "holds no certificate"),
    (MQTT + KEYS, "not a certificate and its key"),
    (MQTT + 'kepware_topics = ["a/#/b"]', "# the last one"),
    (MQTT + 'max_age = "5s"', "longer than interval"),
    (2 * MQTT.replace("[mqtt]", "[[mqtt]]"), "give each a name"),
    (SPARKPLUG, "sources, publish_as or both"),
    (SPARKPLUG + 'sources = ["Plant/+"]', "GROUP/NODE"),
    (SPARKPLUG + 'sources = ["a/b"]\npublish_as = "a/b"', "not one of the sources"),
    ("".join(f'{SPARKPLUG}name = "{n}"\npublish_as = "a/b"\n' for n in "xy"), "publish as a/b"),
    (SPARKPLUG + 'sources = ["a/b"]\nhost_id = "a/b"', "cannot hold /"),
    (
        "".join(f'{SPARKPLUG}name = "{n}"\nsources = ["a/b"]\nhost_id = "h"\n' for n in "xy"),
        "host_id h",
    ),
    (OPCUA.replace("//", "//u:hunter2@") + SENSOR, "keys of their own"),
    (OPCUA + LOGIN + SENSOR, "server_certificate"),
    (OPCUA + KEYS + SENSOR, "server_certificate"),
    (OPCUA + KEYS + "server_certificate = 'CERTS/server.pem'" + SENSOR, "is not the key of"),
    (OPCUA + 'node = "ns=2;s=Plant"' + SENSOR, "{tag}"),
    (OPCUA + SENSOR + 'status = "Plant.Status"', "write a node id"),
    (OPCUA + SENSOR + 'value = "i=1"', "name a status node"),
    (OPCUA + SENSOR + 'value = "i=1"\nstatus = "i=1"', "two outputs"),
    (NOTIFY.replace("json:", "nothing:"), "not one that Apprise can use"),
    ('[[notify]]\nurl = "hunter2"', "not one that Apprise can use"),
    (2 * NOTIFY, "two connectors are called json-"),
    (NOTIFY + LOGIN, "its url holds all"),
    (NOTIFY + 'kinds = ["stale"]', "notify.0.kinds.0"),
    (NOTIFY + 'link = "plant.example"', "the console's address"),
    (SQL, "[[sql.results]] or [[sql.readings]]"),
    (SQL.replace("://", " ") + QUERY, "write its url as"),
    (SQL.replace("hunter2", "x@hunter2") + QUERY, "%40"),
    (SQL.replace("postgresql", "nosql") + QUERY, "knows no nosql"),
    (SQL.replace("postgresql", "mssql") + QUERY, "Install a driver for mssql"),
    (SQL + QUERY.replace(":since", "now()"), "time >= :since"),
    (SQL + QUERY.replace(":since", ":since and unit = :unit"), ":unit, which is not in params"),
    (PI.replace("//", "//u:hunter2@"), "username and password as keys"),
    (PI + LOGIN + 'token = "hunter2"', "username or token"),
    (PI + 'outputs.s = {value = "A", lower = "a"}', "two outputs go to the point a"),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "connectors.toml"


@pytest.mark.parametrize(("text", "advice"), MISTAKES, ids=[advice for _, advice in MISTAKES])
def test_a_mistake_is_named_without_any_secret(file, certificates, text, advice):
    file.write_text(text.replace("CERTS", str(certificates)))
    with pytest.raises(InvalidError, match=re.escape(advice)) as refusal:
        prepare(file)
    assert "hunter2" not in str(refusal.value)


def test_a_password_turns_tls_on_unless_it_is_declined(file):
    file.write_text(MQTT + LOGIN + OPCUA + LOGIN + 'security = "none"' + SENSOR)
    settings = read_settings(file)
    assert (settings.mqtt[0].uses_tls, settings.mqtt[0].broker_port) == (True, 8883)
    assert settings.opcua[0].mode == "none"
    assert "hunter2" not in repr(settings)


def test_a_missing_extra_is_named(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiomqtt", None)
    monkeypatch.delitem(sys.modules, "nowlab.connectors.mqtt", raising=False)
    file.write_text(MQTT)
    with pytest.raises(InvalidError, match=r"extra \[mqtt\]"):
        prepare(file)


def test_serve_stops_at_once_on_a_bad_file(file, tmp_path):
    file.write_text(MQTT + "prot = 1883")
    with pytest.raises(InvalidError, match="prot: unknown key"):
        serve(data_dir=tmp_path / "data", port=free_port(), connectors=file)
    assert not (tmp_path / "data").exists()


def test_the_manuals_examples_are_valid(file, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/reference/connectors.md").read_text()
    examples = "\n".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL))
    for name in re.findall(r'"([\w-]+\.(?:pem|der|txt))"', examples):
        (tmp_path / name).write_text("content")
    monkeypatch.setenv("PLC_PASSWORD", "secret")
    file.write_text(examples)
    settings = read_settings(file)
    assert (settings.opcua[0].mode, settings.mqtt[0].uses_tls) == ("encrypt", True)
