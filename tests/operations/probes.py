"""Ways to look at a running service that its client does not offer."""

import socket
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import ADMIN_KEY


@contextmanager
def unfinished(server, path, declared, sent=b""):
    """A request whose body has not all arrived."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as link:
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        link.sendall(f"{head}Content-Length: {declared}\r\n\r\n".encode() + sent)
        yield link


def status_of(link):
    return int(link.recv(4096).split()[1])


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@contextmanager
def capped(server, megabytes, seconds):
    """The block must end in time, and add only so much to the server's peak memory."""
    process, before, began = (
        psutil.Process(server.process.pid),
        peak_bytes(server),
        time.monotonic(),
    )
    # A fault must not take the machine with it. Threads reserve far more than they use.
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2**31, psutil.RLIM_INFINITY))
    yield
    assert time.monotonic() - began < seconds
    assert peak_bytes(server) - before < megabytes * 2**20


def scrape(http, **request):
    text = http.get("/metrics", **request).raise_for_status().text
    return [one for family in text_string_to_metric_families(text) for one in family.samples]


def total(samples, name, **labels):
    found = [one for one in samples if one.name == name and labels.items() <= one.labels.items()]
    return sum(one.value for one in found) if found else None
