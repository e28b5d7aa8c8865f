"""Health, for orchestrators. These routes need no key."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from nowlab.api.context import service_of
from nowlab.api.guard import PROBLEMS
from nowlab.errors import OverloadedError

router = APIRouter(tags=["health"], responses=PROBLEMS)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return Health()


@router.get("/health/ready")
async def ready(request: Request) -> Health:
    """The numerics are compiled, serving models are rebuilt, and the database takes writes."""
    if not service_of(request).warmed_up.is_set():
        raise OverloadedError(
            "The service is still compiling its numerics or rebuilding its models."
        )
    await request.app.state.write_probe.check()
    return Health()
