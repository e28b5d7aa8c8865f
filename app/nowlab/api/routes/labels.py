"""What the lab calls."""

from fastapi import Request

from nowlab.api.context import caller_of, service_of
from nowlab.api.guard import LABS, guarded_router
from nowlab.messages.labels import LabelsReport, LabelsRequest
from nowlab.services.serving.lab_receipts import receive_labels

router = guarded_router("labels")


@router.post("/labels", openapi_extra=LABS)
async def post_labels(request: Request, body: LabelsRequest) -> LabelsReport:
    """Enter, correct, retract, restore or confirm lab results and fault labels."""
    service, actor = service_of(request), caller_of(request).name
    return await service.run(
        lambda: receive_labels(service.context, actor, body), len(body.labels or ())
    )
