"""A sensor's gains, beside the approved ones and those of the version in shadow."""

from contextlib import suppress
from functools import partial
from math import inf, isfinite

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError
from nowlab.messages.gains import ApprovalView, GainList, GainView, ModelChoice, StepTestView
from nowlab.services.context import ServiceContext
from nowlab.services.control.chosen_model import ChosenModel, choose_model, refusing_inapplicable
from nowlab.services.control.known_gains import KnownGains
from nowlab.services.control.total_gains import with_upstream_paths
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import gains_by_key, is_held
from nowlab.services.training.catalog import serving_versions, shadow_version
from nowlab_models.answers import Gain
from nowlab_models.data import Declaration
from nowlab_models.reasons import duration
from nowlab_storage.clock import to_datetime
from nowlab_storage.registry import approvals

_CAUSES = {
    "feedback": "{tag} moves in answer to lab results, so history hides its gain.",
    "tied_to_feedback": "{partner} answers the lab and cancels {tag}, so history hides both gains.",
    "collinear": "{tag} moves together with {partner}, so history cannot tell their gains apart.",
    "constant": "{tag} has not moved at the lab samples.",
    "disputed": "This model's gain of {tag} is far from a linear fit's, and either may be right. "
    "Bound the gain, or set the sensor's method to linear.",
    "not_examined": "The gain of {tag} was not held against the data.",
    "few_results": "There are too few lab results to show the gain of {tag}.",
    "no_effect": None,
}


def get_gains(context: ServiceContext, name: str, wanted: ModelChoice) -> GainList:
    """Returns a sensor's gains with advice, beside the approved and the shadow version's gains."""
    with context.database.read() as connection, refusing_inapplicable():
        sensor = context.sensor(connection, name)
        chosen = choose_model(context, connection, sensor, wanted)
        known = KnownGains.of(context, sensor)
        gains = known.of_chosen(chosen)
        approval = approvals.approval(connection, sensor.id)
        approved = approval.gains if approval else _held_gains(connection, sensor, chosen, known)
        shadow, retrained = _shadow_gains(connection, sensor, chosen, known)
    views, spec = [], chosen.model.spec
    declared = {spec.inputs[index].name: one for index, one in spec.declared.items()}
    for gain in gains:
        view, key = (
            _gain_view(sensor, gain, declared.get(gain.tag, Declaration())),
            tag_key(gain.tag),
        )
        view.approved_gain, view.shadow_gain = approved.get(key), retrained.get(key)
        view.change = gain.gain - approved[key] if key in approved else None
        views.append(view)
    if sensor.layout.upstream:
        views = with_upstream_paths(sensor, views, partial(_upstream_gains, context))
    units = _gain_units(sensor)
    for view in views:
        view.unit = units.get(tag_key(view.tag), "")
        _widen_interval_to_zero(view)
    found = GainList(sensor=name, model=chosen.name, gains=views, shadow_version=shadow)
    if approval:
        when = to_datetime(approval.time)
        found.approved = ApprovalView(version=approval.version, time=when, actor=approval.actor)
    return found


def _gain_units(sensor: Sensor) -> dict[str, str]:
    """Returns each gain's unit by tag key, such as "% per t/h", or "" if a unit is unknown."""
    every = sensor.settings, *(link.layout.settings for link in sensor.layout.all_upstream)
    unit = target.unit if (target := sensor.settings.target_tag) else ""
    return {
        tag_key(tag.name): f"{unit} per {tag.unit}" if unit and tag.unit else ""
        for settings in reversed(every)  # so that the nearest sensor's stands
        for tag in settings.input_tags
    }


def _upstream_gains(context: ServiceContext, upstream: str) -> list[GainView]:
    """Returns an upstream sensor's gains. A refusal is reworded to name that sensor."""
    try:
        return get_gains(context, upstream, ModelChoice()).gains
    except ConflictError as error:
        raise ConflictError(
            f"Its gains need those of {upstream!r}. {error.detail}", "sensor"
        ) from None


def _held_gains(
    connection: Connection, sensor: Sensor, chosen: ChosenModel, known: KnownGains
) -> dict[str, float]:
    """Returns the serving version's gains by tag key if they are held fixed, or else {}.

    They count as the approved gains while no approval is on record.
    """
    serving = serving_versions(connection, sensor).get(sensor.settings.method)
    if serving is None or not is_held(sensor, serving):
        return {}
    if (serving.version, serving.method) == (chosen.version.version, chosen.method):
        return gains_by_key(known.of_chosen(chosen))
    with suppress(ConflictError):  # it is being rebuilt
        return gains_by_key(known.of_version(connection, serving, serving.method))
    return {}


def _shadow_gains(
    connection: Connection, sensor: Sensor, chosen: ChosenModel, known: KnownGains
) -> tuple[int | None, dict[str, float]]:
    """Returns the shadow version's number and its gains by tag key, or (None, {}) if it has none.

    The shadow is the version that is retrained beside a held version.
    """
    shadow = shadow_version(connection, sensor)
    if shadow is None or chosen.method not in shadow.summary["methods"]:
        return None, {}
    with suppress(ConflictError):
        return shadow.version, gains_by_key(known.of_version(connection, shadow, chosen.method))
    return shadow.version, {}


def _gain_view(sensor: Sensor, gain: Gain, declared: Declaration) -> GainView:
    """Converts a model's gain into its API view, with bounds and advice. The unit is left blank."""
    lower, upper = gain.interval or (None, None)
    test = gain.step_test
    low, high = (end if isfinite(end) else None for end in declared.gain)
    view = GainView(
        tag=gain.tag,
        unit="",
        gain=gain.gain,
        lower=lower,
        upper=upper,
        identified=gain.unidentified is None,
        dead_time=gain.dead_time,
        lag=gain.lag,
        operating_point=gain.operating_point,
        step=gain.step,
        spread=gain.spread,
        bounds=(low, high),
        data_gain=gain.data_gain,
        contradicts_bound=gain.contradicts_bound,
        cause=gain.unidentified,
        step_test=test and StepTestView(**vars(test), duration=test.hold * test.moves),
        advice=None,
    )
    view.advice = _advice(sensor, gain, view.changes_sign)
    return view


def _widen_interval_to_zero(view: GainView) -> None:
    """Widens, in place, the interval of a gain with no clear effect to reach 0, within its bounds.

    The model's interval is for the input's best delay, where even noise may seem to have an effect.
    """
    if view.cause == "no_effect" and view.lower is not None and view.upper is not None:
        low, high = view.bounds
        nearest = min(max(0.0, low or 0.0), inf if high is None else high)
        view.lower, view.upper = min(view.lower, nearest), max(view.upper, nearest)


def _advice(sensor: Sensor, gain: Gain, changes_sign: bool) -> str | None:
    """Returns what to do about a gain that is unidentified, changes sign or breaks its bounds."""
    sentences = []
    if gain.contradicts_bound:
        sentences.append(
            f"The data put the gain of {gain.tag} at {gain.data_gain:.3g}, outside its bounds."
        )
    if cause := gain.unidentified and _CAUSES[gain.unidentified]:
        sentences.append(cause.format(tag=gain.tag, partner=gain.partner))
    if gain.unidentified is None and changes_sign:
        sentences.append(
            f"This model gives the gain of {gain.tag} the other sign at some operating points. "
            "Bound it before a controller moves that input."
        )
    if gain.unidentified == "tied_to_feedback":
        sentences.append(f"Settling the gain of {gain.partner} settles this one too.")
    elif (test := gain.step_test) and (own := sensor.settings.input_tag(gain.tag)):
        size = float(f"{test.step:.2g}")
        step = f"{size:g} {own.unit}".strip()
        sentences.append(
            f"To settle it, move it {test.moves} times, in turn to {step} above and below its "
            f"usual value. Hold each for {duration(test.hold)}, and draw a lab sample at its end."
        )
    elif gain.unidentified == "feedback":
        sentences.append("No practical step test of it would settle that, so bound its gain.")
    elif gain.unidentified == "collinear":
        sentences.append("Keep one of the two, or bound a gain.")
    return " ".join(sentences) or None
