import io

import numpy as np
import pytest
import xlsxwriter

from nowlab.files.reader import find_column, read_table
from nowlab.files.results import lab_results
from nowlab.files.table import FileError, ReadOptions, WantedCategories


class Read:
    """A table with its times and columns in a form that is easy to compare."""

    def __init__(self, table):
        self.table = table
        self.columns = table.columns
        self.times = [moment(time) for time in table.times]

    def __getitem__(self, name):
        values = self.table.values[:, find_column(self.table, name)]
        texts = self.table.categories.get(name, {})
        return [None if np.isnan(value) else texts.get(value, value) for value in values.tolist()]

    def lab(self, name, beside_process=False):
        return lab_results(self.table, find_column(self.table, name), beside_process)

    def results(self, name, beside_process=False):
        results = self.lab(name, beside_process).results
        return [(moment(result.drawn), f"{result.qualifier}{result.value:g}") for result in results]


def moment(micros):
    text = str(np.datetime64(int(micros), "us"))
    return text.removesuffix(".000000").replace("T", " ")[: 16 if micros % 60e6 == 0 else None]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads text, bytes or a path. The file's name says nothing of its format."""
    path = tmp_path_factory.mktemp("files") / "upload [1].bin"

    def read(content, expected=(), categories=(), search=False, **options):
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        wanted = WantedCategories(set(categories), search)
        return Read(read_table(content, ReadOptions(**options), expected, categories=wanted))

    return read


@pytest.fixture(scope="session")
def refusal(read):
    def refusal(*arguments, **options):
        with pytest.raises(FileError) as caught:
            read(*arguments, **options)
        return caught.value

    return refusal


@pytest.fixture(scope="session")
def workbook():
    """The bytes of a workbook with these sheets, each a list of rows or {cell: value}."""

    def workbook(date_1904=False, **sheets):
        content = io.BytesIO()
        options = {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm"}
        with xlsxwriter.Workbook(content, options | {"date_1904": date_1904}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                if isinstance(rows, dict):
                    for cell, value in rows.items():
                        sheet.write(cell, value)
                else:
                    for at, row in enumerate(rows):
                        sheet.write_row(at, 0, row)
        return content.getvalue()

    return workbook
