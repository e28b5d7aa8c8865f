"""Scores each serving version on the estimates of it and its forerunners, for a job to store."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from nowlab.services.labels import scoring
from nowlab.services.labels.scoring import SCORED_RESULTS
from nowlab.services.sensor import Sensor
from nowlab.services.training.trainer import TrainingOutcome
from nowlab_models.contract import Regressor
from nowlab_models.registry import METHODS
from nowlab_storage.estimates.served_estimates import Origin
from nowlab_storage.labels.results import OUTSIDE_LIMITS, StoredResult
from nowlab_storage.registry import deployments, versions

# More than are scored: the first need a lab value before them, and the last may be on their way.
REMEMBERED = 2 * SCORED_RESULTS
_BOOKKEEPING = "version", "pinned", "line", "shadow"


def live_scores(
    connection: Connection, sensor: Sensor, outcomes: Sequence[TrainingOutcome]
) -> dict[str, dict[str, Any]]:
    """Scores each method's served estimates against recent lab results, and returns the scores.

    Each score, by method, is for the version that serves after these outcomes. The members of the
    sensor's own method are scored too. Every other method, and the shadow of a pinned or held
    version, is also compared with the own method on the same results.
    """
    own, stored = sensor.settings.method, deployments.live_scores(connection, sensor.id)
    estimating = sorted(
        (one for one in outcomes if not METHODS[one.deployment.method].classifies),
        key=lambda one: one.deployment.method != own,
    )
    origins: dict[str, Origin] = {}
    scores: dict[str, dict[str, Any]] = {}
    for outcome in estimating:  # a method with versions of its own takes the place of a member
        method, pinned = outcome.deployment.method, outcome.deployment.pinned
        if found := _scored_versions_and_methods(
            connection, sensor, outcome, stored.get(method, {}).get("line")
        ):
            line, members = found
            for name in members if method == own else [method]:
                origins[name] = Origin(name, tuple(line))
                scores[name] = {"version": line[-1], "pinned": pinned}
            scores[method]["line"] = line
    recent = _with_new_suspects(sensor.results(connection).newest_known(REMEMBERED), estimating)
    compared = scoring.compare(
        connection, sensor, origins.values(), recent, lambda exact: exact[-SCORED_RESULTS:]
    )
    serving = compared[origins[own]] if own in origins else []
    for name, origin in origins.items():
        scores[name] |= scoring.score(compared[origin])
        if name != own:
            errors = scoring.errors_of(compared[origin])
            scores[name]["compared"] = scoring.score_against(errors, serving)
    if own in scores and (main := estimating[0]).keeps_serving and main.best:
        assert isinstance(main.best.model, Regressor)
        shadow = scoring.score_against(main.best.model.past_errors(), serving)
        scores[own]["shadow"] = shadow | {"version": main.best.version.version}
    return scores


def shown_score(
    scores: Mapping[str, Mapping[str, Any]], method: str, version: int
) -> dict[str, Any] | None:
    """Returns the live score of a method's version from `scores`, without bookkeeping fields.

    Only the serving version and its shadow have a score. Any other version gets None.
    """
    stored = scores.get(method, {})
    for one in (stored, stored.get("shadow", {})):
        if one.get("version") == version:
            return {name: one[name] for name in one if name not in _BOOKKEEPING}
    return None


def _scored_versions_and_methods(
    connection: Connection, sensor: Sensor, outcome: TrainingOutcome, before: list[int] | None
) -> tuple[list[int], list[str]] | None:
    """Returns the versions whose estimates count toward a live score, and the methods to score.

    The line ends with the version that is to serve, and goes back while each version only brought
    the previous one up to date. `before` is the stored line, or None once a person has chosen
    another version. The methods are the last version's. Returns None if no version is to serve.
    """
    serving = versions.find(connection, sensor.id, outcome.deployment.serving or 0)
    version = serving if outcome.keeps_serving or not outcome.best else outcome.best.version
    if version is None:
        return None
    line = [version.version]
    if (
        serving
        and not outcome.keeps_serving
        and (outcome.succeeds or serving.lineage == version.lineage)
    ):
        line = [one for one in before or [serving.version] if one != version.version] + line
    return line[-REMEMBERED:], [name for name in version.summary["methods"] if name in METHODS]


def _with_new_suspects(
    results: list[StoredResult], outcomes: Sequence[TrainingOutcome]
) -> list[StoredResult]:
    """Returns the results with `suspect` set as the job's newly trained model judges them.

    The job has not stored those verdicts yet.
    """
    for outcome in outcomes:
        if outcome.best and isinstance(model := outcome.best.model, Regressor):
            suspects = model.suspects
            return [
                one._replace(suspect=suspects.get(one.key))
                if one.key in outcome.seen and one.suspect != OUTSIDE_LIMITS
                else one
                for one in results
            ]
    return results
