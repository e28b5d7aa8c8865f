"""Keys and the audit log."""

from typing import Annotated

from fastapi import Query, Request

from nowlab.api.conditions import IdempotencyKey
from nowlab.api.context import caller_of, context_of, service_of
from nowlab.api.guard import ADMINS, EVERY_ROLE, READERS, guarded_router
from nowlab.messages.access import AuditList, CallerView, KeyList, KeyRequest, NewKey
from nowlab.messages.base import Name
from nowlab.services.access import Keyring, identity_of, read_audit

router = guarded_router("access")


@router.get("/me", openapi_extra=EVERY_ROLE)
def identity(request: Request) -> CallerView:
    """The name, role and sensors of the key that calls."""
    return identity_of(context_of(request).database, caller_of(request))


@router.get("/keys", openapi_extra=ADMINS)
def list_keys(request: Request) -> KeyList:
    """List the keys, without their secrets."""
    return KeyList(keys=_keyring(request).list_keys())


@router.post("/keys", status_code=201, openapi_extra=ADMINS)
def create_key(
    request: Request, body: KeyRequest, idempotency_key: IdempotencyKey = None
) -> NewKey:
    """Make a key. Its secret is shown only in this answer."""
    return _keyring(request).create(caller_of(request).name, body, idempotency_key)


@router.delete("/keys/{name}", status_code=204, openapi_extra=ADMINS)
def revoke_key(request: Request, name: Name) -> None:
    """Revoke a key."""
    _keyring(request).revoke(caller_of(request).name, name)


@router.get("/audit", openapi_extra=READERS)
def audit(
    request: Request,
    sensor: Name | None = None,
    before: Annotated[int | None, Query(ge=1, lt=2**62, description="An entry's id.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> AuditList:
    """List the audit log's entries, newest first: who changed what."""
    return AuditList(
        entries=read_audit(context_of(request).database, caller_of(request), sensor, before, limit)
    )


def _keyring(request: Request) -> Keyring:
    """Returns the store of API keys. Raises if the caller's key is limited to some sensors.

    Such a caller could otherwise make itself a wider key.
    """
    caller_of(request).require_whole_site()
    return service_of(request).keyring
