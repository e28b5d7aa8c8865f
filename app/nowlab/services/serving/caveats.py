"""Gives the reasons that go with every answer of a version."""

from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving import holding
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import Model
from nowlab_models.reasons import Code, Reason
from nowlab_models.registry import METHODS
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import RMSE_BEFORE_CHANGE, Version


def caveats(
    sensor: Sensor, deployment: Deployment, version: Version, model: Model
) -> tuple[Reason, ...]:
    """Returns the reasons that go with every answer of a version.

    They say that it stands in during a rebuild, predates the settings, is worse since they changed,
    failed its last update, or is pinned.
    """
    reasons = []
    if version.version != deployment.serving:
        message = (
            f"Version {deployment.serving} must be rebuilt; version {version.version} stands in."
        )
        reasons.append(Code.REBUILDING.reason(message))
    if model.spec != TrainingConfig(**version.config).spec(sensor.settings, deployment.method):
        reasons.append(
            Code.RETRAINING.reason("This model was trained before the settings changed.")
        )
    if (before := version.summary.get(RMSE_BEFORE_CHANGE)) is not None:
        message = (
            f"The sensor has been worse since its settings changed; its RMSE was {before:.3g}. "
            "Change them back, or train it again to accept that."
        )
        reasons.append(Code.WORSE_AFTER_CHANGE.reason(message))
    if deployment.error:
        reasons.append(Code.TRAINING_FAILED.reason(f"The last update failed: {deployment.error}"))
    if deployment.pinned:
        message = f"Pinned to version {deployment.serving}: new lab results do not correct it."
        reasons.append(Code.PINNED.reason(message))
    return tuple(reasons)


def withdrawals(
    comparison: Comparison, deployment: Deployment, version: Version
) -> tuple[Reason, ...]:
    """Returns a reason if the version learned from data that has since been withdrawn.

    The reason is `bad` if fewer lab results are left than the method needs.
    """
    left = len(comparison.results.newest(TrainingConfig(**version.config).target_range))
    if left < (needed := METHODS[deployment.method].needs.min_results):
        message = f"Only {left} lab results are left, and a model needs {needed}."
        return (Code.RESULTS_CHANGED.reason(message, "bad"),)
    if (withdrawn := comparison.of(version).withdrawn) is None:
        return ()
    remedy = "A new version is due."
    if deployment.pinned:
        remedy = "Unpin it."
    elif holding.is_held(comparison.sensor, version):
        remedy = "Approve a newer one."
    message = f"Version {version.version} learned from {withdrawn}. {remedy}"
    return (Code.RESULTS_CHANGED.reason(message),)
