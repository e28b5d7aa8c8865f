"""A certificate that is refused is named with its cause and its remedy, on every way in."""

import ssl
import subprocess
import sys

import httpx
import pytest

from nowlab import cli
from nowlab.cli.connect import connect
from nowlab.client import Client
from nowlab.errors import InvalidError
from tests.connectors.mosquitto import PASSWORD, Mosquitto

RECIPE = """
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
$new -subj /CN=plant -keyout ca-key.pem -out ca.pem
$new -subj /CN=other -keyout other-key.pem -out other.pem
$new -subj /CN=server -keyout server-key.pem -out server.pem -CA ca.pem -CAkey ca-key.pem \\
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
openssl req -x509 -subj /CN=plant -key ca-key.pem -out mended.pem -addext keyUsage=keyCertSign
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("ca")
    subprocess.run(["sh", "-ec", RECIPE], cwd=made, check=True, capture_output=True)
    return made


@pytest.fixture(scope="module")
def port(folder):
    """The handshake fails before any protocol, so a broker stands for every kind of server."""
    with Mosquitto(folder, folder) as broker:
        yield broker.tls_port


@pytest.fixture(autouse=True)
def defaults_of_python_3_13(monkeypatch):
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def check(folder, table, trusted):
    login = f'username = "nowlab"\npassword = "{PASSWORD}"\nca_file = "{trusted}.pem"'
    (file := folder / "connectors.toml").write_text(f"{table}\n{login}")
    connect(file, check=True, data_dir=folder / "none")


@pytest.mark.parametrize(
    "table",
    [
        '[mqtt]\nhost = "127.0.0.1"\nport = {}',
        '[sparkplug]\nhost = "127.0.0.1"\nport = {}\nsources = ["a/b"]',
        '[pi]\nurl = "https://127.0.0.1:{}/piwebapi"',
    ],
    ids=["mqtt", "sparkplug", "pi"],
)
def test_a_connector_names_a_ca_without_key_usage(folder, port, capsys, table):
    with pytest.raises(InvalidError):
        check(folder, table.format(port), "ca")
    said = capsys.readouterr().out
    assert "does not include key usage" in said and "own certificate as ca_file" in said


@pytest.mark.parametrize("trusted", ["mended", "server"])
def test_either_remedy_works(folder, port, capsys, trusted):
    check(folder, f'[mqtt]\nhost = "127.0.0.1"\nport = {port}', trusted)
    assert "It would read" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("host", "trusted", "remedy"),
    [
        ("127.0.0.1", "ca", "keyUsage=keyCertSign"),
        ("127.0.0.1", "other", "the CA that issued it"),
        ("localhost", "mended", "a name that its certificate lists"),
    ],
)
def test_the_command_and_the_client_name_the_remedy(
    folder, port, capsys, monkeypatch, host, trusted, remedy
):
    url, file = f"https://{host}:{port}", folder / f"{trusted}.pem"
    with (
        Client(url, "key", ca_file=file) as client,
        pytest.raises(httpx.ConnectError, match=remedy),
    ):
        client.sensors()
    options = ["--url", url, "--key", "key", "--ca-file", str(file)]
    monkeypatch.setattr(sys, "argv", ["nowlab", "sensors", "list", *options])
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    with pytest.raises(SystemExit):
        cli.main()
    said = " ".join(capsys.readouterr().err.split())
    assert remedy in said and "nowlab serve" not in said
