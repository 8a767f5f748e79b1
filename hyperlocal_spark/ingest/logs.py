"""From log files to screened rows: one for each row read, with the outcome that it has so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import NullType, StringType, StructField, StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.files import COMPRESSED, LogFile, as_uri, list_files, path_for
from hyperlocal_spark.ingest.formats.layouts import Group, group_files
from hyperlocal_spark.ingest.formats.leaks import leaking_name, refusal
from hyperlocal_spark.ingest.formats.lines import LINE, MAX_HELD_BYTES
from hyperlocal_spark.ingest.formats.reading import damaged, reading_logs
from hyperlocal_spark.ingest.formats.tables import Typed, named, reach
from hyperlocal_spark.ingest.screening.rows import COLUMNS
from hyperlocal_spark.ingest.screening.times import DAY, may_lie_between, start_of
from hyperlocal_spark.runtime.jvm import HadoopFiles
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import Source

NO_MARGIN = timedelta(0)
MAX_MARGIN = timedelta(hours=6)  # Of a Delta table's rows before the day.
# Beyond it, Spark starts a task to look up each file that it is given.
MAX_FILES_ON_DRIVER = "spark.sql.sources.parallelPartitionDiscovery.threshold"
MAX_REMOTE_FILES_ON_DRIVER = 100
# Only to cut the logs before they are counted.
ROW_BYTES = {"parquet": 25, "csv": 200, "json": 800}
COMPRESSED_ROW_BYTES = 60


@dataclass(frozen=True)
class LogFiles:
    """A day's logs, listed and mapped but not yet read."""

    batches: list[Batch]
    inputs: list[dict[str, Any]]  # For each source: its path, and how many files and bytes, or a table's rows.
    estimated_rows: int
    day: date | None
    settings: Settings
    path: str | None  # As given, beside the settings' sources.

    def read(self, keep: Sequence[str] = (), *, margin: timedelta = NO_MARGIN) -> DataFrame:
        """The rows of every source. Those up to `margin` before the day are screened too, as BEFORE_MIDNIGHT."""
        return _read(self.batches, keep, self.settings, self.day, margin)


def read_logs(
    spark: SparkSession,
    path: str | None,
    day: date,
    settings: Settings,
    keep: Sequence[str] = (),
    *,
    margin: timedelta = NO_MARGIN,
) -> DataFrame:
    """The screened rows of the logs at `path` and of the settings' sources."""
    return find_logs(spark, path, day, settings).read(keep, margin=margin)


def screen_logs(
    logs: DataFrame, day: date, settings: Settings, keep: Sequence[str] = (), *, margin: timedelta = NO_MARGIN
) -> DataFrame:
    """The screened rows of a DataFrame of logs, mapped by the settings under `[logs]`."""
    batch = Batch("The DataFrame", settings.logs, "logs", Typed("dataframe", logs.schema), logs)
    return _read([batch], keep, settings, day, margin)


def find_logs(
    spark: SparkSession, path: str | None, day: date | None, settings: Settings, *, max_files: int | None = None
) -> LogFiles:
    """Lists and maps each source's files, or `max_files` of them, evenly spread. With no `day`, any day's."""
    store = HadoopFiles(spark)
    batches, inputs, rows = [], [], 0
    taken: set[LogFile] = set()
    for position, source in enumerate(settings.logs.resolve(path)):
        table = "logs.sources" if position < len(settings.logs.sources) else "logs"
        # A file belongs to the first source that matches it.
        files = [file for file in _list(store, source, day, settings.logs.neighbouring_days) if file not in taken]
        taken.update(files)
        if max_files and len(files) > max_files:
            files = files[:: math.ceil(len(files) / max_files)]
        found: dict[str, Any] = {"path": path_for(source.path or "", day), "files": 0, "bytes": 0}
        with reading_logs(spark):
            for folder in (file for file in files if file.is_delta_table):
                batches.append(_delta_batch(spark, folder, source, table, day))
                found["rows"] = found.get("rows", 0) + batches[-1].rows.count()
            for group in group_files(store, [file for file in files if not file.is_delta_table], source):
                batches.append(_file_batch(spark, group, source, table))
                found["files"] += len(group.files)
                found["bytes"] += sum(file.size for file in group.files)
                rows += sum(_estimate_rows(file, group.layout.format) for file in group.files)
        rows += found.get("rows", 0)
        inputs.append(found)
    if not batches:
        raise InputError(f"The log files at {inputs[0]['path']} are empty. Check --logs and --date.")
    return LogFiles(batches, inputs, max(rows, 1), day, settings, path)


def _list(store: HadoopFiles, source: Source, day: date | None, neighbouring_days: bool) -> list[LogFile]:
    template = source.path or ""
    path = path_for(template, day)
    files = list_files(store, path)
    if not files:
        raise InputError(f"There are no log files at {path}, or only empty ones. Check the path and the date.")
    if source.format == "delta" and not all(file.is_delta_table for file in files):
        raise InputError(f"{path} is not a Delta table. Give the folder that holds _delta_log.")
    if day and neighbouring_days:
        for other in {path_for(template, day - DAY), path_for(template, day + DAY)} - {path}:
            files += list_files(store, other)
    return sorted(set(files), key=lambda file: file.path)


def _file_batch(spark: SparkSession, group: Group, source: Source, table: str) -> Batch:
    layout = group.layout
    own = {column[0].lower() for column in layout.columns(())}
    keys = tuple(key for key in group.partition_keys if key.lower() not in own)
    columns = layout.schema.fields if isinstance(layout, Typed) else [StructField(LINE, StringType())]
    schema = StructType([*columns, *(StructField(key, StringType()) for key in keys)])
    # Half of a damaged file must never pass for all of it, whatever the session allows.
    options = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false", "__globPaths__": "false"}
    options |= {"mapreduce.input.linerecordreader.line.maxlength": str(MAX_HELD_BYTES)}
    options |= {"basePath": as_uri(group.base)} if keys else {}
    reader = spark.read.format("parquet" if isinstance(layout, Typed) else "text").schema(schema).options(**options)
    on_driver = MAX_REMOTE_FILES_ON_DRIVER if "://" in group.files[0].path else len(group.files)
    with unless_set(spark, {MAX_FILES_ON_DRIVER: on_driver}):
        rows = reader.load([as_uri(file.path) for file in group.files])
    return Batch(group.files[0].path, source, table, layout, rows, keys)


def _delta_batch(spark: SparkSession, folder: LogFile, source: Source, table: str, day: date | None) -> Batch:
    """A table holds many days, so it is asked only for the rows in or near this one."""
    try:
        rows = spark.read.format("delta").load(as_uri(folder.path))
        layout = Typed("delta", rows.schema)
    except PySparkException, Py4JJavaError:
        raise damaged(folder.path) from None
    batch = Batch(folder.path, source, table, layout, rows)
    if day and len(batch.mapping["ts"]) == 1 and not source.time_pattern:
        ts = reach(rows.schema, batch.mapping["ts"][0])
        batch.rows = rows.where(may_lie_between(ts, start_of(day) - MAX_MARGIN, start_of(day) + DAY))
    return batch


def _read(
    batches: Sequence[Batch], keep: Sequence[str], settings: Settings, day: date | None, margin: timedelta
) -> DataFrame:
    keep = _columns_to_add(keep)
    parts = [batch.read(keep, settings.consent, day, margin) for batch in batches]
    kept = []
    for name in keep:
        types = {part.schema[name].dataType for part in parts} - {NullType()}
        if not types:
            raise InputError(f"The logs have no column {name} to keep. `hyperlocal check` lists their columns.")
        kept.append(named(name).cast(types.pop() if len(types) == 1 else StringType()).alias(name))
    return reduce(
        lambda first, second: first.union(second), (part.select(*COLUMNS, *kept) if kept else part for part in parts)
    )


def _columns_to_add(keep: Sequence[str]) -> list[str]:
    """A kept field such as `app` is already among the screened columns."""
    for name in keep:
        if what := leaking_name([name]):
            raise refusal(name, what)
        if name.lower() in ("device", "id_scope", "ip_form", "cellular", "opted_out", "outcome"):
            raise InputError(f"--keep {name} clashes with a working column. Leave it out and join on request_id.")
    return list({name.lower(): name for name in keep if name.lower() not in COLUMNS}.values())


def _estimate_rows(file: LogFile, file_format: str) -> int:
    return file.size // (COMPRESSED_ROW_BYTES if file.path.endswith(COMPRESSED) else ROW_BYTES[file_format])
