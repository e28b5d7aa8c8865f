"""POST /labels/match: tells which of a file's lab results are stored already."""

from nowlab.errors import InvalidError
from nowlab.messages.labels import MatchReport, MatchRequest, ResultMatch
from nowlab.services.context import ServiceContext
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.labels.parsing import parse_label
from nowlab.services.labels.repeats import match_file_rows
from nowlab_storage.clock import to_datetime


def match_results(context: ServiceContext, actor: str, request: MatchRequest) -> MatchReport:
    """Tells which of a file's lab results are stored already, by the rules of an import.

    It enters and corrects none. As in an import, the ids of matched rows are kept as aliases.
    """
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        rows = {}
        for index, label in enumerate(request.labels):
            if label.action or label.revision is not None or label.fault or not label.time:
                raise InvalidError(f"Label {index + 1} is no result with a time.", "labels")
            if change := parse_label(connection, sensor, label).result:
                rows[index] = change
        changes = match_file_rows(sensor.results(connection), [*rows.values()], save=True)
        editor = ResultEditor(connection, sensor, actor, changes)
    matches = [
        ResultMatch(
            index=index,
            id=stored.id,
            time=to_datetime(change.fields["drawn"]),
            differs=not editor.has_had(stored, change),
        )
        for index, change in zip(rows, changes, strict=True)
        if (stored := editor.find(change))
    ]
    return MatchReport(matches=matches)
