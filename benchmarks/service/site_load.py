"""What a site sends: gateways, a lab, a Prometheus and a console, each on its own schedule."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_core import from_json

from benchmarks.service.load import Connection, request
from benchmarks.service.plant import PERIOD
from benchmarks.service.site_plant import (
    HISTORY_ROWS,
    LAB_DELAY_ROWS,
    LAB_SAMPLES,
    QUALITIES,
    RESULT_ROWS,
    TOGETHER,
    SiteAsset,
    asset_name,
    sensor_name,
)
from nowlab_storage.clock import SECOND

PERIOD_SECONDS = PERIOD / SECOND
LAB_SAMPLE_ROWS = RESULT_ROWS // LAB_SAMPLES  # between two lab samples of an asset
SCRAPE_SECONDS = 15.0
CONSOLE_PAUSE_SECONDS = 2.0  # as console/static/live.js waits after an answer
TIMEOUT_SECONDS = 30.0


@dataclass
class Outcomes:
    """Latencies are seconds from when a request was due, so a late sender hides no wait."""

    predictions: list[float] = field(default_factory=list)
    cold: list[float] = field(default_factory=list)  # of the warm-up, which loads the models
    results: list[float] = field(default_factory=list)
    scrapes: list[float] = field(default_factory=list)
    overviews: list[float] = field(default_factory=list)
    estimates: int = 0
    failures: list[str] = field(default_factory=list)


class SiteLoad:
    """Assets are evenly out of phase. With `alternate`, none keeps to one replica."""

    def __init__(
        self, plant: SiteAsset, ports: Sequence[int], assets: int, ticks: int, alternate: bool
    ) -> None:
        self._plant, self._ports, self._assets, self._ticks = plant, ports, assets, ticks
        self._alternate = alternate
        self._connections: dict[tuple[str, int], Connection] = {}
        self._began, self._first_row = 0.0, HISTORY_ROWS
        self.outcomes = Outcomes()

    async def warm_up(self) -> None:
        """Each asset's first request to each replica that it uses, one at a time."""
        for _ in range(len(self._ports) if self._alternate else 1):
            for asset in range(self._assets):
                self.outcomes.cold.append(await self._predict(asset, 0, time.monotonic()))
            self._first_row += 1

    async def run(self, consoles: int) -> None:
        self._began, self.outcomes.estimates = time.monotonic(), 0
        await asyncio.gather(
            *map(self._gateway, range(self._assets)),
            *map(self._lab, range(self._assets)),
            *map(self._prometheus, range(len(self._ports))),
            *map(self._console, range(consoles)),
        )
        for connection in self._connections.values():
            connection.close()

    async def _gateway(self, asset: int) -> None:
        for tick in range(self._ticks):
            due = await self._until(tick + asset / self._assets)
            self.outcomes.predictions.append(await self._predict(asset, tick, due))

    async def _predict(self, asset: int, tick: int, due: float) -> float:
        """Returns its latency."""
        name, row = asset_name(asset), self._first_row + tick
        message = request("/predict", {"asset": name} | self._plant.sample(row))
        body = await self._ask(name, asset + row * self._alternate, message)
        latency = time.monotonic() - due
        if body is not None:
            values = sum(one["value"] is not None for one in from_json(body)["predictions"])
            self.outcomes.estimates += values
            if values != QUALITIES:
                self.outcomes.failures.append(f"{name} has {values} values: {body[:500]!r}")
        return latency

    async def _lab(self, asset: int) -> None:
        """A sample's results are sent all at once. The lab takes the replicas in turn."""
        first = (asset + 0.5) * LAB_SAMPLE_ROWS / self._assets
        for number, tick in enumerate(range(int(first), self._ticks, LAB_SAMPLE_ROWS), asset):
            due = await self._until(tick + first % 1)
            start = number % LAB_SAMPLES * TOGETHER
            await asyncio.gather(
                *(self._result(asset, one, tick, due) for one in range(start, start + TOGETHER))
            )

    async def _result(self, asset: int, quality: int, tick: int, due: float) -> None:
        name, row = sensor_name(asset, quality), self._first_row + tick - LAB_DELAY_ROWS
        message = request("/labels", {"sensor": name} | self._plant.result(quality, row))
        await self._ask(name, asset // LAB_SAMPLES + quality, message, keep_open=False)
        self.outcomes.results.append(time.monotonic() - due)

    async def _prometheus(self, replica: int) -> None:
        step = round(SCRAPE_SECONDS / PERIOD_SECONDS)
        for tick in range(1 + replica, self._ticks, step):
            due = await self._until(tick)
            await self._ask("prometheus", replica, request("/metrics"))
            self.outcomes.scrapes.append(time.monotonic() - due)

    async def _console(self, number: int) -> None:
        """It stays open on the overview of all sensors."""
        while (due := time.monotonic()) < self._began + self._ticks * PERIOD_SECONDS:
            await self._ask(f"console {number}", number, request("/overview"))
            self.outcomes.overviews.append(time.monotonic() - due)
            await asyncio.sleep(CONSOLE_PAUSE_SECONDS)

    async def _until(self, tick: float) -> float:
        due = self._began + tick * PERIOD_SECONDS
        await asyncio.sleep(due - time.monotonic())
        return due

    async def _ask(
        self, sender: str, replica: int, message: bytes, keep_open: bool = True
    ) -> bytes | None:
        """None if it fails. Nothing is sent again."""
        port, body = self._ports[replica % len(self._ports)], None
        connection = self._connections.pop((sender, port), None)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                connection = connection or await Connection.open(port)
                body = await connection.ask(message)
        except (RuntimeError, OSError, EOFError) as error:
            self.outcomes.failures.append(f"{sender}: {error!r}")
        if connection is not None:
            if keep_open and body is not None:
                self._connections[sender, port] = connection
            else:
                connection.close()
        return body
