"""The stored format. Times are UTC microseconds since 1970, so no driver can drop an offset."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()

# SQLite numbers rows by itself only for a column declared INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer, "sqlite")
Json = JSON(none_as_null=True)


NO_ARTEFACT = 0  # the `format` of a version whose artefact must be rebuilt before it serves


def _required(name: str, kind: Any) -> Column[Any]:
    """Declares a column that cannot be null."""
    return Column(name, kind, nullable=False)


def _owner_key(name: str = "sensor_id", parent: str = "sensors.id") -> Column[int]:
    """Declares a required foreign key to `parent`, whose deletion cascades to this row."""
    return Column(name, BigInteger, ForeignKey(parent, ondelete="CASCADE"), nullable=False)


def _asset_key() -> Column[int]:
    """Declares the `asset_id` foreign key, so that a row is deleted with its asset."""
    return _owner_key("asset_id", "assets.id")


def _revision_columns() -> list[Column[Any]]:
    """Declares the columns that the revision tables of lab results and fault labels share."""
    return [
        _required("number", Integer),
        _required("action", Text),
        Column("actor", Text),  # null, like made_at, if it is older than the record of revisions
        Column("made_at", BigInteger),
        _required("messages", Json),  # those that it has answered, to know their retries by
        _required("batch", Text),
        _required("note", Text),
    ]


def _end_and_source_columns() -> list[Column[Any]]:
    """Returns the columns for a composite's end (or 0) and an analyser's name ("" for the lab)."""
    return [
        Column("end_time", BigInteger, nullable=False, server_default="0"),
        Column("source", Text, nullable=False, server_default=text("''")),
    ]


def _partial_result_index(column: str, test: str) -> Index:
    """Declares a partial index of the results whose `column` passes the SQL `test`.

    With it, no request has to scan all results to find those few.
    """
    name, where = f"results_by_{column}", text(f"{column} {test}")
    return Index(name, "sensor_id", "target", column, sqlite_where=where, postgresql_where=where)


def _blocks(name: str, owner: Column[int], *content: Column[Any] | Index) -> Table:
    """Declares a table of blocks, each with an owner, a time range and the `content` columns."""
    return Table(
        name,
        metadata,
        Column("id", Serial, primary_key=True),
        owner,
        _required("first_time", BigInteger),
        _required("last_time", BigInteger),
        *content,
        Index(f"{name}_by_time", owner.name, "last_time", "first_time"),
        sqlite_autoincrement=True,  # readers keep blocks by id
    )


def _import_blocks(name: str) -> Table:
    """Declares a table whose rows each hold a block of one import's samples."""
    cells = _required("times", LargeBinary), _required("readings", LargeBinary)
    return _blocks(name, _owner_key("import_id", "imports.id"), Column("batches", Json), *cells)


def _packed_blocks(name: str, owner: Column[int]) -> Table:
    """Declares a table of compressed blocks of older rows; see `historian/packed_tables.py`."""
    return _blocks(
        name,
        owner,
        _required("size", Integer),  # rows
        _required("mark", BigInteger),
        _required("content", LargeBinary),
        Index(f"{name}_by_start", owner.name, "first_time"),
        Index(f"{name}_by_mark", owner.name, "mark", "last_time"),
    )


# The equipment that samples belong to. Its row is also the lock for all its sensors' data.
assets = Table(
    "assets",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", Text, unique=True),  # null for one sensor's own
    _required("settings", Json),
    _required("slots", Json),  # every tag it ever had, in the order of packed readings
    _required("settings_revision", BigInteger),  # also rises when one of its sensors changes
    _required("sample_revision", BigInteger),
    _required("bulk_revision", BigInteger),  # sample_revision of the last import or deletion
    _required("snapshot_revision", BigInteger),
    _required("sample_count", BigInteger),
    Column("last_sample", BigInteger),  # the newest that was not stamped ahead when it came
    Column("last_ahead", BigInteger),  # the newest sample, if it is later than last_sample
    Column("fast_tags", LargeBinary),  # the tags whose last readings were stamped ahead
    sqlite_autoincrement=True,  # caches are keyed by id, so an id is never used again
)

sensors = Table(
    "sensors",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("asset_id", BigInteger, ForeignKey("assets.id"), nullable=False),
    _required("settings", Json),
    _required("slots", Json),  # the keys of every input it ever had
    Column("former_keys", Json),  # of renamed inputs, each with its present key
    _required("settings_revision", BigInteger),
    _required("model_revision", BigInteger),
    _required("training_revision", BigInteger),
    _required("trained_revision", BigInteger),
    Column("first_served", BigInteger),  # sample time of its first stored estimate
    Column("last_drawn", BigInteger),
    Column("labeled_until", BigInteger),  # samples up to here can change what is learned
    Column("changed_from", BigInteger),  # earliest such change that no job has seen
    _required("last_version", BigInteger),
    Column("output_offset", Json),  # the fading offset that hides the step of a model change
    Column("started_jobs", Json),  # the jobs that began since one last came to an end
    Column("approval", Json),  # the version that a person last approved, with its gains
    Column("bias_resets", Json),  # the last times that the bias was set, and the one served
    Column("calibrations", Json),  # of its analysers, as the last job found them
    Column("removed_results", BigInteger),  # how many have been deleted, as an undo does
    Column("withdrawals", Json),  # the spans in which readings were withdrawn
    Index("sensors_by_asset", "asset_id"),
    sqlite_autoincrement=True,
)

# Samples sent one by one. `readings` is little-endian float64 in slot order; NaN survives there.
samples = Table(
    "samples",
    metadata,
    _asset_key(),
    _required("time", BigInteger),
    _required("batch", Text),
    _required("revision", BigInteger),
    _required("readings", LargeBinary),
    PrimaryKeyConstraint("asset_id", "time", "batch"),
    sqlite_with_rowid=False,
)
sample_blocks = _packed_blocks("sample_blocks", _asset_key())

# Readings that a wrong clock keeps out of the history. `readings` is pairs of slot and value.
misdated = Table(
    "misdated",
    metadata,
    _asset_key(),
    _required("time", BigInteger),
    _required("digest", BigInteger),  # of its batch and readings, so that a retry is kept once
    _required("batch", Text),
    _required("arrived", BigInteger),
    _required("cause", Text),
    _required("readings", LargeBinary),
    PrimaryKeyConstraint("asset_id", "time", "digest"),
    Index("misdated_by_arrival", "asset_id", "arrived", "time", "digest"),
)

# What the codes in the readings of categories stand for. A code is a hash, the same in every asset.
texts = Table("texts", metadata, Column("code", Double, primary_key=True), _required("text", Text))

# What gateways had reported when each of their samples was made: every slot's last report.
tag_snapshots = Table(
    "tag_snapshots",
    metadata,
    _asset_key(),
    _required("time", BigInteger),
    _required("start_time", BigInteger),  # of its earliest event, which may have come late
    _required("reports", LargeBinary),
    _required("flags", LargeBinary),  # a byte for each slot, without trailing zeros
    PrimaryKeyConstraint("asset_id", "time"),
    sqlite_with_rowid=False,
)
snapshot_blocks = _packed_blocks("snapshot_blocks", _asset_key())

# Imported samples lie in blocks, which readers ignore until their import gets a revision.
# A removal of samples has a row too, since it is undone in the same way.
imports = Table(
    "imports",
    metadata,
    Column("id", Serial, primary_key=True),
    _asset_key(),
    _required("started_at", BigInteger),
    Column("revision", BigInteger),
    Column("state", Text),  # null, like what follows, if it cannot be undone
    Column("digest", Text),  # of its request, to know a retry by
    Column("summary", Json),
    Column("new_slots", Json),  # of the tags that it added
    Column("labels", Json),  # what it did to each lab result
    Index("imports_by_asset", "asset_id"),
    sqlite_autoincrement=True,
)

blocks = _import_blocks("blocks")
# The parts of blocks that have been removed since. They still say what their import stored.
hidden_blocks = _import_blocks("hidden_blocks")
# What an import or a removal found in the cells that it touched, compressed.
prior_blocks = _import_blocks("prior_blocks")

# What a connector polls, such as one SQL query, and how far it has been read.
sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    _required("connector", Text),
    _required("kind", Text),  # readings or results
    _required("place", Json),
)

# A range of history that a source is to give an asset. Its connector imports it piece by piece.
fetches = Table(
    "fetches",
    metadata,
    Column("id", Serial, primary_key=True),
    _asset_key(),
    _required("source", Text),
    Column("actor", Text),  # null for a gap, which the connector fills unasked
    _required("state", Text),
    _required("replaces", Boolean),
    _required("start_time", BigInteger),
    Column("end_time", BigInteger),  # null until it begins, if it is to end at the present
    _required("reached", BigInteger),  # all before this time is stored
    Column("import_id", BigInteger),
    Column("error", Text),
    _required("tally", Json),
    sqlite_autoincrement=True,
)

batches = Table(
    "batches",
    metadata,
    _asset_key(),
    _required("batch", Text),
    _required("first_time", BigInteger),
    _required("last_time", BigInteger),
    PrimaryKeyConstraint("asset_id", "batch"),
)

results = Table(
    "results",
    metadata,
    Column("key", Serial, primary_key=True),
    _owner_key(),
    _required("target", Text),
    _required("id", Text),
    _required("drawn", BigInteger),
    _required("arrived", BigInteger),
    _required("known", BigInteger),  # arrival in sample time
    _required("batch", Text),
    _required("value", Double),
    _required("qualifier", Text),
    _required("note", Text),
    _required("confirmed", Boolean),
    _required("retracted", Boolean),
    Column("suspect", Text),
    Column("unused", Text),  # why models cannot learn from it
    Column("checked_drawn", BigInteger),  # the drawn time for which a job found that out
    *_end_and_source_columns(),
    Column("revised", BigInteger),  # the sensor's training revision after its last edit, if any
    UniqueConstraint("sensor_id", "target", "id"),
    Index("results_by_arrival", "sensor_id", "target", "source", "known", "drawn"),
    Index("results_by_source", "sensor_id", "target", "source", "drawn"),
    Index("results_by_time", "sensor_id", "target", "drawn"),
    _partial_result_index("end_time", "> 0"),
    _partial_result_index("suspect", "IS NOT NULL"),
    _partial_result_index("revised", "IS NOT NULL"),
    sqlite_autoincrement=True,
)

result_revisions = Table(
    "result_revisions",
    metadata,
    _owner_key("label", "results.key"),
    *_revision_columns(),
    Column("drawn", BigInteger),  # null if it was corrected before revisions were kept
    _required("arrived", BigInteger),
    _required("value", Double),
    _required("qualifier", Text),
    *_end_and_source_columns(),
    PrimaryKeyConstraint("label", "number"),
    Index("result_revisions_by_time", "drawn"),
)

result_aliases = Table(  # the ids under which files have repeated a stored result
    "result_aliases",
    metadata,
    _owner_key("label", "results.key"),
    _required("alias", Text),
    PrimaryKeyConstraint("label", "alias"),
    Index("result_aliases_by_alias", "alias"),
)

fault_labels = Table(
    "fault_labels",
    metadata,
    _owner_key(),
    _required("id", Text),
    _required("start_time", BigInteger),
    _required("end_time", BigInteger),
    _required("batch", Text),
    _required("fault", Text),
    _required("note", Text),
    _required("retracted", Boolean),
    PrimaryKeyConstraint("sensor_id", "id"),
)

fault_label_revisions = Table(
    "fault_label_revisions",
    metadata,
    _required("sensor_id", BigInteger),
    _required("label", Text),
    *_revision_columns(),
    _required("start_time", BigInteger),
    _required("end_time", BigInteger),
    _required("fault", Text),
    PrimaryKeyConstraint("sensor_id", "label", "number"),
    ForeignKeyConstraint(
        ["sensor_id", "label"], ["fault_labels.sensor_id", "fault_labels.id"], ondelete="CASCADE"
    ),
)

exclusions = Table(
    "exclusions",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner_key(),
    _required("start_time", BigInteger),
    _required("end_time", BigInteger),
    _required("tag", Text),  # "" for everything
    _required("note", Text),
    _required("actor", Text),
    _required("made_at", BigInteger),
    Index("exclusions_by_sensor", "sensor_id"),
    sqlite_autoincrement=True,
)

estimates = Table(
    "estimates",
    metadata,
    _owner_key(),
    _required("time", BigInteger),
    _required("batch", Text),
    _required("digest", BigInteger),  # of the answer: a retry is stored once, a new answer again
    _required("served_at", BigInteger),  # first
    Column("repeated_at", BigInteger),  # when the same answer was last served again
    Column("output_at", BigInteger),  # when it was last served to a gateway or connector
    _required("method", Text),
    Column("version", BigInteger),
    _required("primary_output", Boolean),  # by the sensor's own method
    _required("hindsight", Boolean),  # a result drawn at or after `time` was already stored
    Column("value", Double),
    Column("lower", Double),
    Column("upper", Double),
    _required("status", Text),
    _required("reasons", Json),
    Column("fault", Text),
    Column("unbiased", Double),
    Column("bias", Double),
    Column("heading", Double),
    Column("off_spec", Double),
    PrimaryKeyConstraint("sensor_id", "time", "batch", "digest"),
    sqlite_with_rowid=False,
)
estimate_blocks = _packed_blocks("estimate_blocks", _owner_key())

Index(
    "estimates_by_output",
    estimates.c.sensor_id,
    estimates.c.output_at,
    sqlite_where=estimates.c.output_at.is_not(None),
    postgresql_where=estimates.c.output_at.is_not(None),
)

# What an upstream sensor would have said while a lab sample of the sensor that it feeds was drawn.
upstream_estimates = Table(
    "upstream_estimates",
    metadata,
    _owner_key(),
    _owner_key("upstream_id"),
    _required("start_time", BigInteger),
    _required("end_time", BigInteger),
    Column("first_time", BigInteger),
    Column("value", Double),
    Column("half_width", Double),
    _required("basis", Text),
    Column("stale", BigInteger),
    PrimaryKeyConstraint("sensor_id", "upstream_id", "start_time", "end_time"),
    Index("upstream_estimates_by_upstream", "upstream_id", "sensor_id"),
)

# One row for each method that a sensor keeps trained.
deployments = Table(
    "deployments",
    metadata,
    _owner_key(),
    _required("method", Text),
    _required("config", Json),
    Column("request", Json),  # a config that an operator asked to train
    Column("serving", BigInteger),
    _required("pinned", Boolean),
    Column("waiting", Text),  # what it needs before it can train
    Column("error", Text),
    PrimaryKeyConstraint("sensor_id", "method"),
)

scores = Table(
    "scores",
    metadata,
    _owner_key(),
    _required("method", Text),
    _required("live", Json),
    PrimaryKeyConstraint("sensor_id", "method"),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner_key(),
    _required("version", BigInteger),
    _required("method", Text),
    _required("trained_at", BigInteger),
    _required("cause", Text),
    _required("settings", Json),
    _required("config", Json),
    _required("setup_digest", Text),
    _required("result_count", BigInteger),
    _required("result_digest", Text),
    _required("horizon", BigInteger),  # it depends on samples up to this time
    _required("lineage", BigInteger),  # the version, trained from nothing, that it descends from
    _required("summary", Json),
    _required("checksum", Text),
    _required("libraries", Json),
    _required("format", Integer),  # of its artefact
    Column("rejected", Text),
    Column("broken", Text),
    _required("outdated", Boolean),  # samples that it learned from have changed since
    _required("tuned", Boolean),  # false for an update, which only adds results to a tuning
    _required("chosen", Boolean),  # a person has promoted or pinned it
    Column("name", Text),
    Column("fingerprints", LargeBinary),  # of the labels that it learned from
    Column("withdrawn_at", BigInteger),  # a time up to which samples of it were replaced or lost
    Column("unchecked_from", BigInteger),  # later ones may have changed since they were compared
    UniqueConstraint("sensor_id", "version"),
    Index("versions_by_format", "format"),
    sqlite_autoincrement=True,
)

artefacts = Table(
    "artefacts",
    metadata,
    _owner_key("version_id", "versions.id"),
    _required("content", LargeBinary),
    PrimaryKeyConstraint("version_id"),
)

# The large arrays of a sensor's versions, and their records of what they learned from.
pieces = Table(
    "pieces",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner_key(),
    _required("digest", Text),  # of its content
    _required("content", LargeBinary),
    UniqueConstraint("sensor_id", "digest"),
)

version_pieces = Table(
    "version_pieces",
    metadata,
    _owner_key("version_id", "versions.id"),
    _required("part", Text),
    _required("place", Integer),  # within that part
    _owner_key("piece_id", "pieces.id"),
    PrimaryKeyConstraint("version_id", "part", "place"),
    Index("version_pieces_by_piece", "piece_id"),
    sqlite_with_rowid=False,
)

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    _required("role", Text),
    Column("sensors", Json),
    _required("created_at", BigInteger),
    Column("revoked_at", BigInteger),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("time", BigInteger),
    _required("actor", Text),
    _required("action", Text),
    Column("sensor", Text),  # by name, so that the record outlives the sensor
    _required("detail", Json),
    Index("audit_by_sensor", "sensor", "id"),
)

# What the requests that came with an idempotency key have made.
attempts = Table(
    "attempts",
    metadata,
    Column("key", Text, primary_key=True),  # a digest, with its sender's name
    _required("request", Text),  # a digest
    _required("outcome", Json),
)

# Who holds a job that only one process may do: a sensor's training, or a connector.
leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    _required("holder", Text),
    _required("until", BigInteger),
)

# How each connector is doing, as the replica that does its work last reported.
connectors = Table(
    "connectors",
    metadata,
    Column("name", Text, primary_key=True),
    _required("kind", Text),
    _required("file", Text),  # the settings file that names it
    _required("replica", Text),
    _required("state", Text),
    _required("since", BigInteger),
    _required("reported_at", BigInteger),
    Column("last_error", Text),
    Column("last_error_at", BigInteger),
    _required("counts", Json),
)

# A spell of trouble, from its first sign until a receiver of notifications knows that it is over.
episodes = Table(
    "episodes",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("receiver", Text),
    _required("kind", Text),
    _required("subject", Text),  # has a sensor's id, and no foreign key: a deletion is told too
    _required("wording", Json),
    _required("began_at", BigInteger),
    _required("present_for", Double),  # seconds for which the trouble was seen, until it opened
    _required("absent_for", Double),  # seconds since it was last seen, while somebody looked
    _required("quiet_needed", Double),  # that many of them close it
    _required("opened", Boolean),
    _required("told", Boolean),  # the receiver has taken the message of its opening
    _required("ended_at", BigInteger),  # 0 until it closes
    UniqueConstraint("receiver", "kind", "subject", "ended_at"),
    sqlite_autoincrement=True,
)
