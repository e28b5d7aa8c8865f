"""Keys: who is calling, what they may do, and what they have changed."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from nowlab.errors import ConflictError, ForbiddenError, NotFoundError, UnauthorizedError
from nowlab.messages.access import AuditView, CallerView, KeyRequest, KeyView, NewKey
from nowlab.services.attempts import Attempt
from nowlab_storage import sensors
from nowlab_storage.admin import audit, keys
from nowlab_storage.admin.keys import StoredKey
from nowlab_storage.clock import now, to_datetime
from nowlab_storage.db.database import Database

ADMIN_NAME = "admin"
TRUST_SECONDS = 1.0  # how long a key that another replica revoked may still work here


@dataclass(frozen=True)
class Caller:
    """Who sent a request: the key's name and role, and the sensors that it may use."""

    name: str
    role: str
    sensors: frozenset[str] | None  # None: every sensor

    def require_sensor(self, sensor: str | None) -> None:
        """Raises ForbiddenError if the caller's key may not use this sensor. None passes."""
        if sensor is not None and self.sensors is not None and sensor not in self.sensors:
            raise ForbiddenError(f"This key is not allowed to use the sensor {sensor!r}.", "sensor")

    def require_whole_site(self) -> None:
        """Raises ForbiddenError if the caller's key is limited to some sensors."""
        if self.sensors is not None:
            raise ForbiddenError("This needs a key that is not limited to some sensors.")


IN_PROCESS = Caller("nowlab", "admin", None)  # a backtest, the demo or an explanation


class Keyring:
    """Checks, makes and revokes API keys. It trusts a checked key for TRUST_SECONDS."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._trusted: dict[str, tuple[Caller, float]] = {}

    def recall(self, key: str) -> Caller | None:
        """Returns the key's caller from the cache if the key was just checked, or else None."""
        caller, until = self._trusted.get(_digest(key), (None, 0.0))
        return caller if time.monotonic() < until else None

    def identify(self, key: str) -> Caller:
        """Looks the key up in the database, and caches and returns its caller.

        Raises UnauthorizedError if the key is unknown or revoked.
        """
        digest, asked = _digest(key), time.monotonic()
        with self._database.read() as connection:
            stored = keys.find(connection, digest)
        if stored is None or stored.revoked_at is not None:
            raise UnauthorizedError("The key is unknown or revoked. Ask an admin for a new one.")
        covered = None if stored.sensors is None else frozenset(stored.sensors)
        caller = Caller(stored.name, stored.role, covered)
        self._trusted[digest] = caller, asked + TRUST_SECONDS
        return caller

    def set_up_admin(self, key: str | None) -> str | None:
        """Stores `key` as the admin key or, if it is None, makes an admin key where there is none.

        Returns the secret only if it was made here, so that the first start can show it.
        """
        with self._database.write() as connection:
            if key is not None and keys.find(connection, _digest(key)) is not None:
                return None
            secret = key or _new_secret()
            admin = StoredKey(ADMIN_NAME, "admin", None, now(), None)
            added = keys.add(connection, admin, _digest(secret), replace=key is not None)
            if added:
                audit.record(
                    connection, "start-up", "key.created", None, name=ADMIN_NAME, role="admin"
                )
        return secret if added and key is None else None

    def create(self, actor: str, request: KeyRequest, idempotency_key: str | None = None) -> NewKey:
        """Makes and audits a new API key, and returns it with its secret.

        A retry with the same `idempotency_key` gets a new secret in place of the lost one, since
        secrets are not stored.
        """
        secret, attempt = _new_secret(), Attempt.of(actor, idempotency_key, request)
        stored = StoredKey(request.name, request.role, request.sensors, now(), None)
        with self._database.write() as connection:
            if keys.add(connection, stored, _digest(secret)):
                attempt.outcome(connection)  # refuses the key of another request
                attempt.record(connection, name=stored.name)
            elif attempt.outcome(connection) and (
                made := keys.replace_secret(connection, stored.name, _digest(secret))
            ):
                stored = made
            else:
                raise ConflictError(
                    f"A key is or was named {request.name!r}. Take another name.", "name"
                )
            audit.record(connection, actor, "key.created", None, **request.model_dump())
        self.forget()
        return NewKey(**dict(_view(stored)), key=secret)

    def list_keys(self) -> list[KeyView]:
        with self._database.read() as connection:
            return [_view(stored) for stored in keys.list_all(connection)]

    def revoke(self, actor: str, name: str) -> None:
        """Revokes the named key and audits that. Refuses to revoke the site's last admin key."""
        with self._database.write() as connection:
            every = {stored.name: stored for stored in keys.list_all(connection)}
            if name not in every:
                raise NotFoundError(
                    f"There is no key {name!r}. Check its name in the list of keys.", "name"
                )
            if [stored.name for stored in every.values() if _is_site_admin(stored)] == [name]:
                raise ConflictError("This is the last admin key. Make another first.", "name")
            if every[name].revoked_at is None:
                keys.revoke(connection, name, now())
                audit.record(connection, actor, "key.revoked", None, name=name)
        self.forget()

    def forget(self) -> None:
        """Empties the cache of checked keys, so that lost rights end at once in this process."""
        self._trusted.clear()


def withdraw_sensor(connection: Connection, actor: str, sensor: str) -> None:
    """Removes a deleted sensor from the keys that name it, and revokes any left with none."""
    for key in keys.list_all(connection):
        if key.revoked_at is None and key.sensors is not None and sensor in key.sensors:
            left = [name for name in key.sensors if name != sensor]
            keys.limit_to(connection, key.name, left)
            if not left:
                keys.revoke(connection, key.name, now())
            action = "key.changed" if left else "key.revoked"
            audit.record(connection, actor, action, None, name=key.name, lost=[sensor])


def identity_of(database: Database, caller: Caller) -> CallerView:
    """Describes the caller's key: its name, its role and the sensors that it is limited to.

    Of those sensors, `unmade` do not exist yet, and `shared` are on an asset that also has a sensor
    which the key does not cover.
    """
    view = CallerView.model_validate({"name": caller.name, "role": caller.role, "sensors": None})
    if caller.sensors is not None:
        with database.read() as connection:
            asset_of = {one.name: one.asset.id for one in sensors.list_all(connection)}
        foreign = {asset for name, asset in asset_of.items() if name not in caller.sensors}
        view.sensors = sorted(caller.sensors)
        view.unmade = [name for name in view.sensors if name not in asset_of]
        view.shared = [name for name in view.sensors if asset_of.get(name) in foreign]
    return view


def read_audit(
    database: Database, caller: Caller, sensor: str | None, before: int | None, limit: int
) -> list[AuditView]:
    """Returns the newest audit entries that the caller may see.

    Only admins see the entries that are about no sensor.
    """
    caller.require_sensor(sensor)
    with database.read() as connection:
        shown = caller.sensors if sensor is None else [sensor]
        is_admin, whole_site = caller.role == "admin", caller.sensors is None
        entries = audit.newest(connection, shown, is_admin, before, limit, deleted_too=whole_site)
    return [AuditView(**entry._asdict() | {"time": to_datetime(entry.time)}) for entry in entries]


def _is_site_admin(stored: StoredKey) -> bool:
    """Says whether this is a live admin key that covers every sensor."""
    return stored.role == "admin" and stored.sensors is None and stored.revoked_at is None


def _new_secret() -> str:
    return f"nl_{secrets.token_urlsafe(32)}"


def _digest(key: str) -> str:
    """Returns the SHA-256 hash under which a key's secret is stored."""
    # Made keys have 256 random bits, so a slow hash would add only latency.
    return hashlib.sha256(key.encode()).hexdigest()


def _view(stored: StoredKey) -> KeyView:
    """Converts a stored key to its API view, with the times as datetimes."""
    revoked = None if stored.revoked_at is None else to_datetime(stored.revoked_at)
    times = {"created_at": to_datetime(stored.created_at), "revoked_at": revoked}
    return KeyView.model_validate(stored._asdict() | times)
