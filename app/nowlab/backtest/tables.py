"""A backtest's studies as tables of text, alike in a terminal, a notebook and the saved page."""

from typing import NamedTuple

from nowlab.messages.backtests import Summary
from nowlab.messages.studies import LabRate, ShortlistView
from nowlab.reports.markup import number, paragraph, section, table


class StudyTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str

    def as_html(self) -> str:
        listed = table(self.header, self.rows)
        return section(self.title, listed + paragraph(self.caption, "quiet"))


def study_tables(summary: Summary) -> list[StudyTable]:
    """Returns the tables of the shortlist study and the lab-rate study, if they were run."""
    found = []
    if shortlist := summary.shortlist:
        found.append(_entries(shortlist))
        found += [_errors(shortlist)] if shortlist.errors else []
    return [*found, _lab_rates(summary.lab_rates)] if summary.lab_rates else found


def _entries(found: ShortlistView) -> StudyTable:
    """Returns the table of shortlisted inputs and runners-up, with how often each was picked."""
    rows = [
        [
            one.input,
            "forced" if one.forced else "yes" if one.chosen else "no",
            f"{one.picked:.0%}",
            ", ".join(one.stand_ins),
        ]
        for one in found.entries
    ]
    return StudyTable(
        f"Shortlist: {sum(one.chosen for one in found.entries)} of {found.offered} inputs",
        ["Input", "Chosen", "Picked when resampled", "Could stand in"],
        rows,
        f"The newest {found.results} lab results chose this list. The score has no look-ahead: "
        "each estimate in it used a list that was chosen from earlier results.",
    )


def _errors(found: ShortlistView) -> StudyTable:
    """Returns the table of the shortlisting model's RMSE for each number of inputs."""
    return StudyTable(
        "Errors against the number of inputs",
        ["Inputs", "RMSE"],
        [[str(count), number(error)] for count, error in enumerate(found.errors)],
        "They are of the quick model that chooses, on results after those that it chose by.",
    )


def _lab_rates(rates: list[LabRate]) -> StudyTable:
    """Returns the table of the sensor's RMSE and coverage when it gets fewer lab results."""
    rows = [
        [
            "all" if one.share == 1 else f"1 in {1 / one.share:.0f}",
            number(one.rmse),
            "" if one.cost is None or one.share == 1 else f"{one.cost:+.0%}",
            f"{one.coverage:.0%}",
            number(one.lab_alone_rmse),
        ]
        for one in rates
    ]
    return StudyTable(
        "With fewer lab results",
        ["Results", "RMSE", "Cost", "Interval covers", "RMSE of the lab alone"],
        rows,
        "The sensor has the whole history, and fewer results from the start on. All are scored.",
    )
