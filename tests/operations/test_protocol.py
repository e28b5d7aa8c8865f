"""Clients and hosts as they are found in plants."""

import json
import os
import re
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from nowlab_storage.db.database import sqlite_url
from tests.operations.processes import Replica, writes_refused
from tests.support.process import SETTINGS, TAGS, Process
from tests.support.server import clean_environment, run_command, wait_until
from tests.support.site import codes

THREAD_PROBE = """
import json, nowlab.cli, polars, scipy.linalg, threadpoolctl
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(json.dumps([pools, polars.thread_pool_size()]))
"""


def test_a_java_client_that_offers_h2c_keeps_its_body(replica):
    replica.client.put_sensor("s", SETTINGS)
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAEAAEAA",
    }
    for row in range(2):  # the connection stays usable
        body = {"sensor": "s", **Process().sample(row)}
        assert (
            replica.http.post("/predict", json=body, headers=offer).json()["time"] == body["time"]
        )
    assert "upgrade" not in replica.log.lower()


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", None])
def test_json_is_read_whatever_type_it_declares(sqlite_site, kind):
    sqlite_site.put()
    body = json.dumps({"sensor": "s", **sqlite_site.process.sample(0)})
    headers = {"Content-Type": kind} if kind else {}
    assert sqlite_site.http.post("/predict", content=body, headers=headers).status_code == 200
    assert sqlite_site.counts()["samples"] == 1


def test_nan_and_infinity_are_bad_readings_of_their_tag(site):
    site.trained()
    for row, word in enumerate(["NaN", "Infinity", "-Infinity", "1e999"], 300):
        sample = site.process.sample(row)
        sample["values"][TAGS[1]] = "?"
        body = json.dumps({"sensor": "s", **sample}).replace('"?"', word)
        answer = site.http.post("/predict", content=body).raise_for_status().json()
        assert answer["status"] != "good", codes(answer)
        assert TAGS[1] in {reason.get("tag") for reason in answer["reasons"]}
        [stored] = site.get("/sensors/s/samples", start=sample["time"])["samples"]
        assert stored["values"] == sample["values"] | {TAGS[1]: None}


def test_two_processes_that_read_then_write_on_sqlite_both_succeed(launcher, tmp_path):
    url, process = sqlite_url(tmp_path / "nowlab.db"), Process()
    with (
        Replica(launcher, tmp_path / "a", database_url=url) as first,
        Replica(launcher, tmp_path / "b", database_url=url) as second,
        ThreadPoolExecutor(8) as pool,
    ):
        first.client.put_sensor("s", SETTINGS)

        def send(number):
            """Each sample gets its tags from both, so a lost update would show."""
            row, tag = number // 3, TAGS[number % 3]
            sample = process.sample(row)
            client = (first, second)[number % 2].client
            client.store_samples("s", [sample | {"values": {tag: sample["values"][tag]}}])

        list(pool.map(send, range(150)))
        stored = [one.values for one in second.client.samples("s").samples]
    assert stored == [one["values"] for one in process.samples(0, 50)]


def test_a_command_limits_the_threads_of_blas_and_polars():
    env = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    probe = [sys.executable, "-c", THREAD_PROBE]
    pools, polars = json.loads(subprocess.check_output(probe, env=env))
    assert set(pools) == {1}
    assert polars == 1


def health_check(server, **variables):
    env = clean_environment(NOWLAB_PORT=str(server.port), **variables)
    return subprocess.run([sys.executable, "-m", "nowlab.healthcheck"], env=env).returncode


def test_a_containers_health_check_follows_readiness(replica):
    assert health_check(replica) == 0
    with writes_refused([replica.process.pid]):
        wait_until(lambda: health_check(replica) == 1)


def test_tls_is_one_setting(launcher, tmp_path):
    pem, key = tmp_path / "server.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", pem, "-keyout", key], check=True)
    keyless = run_command("serve", "--tls", pem, "--port", Replica(launcher, tmp_path).port)
    assert "--tls needs one PEM file" in keyless.stderr

    pem.write_text(pem.read_text() + key.read_text())
    server = Replica(launcher, tmp_path, "--tls", str(pem))
    trust, headers = ssl.create_default_context(cafile=pem), server.http.headers
    secure = server.url.replace("http", "https")
    server.http = httpx.Client(base_url=secure, headers=headers, verify=trust)
    with server:
        assert server.http.get("/me").json()["role"] == "admin"
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{server.url}/health/live")
        assert health_check(server, NOWLAB_TLS=str(pem)) == 0
        assert health_check(server) == 1
        server.http.close()  # else the shutdown waits for this side of the TLS farewell


def test_the_docs_page_loads_nothing_from_outside(sqlite_site):
    page = sqlite_site.http.get("/docs").text
    assert not re.search(r"https?:|//\w", page)
    assert '"validatorUrl": null' in page  # else Swagger UI fetches a badge
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(links) >= 3
    for link in links:
        assert sqlite_site.http.get(link).status_code == 200


def example_of(operation, schemas):
    """The media type and the example that the docs page fills in."""
    for kind, content in operation.get("requestBody", {}).get("content", {}).items():
        schema = content["schema"]
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        if "example" in content:
            return kind, content["example"]
        if schema.get("examples"):
            return kind, json.dumps(schema["examples"][0])
    return None


def test_the_examples_of_the_docs_work_in_their_order(sqlite_site):
    document = sqlite_site.get("/openapi.json")
    operations = [
        (verb.upper(), path, operation)
        for path, verbs in document["paths"].items()
        for verb, operation in verbs.items()
        if "requestBody" in operation
        # These need a real history.
        and path not in ("/files/backtest", "/models/name", "/what-if", "/sensors/{sensor}/bias")
        and path != "/fetches"  # and this a running connector
    ]
    # The page says to make the sensor first, and to label a fault before a diagnosis.
    for verb, path, operation in sorted(operations, key=lambda one: one[0] != "PUT"):
        if path == "/diagnose":
            sqlite_site.post("/labels", "debutanizer", time="2026-03-01T08:00:00Z", fault="normal")
        kind, body = example_of(operation, document["components"]["schemas"])
        required = [one for one in operation.get("parameters", []) if one["required"]]
        url = path.format(**{one["name"]: one["schema"]["examples"][0] for one in required})
        answer = sqlite_site.http.request(verb, url, content=body, headers={"Content-Type": kind})
        assert answer.is_success, f"{verb} {path}: {answer.text}"
    assert sqlite_site.counts("debutanizer")["labels"] == 2
