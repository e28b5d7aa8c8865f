"""TLS for the connectors that are given an authority's certificate, or one of their own."""

import ssl
from pathlib import Path

from nowlab.connectors.base_settings import ConnectorSettings
from nowlab.errors import InvalidError


def verifying_context(settings: ConnectorSettings, ca_file: Path | None) -> ssl.SSLContext:
    """Returns a TLS context that verifies the server's certificate and host name.

    The context also presents the client certificate, if the settings give one.
    """
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise InvalidError(f"{ca_file} holds no certificate in PEM.") from None
    if settings.certificate is not None:
        secret = settings.private_key_password
        password = secret.get_secret_value() if secret else ""  # None would ask at the terminal
        try:
            context.load_cert_chain(settings.certificate, settings.private_key, password)
        except ssl.SSLError:
            raise InvalidError(
                f"{settings.certificate} and {settings.private_key} are not a certificate and "
                "its key in PEM, or need another private_key_password."
            ) from None
    return context
