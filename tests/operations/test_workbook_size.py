"""Small workbooks that would take gigabytes or minutes to load."""

import io
import struct
import zipfile
import zlib

import pytest

from tests.operations.probes import capped
from tests.operations.processes import Replica

CORNERS = '<c r="A1"><v>1</v></c><c r="ALL4900"><v>1</v></c>'  # 4,900,000 cells between them
LONG_TEXT = f"<sst><si><t>{'x' * 10**6}</t></si></sst>"


def sheet(cells):
    return f"<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>"


def workbook(content, sheets=1, name="sheet.xml", one_link=False, first=None, **parts):
    """All its sheets point to one part."""
    links = [0 if one_link else number for number in range(sheets)]
    listed = "".join(f'<sheet name="S{n}" r:id="r{link}"/>' for n, link in enumerate(links))
    targets = "".join(
        f'<Relationship Id="r{link}" Target="worksheets/{name}" Type="{WORKSHEET}"/>'
        for link in set(links)
    )
    root = f'<Relationship Id="r" Target="xl/workbook.xml" Type="{RELATIONS}/officeDocument"/>'
    files = (first or {}) | {
        "_rels/.rels": f"<Relationships>{root}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="{RELATIONS}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{targets}</Relationships>",
        **{f"xl/{part}.xml": text for part, text in parts.items()},
        f"xl/worksheets/{name.lower()}": content,
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return packed.getvalue()


def understated():
    """The archive declares only the harmless start of its last part."""
    shown = b"<start/>"
    packed = bytearray(workbook(shown.decode() + sheet('<c r="A1"><v>1</v></c>' + CORNERS)))
    entry = packed.rindex(b"PK\x01\x02")
    struct.pack_into("<I", packed, entry + 16, zlib.crc32(shown))
    struct.pack_into("<I", packed, entry + 24, len(shown))
    return bytes(packed)


RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
WORKSHEET = f"{RELATIONS}/worksheet"
FIRST_TEXT = '<c t="s"><v>0</v></c>'
DECOY = {"sharedStrings.xml": "<sst><si><t>x</t></si></sst>"}
LONG_FORMAT = f'<styleSheet><numFmts><numFmt formatCode="{"0" * 10**6}"/></numFmts></styleSheet>'
CASES = {
    "sixty sheets": (lambda: workbook(sheet(CORNERS), 60), "workbook cells"),
    "one link": (lambda: workbook(sheet(CORNERS), 60, "SHEET.xml", True), "workbook cells"),
    "blank part": (lambda: workbook(sheet(" " * 10**7), 60), "bytes after"),
    "many sheets": (lambda: workbook(sheet(""), 5000), "sheets"),
    "wide sheets": (lambda: workbook(sheet('<c r="ALL1"><v>1</v></c>'), 900), "columns in all"),
    "shared text": (
        lambda: workbook(sheet(FIRST_TEXT * 100), 60, sharedStrings=LONG_TEXT),
        "bytes after",
    ),
    "text with no index": (
        lambda: workbook(sheet('<c t="s"><v></v></c>' * 1000), sharedStrings=LONG_TEXT),
        "bytes after",
    ),
    "two tables of texts": (
        lambda: workbook(sheet(FIRST_TEXT * 1000), first=DECOY, sharedStrings=LONG_TEXT),
        "bytes after",
    ),
    "long format": (lambda: workbook(sheet(""), styles=LONG_FORMAT), "a format"),
    "sheet as a picture": (lambda: workbook("&" + sheet(CORNERS), name="a.png"), "damaged"),
    "understated size": (understated, "damaged"),
}


@pytest.fixture(scope="module")
def server(launcher, tmp_path_factory):
    with Replica(launcher, tmp_path_factory.mktemp("workbooks")) as started:
        yield started


def test_such_a_workbook_is_read_while_it_is_small(server):
    rows = [["time", "x"], ["2024-01-01 00:00", "1"], ["2024-01-01 00:01", "2"]]
    cells = "</row><row>".join("".join(f'<c t="str"><v>{v}</v></c>' for v in row) for row in rows)
    answer = server.http.post("/files/outline?sheet=S1", content=workbook(sheet(cells), 3))
    assert answer.status_code == 200, answer.text


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_before_it_is_loaded(server, case):
    make, cause = CASES[case]
    with capped(server, megabytes=100, seconds=20):
        answer = server.http.post("/files/outline", content=make())
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]
