"""A screening as a process of its own, which the API runs as it does a backtest's."""

import sys
from pathlib import Path
from typing import Any

from nowlab.backtest.child import ProgressEvents, carry_out, file_options, target_settings
from nowlab.backtest.orders import FileOrder, Order
from nowlab.screening.page import render_screening
from nowlab.screening.run import screen_file, screen_past


def _screen(order: Order) -> dict[str, Any]:
    """Screens the file or stored history that the parent process sent as `order`, for flaws.

    Returns a dict of the findings, as `screening`, and their HTML page, as `report`.
    """
    if isinstance(order, FileOrder):
        query, subject = order.query, order.query.file_name
        more = {"target": target_settings(query)}
        found = screen_file(
            order.history, file_options(order), query, ProgressEvents(), plots=True, overrides=more
        )
    else:
        found, subject = screen_past(order, ProgressEvents()), order.name
    return {"screening": found, "report": render_screening(found, subject)}


if __name__ == "__main__":
    carry_out(Path(sys.argv[1]), _screen)
