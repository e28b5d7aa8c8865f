"""Lets any method learn from calculated inputs and categories."""

from collections.abc import Callable
from dataclasses import replace

from nowlab_models.contract import Classifier, Model, Regressor, Source, TrainingData
from nowlab_models.derived.derivation import Derivation, Level
from nowlab_models.derived.earlier import at_known_levels
from nowlab_models.derived.levels import MAX_LEVELS, LevelRecord, categories
from nowlab_models.derived.model import DerivedClassifier, DerivedRegressor
from nowlab_models.derived.operands import OperandChecker, fit_operand_checker
from nowlab_models.ensemble.training import checkpoints


def train_derived_regressor(
    data: TrainingData, train_inner: Callable[[TrainingData], Regressor]
) -> Regressor:
    """Trains a regressor on formulas' values and categories' indicators, and wraps it.

    The wrapper answers for rows of measured tags. A category's new value is a new input, so the
    inner model is then trained from scratch.
    """
    spec, base = data.spec, data.base
    base = base if isinstance(base, DerivedRegressor) and base.spec == spec else None
    record = LevelRecord.of(spec, data.history, data.results, base.record if base else None)
    levels = tuple(_levels(data, record))
    checker = _operand_checker(data, record, base)
    derivation = Derivation(spec, levels, checker.valid if checker else ())
    within = record.learnable(levels)

    plain = replace(
        data,
        spec=derivation.plain_spec,
        history=derivation.history(data.history),
        results=[one for one, known in zip(data.results, within, strict=True) if known],
        earlier=lambda: at_known_levels(derivation, data.history, data.earlier()),
        base=base.inner if base and base.derivation.levels == levels else None,
        source=data.source
        and Source(Derivation(spec, levels).history(data.source.history), data.source.results),
        unprecedented=record.unprecedented(levels),
    )
    return DerivedRegressor.of(train_inner(plain), derivation, record, checker)


def train_derived_classifier(
    data: TrainingData, train_inner: Callable[[TrainingData], Model]
) -> Classifier:
    """Trains a classifier on the numeric inputs and formulas' values, without categories.

    Returns it in a wrapper that answers for rows of measured tags.
    """
    derivation = Derivation(data.spec)
    history = derivation.history(data.history)
    inner = train_inner(replace(data, spec=derivation.plain_spec, history=history))
    if not isinstance(inner, Classifier):
        raise TypeError(f"{data.spec.method} did not train a Classifier.")
    return DerivedClassifier(data.spec, inner, derivation)


def _levels(data: TrainingData, record: LevelRecord) -> list[Level]:
    """Returns the category values seen at lab results, with a transfer source's values first.

    Source and sensor then have the same inputs. If that makes more than MAX_LEVELS, only the
    sensor's own values are returned.
    """
    spec, others = data.spec, []
    if data.source is not None and categories(spec):
        source = LevelRecord.of(spec, data.source.history, data.source.results)
        others = source.levels(data.text_of)
    own = record.levels(data.text_of)
    every = list(
        dict.fromkeys([*(one for one in others if one.category in categories(spec)), *own])
    )
    return every if len(every) <= MAX_LEVELS else own


def _operand_checker(
    data: TrainingData, record: LevelRecord, base: DerivedRegressor | None
) -> OperandChecker | None:
    """Returns a checker for the tags that formulas read, or None if there is nothing to check.

    The checker of `base` is reused until the count of results reaches the next tuning checkpoint.
    """
    sampled = record.labels[record.sampled]
    labels = sampled[: checkpoints(len(sampled))[-1]]
    if base and base.operand_checker and base.operand_checker.results == len(labels):
        return base.operand_checker
    return fit_operand_checker(data.spec, data.history, labels)
