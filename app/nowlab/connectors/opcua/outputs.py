"""Writes one sensor's estimate, status and heartbeat to its output nodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.common.ua_utils import data_type_to_variant_type, get_base_data_type
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaError
from asyncua.ua.uatypes import VariantType

from nowlab.connectors.opcua.session import OpcUaSession
from nowlab.connectors.output_fields import OUTPUT_NUMBERS, STATUS_NUMBERS
from nowlab.messages.samples import Prediction
from nowlab_models.reasons import Status

NO_SPEC = -1.0  # as off_spec, or the last grade's probability would stand under a good status
MAX_HEARTBEAT = 100  # fits every integer type
_CODES = {
    "good": StatusCodes.Good,
    "uncertain": StatusCodes.Uncertain,
    "bad": StatusCodes.Bad,
}
_INTEGERS = {
    VariantType.SByte: range(-(2**7), 2**7),
    VariantType.Byte: range(2**8),
    VariantType.Int16: range(-(2**15), 2**15),
    VariantType.UInt16: range(2**16),
    VariantType.Int32: range(-(2**31), 2**31),
    VariantType.UInt32: range(2**32),
    VariantType.Int64: range(-(2**63), 2**63),
    VariantType.UInt64: range(2**64),
}
_LARGEST_FLOAT = 3.4e38
_SIGNED = VariantType.Int32, VariantType.Int64, VariantType.Int16, VariantType.SByte
_UNSIGNED = VariantType.UInt32, VariantType.UInt64, VariantType.UInt16, VariantType.Byte
_NUMBERS = VariantType.Double, VariantType.Float, *_SIGNED, *_UNSIGNED
# What a node of an abstract type may take, in the order of trying. A server may take only one.
_SUBTYPES: dict[object, tuple[VariantType, ...]] = {
    ObjectIds.Integer: _SIGNED,
    ObjectIds.UInteger: _UNSIGNED,
    ObjectIds.Number: _NUMBERS,
    ObjectIds.BaseDataType: (*_NUMBERS, VariantType.Boolean, VariantType.String),
}


class _OutputNode(NamedTuple):
    id: ua.NodeId
    kinds: list[VariantType]  # that it has not refused


class WriteError(Exception):
    """A node could not be written. The session may still be usable."""


class OutputWriter:
    """Writes one sensor's estimates to its output nodes.

    `nodes` maps each role, such as "status" or "heartbeat", to a node id.
    """

    def __init__(
        self, session: OpcUaSession, nodes: dict[str, str], may_write: Callable[[], bool]
    ) -> None:
        self._session, self._nodes, self._may_write = session, nodes, may_write
        self._targets: dict[str, _OutputNode] = {}
        self._status: Status | None = None
        self._heartbeat = 0

    async def write(self, output: Prediction) -> None:
        """Writes an estimate's numbers and status, and advances the heartbeat unless it is bad.

        Writes are ordered so that a reader never sees a number with too good a status. If a write
        fails, it marks the outputs bad and raises WriteError.
        """
        if output.status == "bad":
            await self._write_bad()
            return
        try:
            if "heading" in self._nodes and output.heading is None:
                # Many servers take no status code, so its last number would pass for good.
                raise WriteError(
                    'A node is named for heading, but the sensor lacks "heading": true.'
                )
            if output.status == "uncertain" and self._status != "bad":
                await self._write_status("uncertain")
            for role in OUTPUT_NUMBERS:
                if (number := getattr(output, role)) is not None:
                    await self._write_number(role, number, output.status)
                elif role == "off_spec":
                    await self._write_number(role, NO_SPEC, "bad")
                else:
                    await self._mark_bad(role)
            await self._write_status(output.status)
            self._heartbeat = self._heartbeat % MAX_HEARTBEAT + 1
            await self._write_as_node_type(
                "heartbeat", self._heartbeat, self._heartbeat % 2 == 1, str(self._heartbeat)
            )
        except WriteError:
            with suppress(WriteError):
                await self._write_bad()
            raise

    async def _write_bad(self) -> None:
        """Writes "bad" to the status node, and a Bad status code to every number's node."""
        try:
            await self._write_status("bad")
        finally:
            for role in OUTPUT_NUMBERS:
                await self._mark_bad(role)

    async def _mark_bad(self, role: str) -> None:
        """Writes a Bad status code, with the present value in case the server drops the code."""
        if role not in self._nodes:
            return
        with suppress(WriteError):  # many servers take no status codes
            (present,) = await self._session.read([(await self._output_node(role)).id])
            if present.Value is not None and present.Value.Value is not None:
                await self._write_node(role, present.Value, "bad")

    async def _write_status(self, status: Status) -> None:
        """Writes the status node, and remembers the status only if the write succeeds."""
        self._status = None
        await self._write_as_node_type("status", STATUS_NUMBERS[status], status == "good", status)
        self._status = status

    async def _write_number(self, role: str, number: float, status: Status) -> None:
        """Writes a number with its status code. If that fails, it retries with the code Good."""
        try:
            await self._write_as_node_type(role, number, None, repr(number), status)
        except WriteError:
            if status == "good":
                raise
            # The status node has said it.
            await self._write_as_node_type(role, number, None, repr(number))

    async def _write_as_node_type(
        self, role: str, number: float, flag: bool | None, text: str, status: Status = "good"
    ) -> None:
        """Writes the number, the flag or the text, whichever suits the node's data type."""
        if role not in self._nodes:
            return
        kinds = (await self._output_node(role)).kinds
        forms: dict[VariantType, Any] = {VariantType.Boolean: flag, VariantType.String: text}
        why = f"its type {kinds[0].name} cannot hold the {role}"
        for kind in list(kinds):
            if (value := forms[kind] if kind in forms else _as_type(number, kind)) is not None:
                result = await self._write_node(role, ua.Variant(value, kind), status)
                if result.is_good():
                    return
                why = result.name
                if result.value != StatusCodes.BadTypeMismatch:
                    raise self._failure(role, why)
                kinds.remove(kind)
        del self._targets[role]  # its type may have changed
        raise self._failure(role, why)

    async def _write_node(self, role: str, variant: ua.Variant, status: Status) -> ua.StatusCode:
        """Writes a value and status code to the output node `role`, and returns the result code.

        `role` is a name such as "value" or "heartbeat". Raises WriteError if this replica may no
        longer write, or the request fails.
        """
        node_id = (await self._output_node(role)).id
        if not self._may_write():
            raise self._failure(role, "this replica is no longer the one that writes")
        # No timestamps: Kepware and many PLCs refuse a write that has one.
        value = ua.DataValue(variant, ua.StatusCode(ua.UInt32(_CODES[status])))
        with self._as_write_error(role):
            (result,) = await self._session.client.uaclient.write_attributes([node_id], [value])
        return result

    async def _output_node(self, role: str) -> _OutputNode:
        """Returns the cached id and data types of the node for an output, such as "status"."""
        if role not in self._targets:
            with self._as_write_error(role):
                node_id = await self._session.node_id(self._nodes[role])
                self._targets[role] = _OutputNode(node_id, await self._data_types(role, node_id))
        return self._targets[role]

    async def _data_types(self, role: str, node_id: ua.NodeId) -> list[VariantType]:
        """Returns the data types to try when writing a node, in order.

        A node of an abstract type has several. The type of its present value comes first, except
        that an estimate's number tries Double first, to avoid rounding.
        """
        node = self._session.client.get_node
        base = await get_base_data_type(node(await node(node_id).read_data_type()))
        if (kinds := _SUBTYPES.get(base.nodeid.Identifier)) is None:
            return [await data_type_to_variant_type(base)]
        if role in OUTPUT_NUMBERS and VariantType.Double in kinds:
            return list(kinds)
        (present,) = await self._session.read([node_id])
        own = None if present.Value is None else present.Value.VariantType
        return sorted(kinds, key=lambda kind: kind != own)

    @contextmanager
    def _as_write_error(self, role: str) -> Iterator[None]:
        """Turns an OPC UA error or timeout in the block into a WriteError for the output `role`.

        Unlike the original error, a WriteError does not end the session.
        """
        try:
            yield
        except (UaError, TimeoutError) as error:
            raise self._failure(role, str(error) or "the server did not answer") from error

    def _failure(self, role: str, why: str) -> WriteError:
        return WriteError(f"The {role} node {self._nodes[role]} was not written: {why}.")


def _as_type(number: float, kind: VariantType) -> float | int | None:
    """Converts a number to an OPC UA type, rounding for integers. None if it does not fit."""
    if kind in _INTEGERS:
        return round(number) if round(number) in _INTEGERS[kind] else None
    if kind == VariantType.Double or (kind == VariantType.Float and abs(number) <= _LARGEST_FLOAT):
        return float(number)
    return None
