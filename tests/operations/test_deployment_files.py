"""Holds the shipped deployment files to the service. `deploy/check` runs their own tools."""

import json
import re
from pathlib import Path

import pytest
import typer
import yaml

from nowlab import healthcheck
from nowlab.cli import app
from nowlab.settings import Settings
from nowlab_storage.admin import connector_states
from nowlab_storage.admin.connector_states import ConnectorState
from nowlab_storage.clock import now
from tests.operations.probes import scrape, total

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def test_rules_dashboard_and_manual_use_only_series_that_the_service_exports(sqlite_site):
    site = sqlite_site
    site.trained(rows=150, method="linear")
    site.post("/predict", samples=site.process.samples(150, 180))
    site.post("/labels", labels=site.process.labels(150, 180))
    site.finish_jobs()
    with site.database.write() as connection:
        for name, state in (("plc", "running"), ("lims", "failing")):
            news = ConnectorState(name, "opcua", "", "", state, now(), now(), None, None, {})
            connector_states.report(connection, news)
    exported = scrape(site.http)
    ups = [total(exported, "nowlab_connector_up", connector=name) for name in ("plc", "lims")]
    assert ups == [1, 0]

    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    dashboard = json.loads((DEPLOY / "grafana/nowlab.json").read_text())
    queries = [rule["expr"] for group in groups for rule in group["rules"]]
    queries += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [variable["query"] for variable in dashboard["templating"]["list"]]
    checked = 0
    for query in queries:
        grouping = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        labels = set()
        for name, matchers in re.findall(r"(nowlab_\w+)(?:\{(.*?)\})?", query):
            exact = dict(re.findall(r'(\w+)="(.*?)"', matchers))
            found = [s for s in exported if s.name == name and exact.items() <= s.labels.items()]
            assert found, query
            assert set(re.findall(r"(\w+)(?:=|!=|!~)", matchers)) <= found[0].labels.keys(), query
            labels |= found[0].labels.keys()
            checked += 1
        assert set(grouping) <= labels, query
    assert checked > 25
    in_manual = re.findall(r"`(nowlab_\w+)`", (ROOT / "docs/reference/operations.md").read_text())
    assert set(in_manual) <= {one.name.removesuffix("_sum") for one in exported}


def test_containers_run_real_commands_and_probe_real_routes(sqlite_site):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    commands = [one["command"] for one in services.values() if "command" in one]
    for file in (DEPLOY / "kubernetes").glob("*.yaml"):
        for found in yaml.safe_load_all(file.read_text()):
            if found["kind"] == "Deployment":
                [container] = found["spec"]["template"]["spec"]["containers"]
                commands.append(container["args"])
                for probe in (container[key] for key in container if key.endswith("Probe")):
                    assert sqlite_site.http.get(probe["httpGet"]["path"]).status_code in (200, 503)
    known = typer.main.get_command(app).commands
    assert {name for name, *_ in commands} == {"serve", "worker", "connect"}
    for name, *arguments in commands:
        options = {option for parameter in known[name].params for option in parameter.opts}
        assert {one for one in arguments if one.startswith("--")} <= options
    published = [services[name]["ports"][0].rsplit(":", 2)[1] for name in ("api", "api-2")]
    assert published == ["8000", "8001"] and "api-2" in services["api"]["depends_on"]


@pytest.mark.parametrize("link", ["tcp://127.0.0.9:80", "udp://[::1]:8000"])
def test_a_neighbour_called_nowlab_does_not_set_the_port(monkeypatch, link):
    monkeypatch.setenv("NOWLAB_PORT", link)
    monkeypatch.setenv("NOWLAB_SERVICE_HOST", "127.0.0.9")
    monkeypatch.setenv("NOWLAB_PORT_80_TCP", link)
    assert (Settings().host, Settings().port, Settings(port=9000).port) == ("127.0.0.1", 8000, 9000)

    def connect(host, port, _timeout):
        raise LookupError(host, port)

    monkeypatch.setenv("NOWLAB_HOST", "::")
    monkeypatch.setattr(healthcheck, "HTTPConnection", connect)
    with pytest.raises(LookupError, match=r"'::1', 8000"):
        healthcheck.is_ready()
    monkeypatch.setenv("NOWLAB_PORT", "eighty")
    with pytest.raises(ValueError, match="port"):
        Settings()
