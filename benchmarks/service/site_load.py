"""What a site sends: gateways, a lab, a Prometheus and a console, each on its own schedule."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_core import from_json

from benchmarks.service.load import Connection, request
from benchmarks.service.site_plant import (
    HOUR,
    LAB_SAMPLES,
    QUALITIES,
    TOGETHER,
    SiteAsset,
    asset_name,
    sensor_name,
)
from nowlab_storage.clock import now

SCRAPE_SECONDS = 15.0
CONSOLE_PAUSE_SECONDS = 2.0  # as console/static/live.js waits after an answer
TIMEOUT_SECONDS = 30.0


@dataclass
class Outcomes:
    """Latencies are seconds from when a request was due, so a late sender hides no wait."""

    predictions: list[float] = field(default_factory=list)
    during_restart: list[float] = field(default_factory=list)  # those of them, and a period more
    results: list[float] = field(default_factory=list)
    scrapes: list[float] = field(default_factory=list)
    overviews: list[float] = field(default_factory=list)
    estimates: int = 0
    passed_on: int = 0  # to the other replica, since theirs was stopping
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    assets: int
    seconds: float
    lab_hours: float  # between two results of a sensor
    sticky: bool  # each gateway keeps to one replica
    consoles: int


class SiteLoad:
    """Sends in real time, with the assets evenly out of phase.

    It balances as a proxy would: a replica that has been told to stop is passed over once a
    connection to it has failed, until it is ready again.
    """

    def __init__(self, plant: SiteAsset, ports: Sequence[int], schedule: Schedule) -> None:
        self._plant, self._ports, self._schedule = plant, ports, schedule
        self._connections: dict[tuple[str, int], Connection] = {}
        self._began, self._first_row = 0.0, plant.history
        self._stopping: set[int] = set()
        self._away: set[int] = set()
        self._restarting_until = 0.0
        self.outcomes = Outcomes()

    def stopping(self, port: int) -> None:
        self._stopping.add(port)
        self._restarting_until = float("inf")

    def starting(self, port: int) -> None:
        self._away.add(port)

    def ready(self, port: int) -> None:
        self._stopping.discard(port)
        self._away.discard(port)
        self._restarting_until = time.monotonic() + 2 * self._plant.period

    async def catch_up(self) -> None:
        """Stores the samples since the history was made, so that it has no gap."""
        end = self._plant.row_at(now())
        if samples := self._plant.samples(self._first_row, end):
            for name in map(asset_name, range(self._schedule.assets)):
                await self._ask(
                    "set-up", 0, request("/samples", {"asset": name, "samples": samples})
                )
        self._first_row = end

    async def run(self) -> None:
        self._began, assets = time.monotonic(), range(self._schedule.assets)
        await asyncio.gather(
            *map(self._gateway, assets),
            *map(self._lab, assets),
            *map(self._prometheus, range(len(self._ports))),
            *map(self._console, range(self._schedule.consoles)),
        )
        for connection in self._connections.values():
            connection.close()

    async def _gateway(self, asset: int) -> None:
        name = asset_name(asset)
        for tick, due in enumerate(self._times(self._plant.period, asset / self._schedule.assets)):
            await _until(due)
            message = request(
                "/predict", {"asset": name} | self._plant.sample(self._first_row + tick)
            )
            body = await self._ask(name, asset + (0 if self._schedule.sticky else tick), message)
            self.outcomes.predictions.append(latency := time.monotonic() - due)
            if due < self._restarting_until:
                self.outcomes.during_restart.append(latency)
            if body is not None:
                values = sum(one["value"] is not None for one in from_json(body)["predictions"])
                self.outcomes.estimates += values
                if values != QUALITIES:
                    self.outcomes.failures.append(f"{name} has {values} values: {body[:500]!r}")

    async def _lab(self, asset: int) -> None:
        """Sends a sample's results all at once, to the replicas in turn."""
        every = self._schedule.lab_hours * HOUR / LAB_SAMPLES
        times = self._times(every, (asset + 0.5) / self._schedule.assets)
        for number, due in enumerate(times, asset):
            await _until(due)
            start = number % LAB_SAMPLES * TOGETHER
            await asyncio.gather(
                *(self._result(asset, one, due) for one in range(start, start + TOGETHER))
            )

    async def _result(self, asset: int, quality: int, due: float) -> None:
        tick = int((due - self._began) / self._plant.period)
        name, row = sensor_name(asset, quality), self._first_row + tick - self._plant.lab_delay
        message = request("/labels", {"sensor": name} | self._plant.result(quality, row))
        await self._ask(name, asset // LAB_SAMPLES + quality, message, keep_open=False)
        self.outcomes.results.append(time.monotonic() - due)

    async def _prometheus(self, replica: int) -> None:
        """Scrapes one replica, while that is there."""
        for due in self._times(SCRAPE_SECONDS, (replica + 0.5) / len(self._ports)):
            await _until(due)
            if self._ports[replica] not in self._stopping:
                await self._ask("prometheus", replica, request("/metrics"))
                self.outcomes.scrapes.append(time.monotonic() - due)

    async def _console(self, number: int) -> None:
        """Stays open on the first page of the overview."""
        while (due := time.monotonic()) < self._began + self._schedule.seconds:
            await self._ask(f"console {number}", number, request("/overview"))
            self.outcomes.overviews.append(time.monotonic() - due)
            await asyncio.sleep(CONSOLE_PAUSE_SECONDS)

    def _times(self, every: float, phase: float) -> list[float]:
        """Returns when something is due in the run. `phase` is a share of `every`."""
        seconds = self._schedule.seconds
        offsets = (every * (number + phase) for number in range(int(seconds / every) + 1))
        return [self._began + offset for offset in offsets if offset < seconds]

    async def _ask(
        self, sender: str, replica: int, message: bytes, keep_open: bool = True
    ) -> bytes | None:
        """Returns the answer's body, or None if the request fails."""
        ports = [port for port in self._ports if port not in self._away]
        port, body = ports[replica % len(ports)], None
        connection = self._connections.pop((sender, port), None)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                if connection is None or connection.is_closed:
                    connection = await Connection.open(port)
                body = await connection.ask(message)
        except (RuntimeError, OSError, EOFError) as error:
            if port in self._stopping and isinstance(error, ConnectionError | EOFError):
                self._away.add(port)
                self.outcomes.passed_on += 1
                return await self._ask(sender, replica, message, keep_open)
            self.outcomes.failures.append(f"{sender}: {error!r}")
        finally:
            if connection is not None and keep_open and body is not None:
                self._connections[sender, port] = connection
            elif connection is not None:
                connection.close()
        return body


async def _until(due: float) -> None:
    await asyncio.sleep(due - time.monotonic())
