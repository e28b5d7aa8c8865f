"""The state of the connectors. It takes a key that is not limited to some sensors."""

from fastapi import Request

from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, READERS, guarded_router
from nowlab.messages.base import Word
from nowlab.messages.connectors import ConnectorList
from nowlab.services.monitoring import connectors

router = guarded_router("connectors")


@router.get("/connectors", openapi_extra=READERS)
def list_connectors(request: Request) -> ConnectorList:
    """Lists each connector and receiver of notifications, with its state and last error."""
    caller_of(request).require_whole_site()
    return connectors.list_connectors(context_of(request).database)


@router.delete("/connectors", status_code=204, openapi_extra=ADMINS)
def forget_connector(request: Request, name: Word) -> None:
    """Takes a connector that is stopped or gone off the list, so that nobody is told of it."""
    caller = caller_of(request)
    caller.require_whole_site()
    connectors.forget_connector(context_of(request).database, caller.name, name)
