"""Reads the samples and the results of a backtest, or of a new sensor, from its files."""

from collections.abc import Sequence
from dataclasses import replace

from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.backtest.spectra import as_columns
from nowlab.backtest.upstream import read_upstream, with_upstream
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.files.table import (
    EXPORTED_RESULTS,
    FileOrFrame,
    FileResult,
    ReadOptions,
    Table,
    WantedCategories,
)
from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.file_grades import why_no_grade
from nowlab.services.ingest.file_pairs import about_lab_file, batch_ends, options_for_pair
from nowlab.services.ingest.file_selection import (
    FileData,
    UpstreamSensor,
    read_plant_file,
    select_data,
    without_composites,
)
from nowlab.services.ingest.lab_copies import find_copies, result_steps
from nowlab_storage.clock import MICROSECOND


def usable_from(result: FileResult) -> int:
    """Returns the earliest time at which an estimate may use a lab result.

    That is the result's arrival time, but always later than the time when it was drawn.
    """
    return max(result.arrived or 0, result.last + 1)


def with_target(path: FileOrFrame, options: CaseOptions, reading: ReadOptions) -> CaseOptions:
    """Returns the options with a target, which defaults to the lab file's only numeric column.

    Raises if no target is named and there is no such column.
    """
    if options.target:
        return options
    if options.labels is None:
        raise InvalidError("Name the column of lab results as the target.", "target")
    reading = without_composites(reading) if options.by_batch else reading
    lab_reading = options_for_pair(path, options.labels, reading, options.lab_reading)[1]
    with about_lab_file():
        names = list(read_plant_file(options.labels, lab_reading).numeric_columns)
    if len(names) != 1 or names == [EXPORTED_RESULTS]:
        listed = ", ".join(name for name in names[:60] if name != EXPORTED_RESULTS)
        hint = f" The lab file has numbers in: {listed}." if listed else ""
        raise InvalidError(f"Name the column of lab results as the target.{hint}", "target")
    return replace(options, target=names[0])


def read_data(path: FileOrFrame, options: CaseOptions, reading: ReadOptions) -> FileData:
    """Reads a history file, with every column that the sensor and its upstream sensors need."""
    zone = reading.timezone or "UTC"
    upstream, upstream_results = read_upstream(
        options, zone, lambda own: read_data(path, own, reading)
    )
    return _read_own(path, options, reading, upstream, upstream_results)


def _read_own(
    path: FileOrFrame,
    options: CaseOptions,
    reading: ReadOptions,
    upstream: Sequence[UpstreamSensor],
    upstream_results: Sequence[FileResult],
) -> FileData:
    """Reads one sensor's inputs and lab results from the history file and any lab file.

    The `upstream` sensors that feed it are already read, and their results are added.
    """
    reading = lab_reading = without_composites(reading) if options.by_batch else reading
    if options.labels is not None:
        reading, lab_reading = options_for_pair(path, options.labels, reading, options.lab_reading)
    table = read_history(path, options, reading, search=True)
    inputs = choose_inputs(table, options)
    operands = [] if set(inputs) - set(table.categories) else _operands(table, options, inputs)
    upstream_tags = [tag.name for one in upstream for tag in one.settings.measured_tags]
    operands += [] if inputs else upstream_tags
    target = options.target if options.labels is None else None
    load = replace(select_data(table, [*inputs, *operands], target), no_inputs=frozenset(operands))
    if options.labels is not None:
        with about_lab_file():
            lab_table = read_plant_file(options.labels, lab_reading, [options.target])
            if lab_table.columns != (EXPORTED_RESULTS,):
                require_column(lab_table, options.target, "target")
            lab = select_data(lab_table, [], options.target, batch_ends(load).get)
        table = replace(table, warnings=table.warnings + lab.table.warnings)
        load = replace(load, table=table, results=lab.results, skipped=load.skipped + lab.skipped)
        load = replace(load, lab_roles=lab_table.roles)
    else:
        require_column(table, options.target, "target")
    load = without_copies(load, options)
    load = load if options.names_inputs else _with_grade(load, options)
    load = with_upstream(load, upstream, upstream_results)
    load = for_sensor(load, settings_for(load, options.target, "UTC", options.settings), options)
    if not len(load.rows):
        raise InvalidError("The file has no row with an input reading.", "inputs")
    return in_order_of_arrival(load, options)


def read_history(
    path: FileOrFrame, options: CaseOptions, reading: ReadOptions, search: bool
) -> Table:
    """Reads a history file into a table.

    With `search`, each column of a few different words becomes a category.
    Without it such columns stay text, as a column of fault classes must.
    """
    tags, answers = options.named_tags(), [options.target, *filter(None, [options.truth])]
    named = {tag_key(tag.name) for tag in tags if tag.is_category}
    wanted = WantedCategories(named, search, set(map(tag_key, answers)))
    expected = [*(tag.name for tag in tags), *answers] if search and options.names_inputs else []
    return read_plant_file(path, reading, expected, wanted, options.outline().spectra)


def choose_inputs(table: Table, options: CaseOptions) -> list[str]:
    """Returns the names of the columns that become inputs directly, not through a formula.

    Unless the options list the inputs, these are all numeric columns that have no other role.
    """
    outline, answers = options.outline(), _answers(options)
    asked = {tag_key(tag.name) for tag in options.named_tags()}
    named = [name for one in outline.input_tags for name in one.channel_names or [one.name]]
    named = as_columns(table, [name for name in named if tag_key(name) in asked])
    _require_no_answer(named, options)
    chosen = _require_columns(table, named)
    if not options.names_inputs:
        others = [*outline.formulas, *outline.upstream, *(t.name for t in outline.analyser_tags)]
        left_out = answers | set(map(tag_key, others))
        numeric = [name for name in table.numeric_columns if tag_key(name) not in left_out]
        chosen = list(dict.fromkeys([*numeric, *chosen]))
    if not (outline.formulas or outline.upstream) and not set(chosen) - set(table.categories):
        problem = "The file has no numeric column that could be an input."
        raise InvalidError(" ".join([problem, *table.warnings]), "inputs")
    return chosen


def for_sensor(load: FileData, settings: SensorSettings, options: CaseOptions) -> FileData:
    """Returns the data with just the columns that these settings and upstream sensors read.

    Raises if such a column is missing, holds lab results, or holds text but is no category.
    """
    table, tags = load.table, [*settings.measured_tags, *load.upstream_tags]
    _require_no_answer([tag.name for tag in tags], options)
    names = _require_columns(table, [tag.name for tag in tags])
    for tag, name in zip(tags, names, strict=True):
        if name in table.categories and not tag.is_category:
            message = f'{name!r} holds words. Make it a category, or compare it: {name} == "A".'
            raise InvalidError(message, "inputs")
    if set(names) == set(load.columns):
        return load
    samples = select_data(table, names, None)
    others = frozenset(names) - set(load.inputs)
    return replace(load, columns=samples.columns, rows=samples.rows, no_inputs=others)


def in_order_of_arrival(load: FileData, options: CaseOptions) -> FileData:
    """Gives each result its arrival time, and sorts the results by that time.

    A result keeps its own arrival time unless that precedes its sample. Otherwise it arrives
    the lab delay after its sample, or at once if it is an analyser's.
    """
    if options.by_batch:
        load = replace(load, results=_at_batch_ends(load))
    delay = options.lab_delay // MICROSECOND
    arrived = [
        one
        if one.arrived and one.arrived >= one.last
        else replace(one, arrived=one.last + (0 if one.source else delay))
        for one in load.results
    ]
    return replace(load, results=sorted(arrived, key=usable_from))


def without_copies(load: FileData, options: CaseOptions) -> FileData:
    """Drops the input columns that only repeat the lab's results, with a remark for each.

    A column that the user named stays, with a warning that it makes a backtest look too good.
    """
    table, outline = load.table, options.outline()
    asked = {tag_key(tag.name): tag.name for tag in (*options.named_tags(), *load.upstream_tags)}
    analysers = {tag_key(tag.name) for tag in outline.analyser_tags}
    read = ({*map(tag_key, load.columns)} | asked.keys()) - analysers
    columns = [name for name in table.numeric_columns if tag_key(name) in read]
    found = find_copies(table, columns, {options.target: result_steps(load.lab)})
    unwanted = {name for name in found if tag_key(name) not in asked}
    said = tuple(
        f"{name} {'is left out' if name in unwanted else 'flatters a backtest'}. "
        f"{how[options.target]}"
        for name, how in found.items()
    )
    if not unwanted:
        return replace(load, remarks=said)
    if not (kept := [name for name in load.columns if name not in unwanted]):
        raise InvalidError(" ".join(["No column could be an input.", *said]), "inputs")
    samples = select_data(table, kept, None)
    return replace(load, columns=samples.columns, rows=samples.rows, remarks=said)


def require_column(table: Table, name: str, option: str) -> int:
    """Returns the index of the named numeric column, or raises an error that blames `option`."""
    from nowlab.files.reader import find_column  # late, since it loads Polars

    column = find_column(table, name)
    if column is None:
        message = (
            f"The file has no numeric column {name!r}. It has: {', '.join(table.columns[:60])}."
        )
        raise InvalidError(" ".join([message, *table.warnings]), option)
    return column


def _require_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Returns the table's own spelling of each input name, and raises if a column is missing.

    It looks the names up in a dict, since there may be thousands.
    """
    known = {tag_key(column): column for column in reversed(table.columns)}
    return [
        known.get(tag_key(name)) or table.columns[require_column(table, name, "inputs")]
        for name in names
    ]


def _with_grade(load: FileData, options: CaseOptions) -> FileData:
    """Adds as an input the first text column that looks like a product grade.

    It adds none if a category is an input already. Remarks say which text columns were taken or
    left out.
    """
    asked = {tag_key(tag.name) for tag in options.named_tags()}
    columns, said = dict(load.columns), []
    for name in (name for name in load.table.categories if name not in load.columns):
        why = why_no_grade(load.table, name, load.lab)
        if any(one in load.table.categories for one in columns):
            why = why or "Another category is one already."
        if why is None:
            columns[name] = load.table.columns.index(name)
            said.append(f"{name} is taken as a category input. Name the inputs to leave it out.")
        elif tag_key(name) not in asked:
            said.append(f"{name} holds words, and is no input unless it is named as one. {why}")
    return replace(load, columns=columns, remarks=(*load.remarks, *said))


def _operands(table: Table, options: CaseOptions, inputs: Sequence[str]) -> list[str]:
    """Returns the columns that the settings need besides `inputs`, such as a formula's operands."""
    names = [tag.name for tag in options.named_tags()]
    _require_no_answer(names, options)
    columns = [table.columns[require_column(table, name, "inputs")] for name in names]
    return [name for name in columns if name not in inputs]


def _answers(options: CaseOptions) -> set[str]:
    """Returns the keys of the lab and truth columns, which would give the target away as inputs."""
    labs = options.target, *options.fed_targets, *options.other_labs, *options.upstream_columns
    return {tag_key(name) for name in (*labs, options.truth) if name}


def _require_no_answer(names: Sequence[str], options: CaseOptions) -> None:
    """Raises if one of these would-be inputs is a column of lab results, or the truth column."""
    answers = _answers(options)
    if leaked := [name for name in names if tag_key(name) in answers]:
        raise InvalidError(f"{leaked[0]!r} is the answer, so it cannot be an input.", "inputs")


def _at_batch_ends(load: FileData) -> list[FileResult]:
    """Returns each batch's last lab result, dated no earlier than the end of the batch."""
    if load.table.batches is None:
        raise InvalidError("A batch sensor needs a column of batch ids.", "batch_column")
    ends = batch_ends(load)
    last = {one.batch or place: one for place, one in enumerate(load.lab)}
    return [
        replace(one, drawn=max(one.last, ends.get(one.batch, 0)), end=None) if one.batch else one
        for one in last.values()
    ]
