"""From log files to screened rows: one for each row read, with the outcome that it has so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import NullType, StringType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.leaks import leaking_name, refusal
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.formats.tables import named
from hyperlocal_spark.ingest.screening.rows import COLUMNS
from hyperlocal_spark.ingest.sources import NoLogs, Opened, Opener
from hyperlocal_spark.settings import Settings

NO_MARGIN = timedelta(0)

type GivenLogs = str | DataFrame | None  # Beside the settings' sources; a DataFrame stands in their place.


@dataclass(frozen=True)
class LogFiles:
    """A day's logs, listed and mapped but not yet read."""

    sources: list[Opened]
    day: date | None
    settings: Settings
    given: GivenLogs

    @property
    def batches(self) -> list[Batch]:
        return [batch for source in self.sources for batch in source.batches]

    @property
    def inputs(self) -> list[dict[str, Any]]:
        return [source.record for source in self.sources]

    @property
    def estimated_rows(self) -> int:
        return max(1, sum(source.estimated_rows for source in self.sources))

    def read(self, keep: Sequence[str] = (), *, margin: timedelta = NO_MARGIN) -> DataFrame:
        """The rows of every source. Those up to `margin` before the day are screened too, as BEFORE_MIDNIGHT."""
        return _read(self.batches, keep, self.settings, self.day, margin)


def read_logs(
    spark: SparkSession,
    logs: GivenLogs,
    day: date,
    settings: Settings,
    keep: Sequence[str] = (),
    *,
    margin: timedelta = NO_MARGIN,
) -> DataFrame:
    """The screened rows of the `logs` and of the settings' sources."""
    return find_logs(spark, logs, day, settings).read(keep, margin=margin)


def find_logs(
    spark: SparkSession, logs: GivenLogs, day: date | None, settings: Settings, *, max_files: int | None = None
) -> LogFiles:
    """Lists and maps each source's files, or `max_files` of them, evenly spread. With no `day`, any day's."""
    opener = Opener(spark, day, settings.logs.neighbouring_days, max_files)
    with reading_logs(spark):
        if isinstance(logs, DataFrame):
            return LogFiles([opener.open_frame(logs, settings.logs)], day, settings, logs)
        sources = [
            opener.open(source, "logs.sources" if position < len(settings.logs.sources) else "logs")
            for position, source in enumerate(settings.logs.resolve(logs))
        ]
    found = LogFiles(sources, day, settings, logs)
    if not found.batches:
        raise NoLogs(f"The logs at {found.inputs[0]['path']} are empty or missing. Check --logs and --date.")
    return found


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
