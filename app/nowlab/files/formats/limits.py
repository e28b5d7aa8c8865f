"""Limits a file's size. Each limit is checked before the memory that it guards is taken."""

from nowlab.files.table import FileError

COLUMNS = 10_000
TAGS = 2_000  # of a long file
LINE_CHARACTERS = 1_000_000
CELLS = 60_000_000  # of a text or Parquet file: a year of minutes with 110 columns
PIVOTED_CELLS = 30_000_000
PARQUET_TEXT_BYTES = 200_000_000  # in one slice of rows
WORKBOOK_BYTES = 250_000_000  # after decompression
WORKBOOK_CELLS = 5_000_000  # the rectangles from A1 to each sheet's last value
WORKBOOK_COLUMNS = 50_000  # of all sheets together; each costs time, however short it is
WORKBOOK_SHEETS = 1_000
WORKBOOK_PARTS = 20_000  # files in its archive
WORKBOOK_NAME_CHARACTERS = 1_000  # of a part's path or a number format; Excel allows 255


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FileError(f"The file has more than {limit:,} {what}. Export it in smaller parts.")
