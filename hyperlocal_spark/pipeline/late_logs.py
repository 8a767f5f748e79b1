"""Whether a day's logs have all come, and which days' logs have changed since they ran."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

lazy from pyspark.sql import SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.files import Holds, as_uri, list_files, path_for
from hyperlocal_spark.runtime.listing import ArrowFiles
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import DayRecord, Status, Warehouse
lazy from hyperlocal_spark.ingest.formats.reading import reading_logs
lazy from hyperlocal_spark.ingest.logs import find_logs
lazy from hyperlocal_spark.ingest.sources import NoLogs, Opener
lazy from hyperlocal_spark.runtime.jvm import HadoopFiles
lazy from hyperlocal_spark.runtime.session import start_spark

type Inputs = Sequence[Mapping[str, Any]]
type Measure = Callable[[DayRecord], Inputs | None]  # A day's inputs as they are now, or None if that cannot be told.


@dataclass(frozen=True)
class Changes:
    changed: list[date]
    unknown: list[date]


def awaited(spark: SparkSession, logs: str | None, marker: str | None, day: date, settings: Settings) -> list[str]:
    """What has yet to come: `marker`, each required source's own, or if it has none, its first logs."""
    required = [source for source in settings.logs.resolve(logs) if not source.optional]
    markers = [path_for(each, day) for each in (marker, *(source.marker for source in required)) if each]
    store = HadoopFiles(spark)
    if missing := [path for path in markers if not (store.find(as_uri(path)) or store.glob(as_uri(path)))]:
        return missing
    for source in (source for source in required if not source.marker):
        try:
            with reading_logs(spark):
                Opener(spark, day, max_files=1).open(source, "logs")
        except NoLogs:
            missing.append(source.table or path_for(source.path or "", day))
    return missing


def find_changes(warehouse: Warehouse, settings: Settings, measure: Measure) -> Changes:
    """Among the days that can still be run again. Logs that are gone are no change, nor those that the gate held."""
    ledger, found = warehouse.ledger(), Changes([], [])
    held = {record.day: _sizes(record.inputs) for record in ledger.records if record.status is Status.HELD}
    for day, record in ledger.serving.items():
        history = ledger.history_of(day, settings.retention.evidence_days) if record.remembers else None
        if record.pruned or (history and history.pruned) or not any(each.get("path") for each in record.inputs):
            continue
        if (now := measure(record)) is None:
            found.unknown.append(day)
        elif now and _sizes(now) not in (_sizes(record.inputs), held.get(day)):
            found.changed.append(day)
    return found


def by_listing(record: DayRecord) -> Inputs | None:
    """From the paths that the day recorded, with no Spark. A table's rows cannot be counted so."""
    if any("rows" in source or "listed" not in source for source in record.inputs):
        return None
    now = []
    for source in record.inputs:
        try:
            own, *others = (list_files(ArrowFiles(), path, source["skip"]) for path in source["listed"])
        except InputError:
            return None
        if all(file.holds is Holds.NO_LOGS for file in own):
            if not source.get("missing"):
                return []
            others = []
        files = {file for listed in (own, *others) for file in listed if file.holds is Holds.ROWS}
        now.append({"files": len(files), "bytes": sum(file.size for file in files)})
    return now


def by_spark(spark: SparkSession, logs: str | None, settings: Settings) -> Measure:
    def measure(record: DayRecord) -> Inputs:
        try:
            now = find_logs(spark, logs, record.day, settings, max_files=1).inputs
        except NoLogs:
            return []
        has_lost_one = sum(bool(source.get("missing")) for source in now) > len(record.missing_sources)
        return [] if has_lost_one else now

    return measure


def by_any_means(logs: str | None, settings: Settings) -> Measure:
    """Starts Spark only for a day that a listing cannot judge, and only if it is told where the logs are."""
    is_told = logs or settings.logs.path or settings.logs.table or settings.logs.sources

    def measure(record: DayRecord) -> Inputs | None:
        if (listed := by_listing(record)) is not None or not is_told:
            return listed
        with suppress(InputError):  # The days' health must show even when the logs cannot be read.
            return by_spark(start_spark(settings.spark), logs, settings)(record)
        return None

    return measure


def _sizes(inputs: Inputs) -> list[tuple[int, ...]]:
    return [tuple(source.get(name, 0) for name in ("files", "bytes", "rows")) for source in inputs]
