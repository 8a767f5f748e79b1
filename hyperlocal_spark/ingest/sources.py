"""One source of logs, opened for a day: its files or its table, as batches, and a record of what they are."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import reduce
from operator import and_
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.advice import Examples
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.expressions import filter_for
from hyperlocal_spark.ingest.formats.files import COMPRESSED, Holds, LogFile, as_uri, list_files, path_for, with_date
from hyperlocal_spark.ingest.formats.layouts import Group, group_files
from hyperlocal_spark.ingest.formats.lines import LINE, MAX_HELD_BYTES
from hyperlocal_spark.ingest.formats.reading import damaged
from hyperlocal_spark.ingest.formats.requirements import require_readable
from hyperlocal_spark.ingest.formats.tables import Typed, named, reach
from hyperlocal_spark.ingest.screening.times import DAY, may_lie_between, start_of
from hyperlocal_spark.ingest.screening.values import any_of
from hyperlocal_spark.runtime.jvm import HadoopFiles
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.settings.logs import SPARKS_OWN, Source

MAX_MARGIN = timedelta(hours=6)  # Of a table's rows before the day.
# Beyond it, Spark starts a task to look up each file that it is given.
MAX_FILES_ON_DRIVER = "spark.sql.sources.parallelPartitionDiscovery.threshold"
MAX_REMOTE_FILES_ON_DRIVER = 100
# Half of a damaged file or row must never pass for all of it, whatever the session allows.
STRICT = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false", "mode": "FAILFAST", "__globPaths__": "false"}
# Only to cut the logs before they are counted.
TEXT_ROW_BYTES = {"csv": 200, "json": 800}
TYPED_ROW_BYTES, COMPRESSED_ROW_BYTES = 25, 60


class NoLogs(InputError):
    """A required source has nothing for the day."""


@dataclass
class Opened:
    """`record` has the source's `path`, and its `files` and `bytes`, or a table's `rows`; or says it is `missing`."""

    record: dict[str, Any]
    batches: list[Batch] = field(default_factory=list)
    side_files: list[str] = field(default_factory=list)
    estimated_rows: int = 0
    is_cut_by_time: bool = False  # Its rows were chosen by their own times, so none of the day can be elsewhere.


@dataclass
class Opener:
    """Opens sources in turn. A file belongs to the first that matches it."""

    spark: SparkSession
    day: date | None  # None for any.
    neighbouring_days: bool = False
    max_files: int | None = None  # To take of each source, evenly spread.
    taken: set[LogFile] = field(default_factory=set)

    def open(self, source: Source, setting: str) -> Opened:
        days = [] if self.day is None else [self.day, self.day - DAY, self.day + DAY]
        days = days if self.neighbouring_days else days[:1]
        source = source.model_copy(update={"filter": filter_for(source.filter, days)})
        if source.is_table and (source.format != "delta" or source.table or source.options):
            opened = Opened({"path": with_date(source.table or source.path or source.format, self.day)})
            self._add_table(opened, self._load_table(source, setting), source, setting, is_of_day=False)
        else:
            opened = self._open_files(source, setting, days)
        if source.optional and not (opened.batches or opened.record.get("files")):
            return Opened(opened.record | {"missing": True, "name": source.name})
        return opened

    def open_frame(self, rows: DataFrame, source: Source) -> Opened:
        source = source.model_copy(update={"filter": filter_for(source.filter, [self.day] if self.day else [])})
        batch = require_readable(Batch("The DataFrame", source, "logs", Typed("dataframe", rows.schema), rows))
        count = batch.rows.count()
        return Opened({"path": None, "rows": count}, [batch], estimated_rows=count)

    def _open_files(self, source: Source, setting: str, days: Sequence[date]) -> Opened:
        store, template = HadoopFiles(self.spark), source.path or ""
        path, *others = dict.fromkeys(path_for(template, day) for day in (self.day, *days))
        listed = list_files(store, path, source.skip)
        if all(file.holds is Holds.NO_LOGS for file in listed):
            if not source.optional:
                raise NoLogs(f"There are no log files at {path}, or only empty ones. Check the path and the date.")
        else:
            listed += [file for other in others for file in list_files(store, other, source.skip)]
        listed = sorted(set(listed), key=lambda file: (file.path, file.within))
        files, tables, side_files = ([file for file in listed if file.holds is kind] for kind in Holds)
        if source.format == "delta" and files:
            raise InputError(f"{path} is not a Delta table. Give the folder that holds _delta_log.")
        record: dict[str, Any] = {"path": path, "listed": [path, *others], "skip": source.skip}
        record |= {"files": len(files), "bytes": sum(file.size for file in files)}
        opened = Opened(record, side_files=[file.path for file in side_files])
        files, tables = ([file for file in some if file not in self.taken] for some in (files, tables))
        self.taken.update(listed)

        for root in dict.fromkeys(table.path for table in tables):
            partitions = [table.within for table in tables if table.path == root]
            self._add_table(opened, self._load_delta(root, partitions), source, setting, is_of_day=all(partitions))
        files = files[:: math.ceil(len(files) / self.max_files)] if self.max_files and files else files
        for group in self._group(files, source, setting):
            opened.batches.append(require_readable(self._file_batch(group, source, setting)))
            opened.estimated_rows += sum(_estimate_rows(file, group.layout.format) for file in group.files)
            opened.is_cut_by_time = False
        return opened

    def _group(self, files: Sequence[LogFile], source: Source, setting: str) -> list[Group]:
        if not files or not (source.options or source.format in SPARKS_OWN):
            return group_files(self.spark, files, source)
        if source.format in ("auto", "tsv", "openrtb"):
            raise InputError(f"{setting}.options are for one of Spark's readers. Name it in {setting}.format.")
        reader = self.spark.read.format(source.format).options(**STRICT | source.options, recursiveFileLookup=True)
        try:
            layout = Typed(source.format, reader.load([as_uri(file.path) for file in files]).schema)
        except (PySparkException, Py4JJavaError) as error:
            raise _unreadable(files[0].path, setting, error) from None
        base, partition = files[0].partitioning
        return [Group(layout, base, tuple(partition), list(files))]

    def _file_batch(self, group: Group, source: Source, setting: str) -> Batch:
        layout = group.layout
        own = {column[0].lower() for column in layout.columns(())}
        keys = [key for key in group.partition_keys if key.lower() not in own]
        columns = layout.schema.fields if isinstance(layout, Typed) else [StructField(LINE, StringType())]
        schema = StructType([*columns, *(StructField(key, StringType()) for key in keys)])
        options = STRICT | source.options | {"mapreduce.input.linerecordreader.line.maxlength": MAX_HELD_BYTES}
        options |= {"basePath": as_uri(group.base)} if keys else {}
        reader = self.spark.read.format(layout.format if isinstance(layout, Typed) else "text")
        on_driver = MAX_REMOTE_FILES_ON_DRIVER if "://" in group.files[0].path else len(group.files)
        with unless_set(self.spark, {MAX_FILES_ON_DRIVER: on_driver}):
            rows = reader.schema(schema).options(**options).load([as_uri(file.path) for file in group.files])
        # Twice over, since a folder's value is that of many rows.
        partitions: Examples = {(key,): [file.partitioning[1].get(key, "") for file in group.files] * 2 for key in keys}
        return Batch(group.files[0].path, source, setting, layout, rows, partitions)

    def _load_delta(self, root: str, partitions: Sequence[Sequence[tuple[str, str]]]) -> tuple[str, DataFrame]:
        tests = ([named(key).cast("string") == value for key, value in partition] for partition in partitions)
        try:
            rows = self.spark.read.format("delta").load(as_uri(root))
            return root, rows.where(any_of(reduce(and_, each, F.lit(True)) for each in tests))
        except PySparkException, Py4JJavaError:
            raise damaged(root) from None

    def _load_table(self, source: Source, setting: str) -> tuple[str, DataFrame]:
        name = with_date(source.table or source.path or source.format, self.day)
        options = {key: with_date(str(value), self.day) for key, value in source.options.items()}
        reader = self.spark.read.options(**options)
        try:
            if source.table:
                rows = reader.table(name)
            else:
                rows = reader.load(source.path and as_uri(path_for(source.path, self.day)), source.format)
            return name, rows.select("*")  # Which makes Spark look for it now.
        except (PySparkException, Py4JJavaError) as error:
            raise _unreadable(name, setting, error) from None

    def _add_table(
        self, opened: Opened, table: tuple[str, DataFrame], source: Source, setting: str, is_of_day: bool
    ) -> None:
        """A table holds many days, so unless it is told which rows, it is asked for those in or near this one."""
        name, rows = table
        batch = Batch(name, source, setting, Typed("table", rows.schema), rows)
        times = batch.mapping.get("ts", ())
        if self.day and not (is_of_day or source.filter):
            opened.is_cut_by_time = True
            if len(times) == 1 and not source.time_pattern:
                start = start_of(self.day)
                batch.rows = rows.where(may_lie_between(reach(rows.schema, times[0]), start - MAX_MARGIN, start + DAY))
        count = batch.rows.count()
        if not (count or source.optional):
            raise NoLogs(f"{name} has no rows for {self.day or 'any day'}. Check the date and {setting}.filter.")
        opened.batches += [require_readable(batch)] if count else []
        opened.record["rows"] = opened.record.get("rows", 0) + count
        opened.estimated_rows += count


def _unreadable(name: str, setting: str, error: Exception) -> InputError:
    """Spark's own message may quote a row or a password."""
    named_error = re.search(r"\[([A-Z_.]{8,})\]|(\w+Exception)(?!: \[)", str(getattr(error, "java_exception", error)))
    cause = named_error[1] or named_error[2] if named_error else type(error).__name__
    return InputError(
        f"Spark cannot read {name} ({cause}). Check {setting}.table, format and options, and that Spark has the "
        "catalog and the jars that they need."
    )


def _estimate_rows(file: LogFile, file_format: str) -> int:
    usual = COMPRESSED_ROW_BYTES if file.path.endswith(COMPRESSED) else TEXT_ROW_BYTES.get(file_format, TYPED_ROW_BYTES)
    return math.ceil(file.size / usual)
