"""Every scikit-learn estimator in nowlab_models is found here and inherits these tests."""

import importlib
import inspect
import pickle
import pkgutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import nowlab_models
from nowlab_models import estimators

# The checks fit about a hundred times each, so tuning is narrowed to the ridge.
QUICK = {"TSVRRegressor": {"width": 20.0}, "HTSVRRegressor": {"width": 20.0, "ridge": 0.1}}


def discover():
    for info in pkgutil.walk_packages(nowlab_models.__path__, "nowlab_models."):
        for name, found in inspect.getmembers(importlib.import_module(info.name), inspect.isclass):
            at_home = found.__module__ == info.name and not name.startswith("_")
            if at_home and issubclass(found, BaseEstimator) and hasattr(found, "fit"):
                yield found(**QUICK.get(name, {}))


ESTIMATORS = list(discover())


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def estimator(request):
    return clone(request.param)


def fit_arguments(estimator):
    """Arguments of `fit`, with unlabeled rows where it takes them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 4))
    y = np.sin(x[:, 0]) + x[:, 1]
    arguments = {"X": x, "y": (y > 0).astype(int) if is_classifier(estimator) else y}
    if "unlabeled" in inspect.signature(estimator.fit).parameters:
        arguments["unlabeled"] = rng.normal(size=(12, 4))
    return arguments


def queries():
    return np.random.default_rng(1).normal(size=(9, 4))


def answers(estimator, rows):
    verbs = ("predict_proba", "predict", "transform")
    return next(getattr(estimator, verb) for verb in verbs if hasattr(estimator, verb))(rows)


def test_discovery_finds_all_that_is_exported():
    assert {type(estimator).__name__ for estimator in ESTIMATORS} >= set(estimators.__all__)


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_callers_arrays_are_neither_changed_nor_kept(estimator):
    arguments, rows = fit_arguments(estimator), queries()
    before = answers(estimator.fit(**arguments), rows)
    assert_array_equal(rows, queries())
    for name, original in fit_arguments(estimator).items():
        assert_array_equal(arguments[name], original)
        arguments[name][...] = 0
    assert_array_equal(answers(estimator, rows), before)


def test_a_second_fit_and_a_pickle_give_the_same_answers(estimator):
    first = answers(estimator.fit(**fit_arguments(estimator)), queries())
    assert_array_equal(answers(clone(estimator).fit(**fit_arguments(estimator)), queries()), first)
    assert_allclose(answers(pickle.loads(pickle.dumps(estimator)), queries()), first, atol=1e-12)


def test_an_answer_does_not_depend_on_other_queries(estimator):
    together = answers(estimator.fit(**fit_arguments(estimator)), queries())
    alone = [answers(estimator, row[None])[0] for row in queries()[::-1]]
    assert_allclose(alone[::-1], together, atol=1e-10)


def test_one_query_of_9999_affects_only_its_own_row(estimator):
    rows = queries()
    clean = answers(estimator.fit(**fit_arguments(estimator)), rows)
    rows[0, 2] = 9999.0
    spoiled = answers(estimator, rows)
    assert np.isfinite(spoiled).all()
    assert_allclose(spoiled[1:], clean[1:], atol=1e-10)


def test_a_constant_input_and_repeated_rows_give_finite_answers(estimator):
    arguments = fit_arguments(estimator)
    arguments["X"][:, 3] = 5.0
    arguments["X"][30:], arguments["y"][30:] = arguments["X"][:30], arguments["y"][:30]
    assert np.isfinite(answers(estimator.fit(**arguments), queries())).all()
