"""A wrapper that falls back on a default of the contract hides what its inner model knows."""

import pytest

from nowlab_models.batch.model import BatchModel
from nowlab_models.contract import Regressor, RegressorWrapper
from nowlab_models.derived.model import DerivedRegressor
from nowlab_models.spectra.model import SpectralRegressor
from nowlab_models.tank.model import TankRegressor

DEFAULTS_THAT_ARE_RIGHT = {
    # A batch is one row with no dynamics and no steady state.
    BatchModel: {"headings", "gains", "what_if", "equation", "recalling", "usual_scan"},
    DerivedRegressor: {"usual_scan"},  # spectra are outside it
    SpectralRegressor: set(),
    TankRegressor: {"usual_scan"},
}


@pytest.mark.parametrize("wrapper", RegressorWrapper.__subclasses__())
def test_a_wrapper_forgets_no_method_of_the_contract(wrapper):
    public = [name for name in dir(Regressor) if not name.startswith("_")]
    inherited = {name for name in public if getattr(wrapper, name) is getattr(Regressor, name)}
    assert inherited == DEFAULTS_THAT_ARE_RIGHT[wrapper]
