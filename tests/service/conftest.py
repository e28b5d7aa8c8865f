import httpx
import pytest
from typer.testing import CliRunner

from nowlab.cli import app
from nowlab.client import Client
from tests.support.server import ADMIN_KEY


@pytest.fixture
def client(site, monkeypatch):
    """From here on, every client calls the site in this process."""
    monkeypatch.setattr(httpx, "Client", site.connect)
    return Client(key=ADMIN_KEY)


@pytest.fixture
def run(client):
    """Runs a command against the site, and gives its output."""
    runner = CliRunner(env={"NOWLAB_KEY": ADMIN_KEY})
    return lambda *arguments: runner.invoke(app, arguments, catch_exceptions=False).output
