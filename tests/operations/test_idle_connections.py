import asyncio
import http.client
import resource
import socket
import ssl
from contextlib import ExitStack, closing

import httpx
import psutil
import pytest
import uvicorn

from nowlab.server import connections
from tests.connectors.certificates import make_certificates
from tests.operations.probes import capped, status_of, unfinished
from tests.operations.processes import Replica
from tests.support.process import SETTINGS

HALF_A_HEADER = b"GET /health/live HTTP/1.1\r\nHost: te"
REQUEST = HALF_A_HEADER + b"st\r\n\r\n"
IDLE = 1100


@pytest.fixture(autouse=True)
def own_files():
    """This process needs as many as the server is denied."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    connections.raise_open_file_limit()
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def flood(links, server, sent):
    psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    for _ in range(IDLE):
        link = links.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
        link.sendall(sent)
        if sent.startswith(REQUEST):
            assert status_of(link) == 200


def lives(link):
    link.request("GET", "/health/live")
    with link.getresponse() as answer:
        return answer.status == 200 and bool(answer.read())


@pytest.mark.parametrize(
    ("tls", "sent"), [(False, b""), (False, HALF_A_HEADER), (True, b""), (True, b"\x16\x03")]
)
def test_idle_connections_crowd_out_nobody(launcher, tmp_path, tls, sent):
    server, trust = Replica(launcher, tmp_path), None
    if tls:
        pem = make_certificates(tmp_path) / "server.pem"
        trust = ssl.create_default_context(cafile=pem)
        pem.write_text(pem.read_text() + (tmp_path / "server-key.pem").read_text())
        server.options += ["--tls", str(pem)]
        secure = server.url.replace("http", "https")
        server.http = httpx.Client(base_url=secure, headers=server.http.headers, verify=trust)

    def connect():
        if tls:
            return http.client.HTTPSConnection("127.0.0.1", server.port, timeout=10, context=trust)
        return http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)

    with server, ExitStack() as links, capped(server, megabytes=200, seconds=30):
        regular = links.enter_context(closing(connect()))
        assert lives(regular)
        flood(links, server, sent)
        assert lives(links.enter_context(closing(connect())))
        assert lives(regular)  # on its old connection: this client never opens another
        assert server.http.put("/sensors/s", json=SETTINGS).status_code == 200
        assert server.ready()
        server.http.close()
    assert "Traceback" not in server.log


def test_connections_that_asked_once_make_room_but_a_request_under_way_stays(replica):
    body = b"time,TI101\n2024-01-01 00:00,1\n"
    replica.client.put_sensor("s", SETTINGS)
    with ExitStack() as links, unfinished(replica, "/sensors/s/import", len(body)) as upload:
        flood(links, replica, REQUEST)
        assert httpx.get(f"{replica.url}/health/live").status_code == 200
        upload.sendall(body)
        assert status_of(upload) == 200


def test_the_soft_limit_on_open_files_is_raised():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    connections.raise_open_file_limit()
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > IDLE


def test_only_a_connection_without_a_whole_request_times_out(monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 0.3)
    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0.1)

    async def slow_app(_scope, _receive, send):
        await asyncio.sleep(0.8)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def answers_until_closed(address, first, later):
        reader, writer = await asyncio.open_connection(*address)
        with closing(writer):
            writer.write(first)
            received = await reader.read(1000)
            writer.write(later)
            return (received + await reader.read()).count(b" 204 ")

    async def run(listener):
        config = uvicorn.Config(
            slow_app, http=connections.LimitedProtocol, lifespan="off", log_config=None
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        cases = (b"", b""), (HALF_A_HEADER, b""), (REQUEST, HALF_A_HEADER), (REQUEST * 2, b"")
        async with asyncio.timeout(20):
            address = listener.getsockname()
            counts = await asyncio.gather(*(answers_until_closed(address, *one) for one in cases))
        server.should_exit = True
        await serving
        return counts

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert asyncio.run(run(listener)) == [0, 0, 1, 2]


def test_a_request_that_cannot_be_parsed_gets_a_problem_document(launcher, tmp_path):
    with (
        Replica(launcher, tmp_path) as server,
        socket.create_connection(("127.0.0.1", server.port), 30) as link,
    ):
        link.sendall(b"no request\r\n\r\n")
        answer = http.client.HTTPResponse(link)
        answer.begin()
        assert answer.getheader("content-type") == "application/problem+json"
        assert answer.status == 400 and b"malformed" in answer.read()
