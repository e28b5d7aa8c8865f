"""Tells an analyser's results from the lab's, by a column or by an option."""

import numpy as np

from nowlab.files.table import FileError, Table
from nowlab.files.vocabulary import names_an_analyser, names_the_lab
from nowlab_models.core.arrays import Ints, Texts


def result_sources(table: Table, rows: Ints, name: str) -> Texts:
    """For these rows of the column `name`: each analyser's name, or "" for the lab.

    Unless an option says so, a column counts only if it names the lab and analysers and no other.
    """
    if table.sources is None:
        return np.full(len(rows), "", object)
    cells = table.sources.cells[rows]
    named = sorted(set(cells) - {""})
    others = [one for one in named if not names_the_lab(one)]
    if not table.sources.certain:
        analysers, has_lab = list(filter(names_an_analyser, others)), others != named
        if not (analysers or (has_lab and others)):
            others = []
        elif not has_lab or analysers != others:
            title = table.sources.title
            raise FileError(
                f"The results of {name!r} have a {title!r} of {', '.join(named[:10])}. If all but "
                f"the lab are analysers, set source_column to {title}. If all results are the "
                "lab's, set result_source to lab. To read only some, set where.",
                "source_column",
            )
    kept = set(others)
    return np.array([cell if cell in kept else "" for cell in cells], object)
