"""Opens an OPC UA session."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.uaerrors import UaError, UaStatusCodeError
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import SecretStr

from nowlab.connectors.opcua.limits import OperationLimit
from nowlab.connectors.settings import NODE_ID, OpcUaSettings
from nowlab.errors import InvalidError

REQUEST_SECONDS = 5
SESSION_MILLISECONDS = 60_000  # servers allow few sessions, so a lost one must not linger
_LIMITS = (
    ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
)
_MODES = {"encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}


@dataclass(frozen=True, repr=False)
class ClientIdentity:
    """Holds a certificate and its private key, in DER."""

    certificate: bytes
    key: bytes
    uri: str | None

    @staticmethod
    def load(certificate: Path, key: Path, password: SecretStr | None) -> "ClientIdentity":
        """Reads a certificate and its key from PEM or DER files, and checks that they match."""
        public, content = _certificate(certificate), key.read_bytes()
        pem = b"-----BEGIN" in content
        read = serialization.load_pem_private_key if pem else serialization.load_der_private_key
        locked = password is not None and (b"ENCRYPTED" in content or not pem)
        try:
            private = read(
                content, password.get_secret_value().encode() if password and locked else None
            )
        except (ValueError, TypeError):
            message = f"{key} is not a private key, or needs another private_key_password."
            raise InvalidError(message) from None
        if private.public_key() != public.public_key():
            raise InvalidError(f"{key} is not the key of {certificate}.")
        plain = Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return ClientIdentity(
            public.public_bytes(Encoding.DER), private.private_bytes(*plain), _uri(public)
        )


@dataclass(frozen=True)
class Credentials:
    """Holds the client's and the user's certificates and keys, and the server's certificate."""

    application: ClientIdentity | None
    user: ClientIdentity | None
    server: bytes | None

    @staticmethod
    def load(settings: OpcUaSettings) -> "Credentials":
        """Loads the client's, the user's and the server's certificates and keys from their files.

        Raises InvalidError if the client's certificate has no URI.
        """

        def identity(certificate: Path | None, key: Path | None) -> ClientIdentity | None:
            """Loads a certificate with its key, or returns None unless both paths are given."""
            if certificate is None or key is None:
                return None
            return ClientIdentity.load(certificate, key, settings.private_key_password)

        application = identity(settings.certificate, settings.private_key)
        if application is not None and application.uri is None:
            raise InvalidError(f"{settings.certificate} needs a URI as a subject alternative name.")
        server = settings.server_certificate
        return Credentials(
            application,
            identity(settings.user_certificate, settings.user_private_key),
            _certificate(server).public_bytes(Encoding.DER) if server else None,
        )


class OpcUaSession:
    """Wraps a connected client, and keeps reads and subscriptions within the server's limits."""

    def __init__(
        self, client: Client, namespaces: list[str], most_reads: object, most_items: object
    ) -> None:
        self.client = client
        self.monitoring = OperationLimit(most_items, self.check)
        self._reading = OperationLimit(most_reads, self.check)
        self._namespaces = namespaces

    async def read(self, nodes: Sequence[ua.NodeId]) -> list[ua.DataValue]:
        """Returns the nodes' values. A node that cannot be read gets a value with a bad status."""
        found = await self._reading.send(
            lambda some: self.client.read_attributes(map(self.client.get_node, some)), nodes
        )
        return [ua.DataValue(None, one) if isinstance(one, ua.StatusCode) else one for one in found]

    async def check(self) -> None:
        """Raises unless the server answers now, and says that it runs."""
        state = await self.client.nodes.server_state.read_value()
        if state != ua.ServerState.Running:
            raise ConnectionError(f"the server's state is {ua.ServerState(state).name}")

    async def node_id(self, text: str) -> ua.NodeId:
        """Parses a node id, turning a namespace URI into this server's index.

        Raises UaError if the text is malformed, or the server has no such namespace.
        """
        parts = NODE_ID.fullmatch(text)
        if parts is None:
            raise UaError("it is not a node id")
        if parts["uri"] and parts["uri"] not in self._namespaces:
            self._namespaces = await self.client.get_namespace_array()
            if parts["uri"] not in self._namespaces:
                raise UaError("the server has no such namespace")
        index = self._namespaces.index(parts["uri"]) if parts["uri"] else int(parts["index"] or 0)
        if index >= 2**16 or (parts["rest"][0] == "i" and int(parts["rest"][2:]) >= 2**32):
            raise UaError("a number in it is too large")
        return ua.NodeId.from_string(f"ns={index};{parts['rest']}")


@asynccontextmanager
async def connected(
    settings: OpcUaSettings, credentials: Credentials
) -> AsyncIterator[OpcUaSession]:
    """Connects to the server, yields the session, and disconnects on leaving the block."""
    client = await _client(settings, credentials)
    try:
        await _connect(client, secure=settings.mode != "none")
        limits = [await _stated_limit(client, node) for node in _LIMITS]
        yield OpcUaSession(client, await client.get_namespace_array(), *limits)
    finally:
        with suppress(Exception):
            async with asyncio.timeout(REQUEST_SECONDS):
                await client.disconnect()
        client.disconnect_socket()


async def _stated_limit(client: Client, node: int) -> object:
    """Reads one of the server's operation limits, or returns None if the server states none."""
    with suppress(UaStatusCodeError):  # the standard makes each limit optional
        return await client.get_node(node).read_value()
    return None


async def _connect(client: Client, secure: bool) -> None:
    """Connects the client. If a secure session fails, the error says which settings to check."""
    try:
        await client.connect()
    except (UaError, TimeoutError, ConnectionError) as error:
        if not secure or isinstance(error, ConnectionRefusedError):
            raise
        # A server that dislikes a certificate often only hangs up.
        raise ConnectionError(
            f"No secure session ({str(error) or 'no answer'}). Check the user, the policy, "
            "server_certificate, and that the server trusts nowlab's certificate."
        ) from error


async def _client(settings: OpcUaSettings, credentials: Credentials) -> Client:
    """Builds an unconnected client with the security mode and the user that the settings give."""
    client = Client(settings.url, REQUEST_SECONDS, watchdog_intervall=REQUEST_SECONDS)
    client.name = client.description = "nowlab"
    client.application_uri = client.product_uri = "urn:nowlab"
    client.session_timeout = SESSION_MILLISECONDS
    if settings.mode != "none":
        own = credentials.application
        assert own and own.uri and credentials.server  # or asyncua would trust any server
        client.application_uri = own.uri
        await client.set_security(
            getattr(security_policies, f"SecurityPolicy{settings.policy}"),
            own.certificate,
            own.key,
            server_certificate=credentials.server,
            mode=_MODES[settings.mode],
        )
    if settings.username is not None:
        client.set_user(settings.username)
        client.set_password(settings.password.get_secret_value() if settings.password else "")
    if credentials.user is not None:
        await client.load_client_certificate(credentials.user.certificate)
        await client.load_private_key(credentials.user.key)
    return client


def _certificate(path: Path) -> x509.Certificate:
    """Reads a certificate from a PEM or DER file, or raises InvalidError."""
    content = path.read_bytes()
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificate(content)
        return x509.load_der_x509_certificate(content)
    except ValueError:
        raise InvalidError(f"{path} is not a certificate in PEM or DER.") from None


def _uri(certificate: x509.Certificate) -> str | None:
    """Returns the first URI among the certificate's subject alternative names, or None."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return None
    return next(iter(names.get_values_for_type(x509.UniformResourceIdentifier)), None)
