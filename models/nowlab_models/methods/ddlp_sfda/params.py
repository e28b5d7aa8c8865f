"""The params of `ddlp-sfda`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from nowlab_models.methods.ddlp_sfda.maths import PAPER_SETTINGS, FaultSettings
from nowlab_models.param_rules import Rule, check_rules, flag, number, one_of, whole

METHOD = "ddlp-sfda"
MAX_ROWS = 30_000
RULES: Mapping[str, Rule] = {
    "variant": one_of("refined", "paper"),
    "recent": whole(1, 200),
    "screened": flag(),
    "max_rows": whole(200, MAX_ROWS),
    "neighbours": whole(2, 50),
    "alpha": number(0, 1e3),
    "beta": number(1e-3, 1e3),
    "dimension": whole(1, 1000),
    "width": number(1e-9, 1e9),
    "omega": number(0, 1),
    "rank": whole(1, 1000),
    "refinements": whole(0, 100),
    "tails": number(1, 1e6),
}


@dataclass(frozen=True)
class FaultParams:
    variant: str
    recent: int
    screened: bool
    max_rows: int
    settings: FaultSettings


def check_params(params: Mapping[str, Any]) -> None:
    check_rules(METHOD, params, RULES)


def read_params(params: Mapping[str, Any]) -> FaultParams:
    """Keys that are not this method's are left alone: they may be the sensor's estimator's."""
    own = {key: value for key, value in params.items() if key in RULES}
    check_params(own)
    variant = own.get("variant", "refined")
    chosen = {field.name: own[field.name] for field in fields(FaultSettings) if field.name in own}
    return FaultParams(
        variant,
        own.get("recent", 1 if variant == "paper" else 20),
        own.get("screened", True),
        own.get("max_rows", MAX_ROWS),
        replace(PAPER_SETTINGS if variant == "paper" else FaultSettings(), **chosen),
    )
