"""A real asyncua server on loopback, in a thread of its own."""

import asyncio
import copy
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from asyncua import Server, ua
from asyncua.common.callback import CallbackType
from asyncua.common.structures104 import new_enum
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import struct_from_binary
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.server import free_port

PASSWORD = "correct horse"
OUTPUTS = {
    "value": ua.Variant(0.0, ua.VariantType.Float),
    "lower": ua.Variant(0.0, ua.VariantType.Double),
    "upper": ua.Variant(0, ua.VariantType.Int16),
    "unbiased": ua.Variant(0.0, ua.VariantType.Double),
    "bias": ua.Variant(0.0, ua.VariantType.Double),
    "heading": ua.Variant(0.0, ua.VariantType.Double),
    "off_spec": ua.Variant(0.0, ua.VariantType.Double),
    "status": ua.Variant(0, ua.VariantType.Byte),
    "heartbeat": ua.Variant(0, ua.VariantType.Int32),
    "flag": ua.Variant(False),
    "text": ua.Variant(""),
}
IDS = ua.ObjectIds
LIMITS = [
    ua.NodeId(number)
    for name, number in vars(IDS).items()
    if name.startswith("Server_ServerCapabilities_OperationLimits_Max")
]
SERVICES = {  # their names here, their parameters, and the nodes in those
    IDS.ReadRequest_Encoding_DefaultBinary: ("read", ua.ReadParameters, lambda p: p.NodesToRead),
    IDS.WriteRequest_Encoding_DefaultBinary: (
        "write",
        ua.WriteParameters,
        lambda p: p.NodesToWrite,
    ),
    IDS.BrowseRequest_Encoding_DefaultBinary: (
        "browse",
        ua.BrowseParameters,
        lambda p: p.NodesToBrowse,
    ),
    IDS.CreateMonitoredItemsRequest_Encoding_DefaultBinary: (
        "monitor",
        ua.CreateMonitoredItemsParameters,
        lambda p: [one.ItemToMonitor for one in p.ItemsToCreate],
    ),
    IDS.CreateSubscriptionRequest_Encoding_DefaultBinary: (
        "subscribe",
        ua.CreateSubscriptionParameters,
        lambda _: [],
    ),
}


class Users:
    """Over a secure channel it takes one user name and one user certificate."""

    def __init__(self, certificates):
        user = x509.load_pem_x509_certificate((certificates / "user.pem").read_bytes())
        self._certificate = user.public_bytes(Encoding.DER)

    def get_user(self, iserver, username=None, password=None, certificate=None):
        known = (username, password) == ("nowlab", PASSWORD) or certificate == self._certificate
        return User(UserRole.User) if known else None


class Plc:
    SILENCE = "no answer"

    def __init__(self, certificates=None):
        self.url = f"opc.tcp://127.0.0.1:{free_port()}"
        self.writes = []  # (node's name, DataValue), as clients sent them
        self.takes_status_codes = True
        self._certificates, self._only = certificates, {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._server = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start(self, readings):
        self._call(self._start(readings))

    def stop(self):
        server, self._server = self._server, None
        if server is not None:
            self._call(server.stop())

    def add(self, name, value):
        self._call(self._add(name, ua.Variant(value)))

    def add_typed(self, name, declared, present, only=False):
        """Its value is a zero of the type `present`. With `only`, it takes no other subtype."""
        kind = ua.VariantType[present]
        self._call(self._add(name, ua.Variant(ua.get_default_value(kind), kind), declared))
        if only:
            self._only[name] = kind

    @contextmanager
    def stating(self, limit):
        """States this as each of its operation limits. None states nothing."""
        before = [self._server.read_attribute_value(node) for node in LIMITS]
        stated = ua.DataValue(ua.Variant(limit or 0, ua.VariantType.UInt32))
        if limit is None:
            stated = ua.DataValue(ua.Variant(), ua.StatusCode(ua.StatusCodes.BadNodeIdUnknown))
        try:
            for node in LIMITS:
                self._call(self._server.write_attribute_value(node, stated))
            yield
        finally:
            for node, value in zip(LIMITS, before, strict=True):
                self._call(self._server.write_attribute_value(node, value))

    @contextmanager
    def refusing(self, refusal):
        """`refusal` gets a service and its nodes' names, and may return a code or SILENCE."""
        log, process = SimpleNamespace(served=[], refused=[]), UaProcessor._process_message

        async def guarded(processor, typeid, header, sequence, body):
            if typeid.Identifier in SERVICES:
                service, kind, items = SERVICES[typeid.Identifier]
                nodes = [
                    one.NodeId.Identifier for one in items(struct_from_binary(kind, body.copy()))
                ]
                code = refusal(service, nodes)
                (log.refused if code else log.served).append((service, nodes))
                if code == self.SILENCE:
                    return True
                if code:
                    raise ServiceError(code)
            return await process(processor, typeid, header, sequence, body)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(UaProcessor, "_process_message", guarded)
            yield log

    def add_enumerated(self, name, value, names, by_type):
        """The names are those of its data type, or else its own `EnumValues`."""
        self._call(self._add_enumerated(name, value, names, by_type))

    def set(self, name, value, status=ua.StatusCodes.Good, kind=None):
        data = ua.DataValue(ua.Variant(value, kind), ua.StatusCode(status))
        self._call(self._server.write_attribute_value(ua.NodeId(name, 2), data))

    def lock(self, name, locked=True):
        self._call(self._server.get_node(ua.NodeId(name, 2)).set_writable(not locked))

    def deny_reading(self, name):
        node = self._server.get_node(ua.NodeId(name, 2))
        self._call(node.unset_attr_bit(ua.AttributeIds.UserAccessLevel, ua.AccessLevel.CurrentRead))

    @contextmanager
    def revising(self, interval=0, keep_alive_count=0, modifies=True):
        """Grant no subscription a shorter publishing interval, in ms, or a lower count."""
        service = self._server.iserver.subscription_service

        def revised(call):
            def answer(asked, *rest, **more):
                if not modifies and isinstance(asked, ua.ModifySubscriptionParameters):
                    raise ServiceError(ua.StatusCodes.BadServiceUnsupported)
                count = max(asked.RequestedMaxKeepAliveCount, keep_alive_count)
                asked.RequestedPublishingInterval = max(asked.RequestedPublishingInterval, interval)
                asked.RequestedMaxKeepAliveCount, asked.RequestedLifetimeCount = count, 10 * count
                return call(asked, *rest, **more)

            return answer

        with pytest.MonkeyPatch.context() as patch:
            for name in ("create_subscription", "modify_subscription"):
                patch.setattr(service, name, revised(getattr(service, name)))
            yield

    @property
    def subscriptions(self):
        return list(self._server.iserver.subscription_service.subscriptions.values())

    def stall_subscriptions(self):
        """They publish nothing more, while the server still answers requests."""
        for subscription in self.subscriptions:
            self._call(subscription.stop())

    def data(self, name):
        return self._server.read_attribute_value(ua.NodeId(name, 2))

    def __getitem__(self, name):
        return self.data(name).Value.Value

    def written(self, name):
        return [data.Value.Value for node, data in self.writes if node == name]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    async def _start(self, readings):
        folder = self._certificates
        server = self._server = Server(user_manager=folder and Users(folder))
        await server.init()
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        if folder:
            kinds = ua.SecurityPolicyType
            server.set_security_policy(
                [kinds.Basic256Sha256_SignAndEncrypt, kinds.Aes256Sha256RsaPss_Sign]
            )
            await server.load_certificate(folder / "server.pem")
            await server.load_private_key(folder / "server-key.pem")
        await server.register_namespace("urn:plant")
        for name, variant in (OUTPUTS | {k: ua.Variant(v) for k, v in readings.items()}).items():
            await self._add(name, variant)
        server.subscribe_server_callback(CallbackType.PreWrite, self._record)
        await server.start()

    async def _add(self, name, variant, declared=None):
        kind, objects = declared and ua.NodeId(getattr(IDS, declared)), self._server.nodes.objects
        node = await objects.add_variable(ua.NodeId(name, 2), name, variant, datatype=kind)
        await node.set_writable()

    async def _add_enumerated(self, name, value, names, by_type):
        kind = (await new_enum(self._server, 2, f"{name}Type", names)).nodeid if by_type else None
        number = ua.Variant(value, ua.VariantType.Int32)
        objects = self._server.nodes.objects
        node = await objects.add_variable(ua.NodeId(name, 2), name, number, datatype=kind)
        if not by_type:
            values = [
                ua.EnumValueType(10 * at, ua.LocalizedText(one)) for at, one in enumerate(names)
            ]
            await node.add_property(ua.NodeId(f"{name}.values", 2), "0:EnumValues", values)

    def _record(self, event, _dispatcher):
        if event.is_external:
            sent = event.request_params.NodesToWrite
            # The server stamps what it stores, so keep a copy.
            self.writes += [(one.NodeId.Identifier, copy.copy(one.Value)) for one in sent]
            for one in sent:
                kind = one.Value.Value.VariantType
                if self._only.get(one.NodeId.Identifier, kind) != kind:
                    one.Value = ua.DataValue(ua.Variant(""))  # which is a mismatch
                if not self.takes_status_codes and not one.Value.StatusCode.is_good():
                    one.NodeId = ua.NodeId("nowhere", 2)  # so that this write is refused
