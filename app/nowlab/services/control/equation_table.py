"""An equation as a CSV table, to build from a control system's dead-time and lag blocks."""

from typing import Any

from nowlab.conversion.spreadsheets import csv_text
from nowlab.messages.gains import EquationView

_COLUMNS = (
    "row",
    "name",
    "unit",
    "value",
    "gain",
    "operating_point",
    "dead_time_s",
    "lag_s",
    "low",
    "high",
    "note",
)


def equation_table(equation: EquationView) -> str:
    """Returns an equation as CSV, with rows for its target, constants, inputs and warnings."""
    (low, high), model = equation.limits, equation.model
    source = f"Sensor {equation.sensor}, method {model.method}, version {model.version}."
    target = {"name": equation.target, "unit": equation.unit}
    rows: list[dict[str, Any]] = [
        {"row": "target", **target, "low": low, "high": high, "note": source},
        {"row": "constant", "unit": equation.unit, "value": equation.constant},
        {"row": "bias", "unit": equation.unit, "value": equation.bias},
        {"row": "period", "unit": "s", "value": equation.period},
    ]
    rows += [
        dict(term)
        | {"row": "input", "name": term.tag, "dead_time_s": term.dead_time, "lag_s": term.lag}
        | {"note": None if term.identified else "Not identified."}
        for term in equation.terms
    ]
    rows += [{"row": "warning", "note": warning} for warning in equation.warnings]
    return csv_text([_COLUMNS, *([row.get(column) for column in _COLUMNS] for row in rows)])
