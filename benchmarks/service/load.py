"""A load generator that costs little beside the server that it measures."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import psutil
from pydantic_core import to_json

from tests.support.server import ADMIN_KEY, Server


@dataclass(frozen=True)
class Timing:
    latencies: list[float]  # seconds
    seconds: float

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.latencies + other.latencies, self.seconds + other.seconds)

    def percentile(self, share: float) -> float:
        return float(np.percentile(self.latencies, share))

    @property
    def median(self) -> float:
        return self.percentile(50)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def request(path: str, body: object = None) -> bytes:
    """A GET if it has no body."""
    method, content = ("GET", b"") if body is None else ("POST", to_json(body))
    head = (
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @staticmethod
    async def open(port: int) -> "Connection":
        return Connection(*await asyncio.open_connection("127.0.0.1", port))

    @property
    def is_closed(self) -> bool:
        """Says whether the server has hung up, as it does on a connection that stays idle."""
        return self._reader.at_eof()

    async def ask(self, message: bytes) -> bytes:
        """The body of the answer. Anything but a 200 is an error."""
        self._writer.write(message)
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0])
        body = await self._reader.readexactly(length)
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(body.decode())
        return body

    async def send(self, message: bytes) -> float:
        """The seconds until the answer. Anything but a 200 with a number is an error."""
        began = time.perf_counter()
        if b'"value":null' in (body := await self.ask(message)):
            raise RuntimeError(body.decode())
        return time.perf_counter() - began

    def close(self) -> None:
        self._writer.close()


def measure(port: int, messages: list[bytes], clients: int = 1) -> Timing:
    """Each client sends the next message as soon as it has its answer."""

    async def client(waiting: Iterator[bytes]) -> list[float]:
        connection = await Connection.open(port)
        latencies = [await connection.send(message) for message in waiting]
        connection.close()
        return latencies

    async def run() -> list[list[float]]:
        waiting = iter(messages)
        return await asyncio.gather(*(client(waiting) for _ in range(clients)))

    began = time.perf_counter()
    latencies = [latency for found in asyncio.run(run()) for latency in found]
    return Timing(latencies, time.perf_counter() - began)


def memory(server: Server) -> float:
    """Megabytes that the server and its children hold."""
    processes = [psutil.Process(server.process.pid), *server.children()]
    return sum(process.memory_info().rss for process in processes) / 1e6
