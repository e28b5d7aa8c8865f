"""The examples in the docstrings of the public classes run, and print what they show."""

import doctest

import pytest

from nowlab import SoftSensor
from nowlab_models import estimators

PUBLIC = [SoftSensor, *(getattr(estimators, name) for name in estimators.__all__)]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_a_public_class_has_an_example_that_runs(public):
    name = public.__name__
    example = doctest.DocTestParser().get_doctest(public.__doc__, {name: public}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
