"""What gateways call."""

from fastapi import Request, Response

from nowlab.api.context import as_json, caller_of, service_of
from nowlab.api.guard import GATEWAYS, guarded_router
from nowlab.messages.samples import (
    DiagnoseRequest,
    Diagnoses,
    DiagnosisView,
    Prediction,
    Predictions,
    PredictRequest,
    SamplesReport,
    SamplesRequest,
)
from nowlab.services.ingest import samples
from nowlab.services.serving import predictions

router = guarded_router("samples")


@router.post("/predict", response_model=Prediction | Predictions, openapi_extra=GATEWAYS)
async def predict(request: Request, body: PredictRequest) -> Response:
    """Estimate the target. The sample and the answer are stored, unless `store` is false.

    With `asset`, the sample is stored once and every sensor of the asset answers.
    """
    service, caller = service_of(request), caller_of(request)

    def answer() -> Response:
        """Makes the estimates, and returns JSON: a list, or one object for one sensor's sample."""
        made = predictions.predict(service.context, body, caller)
        single = body.samples is None and body.asset is None
        return as_json(made.predictions[0] if single else made)

    return await service.run(answer, len(body.samples or ()), body.store)


@router.post("/samples", response_model=SamplesReport, openapi_extra=GATEWAYS)
async def store_samples(request: Request, body: SamplesRequest) -> Response:
    """Store samples without estimating. A stored reading stays, unless `replace` is set."""
    service, caller = service_of(request), caller_of(request)
    return as_json(
        await service.run(
            lambda: samples.store_samples(service.context, body, caller), len(body.samples)
        )
    )


@router.post("/diagnose", response_model=DiagnosisView | Diagnoses, openapi_extra=GATEWAYS)
async def diagnose(request: Request, body: DiagnoseRequest) -> Response:
    """Classify a sample as normal, a labeled fault, or unknown."""
    service, caller = service_of(request), caller_of(request)

    def answer() -> Response:
        """Makes the diagnoses, and returns JSON: a list, or one object for a single sample."""
        made = predictions.diagnose(service.context, body, caller)
        return as_json(made.diagnoses[0] if body.samples is None else made)

    return await service.run(answer, len(body.samples or ()), body.store)
