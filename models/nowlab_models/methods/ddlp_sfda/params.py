"""The params of `ddlp-sfda`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from nowlab_models.methods.ddlp_sfda.maths import PAPER_SETTINGS, FaultSettings
from nowlab_models.params import parse_params

NAME = "ddlp-sfda"
MAX_ROWS = 30_000  # so many take about 500 MB to train on


@dataclass(frozen=True)
class FaultParams(FaultSettings):
    variant: Literal["refined", "paper"] = "refined"
    recent: Annotated[int, Field(ge=1, le=200)] = 20  # rows that a mean and a spread are taken over
    screened: bool = True
    max_rows: Annotated[int, Field(ge=200, le=MAX_ROWS)] = MAX_ROWS


def read_params(params: Mapping[str, Any]) -> FaultParams:
    """Returns the given params, with the defaults of their variant for the rest."""
    given = parse_params(NAME, FaultParams, params)
    paper = asdict(PAPER_SETTINGS) | {"recent": 1} if given.get("variant") == "paper" else {}
    settings: dict[str, Any] = paper | given
    return FaultParams(**settings)
