"""Whole services, started as an operator starts them."""

import json
import socket
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from tests.operations.probes import scrape, status_of, total, unfinished
from tests.operations.processes import Replica
from tests.support.process import SETTINGS, Process
from tests.support.server import Server, run_command, wait_until


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


@contextmanager
def family_of(server):
    """Its children, which are ended here if a failing test leaves them."""
    children = server.children()
    try:
        yield children
    finally:
        server.kill()
        for child in running(children):
            child.kill()


def refuses_connections(server):
    with socket.socket() as link:
        return link.connect_ex(("127.0.0.1", server.port)) != 0


def is_live(server):
    assert server.process.poll() is None, server.log
    with suppress(httpx.TransportError):
        return server.http.get("/health/live").is_success


def test_a_request_under_way_is_finished_before_the_end(replica):
    replica.client.put_sensor("s", SETTINGS)
    body = json.dumps({"sensor": "s", **Process().sample(0)}).encode()
    with unfinished(replica, "/predict", len(body), body[:-1]) as link:
        assert replica.ready()  # by now it has read the other connection too
        replica.process.terminate()
        wait_until(lambda: refuses_connections(replica))
        link.sendall(body[-1:])
        assert status_of(link) == 200
    replica.process.wait()


@pytest.mark.slow
def test_two_api_processes_count_together_and_end_with_their_parent(tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    with Server(tmp_path, "--workers", "2", env=env) as server, family_of(server) as children:
        answerers = []

        def both_have_answered():
            answer = server.http.get("/me", headers={"Connection": "close"})
            answerers.append(answer.headers["x-request-id"].partition("-")[0])
            return len(set(answerers)) == 2

        wait_until(both_have_answered)
        sent = len(answerers)
        wait_until(lambda: total(scrape(server.http), "nowlab_requests_total", route="/me") == sent)

        server.process.terminate()
        assert server.process.wait(60) == 0
        wait_until(lambda: not running(children), what="the children's end")
    assert len(children) >= 3
    assert "Traceback" not in server.log
    assert not list(tmp_path.glob("nowlab-*"))


@contextmanager
def compiling(folder, *options):
    server = Server(folder, *options, env={"NUMBA_CACHE_DIR": str(folder / "nothing compiled")})
    server.start(wait=False)
    try:
        wait_until(lambda: is_live(server), 240)
        assert "compiling" in server.http.get("/health/ready").json()["detail"]
        yield server
    finally:
        server.kill()


@pytest.mark.slow
def test_a_killed_parent_leaves_nobody_even_in_mid_compile(tmp_path):
    with compiling(tmp_path, "--workers", "2") as server, family_of(server) as children:
        server.process.kill()
        wait_until(lambda: not running(children), what="the children's end")
        assert len(children) >= 3
        assert refuses_connections(server)


@pytest.mark.slow
def test_it_ends_cleanly_in_mid_compile(tmp_path):
    with compiling(tmp_path) as server, family_of(server) as children:
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert children
        assert not running(children)
    assert "Traceback" not in server.log


def test_a_killed_worker_is_replaced(launcher, tmp_path):
    with Replica(launcher, tmp_path, "--job-workers", "1") as server:
        [first] = server.children()
        first.kill()
        wait_until(lambda: set(running(server.children())) - {first})
        server.kill()
    assert "worker ended with code -9" in server.log


def test_a_port_in_use_is_named_before_anything_is_made(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = run_command("serve", "--data-dir", tmp_path / "data", "--port", port)
    assert refused.returncode == 1
    assert refused.stderr.startswith(f"Error: Port {port} of 127.0.0.1 is in use.")
    assert not (tmp_path / "data").exists()
