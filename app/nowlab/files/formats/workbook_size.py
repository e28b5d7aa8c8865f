"""Measures a workbook before it is loaded.

The loader fills the whole rectangle around a sheet's values, copies shared strings into each cell,
and loads a part anew for each sheet that points to it. So a file of a few kilobytes can ask for
more memory than the machine has.
"""

import io
from collections import Counter
from typing import NoReturn
from xml.parsers import expat
from zipfile import ZipFile, ZipInfo

from nowlab.files.formats import limits
from nowlab.files.table import FileError

_DIRECTORY_ENTRY = b"PK\x01\x02"
_PIECE_BYTES = 2**20


def check_workbook_size(content: bytes) -> None:
    """Raises FileError if an XLSX workbook would take too much memory to load."""
    limits.check(content.count(_DIRECTORY_ENTRY), limits.WORKBOOK_PARTS, "parts")
    with ZipFile(io.BytesIO(content)) as archive:
        parts = archive.infolist()
        if not any(part.filename.lower() == "xl/workbook.xml" for part in parts):
            raise FileError("The file is an archive but no XLSX workbook. Send CSV or XLSX.")
        _SizeCounter().add_bytes(sum(part.file_size for part in parts))  # as the archive declares
        sheets, counter = _SheetList(), _SizeCounter()
        for part in parts:
            if _file_name(part.filename) in ("workbook.xml", "workbook.xml.rels"):
                _parse(archive, part, counter, sheets)
        uses = sheets.uses()
        for part in sorted(parts, key=lambda one: _file_name(one.filename) != "sharedstrings.xml"):
            name = _file_name(part.filename)
            counter.begin_part(max(uses[name], 1))
            try:
                _parse(archive, part, counter)
            except expat.ExpatError:
                if uses[name] or name.endswith(".xml"):  # the others may be pictures
                    raise


def _parse(
    archive: ZipFile, part: ZipInfo, counter: "_SizeCounter", sheets: "_SheetList | None" = None
) -> None:
    """Streams one XML file of a workbook through `sheets` if given, and else through `counter`."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = (sheets or counter).start
    if sheets is None:
        parser.CharacterDataHandler, parser.EndElementHandler = counter.text, counter.end
    # zipfile stops at the size that the archive declares, but the loader reads on.
    part.file_size = 2 * limits.WORKBOOK_BYTES
    with archive.open(part) as content:
        while piece := content.read(_PIECE_BYTES):
            counter.add_bytes(len(piece))
            parser.Parse(piece)
    parser.Parse(b"", True)


def _refuse_doctype(*_: object) -> NoReturn:
    """Refuses a DOCTYPE, since it could add attributes that the loader does not see."""
    raise expat.ExpatError


def _file_name(path: str) -> str:
    """Returns a path's last part, which is the same however the loader resolves the path."""
    return path.replace("\\", "/").rpartition("/")[2].lower()


def _local(name: str) -> str:
    return name.rpartition(":")[2]


def _check_name(text: str) -> None:
    """Refuses a long path or format, which the loader would copy for each sheet or style."""
    limits.check(len(text), limits.WORKBOOK_NAME_CHARACTERS, "characters in a path or a format")


class _SheetList:
    """Finds the parts to which a workbook's sheets point."""

    def __init__(self) -> None:
        self._ids: Counter[str] = Counter()
        self._targets: list[tuple[str, str]] = []
        self._sheets = 0

    def start(self, name: str, attributes: dict[str, str]) -> None:
        """Handles an opening XML tag: notes each sheet, and the file that it points to."""
        if _local(name) == "sheet":
            self._sheets += 1
            limits.check(self._sheets, limits.WORKBOOK_SHEETS, "sheets")
            self._ids.update({value for key, value in attributes.items() if _local(key) == "id"})
        elif _local(name) == "Relationship":
            target = attributes.get("Target", "")
            _check_name(target)
            self._targets.append((attributes.get("Id", ""), _file_name(target)))
            limits.check(len(self._targets), limits.WORKBOOK_PARTS, "parts")

    def uses(self) -> Counter[str]:
        """Counts how many sheets point to each file name."""
        found: Counter[str] = Counter()
        for link, name in self._targets:
            found[name] += self._ids[link]
        return found


class _SizeCounter:
    """Counts a workbook's cells and text as its XML is parsed, and raises at a limit."""

    def __init__(self) -> None:
        self.bytes = self.earlier_cells = self.earlier_columns = 0
        self.height = self.width = self.values = self.row = self.column = 0
        self.uses = 1  # how often the present part is loaded
        self.string_bytes: list[int] = []
        self.string = -1  # the index of the shared string that is being read
        self.in_string = self.shared_cell = False
        self.index: str | None = None  # so far, of the string that a cell refers to

    def begin_part(self, uses: int) -> None:
        self.earlier_cells += self.uses * max(self.height * self.width, self.values)
        self.earlier_columns += self.uses * self.width
        self.height = self.width = self.values = self.row = self.column = 0
        self.uses, self.string, self.in_string, self.index = uses, -1, False, None

    def add_bytes(self, count: int) -> None:
        self.bytes += self.uses * count
        limits.check(self.bytes, limits.WORKBOOK_BYTES, "bytes after decompression")

    def start(self, name: str, attributes: dict[str, str]) -> None:
        """Handles an opening XML tag: counts cells and shared strings against the limits."""
        name = _local(name)
        if name == "c":
            self._move_to(attributes.get("r", ""))
            self.shared_cell = attributes.get("t") == "s"
        elif name in ("v", "is"):
            self._count_value()
            self.index = "" if self.shared_cell else None
        elif name == "row":
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
        elif name == "sst":  # the loader reserves room for as many strings as are announced
            limits.check(int(attributes.get("uniqueCount", 0)), limits.WORKBOOK_CELLS, "texts")
        elif name == "si":
            if self.in_string:
                raise expat.ExpatError  # the loader would number the strings in another way
            self.in_string, self.string = True, self.string + 1
            limits.check(self.string, limits.WORKBOOK_CELLS, "texts")
            if self.string == len(self.string_bytes):
                self.string_bytes.append(0)
        elif name == "numFmt":
            _check_name(attributes.get("formatCode", ""))

    def text(self, text: str) -> None:
        if self.in_string:
            self.string_bytes[self.string] += len(text.encode())
        if self.index is not None:
            self.index += text

    def end(self, name: str) -> None:
        """Handles a closing XML tag: adds the size of the shared string that a cell refers to."""
        if self.index is not None:
            at = int(self.index or 0)  # the loader takes an empty one for the first string
            self.add_bytes(self.string_bytes[at] if 0 <= at < len(self.string_bytes) else 0)
            self.index = None
        elif self.in_string and _local(name) == "si":
            self.in_string = False

    def _count_value(self) -> None:
        """Counts a cell's value and checks the limits. Many values may claim the same cell."""
        self.values += 1
        if (
            self.row > self.height
            or self.column > self.width
            or self.values > self.height * self.width
        ):
            self.height, self.width = max(self.height, self.row), max(self.width, self.column)
            cells = self.earlier_cells + self.uses * max(self.height * self.width, self.values)
            limits.check(cells, limits.WORKBOOK_CELLS, "workbook cells")
            columns = self.earlier_columns + self.uses * self.width
            limits.check(columns, limits.WORKBOOK_COLUMNS, "columns in all its sheets")

    def _move_to(self, reference: str) -> None:
        """Sets the present row and column from a reference such as "B7", or steps right."""
        letters = reference.rstrip("0123456789")
        if not letters:
            self.column += 1
            return
        self.row, self.column = int(reference[len(letters) :]), 0
        for letter in letters[:8].upper():
            self.column = 26 * self.column + ord(letter) - ord("A") + 1
