"""`nowlab overview`."""

from typing import Annotated

import typer

from nowlab.cli.options import AsJson, Remote, grouped
from nowlab.cli.output import print_json, print_table, say, warn
from nowlab.messages.overview import OVERVIEW_PAGE, SensorOverview

_HEADER = "Sensor", "Asset", "Estimate", "Unit", "Status", "Freshness", "Time", "Last lab result"


@grouped
def overview(
    remote: Remote,
    search: Annotated[
        list[str] | None, typer.Argument(help="Words of the name, target or asset.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many sensors to show.")] = OVERVIEW_PAGE,
    offset: Annotated[int, typer.Option(min=0, help="How many to skip.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show each sensor's newest estimate, with those that need attention first."""
    with remote.client() as client:
        page = client.overview(" ".join(search or ()), limit, offset)
    if as_json:
        print_json(page)
        return
    print_table(_HEADER, map(_row, page.sensors))
    say(f"Shown: {len(page.sensors):,} of {page.total:,}. Need attention: {page.need_attention:,}.")
    if page.next is not None:
        say(f"For the next page, add --offset {page.next}.")
    if not page.workers:
        warn("No job worker is running, so no model is trained.")


def _row(one: SensorOverview) -> tuple[object, ...]:
    """Returns a sensor's row of the overview table, with its newest estimate and lab result."""
    last = one.estimate
    value, status, time = (last.value, last.status, last.time) if last else (None, None, None)
    lab = f"{one.lab.qualifier}{one.lab.value:.4g}" if one.lab else None
    return one.name, one.asset, value, one.unit, status, one.freshness, time, lab
