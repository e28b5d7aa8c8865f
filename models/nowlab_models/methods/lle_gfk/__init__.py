"""`lle-gfk`: regression carried from a labeled sensor or mode to one with few or no results."""

from nowlab_models.method import DataNeeds, Method
from nowlab_models.methods.lle_gfk.maths import LleGfkSettings
from nowlab_models.methods.lle_gfk.model import NAME
from nowlab_models.methods.lle_gfk.source_model import MIN_SOURCE_RESULTS, MIN_TARGET_ROWS
from nowlab_models.methods.lle_gfk.training import train_transfer

METHOD = Method(
    NAME,
    "transfer from another sensor",
    params=LleGfkSettings,
    needs=DataNeeds(min_samples=MIN_TARGET_ROWS, min_source_results=MIN_SOURCE_RESULTS),
    train=train_transfer,
)
