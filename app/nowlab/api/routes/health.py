"""Health, for orchestrators. These routes need no key."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from nowlab.api.context import service_of
from nowlab.api.guard import PROBLEMS
from nowlab.errors import OverloadedError

router = APIRouter(tags=["health"], responses=PROBLEMS)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ok", "degraded"] = Field(
        description="`degraded`: it serves, but cannot train."
    )
    workers: int = Field(description="The job workers that are alive, on any machine.")


@router.get("/health/live")
async def live() -> Health:
    """Answer `ok` for as long as the process is running."""
    return Health()


@router.get("/health/ready")
async def ready(request: Request) -> Readiness:
    """Check that numerics are compiled, models are loaded and the database takes writes."""
    if not service_of(request).warmed_up.is_set():
        raise OverloadedError(
            "The service is still compiling its numerics, or rebuilding or loading its models."
        )
    alive = await request.app.state.write_probe.check()
    return Readiness(status="ok" if alive else "degraded", workers=alive)


@router.get("/health/workers")
async def workers(request: Request) -> Readiness:
    """Check that a job worker is alive, and reaches the database and its queue."""
    if not (alive := await request.app.state.write_probe.check()):
        raise OverloadedError(
            "No job worker is alive, so nothing is trained. Start nowlab worker, or read in its "
            "log why it cannot connect."
        )
    return Readiness(status="ok", workers=alive)
