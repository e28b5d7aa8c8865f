"""What the reader reports about a file besides its values."""

from collections import Counter
from dataclasses import dataclass, field

from nowlab.files.table import FileError


@dataclass
class ReadNotes:
    """Collects the `Table` fields of the same names while a file is read."""

    understood: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    not_samples: dict[str, FileError] = field(default_factory=dict)
    zone_question: str | None = None
    date_order: str | None = None

    def warn(self, sentence: str) -> None:
        self.understood.append(sentence)
        self.warnings.append(sentence)

    def leave_out(self, column: str, why: str) -> None:
        self.left_out[column] = why
        self.understood.append(f"The column {column!r} is left out. {why}")
