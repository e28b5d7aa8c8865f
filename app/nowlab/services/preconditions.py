"""A change may name the state that its author saw, and is refused if that has moved.

`based_on` is an entity tag, or several with commas between them. A sensor's is the digest of its
settings and the place in the audit log of the last decision about it. The digest alone names only
the settings. Check under the lock of the change.
"""

from collections.abc import Collection

from sqlalchemy import Connection

from nowlab.conversion.times import local_text
from nowlab.errors import OvertakenError
from nowlab.messages.settings_files import ABSENT, digest_of
from nowlab.reports.audit_wording import action_in_words, detail_in_words
from nowlab.services.asset import UNSAVED, Asset, shown_settings
from nowlab.services.sensor import Sensor
from nowlab_storage.admin import audit
from nowlab_storage.admin.audit import AuditEntry

# Lab results and the worker's updates are not among them, or a busy sensor could never be changed.
DECISIONS = (
    *("sensor.created", "sensor.changed", "sensor.renamed"),
    *("model.approve", "model.promote", "model.pin", "model.unpin", "model.rollback"),
    *("model.requested", "model.named", "model.dropped"),
    "model.rebuilt",  # the same number may then stand for other gains
    *("bias.reset", "exclusion.added", "exclusion.undone"),
)
_LONGEST_DETAIL = 200


def etag_of(connection: Connection, sensor: Sensor | None) -> str:
    """Returns a sensor's ETag, which changes with its settings and with each of DECISIONS."""
    if sensor is None:
        return ABSENT
    return _etag(digest_of(sensor.settings), audit.last_of(connection, sensor.name, DECISIONS))


def require_as_seen(connection: Connection, sensor: Sensor, based_on: str | None) -> None:
    """Refuses a change if the sensor's ETag is no longer `based_on`, which its author read.

    None passes, and so does the bare digest of the present settings. The refusal names the last
    decision about the sensor, if that is new to the author.
    """
    if based_on is None:
        return
    digest, last = digest_of(sensor.settings), audit.last_of(connection, sensor.name, DECISIONS)
    if digest in based_on.split(","):
        return
    news = ""
    if last and "-" in based_on and not based_on.endswith(f"-{last.id}"):
        zone = sensor.layout.zone
        detail = detail_in_words(last.detail, zone).replace("\n", "; ")[:_LONGEST_DETAIL]
        what = action_in_words(last.action) + (f" ({detail})" if detail else "")
        news = f" Last, by {last.actor} at {local_text(last.time, zone)}: {what}."
    require_etag(f"sensor {sensor.name!r}", _etag(digest, last), based_on, news)


def require_owner_as_seen(
    connection: Connection, asset: Asset, sensors: Collection[str], based_on: str | None
) -> None:
    """Refuses a change to stored samples or results if the ETag `based_on` is out of date.

    `based_on` must name the present ETag of the asset, or of one of these sensors. None passes.
    """
    if based_on is None:
        return
    tags = [digest_of(shown_settings(asset))] if asset.name and asset.id != UNSAVED else []
    for sensor in filter(None, (Sensor.find(connection, name) for name in sensors)):
        tags += [etag_of(connection, sensor), digest_of(sensor.settings)]
    if set(tags).isdisjoint(based_on.split(",")):
        require_etag("sensor or its asset" if sensors else "asset", [*tags, ABSENT][0], based_on)


def require_etag(subject: str, present: str, based_on: str | None, news: str = "") -> None:
    """Raises OvertakenError unless `based_on` is None or names the `present` ETag.

    `*` matches anything that exists. `subject` and `news` go into the error's message.
    """
    seen = [present] if based_on is None else based_on.split(",")
    if present in seen or ("*" in seen and present != ABSENT):
        return
    if based_on == ABSENT:
        raise OvertakenError(f"The {subject} exists already. Take another name.")
    what = "deleted" if present == ABSENT else "changed"
    raise OvertakenError(
        f"Nothing was stored. The {subject} was {what} since you read it.{news} "
        "Look at it again before you change it."
    )


def _etag(digest: str, last: AuditEntry | None) -> str:
    """Joins the settings' digest and the id of the last decision's audit entry into an ETag."""
    return f"{digest}-{last.id if last else 0}"
