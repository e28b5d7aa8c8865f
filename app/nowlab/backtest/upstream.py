"""Reads, from a backtest's own files, the sensors that are to feed its sensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.files.table import FileResult
from nowlab.services.ingest.file_selection import FileData, UpstreamSensor


def read_upstream(
    options: CaseOptions, timezone: str, read: Callable[[CaseOptions], FileData]
) -> tuple[tuple[UpstreamSensor, ...], list[FileResult]]:
    """Returns the sensors that feed the backtested sensor, and all their lab results.

    Each sensor is listed after its own feeders, and is set up as a backtest of its lab column would
    be. `read` reads the files with one sensor's options.
    """
    sensors: dict[str, UpstreamSensor] = {}
    results: dict[str, list[FileResult]] = {}
    for name in options.outline().upstream.values():
        own = _options_of(name, options)
        try:
            load = read(own)
            settings = settings_for(load, own.target, timezone, own.settings)
        except InvalidError as error:
            raise InvalidError(f"For the sensor {name!r}: {error.detail}", error.field) from None
        read_keys = {
            "",
            settings.target_key,
            *map(tag_key, settings.spectra),
            *(tag_key(one.name) for one in settings.measured_tags),
        }
        periods = tuple(one for one in options.exclusions if tag_key(one.tag or "") in read_keys)
        for one in (*load.upstream, UpstreamSensor(name, settings, periods)):
            sensors[one.name] = one
            results[one.name] = [
                replace(result, sensor=one.name)
                for result in load.results
                if (result.sensor or name) == one.name
            ]
    return tuple(sensors.values()), [result for own in results.values() for result in own]


def with_upstream(
    load: FileData, sensors: Sequence[UpstreamSensor], results: Sequence[FileResult]
) -> FileData:
    """Returns the data with the upstream sensors and their lab results added."""
    said = [
        f"{one.name} is a sensor of its own, with {len(one.settings.inputs)} inputs and "
        f"{sum(result.sensor == one.name for result in results)} lab results."
        for one in sensors
    ]
    every, remarks = [*load.results, *results], (*load.remarks, *said)
    return replace(load, upstream=sensors, results=every, remarks=remarks)


def _options_of(name: str, options: CaseOptions) -> CaseOptions:
    """Returns the backtest options of the upstream sensor `name`.

    That sensor inherits the tags, method, lab delay, `running`, `throughput` and `lab_time_error`
    of the sensor that it feeds, unless `options.upstream` overrides them.
    """
    column, outline = options.column_of(name), options.outline()
    if tag_key(column) in map(tag_key, [options.target, *options.fed_targets]):
        raise InvalidError(f"A sensor cannot feed itself, and {name!r} would.", "inputs")
    shared = outline.model_dump(
        mode="json", include={"method", "running", "throughput", "lab_time_error"}
    )
    shared["lab_delay"] = options.lab_delay
    named = {tag_key(tag.name) for tag in options.named_tags()}
    tags = [
        tag for tag in outline.input_tags if tag_key(tag.name) in named and options.names_inputs
    ]
    given = {"inputs": {tag.name: {"kind": "category"} for tag in tags if tag.is_category}}
    settings = shared | given | dict(options.upstream.get(name, {}))
    own = replace(
        options,
        target=column,
        inputs=[] if isinstance(settings["inputs"], list) else [tag.name for tag in tags],
        settings=settings,
        fed_targets=[*options.fed_targets, options.target],
        other_labs=[*options.other_labs, *options.upstream_columns],
    )
    return replace(own, lab_delay=own.outline().lab_delay)
