"""What the lab calls."""

from fastapi import Request

from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import LABS, guarded_router
from nowlab.messages.labels import LabelsReport, LabelsRequest
from nowlab.services.labels import posting

router = guarded_router("labels")


@router.post("/labels", openapi_extra=LABS)
def post_labels(request: Request, body: LabelsRequest) -> LabelsReport:
    """Enter, correct, retract, restore or confirm lab results and fault labels."""
    return posting.post_labels(context_of(request), caller_of(request).name, body)
