"""Hands a message to Apprise. A receiver's URL is a secret, and none of it leaves this module."""

import logging
import re
from urllib.parse import unquote

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode

from nowlab.connectors.settings import NotifySettings
from nowlab.errors import InvalidError
from nowlab.services.notifications.letters import Letter

READ_SECONDS = 15  # a receiver that answers later has the message, and would get it again

_SEPARATORS = re.compile(r"[?&][\w+:-]+=|[/:@?&,;#\s]")


class DeliveryError(Exception):
    """The receiver did not take the message."""


class Receiver:
    def __init__(self, settings: NotifySettings) -> None:
        """Sets up Apprise for the URL, and a pattern that masks the URL's parts in errors."""
        url = settings.url.get_secret_value().strip()
        # Both quote addresses in their warnings, and a token may be any part of one.
        for library in ("apprise", "urllib3"):
            logging.getLogger(library).propagate = False
            logging.getLogger(library).addHandler(logging.NullHandler())
        logging.getLogger("apprise").setLevel(logging.INFO)
        # With no time limit of its own, Apprise sends in our thread and leaves nothing running.
        asset = AppriseAsset(app_id="nowlab", async_mode=False, service_timeout=0)
        service = Apprise.instantiate(url, asset)
        if service is None:
            raise InvalidError(
                f"The url of {settings.label} is not one that Apprise can use. "
                "docs/reference/notifications.md has examples; a plain webhook is jsons://HOST/PATH."
            )
        if "overflow=" not in url:  # or a long message would be refused for ever
            service.overflow_mode = OverflowMode.TRUNCATE
        if "rto=" not in url:
            service.socket_read_timeout = READ_SECONDS
        self._apprise = Apprise(service, asset)
        address = url.partition("://")[2]
        parts = {*_SEPARATORS.split(address), *map(unquote, _SEPARATORS.split(address))} - {""}
        secrets = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
        self._secrets = re.compile(rf"(?<![^\W_])(?:{secrets or '://'})(?![^\W_])", re.IGNORECASE)

    def send(self, letter: Letter) -> str | None:
        """Sends a notification. Returns None if all recipients got it, or else why some did not.

        Raises DeliveryError if no recipient got it.
        """
        result = self._apprise.notify(
            letter.body,
            letter.title,
            NotifyType.SUCCESS if letter.all_clear else NotifyType.WARNING,
            NotifyFormat.TEXT,
            log_level=logging.INFO,
        )
        if result:
            return None
        entries = list(result.logs())
        causes = dict.fromkeys(one.message for one in entries if one.level != "INFO")
        cause = self._secrets.sub("***", " ".join(causes)) or "It did not take the message."
        # One refused mailbox must not bring all the others the same message at every retry.
        if any(one.level == "INFO" and one.message.startswith("Sent ") for one in entries):
            return cause
        raise DeliveryError(cause)
