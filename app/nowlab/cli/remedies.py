"""The option `--remedies`, which stands for the options that a screening's findings give."""

import functools
import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from nowlab.cli.options import json_object
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.base import parse_item
from nowlab.messages.screening import Remedy
from nowlab.screening.wording import exclusion_text

_OPTION = typer.Option(metavar="FILE", help="Apply the findings that `screen --json` printed.")


class _Remedied(BaseModel):
    remedy: Remedy


class _Saved(BaseModel):
    findings: list[_Remedied]


def read_remedies(given: str) -> Remedy:
    """Reads screening findings from a file or inline JSON, and returns their remedies merged."""
    found = json_object(given, "The file of findings")
    if "findings" not in found:
        raise InvalidError("Remedies are read from what nowlab screen --json printed.")
    saved = parse_item(_Saved, found)
    return Remedy.joined(one.remedy for one in saved.findings)


def with_remedies(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a backtest-like command to add the option `--remedies`.

    The fixes in those screening findings are merged into the other options before the command runs.
    """

    @functools.wraps(command)
    def run(remedies: str | None, **given: Any) -> None:
        """Calls the command, with its options changed by the --remedies file if that is given."""
        command(**(given | _as_options(read_remedies(remedies), given) if remedies else given))

    signature, kind = inspect.signature(command), Annotated[str | None, _OPTION]
    added = inspect.Parameter(
        "remedies", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
    )
    parameters = [*signature.parameters.values(), added]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "remedies": kind}
    return run


def _as_options(remedy: Remedy, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the command options that apply a remedy, merged with the options `given`.

    `running` is replaced, since a remedy's condition already includes the screened condition.
    """
    if remedy.labels:
        raise InvalidError("These findings are of a sensor. Give them to nowlab sensors remedy.")
    settings = json_object(given["settings"], "--settings")
    if changes := remedy.inputs:
        inputs = settings.get("inputs", {})
        settings["inputs"] = (
            inputs | changes if isinstance(inputs, dict) else _with_input_changes(inputs, changes)
        )
    options: dict[str, Any] = {
        "settings": json.dumps(settings),
        "exclude": [*(given["exclude"] or ()), *map(exclusion_text, remedy.exclude)],
    }
    options |= {"lab_result_shift": None} if remedy.result_shift else {}
    return options | remedy.model_dump(mode="json", include={"running", "result_shift"})


def _with_input_changes(inputs: list[Any], changes: dict[str, dict[str, Any] | None]) -> list[Any]:
    """Returns a list of inputs with a remedy's changes applied, by input name.

    A change of None removes the input, and a dict of settings adds or replaces the input.
    """
    changed = set(map(tag_key, changes))
    names = [one.get("name", "") if isinstance(one, dict) else one for one in inputs]
    kept = [
        one for one, name in zip(inputs, names, strict=True) if tag_key(str(name)) not in changed
    ]
    return [*kept, *({"name": name} | own for name, own in changes.items() if own)]
