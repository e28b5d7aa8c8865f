"""Measures a workbook before it is loaded.

The loader fills the whole rectangle around a sheet's values and copies shared strings into each
cell, so a file of a few kilobytes can ask for more memory than the machine has.
"""

import zipfile
from pathlib import Path
from xml.parsers import expat

from nowlab.files.formats import limits
from nowlab.files.table import FileError


def check_workbook_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        if not any(part.filename.lower() == "xl/workbook.xml" for part in parts):
            raise FileError("The file is an archive but no XLSX workbook. Send CSV or XLSX.")
        _check_bytes(sum(part.file_size for part in parts))
        counter = _SizeCounter()
        for part in sorted(parts, key=lambda part: "sharedstrings" not in part.filename.lower()):
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler = counter.start
            parser.CharacterDataHandler = counter.text
            try:
                with archive.open(part) as content:
                    parser.ParseFile(content)
            except expat.ExpatError:
                if part.filename.lower().endswith(".xml"):  # the others may be pictures
                    raise


def _check_bytes(count: int) -> None:
    limits.check(count, limits.WORKBOOK_BYTES, "bytes after decompression")


class _SizeCounter:
    """XML handlers that count a workbook's cells and text, and raise at a limit."""

    def __init__(self) -> None:
        self.earlier_cells = self.height = self.width = self.row = self.column = 0
        self.string_lengths: list[int] = []
        self.copied_bytes = 0
        self.element = ""
        self.in_strings = self.shared_cell = False

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self.element = name = name.rpartition(":")[2]
        if name == "c":
            self._move_to(attributes.get("r", ""))
            self.shared_cell = attributes.get("t") == "s"
        elif name in ("v", "is") and (self.row > self.height or self.column > self.width):
            self.height, self.width = max(self.height, self.row), max(self.width, self.column)
            cells = self.earlier_cells + self.height * self.width
            limits.check(cells, limits.WORKBOOK_CELLS, "workbook cells")
        elif name == "row":
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
        elif name == "sst":  # the loader reserves room for as many strings as are announced
            limits.check(int(attributes.get("uniqueCount", 0)), limits.WORKBOOK_CELLS, "texts")
        elif name == "si":
            self.in_strings = True
            self.string_lengths.append(0)
        elif name == "sheetData":
            self.earlier_cells += self.height * self.width
            self.height = self.width = self.row = 0
            self.in_strings = False

    def text(self, text: str) -> None:
        if self.in_strings and self.element == "t":
            self.string_lengths[-1] += len(text)
        elif self.shared_cell and self.element == "v" and text.isdecimal():
            self.copied_bytes += sum(self.string_lengths[int(text) : int(text) + 1])
            _check_bytes(self.copied_bytes)

    def _move_to(self, reference: str) -> None:
        letters = reference.rstrip("0123456789")
        if not letters:
            self.column += 1
            return
        self.row, self.column = int(reference[len(letters) :]), 0
        for letter in letters[:8].upper():
            self.column = 26 * self.column + ord(letter) - ord("A") + 1
