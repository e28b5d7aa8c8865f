"""What the service asks of a backtest's process."""

from dataclasses import dataclass
from pathlib import Path

from nowlab.messages.previews import BacktestQuery
from nowlab.services.monitoring.past import Past


@dataclass(frozen=True)
class FileOrder:
    history: Path
    lab: Path | None
    query: BacktestQuery


Order = FileOrder | Past
