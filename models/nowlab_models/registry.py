"""Finds every method, and trains any of them.

A method is a module with a record called `METHOD`. It lies in `nowlab_models.methods`, or another
package names it in the entry-point group `nowlab.methods`.
"""

from collections.abc import Mapping
from importlib import import_module, metadata
from typing import Any

from nowlab_models import methods
from nowlab_models.batch.training import train_on_batches
from nowlab_models.contract import Model, NotEnoughDataError, Regressor, TrainingData
from nowlab_models.data import DEFAULT_METHOD, SensorSpec
from nowlab_models.derived.derivation import is_derived
from nowlab_models.derived.training import train_derived_classifier, train_derived_regressor
from nowlab_models.ensemble.composition import Blueprint
from nowlab_models.ensemble.training import train_ensemble
from nowlab_models.method import Method
from nowlab_models.method_names import FOLDERS, canonical_name
from nowlab_models.params import parse_params
from nowlab_models.spectra.training import train_spectral_classifier, train_spectral_regressor
from nowlab_models.tank.training import train_behind_tank

PLUGIN_MODULES = [point.module for point in metadata.entry_points(group="nowlab.methods")]


def _find_methods() -> dict[str, Method]:
    """Imports every method, and returns them by name: the default first, then by task."""
    modules = (*(f"{methods.__name__}.{folder}" for folder in FOLDERS), *sorted(PLUGIN_MODULES))
    records: list[Method] = [import_module(name).METHOD for name in modules]
    names = [canonical_name(record.name) for record in records]
    if len(set(names)) < len(names):
        raise ValueError(f"Two methods are called {max(names, key=names.count)!r}.")
    records.sort(key=lambda m: (m.name != DEFAULT_METHOD, m.classifies, m.needs.source))
    return {record.name: record for record in records}


METHODS = _find_methods()
# What a fault label switches on, and what a backtest's source is given to.
DEFAULT_CLASSIFIER = next(method for method in METHODS.values() if method.classifies)
DEFAULT_TRANSFER = next(method for method in METHODS.values() if method.needs.source)


def served_methods(method: Method) -> list[Method]:
    """Returns the methods that a model trained as `method` can answer for, `method` first.

    Every ensemble also serves the just-in-time methods. A stacking method also serves each method
    that has a weight in the stack, or is marked `beside_stack`. A method with no members serves
    only itself.
    """

    def rides_along(other: Method) -> bool:
        """Says whether a model trained as `method` also answers for the `other` method."""
        stacked = method.stacks and any(member.prior_weight for member in other.members)
        by_name = other.kind == "just-in-time" or (method.stacks and other.beside_stack)
        return bool(other.members) and (stacked or by_name)

    others = [one for one in METHODS.values() if one is not method and not one.stacks]
    others.sort(key=lambda one: one.kind)
    return [method, *filter(rides_along, others)] if method.members else [method]


def split_params(method: Method, params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Validates `params`, and returns them by method, for each method that `method` serves.

    In `params`, the settings of `method` lie at the top level, and those of any other method are
    nested under its name. Raises a ValueError that names the bad key.
    """
    others = served_methods(method)[1:]
    nested = [other.name for other in others]
    own = {key: value for key, value in params.items() if key not in nested}
    return {method.name: parse_params(method.name, method.params, own, nested)} | {
        other.name: parse_params(other.name, other.params, params.get(other.name, {}))
        for other in others
    }


def blueprint(spec: SensorSpec, alone: bool = False) -> Blueprint:
    """Returns the members and params of the ensemble that a sensor's settings ask for.

    With `alone`, the ensemble answers for no method but the sensor's own.
    """
    method = METHODS[spec.method]
    params, served = split_params(method, spec.params), served_methods(method)
    members = [
        (member, params[one.name])
        for one in served
        for member in one.members
        if not alone or one is method or (method.stacks and member.prior_weight)
    ]
    names = (method.name,) if alone else tuple(one.name for one in served)
    return Blueprint(tuple(members), names, method.stacks)


def train(data: TrainingData) -> Model:
    """Trains and returns a model of the method that `data.spec` names.

    The model is a regressor or a classifier. Raises NotEnoughDataError if the data are too few.
    """
    if not METHODS[data.spec.method].classifies:
        return train_regressor(data)
    if data.spec.spectra:
        return train_spectral_classifier(data, train)
    if is_derived(data.spec):
        return train_derived_classifier(data, _train_on_rows)
    return _train_on_rows(data)


def train_regressor(data: TrainingData) -> Regressor:
    """Trains a regression method, wrapped for any spectra, formulas, tank or batches."""
    if data.spec.spectra:
        return train_spectral_regressor(data, train_regressor)
    if is_derived(data.spec):
        return train_derived_regressor(data, train_regressor)
    if data.spec.sample_point.tank:
        return train_behind_tank(data, train_regressor)

    def on_rows(rows: TrainingData) -> Regressor:
        """Trains the method with no wrapper, and raises TypeError if it is no regressor."""
        model = _train_on_rows(rows)
        if not isinstance(model, Regressor):
            raise TypeError(f"{rows.spec.method} did not train a Regressor.")
        return model

    return on_rows(data) if data.spec.batch is None else train_on_batches(data, on_rows)


def _train_on_rows(data: TrainingData) -> Model:
    """Trains the method with no wrapper: by the method's own `train`, or as an ensemble.

    Raises NotEnoughDataError if gains or delays are declared and the method cannot keep to them.
    """
    method = METHODS[data.spec.method]
    if data.spec.declared and not (method.members or method.classifies):
        raise NotEnoughDataError(
            f"{method.name} cannot keep what is declared of the inputs, so it does not serve."
        )
    if method.train:
        return method.train(data)
    return train_ensemble(data, blueprint(data.spec, data.alone))
