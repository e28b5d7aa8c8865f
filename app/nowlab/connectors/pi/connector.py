"""The PI Web API connector: polls the sensors' tags, and writes estimates back."""

import asyncio
import ssl
import threading
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from nowlab.connectors.base import CheckLine
from nowlab.connectors.pi.client import PiClient
from nowlab.connectors.pi.outputs import PointWriter
from nowlab.connectors.pi.readings import PiReadings
from nowlab.connectors.pi.settings import PiSettings
from nowlab.connectors.polling import PollingConnector
from nowlab.connectors.tasks import on_own_thread, pause
from nowlab.messages.samples import Prediction
from nowlab.services.gateways.events import EventIngest
from nowlab.services.sources.contract import SourceAwayError, SourceError
from nowlab_models.reasons import Code

POLL_SECONDS = 1.0  # between reads of the estimates
SHUTDOWN_SECONDS = 3


class PiConnector(PollingConnector):
    def __init__(self, settings: PiSettings, tls: ssl.SSLContext, ingest: EventIngest) -> None:
        self._client = client = PiClient(settings, tls)
        super().__init__(ingest, settings, [PiReadings(client, settings)] if settings.read else [])
        self.served |= settings.outputs.keys()
        self._points = settings.output_points
        self._writers = {
            sensor: PointWriter(client, own, self.interval) for sensor, own in self._points.items()
        }
        self._writing = threading.Lock()

    def other_jobs(self) -> list[Coroutine[Any, Any, None]]:
        """Returns the job that writes estimates to PI, if any output points are set."""
        return [self._write_outputs()] if self._writers else []

    async def _write_outputs(self) -> None:
        """Keeps writing estimates that changed or need a retry, and writes bad ones on exit."""
        try:
            while True:
                await pause(min(self.interval, POLL_SECONDS))
                outputs = await self.outputs(self._writers)
                due = {
                    name: outputs[name]
                    for name, one in self._writers.items()
                    if one.is_due(outputs[name])
                }
                if due:
                    await self._write_due(due)
        finally:
            stopped = self.bad_outputs(Code.STOPPED, "The connector has stopped.")
            with suppress(SourceError, TimeoutError):
                async with asyncio.timeout(SHUTDOWN_SECONDS):
                    await on_own_thread(partial(self._write, stopped))

    async def _write_due(self, outputs: Mapping[str, Prediction]) -> None:
        """Writes the estimates and records the outcome. Only an unreachable server raises."""
        try:
            await on_own_thread(partial(self._write, outputs))
        except SourceAwayError:
            raise
        except SourceError as error:
            self.note_outcome("outputs", outputs.keys(), error)
            await pause(self.interval)
        else:
            self.note_outcome("outputs", outputs.keys(), None)

    def _write(self, outputs: Mapping[str, Prediction]) -> None:
        """Writes each estimate to its PI points while the lease is valid, and logs the failures."""
        with self._writing:
            for sensor, writer in self._writers.items():
                if sensor in outputs and self.election.lease_valid:
                    for problem in writer.write(outputs[sensor]):
                        self.note("connector.problem", sensor, problem)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Yields the Data Archives reached, what would be read, and if each output point exists."""
        yield CheckLine(
            f"It reaches the Data Archive {', '.join(await on_own_thread(self._client.servers))}."
        )
        async for line in super().check():
            yield line
        known = self.ingest.router.directory().sensors
        for sensor, points in self._points.items():
            if sensor not in known:
                yield CheckLine(f"There is no sensor {sensor!r} to write.", ok=False)
            _, missing = await on_own_thread(partial(self._client.find, points.values()))
            for role, point in points.items():
                why = f", which was not found. {missing[point]}" if point in missing else "."
                yield CheckLine(
                    f"It would write the {role} of {sensor} to {point}{why}", why == "."
                )
