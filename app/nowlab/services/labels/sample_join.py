"""Says how near to a lab result a stored sample must lie to be its own."""

from nowlab_models.preprocessing.alignment import PERIOD_ROWS, join_tolerance
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.historian.sample_reader import SampleReader


def tolerance_at(reader: SampleReader, drawn: int) -> int:
    """Returns how many microseconds before `drawn` a sample may lie and match a lab result.

    The tolerance follows from the spacing of the samples up to that time.
    """
    return round(join_tolerance(reader.last(EARLIEST, drawn, PERIOD_ROWS).times / SECOND) * SECOND)
