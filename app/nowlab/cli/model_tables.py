"""Prints lists of models."""

from nowlab.cli.output import cell, print_table, say
from nowlab.messages.models import ModelOutline, ModelView, ServingModel

_OUTLINE = ["Sensor", "Method", "Version", "State"]
_LIVE = ["Live RMSE", "Last lab", "Scored", "Suspect"]


def print_serving(models: list[ServingModel]) -> None:
    """Prints a table of each method's serving version with its errors, and then remarks."""
    rows = [
        (
            *_leading_cells(one),
            None if one.weight is None else f"{one.weight:.0%}",
            one.rows,
            one.test_rmse,
            *_live_score_cells(one),
        )
        for one in models
    ]
    print_table([*_OUTLINE, "Weight", "Rows", "Test RMSE", *_LIVE], rows)
    _print_remarks(models)


def print_versions(models: list[ModelView]) -> None:
    """Prints a table of model versions with their labels and live errors, and then remarks."""
    short = list(map(ServingModel.of, models))
    rows = [
        (
            *_leading_cells(one),
            one.version and ("tuned" if one.tuned else "update"),
            one.name,
            one.labels,
            f"{one.pseudo_labels_kept}/{one.pseudo_labels}",
            *_live_score_cells(scores),
        )
        for one, scores in zip(models, short, strict=True)
    ]
    print_table([*_OUTLINE, "Kind", "Name", "Labels", "Pseudo kept", *_LIVE], rows)
    _print_remarks(short)


def _leading_cells(model: ModelOutline) -> tuple[object, ...]:
    """Returns a model's first table cells: sensor, method, version and state."""
    return model.sensor, model.method, model.version, _state_cell(model)


def _live_score_cells(model: ServingModel) -> tuple[object, ...]:
    """Returns four table cells on a model's live accuracy against lab results.

    They are its RMSE, the last lab value's RMSE, and the counts of scored and of suspect results.
    """
    return model.live_rmse, model.last_lab_rmse, model.scored, model.suspects


def _state_cell(model: ModelOutline) -> str:
    """Returns the text of a model's State cell, such as "pinned" or "serving, approved".

    A serving model that does not give the sensor's estimate is shown by its role instead.
    """
    state: str = "pinned" if model.pinned else "shadow" if model.shadow else model.state
    if model.state == "serving" and not model.primary:
        role = "diagnosing" if model.diagnoses else "on request"
        role = role if model.weight is None else f"in {model.member_of}"
        state = f"{role}, pinned" if model.pinned else role
    return f"{state}, approved" if model.approved else state


def _print_remarks(models: list[ServingModel]) -> None:
    """Prints what the table has no room for: details, members, help-training and comparisons."""
    for one in models:
        if one.detail and one.state in ("serving", "training", "warming_up", "failed", "broken"):
            say(f"{one.sensor}: {one.method}: {one.detail}")
        if one.primary and one.mix:
            say(f"{one.sensor}: the estimate is made of {one.mix}.")
        if one.state == "serving" and (helped := one.help_training):
            ran = f"help-training of {one.method} last ran at {cell(helped.last_run)}"
            say(f"{one.sensor}: {ran}. {helped.message}")
        if compared := one.compared:
            whose = "the shadow" if one.shadow else one.method
            say(
                f"{one.sensor}: on the last {compared.results} results, {whose}'s RMSE is "
                f"{cell(compared.rmse)} and the serving version's {cell(compared.serving_rmse)}."
            )
