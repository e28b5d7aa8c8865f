"""Samples the sensors' input nodes, and writes estimates back."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from asyncua.ua.uaerrors import UaError
from asyncua.ua.uatypes import AccessLevel

from nowlab.connectors.base import CheckLine
from nowlab.connectors.opcua.inputs import InputSubscription
from nowlab.connectors.opcua.outputs import OutputWriter, WriteError
from nowlab.connectors.opcua.session import Credentials, OpcUaSession, connected
from nowlab.connectors.opcua.values import Reading, reading_of
from nowlab.connectors.sampling import SamplingConnector
from nowlab.connectors.settings import NODE_ID, OpcUaSettings
from nowlab.connectors.tasks import pause, run_until_one_ends
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.events import TagEvent
from nowlab.messages.samples import Prediction
from nowlab.services.asset import KeptTag
from nowlab.services.gateways.events import EventIngest
from nowlab.services.gateways.routing import Directory
from nowlab_models.reasons import Code
from nowlab_storage.clock import now
from nowlab_storage.db.database import StorageUnavailableError

POLL_SECONDS = 1.0  # between reads of the sensors' settings and estimates
SHUTDOWN_SECONDS = 3

Nodes = dict[tuple[str, KeptTag], str]  # by sensor and tag


class OpcUaConnector(SamplingConnector):
    """Keeps a session in every replica. Only the leader stores samples and writes outputs."""

    def __init__(
        self, settings: OpcUaSettings, credentials: Credentials, ingest: EventIngest
    ) -> None:
        super().__init__(ingest, settings, settings.sensors)
        self._settings, self._credentials = settings, credentials
        self._poll_seconds = min(self.interval, POLL_SECONDS)
        self._nodes: Nodes = {}

    async def session(self) -> None:
        """Connects to the server, then samples inputs and writes outputs until an error or stop.

        After an error it adds a blank sample, so that no reading stays held. It always ends by
        marking the outputs bad.
        """
        async with (
            connected(self._settings, self._credentials) as session,
            self.election.campaigning(),
        ):
            outputs = {
                name: OutputWriter(session, sensor.outputs, lambda: self.election.lease_valid)
                for name, sensor in self._settings.sensors.items()
                if sensor.outputs
            }
            await self.election.decided()  # so that whatever fails next, the outputs can say so
            try:
                await run_until_one_ends(self._read_inputs(session), self._write_outputs(outputs))
            except Exception:
                self._add_sample(now(), lambda _: Reading())  # so that nothing stays held
                raise
            finally:
                await self._mark_outputs_bad(outputs)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Connects, and yields a line per node: an input's reading or an output's write access."""
        directory = self.ingest.router.directory()
        async with connected(self._settings, self._credentials) as session:
            for name, sensor in self._settings.sensors.items():
                for (_, tag), node in self._nodes_of(name, directory).items():
                    found = await _read_once(session, node, tag.is_category)
                    what = found.fault or f"it is {found.text or f'{found.value:.6g}'}"
                    text = f"It would read {tag.name} of {name} from {node}: {what}."
                    yield CheckLine(text, found.passing or not found.fault)
                for role, node in sensor.outputs.items():
                    fault = await _why_unwritable(session, node)
                    text = f"It would write the {role} of {name} to {node}"
                    yield CheckLine(f"{text}: {fault}." if fault else f"{text}.", not fault)

    async def _read_inputs(self, session: OpcUaSession) -> None:
        """Subscribes to the input nodes, then keeps watching and sampling them until an error."""
        inputs = InputSubscription(session)
        await inputs.open(self.interval)
        await self._follow_settings(inputs)
        await inputs.check()
        self.close_gap()
        try:
            await run_until_one_ends(self._watch(inputs), self._sample(inputs))
        finally:
            await inputs.close()

    async def _watch(self, inputs: InputSubscription) -> None:
        """Keeps checking that the subscription is alive, and applying changed sensor settings."""
        while True:
            await pause(self._poll_seconds)
            await inputs.check()
            await self._follow_settings(inputs)

    async def _follow_settings(self, inputs: InputSubscription) -> None:
        """Subscribes to the nodes that the sensors now need, and notes each unusable node.

        While the database is unavailable, it keeps the nodes that it had.
        """
        try:
            directory = await self.reads.run(self.ingest.router.directory)
        except StorageUnavailableError:
            nodes = self._nodes
        else:
            nodes = {}
            for name in self._settings.sensors:
                nodes |= self._nodes_of(name, directory)
        categories = {node for (_, tag), node in nodes.items() if tag.is_category}
        sensors: dict[str, set[str]] = {}
        for (sensor, _), node in nodes.items():
            sensors.setdefault(node, set()).add(sensor)
        refusals = await inputs.follow(sensors, categories) | inputs.faults()
        self._nodes = nodes
        for (sensor, tag), node in nodes.items():
            if node in refusals:
                self._note_problem(
                    sensor, f"The node {node} of {tag.name} is unusable: {refusals[node]}."
                )

    def _nodes_of(self, name: str, directory: Directory) -> Nodes:
        """Returns the node id of each tag that the sensor `name` reads, and notes setup problems.

        A node comes from the connector's `nodes`, else from a tag's address that is a node id, else
        from the `node` pattern.
        """
        sensor = directory.sensors.get(name)
        given, pattern = self._settings.sensors[name], self._settings.node
        if sensor is None or (sensor.batch is not None and given.read):
            why = "does not exist" if sensor is None else "needs batch ids, which OPC UA lacks"
            self._note_problem(name, f"The sensor {name!r} {why}.")
            return {}
        if not given.read:
            return {}
        named, nodes = {tag_key(tag): node for tag, node in given.nodes.items()}, {}
        for tag in directory.asset_of[name].layout.tags_behind(name):
            address = tag.address
            node = named.pop(tag_key(tag.name), address if NODE_ID.fullmatch(address) else None)
            if node := node or (pattern and pattern.replace("{tag}", address)):
                nodes[name, tag] = node
        if named or not nodes:
            why = f"{min(named)!r} is not a tag that it reads" if named else "No input has a node"
            self._note_problem(name, f"{why}. Check nodes in the settings file.")
        return nodes

    async def _sample(self, inputs: InputSubscription) -> None:
        """Refreshes the readings and adds a sample at each tick of the interval, without end."""
        async for tick in self.ticks():
            await inputs.refresh()
            self._add_sample(tick, inputs.reading)

    def _add_sample(self, at: int, reading: Callable[[str], Reading]) -> None:
        """Adds an event at time `at` for each input tag, with what `reading` gives for its node."""
        read = ((sensor, tag, node, reading(node)) for (sensor, tag), node in self._nodes.items())
        self.add(
            [
                TagEvent(0, (tag.name,), at, one.value, node, sensor, self.hold, text=one.text)
                for sensor, tag, node, one in read
            ]
        )

    async def _write_outputs(self, outputs: dict[str, OutputWriter]) -> None:
        """Keeps writing each sensor's estimate when it changes, and at least once an interval.

        Only the leader writes. Sensors take turns, which spares a small server, but no sensor waits
        long for a write that hangs.
        """
        written: dict[str, tuple[Prediction, float]] = {}
        writing: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                await pause(0)
                self.stored.clear()
                leads = outputs and self.election.lease_valid
                current = await self.outputs(outputs.keys()) if leads else {}
                for name in [name for name, task in writing.items() if task.done()]:
                    writing.pop(name).result()
                for name in (current.keys() & outputs.keys()) - writing.keys():
                    last, due = written.get(name, (None, 0.0))
                    if current[name] != last or time.monotonic() >= due:
                        written[name] = current[name], time.monotonic() + self.interval
                        write = self._write_output(outputs[name], current[name])
                        writing[name] = asyncio.create_task(write)
                        await asyncio.wait([writing[name]], timeout=self._poll_seconds)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._poll_seconds):
                        await self.stored.wait()
        finally:
            for task in writing.values():
                task.cancel()
            await asyncio.gather(*writing.values(), return_exceptions=True)

    async def _write_output(self, outputs: OutputWriter, output: Prediction) -> None:
        """Writes one estimate to its sensor's nodes. A failed write is noted, not raised."""
        try:
            await outputs.write(output)
        except WriteError as error:
            self._note_problem(output.sensor, str(error))

    async def _mark_outputs_bad(self, outputs: dict[str, OutputWriter]) -> None:
        """Marks the outputs bad when the session ends, if the server can still be reached."""
        if self.election.lease_valid:
            bad = self.bad_outputs(Code.STOPPED, "The connector has stopped.")
            with suppress(Exception):
                async with asyncio.timeout(SHUTDOWN_SECONDS):
                    await asyncio.gather(
                        *(self._write_output(outputs[one], bad[one]) for one in outputs)
                    )

    def _note_problem(self, sensor: str, message: str) -> None:
        self.note("connector.problem", sensor, message)


async def _read_once(session: OpcUaSession, node: str, is_category: bool) -> Reading:
    """Reads a node's present value. A request that fails gives a reading with a fault."""
    try:
        (data,) = await session.read([await session.node_id(node)])
    except UaError as error:
        return Reading(fault=str(error))
    return reading_of(data, {} if is_category else None)


async def _why_unwritable(session: OpcUaSession, node: str) -> str | None:
    """Returns why this user cannot write the node, or None if the user can."""
    try:
        rights = await session.client.get_node(await session.node_id(node)).get_user_access_level()
    except UaError as error:
        return str(error)
    return None if AccessLevel.CurrentWrite in rights else "this user may not write it"
