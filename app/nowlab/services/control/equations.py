"""The equation of a linear model, as a fallback that runs in the control system."""

from contextlib import suppress
from dataclasses import replace
from math import inf, isfinite

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError
from nowlab.messages.gains import EquationView, ModelChoice, TermView
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.tags import TagSettings, TargetSettings
from nowlab.services.context import ServiceContext
from nowlab.services.control.chosen_model import ChosenModel, choose_model
from nowlab.services.control.known_gains import KnownGains
from nowlab.services.sensor import Sensor
from nowlab_models.answers import Equation, Gain
from nowlab_models.contract import NotApplicableError
from nowlab_storage.clock import SECOND


def get_equation(context: ServiceContext, name: str, wanted: ModelChoice) -> EquationView:
    """Returns the linear equation of a sensor's model, or raises if the model has none.

    If no method is named and the model is not linear, it uses the model's linear member.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        if sensor.settings.batch is not None:
            raise ConflictError("A batch sensor has no equation to run sample by sample.", "sensor")
        if sensor.layout.spectra:
            raise ConflictError("A sensor with a spectrum has no equation in tags.", "sensor")
        if sensor.settings.throughput or sensor.settings.tank:
            message = "An equation has fixed dead times and lags, so it has no throughput or tank."
            raise ConflictError(message, "sensor")
        chosen = choose_model(context, connection, sensor, wanted)
    members = [] if wanted.method else chosen.version.summary["methods"]
    time = sensor.last_sample or 0
    for method in dict.fromkeys([chosen.method, *members]):
        with suppress(NotApplicableError):
            equation = chosen.model.equation(method, time / SECOND)
            own = replace(chosen, choice=replace(chosen.choice, method=method))
            return _equation_view(
                sensor, own, equation, KnownGains.of(context, sensor).of_chosen(own)
            )
    raise ConflictError(
        f"This {chosen.method} model is not linear, so it has no equation.", "method"
    )


def _equation_view(
    sensor: Sensor, chosen: ChosenModel, equation: Equation, gains: list[Gain]
) -> EquationView:
    """Builds the view of an equation, with its inputs under their present names.

    An exported equation runs for good, so it gets the bias at which any ramp ends, and not the
    fading offset of a change of model.
    """
    limited = chosen.loaded.bias.shift_at(inf) if chosen.loaded.bias else 0.0
    settings, terms = sensor.settings, []
    tags = {tag_key(tag.name): tag for tag in settings.input_tags}
    open_gains = {one.tag for one in gains if one.unidentified}
    for term in equation.terms:
        low, high = (end if isfinite(end) else None for end in term.limits)
        # A version may know an input by a former name.
        key = sensor.layout.present_key(term.tag)
        tag = tags.get(key) or TagSettings.model_construct(name=term.tag)
        shown = {"tag": tag.name, "unit": tag.unit, "identified": term.tag not in open_gains}
        terms.append(TermView.model_validate(vars(term) | shown | {"low": low, "high": high}))
    target = settings.target_tag or TargetSettings(name=chosen.model.spec.target.name)
    return EquationView(
        sensor=sensor.name,
        model=chosen.name,
        target=target.name,
        unit=target.unit,
        limits=target.limits,
        constant=equation.constant,
        bias=equation.bias + limited,
        period=equation.period,
        terms=terms,
        warnings=_export_warnings(sensor, chosen, terms),
    )


def _export_warnings(sensor: Sensor, chosen: ChosenModel, terms: list[TermView]) -> list[str]:
    """Returns warnings for running the equation elsewhere, such as on unidentified gains."""
    found = [reason.message for reason in chosen.choice.reasons if reason.severity != "good"]
    if chosen.loaded.bias:
        found += [reason.message for reason in chosen.loaded.bias.adjustment(inf).reasons]
    if chosen.method != (own := sensor.settings.method):
        found.append(f"The sensor serves {own}, whose value and bias differ from this equation's.")
    formulas = SensorSettings(**chosen.version.settings).formulas
    for term in terms:
        if term.tag in formulas:
            found.append(f"Calculate the input {term.tag} as {formulas[term.tag].text}.")
        if link := sensor.layout.upstream.get(tag_key(term.tag)):
            found.append(f"The input {term.tag} is the estimate of {link.name}. Export that too.")
    if levels := chosen.version.summary["insights"].get("levels"):
        known = "; ".join(f"{name}: {', '.join(texts)}" for name, texts in levels.items())
        found.append(f"An input `tag = text` is 1 while that holds, and else 0. It knows {known}.")
    if open_gains := [term.tag for term in terms if not term.identified]:
        found.append(f"These gains are not identified: {', '.join(open_gains)}.")
    return found
