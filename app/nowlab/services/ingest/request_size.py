"""Refuses a batch that is small as text but large as work, before any of it is done.

A sample of one tag is stored as wide as its asset, and is answered from all of a sensor's inputs.
"""

from collections.abc import Sequence

from nowlab.errors import TooLargeError
from nowlab.limits import (
    EXPLAIN_COST,
    MAX_ANSWERED_INPUTS,
    MAX_ANSWERS,
    MAX_STORED_CELLS,
)
from nowlab.services.asset import Asset
from nowlab.services.sensor import Sensor


def check_request_size(
    samples: int, asset: Asset, answering: Sequence[Sensor] = (), explain: bool = False
) -> None:
    """Refuses a request with too many `samples`, and names the largest number that would pass.

    The limit falls with the asset's tags, the `answering` sensors and their inputs, and `explain`.
    """
    cost, width = EXPLAIN_COST if explain else 1, asset.layout.width
    inputs = sum(len(sensor.layout.all_inputs) for sensor in answering)
    how = " with explain" if explain else ""
    most, why = min(
        (MAX_STORED_CELLS // max(width, 1), f"Each sample is stored with all {width} tags"),
        (
            MAX_ANSWERED_INPUTS // max(cost * inputs, 1),
            f"Each sample is answered from {inputs} inputs{how}",
        ),
        (
            MAX_ANSWERS // max(cost * len(answering), 1),
            f"Each sample is answered by {len(answering)} sensor(s){how}",
        ),
    )
    if samples > (most := max(most, 1)):
        raise TooLargeError(f"{why}, so a batch may hold {most} samples. Split it.", "samples")
