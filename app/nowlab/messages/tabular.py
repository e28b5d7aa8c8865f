"""Answers that hold rows can be had as a frame."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from nowlab.runtime.cpu_features import require_polars

if TYPE_CHECKING:
    import polars as pl

Columns = dict[str, tuple[type, Sequence[Any]]]  # name -> the type of its cells, and the cells


class Tabular(ABC):
    @abstractmethod
    def _frame_columns(self) -> Columns: ...

    def to_polars(self) -> "pl.DataFrame":
        """Returns a Polars frame with one row for each item. Times are in UTC."""
        require_polars()
        import polars as pl

        kinds: dict[type, Any] = {datetime: pl.Datetime("us", "UTC")}
        return pl.DataFrame(
            [
                pl.Series(name, cells, kinds.get(kind, kind))
                for name, (kind, cells) in self._frame_columns().items()
            ]
        )

    def to_pandas(self) -> Any:
        """Returns the same frame as `to_polars`, in pandas, which must be installed."""
        table = self.to_polars()
        from nowlab.conversion.frames import as_pandas

        return as_pandas(table)


def columns_of(items: Sequence[object], kinds: Mapping[str, type]) -> Columns:
    """Returns a column for each named attribute of the items. A list becomes text with commas."""

    def cell(value: Any) -> Any:
        """Joins a list into text with commas, and returns any other value unchanged."""
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    return {
        name: (kind, [cell(getattr(item, name)) for item in items]) for name, kind in kinds.items()
    }
