"""The imports and removals of samples that are on record, and undoing one."""

from typing import Annotated

from fastapi import Path, Query, Request

from nowlab.api.conditions import IfMatch, conditional
from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, READERS, guarded_router
from nowlab.messages.base import ConditionalQuery
from nowlab.messages.imports import ImportList, ImportsQuery, ImportView
from nowlab.services.ingest import import_records
from nowlab.services.serving import lab_intake

router = guarded_router("imports")


@router.get("/imports", openapi_extra=READERS)
def list_imports(request: Request, query: Annotated[ImportsQuery, Query()]) -> ImportList:
    """Imports and removals of samples, newest first."""
    return import_records.list_imports(context_of(request), caller_of(request).sensors, query)


@router.delete("/imports/{import_id}", openapi_extra=ADMINS)
def undo_import(
    request: Request,
    import_id: Annotated[int, Path(ge=1, lt=2**62)],
    query: Annotated[ConditionalQuery, Query()],  # a message, so that a `dry_run` is refused
    if_match: IfMatch,
) -> ImportView:
    """Undo an import or a removal of samples.

    Its samples, lab results and new tags go, and what it replaced or removed is restored.
    """
    caller, based_on = caller_of(request), conditional(query, if_match).based_on
    return lab_intake.undo_import(
        context_of(request), caller.name, import_id, caller.sensors, based_on
    )
