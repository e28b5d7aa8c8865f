"""With `adapt: bias`, the serving version keeps its gains until a person approves another."""

from math import inf

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.messages.sensors import SensorSettings
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab_models.answers import Gain
from nowlab_models.contract import BiasReset, Regressor
from nowlab_models.reasons import Code, Reason
from nowlab_storage.clock import SECOND
from nowlab_storage.registry import approvals
from nowlab_storage.registry.approvals import Approval
from nowlab_storage.registry.versions import Version

SAME_GAINS = 0.02  # of the largest effect; a rebuild that moves none by more is still approved


def obstacle(settings: SensorSettings, version: Version) -> str | None:
    """Returns why a version cannot serve under these settings, or None if it can.

    It cannot if it was trained on another asset, or under other training settings.
    """
    config, then = TrainingConfig(**version.config), SensorSettings(**version.settings)
    if then.asset not in (None, settings.asset):
        return f"it was trained on the asset {then.asset!r}"
    if config.spec(then, version.method) != config.spec(settings, version.method):
        return "it was trained under other settings; change those back instead"
    return None


def is_held(sensor: Sensor, serving: Version | None) -> bool:
    """Says whether the serving version's gains are held, so that retraining must not replace it.

    That needs `adapt: bias`, and a version of the sensor's method that fits its settings.
    """
    settings = sensor.settings
    if settings.adapt != "bias" or serving is None or serving.method != settings.method:
        return False
    return obstacle(settings, serving) is None


def bias_resets(connection: Connection, sensor: Sensor, version: Version) -> list[BiasReset]:
    """Reads the sensor's manual bias resets, in the form that this version's model takes.

    A reset that was made for another version has its time and step, but no bias to go to.
    """
    return [
        BiasReset(one.time / SECOND, one.step, one.bias if one.version == version.version else None)
        for one in approvals.bias_resets(connection, sensor.id)
    ]


def gains_by_key(gains: list[Gain]) -> dict[str, float]:
    """Returns gains by tag key, the form that an approval records."""
    return {tag_key(one.tag): one.gain for one in gains}


def unapproved(
    connection: Connection, sensor: Sensor, version: Version, model: Regressor
) -> tuple[Reason, ...]:
    """Returns a reason if the serving gains are not those that a person approved."""
    approval = approvals.approval(connection, sensor.id)
    if approval is None:
        return ()
    if approval.version != version.version:
        message = f"Version {approval.version} was approved, and version {version.version} serves."
    elif approval.checksum != version.checksum and _gains_differ(approval, version, model):
        message = f"Version {version.version} was rebuilt, with other gains than were approved."
    else:
        return ()
    return (Code.NOT_APPROVED.reason(f"{message} Review its gains, and approve it."),)


def _gains_differ(approval: Approval, version: Version, model: Regressor) -> bool:
    """Says whether a rebuilt version's gains differ from the approved gains.

    Gains are compared as effects: each times its input's `step`. They differ if any effect has
    moved by more than SAME_GAINS of the largest effect.
    """
    if model.spec.batch is not None:
        return True  # it has no gains to compare
    gains = model.gains(version.method)
    moves = [
        abs(one.gain - approval.gains.get(tag_key(one.tag), inf)) * one.step
        for one in gains
        if one.step
    ]
    return max(moves, default=0.0) > SAME_GAINS * max(abs(one.gain) * one.step for one in gains)
