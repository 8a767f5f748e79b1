"""The addresses in the logs that a lookup has keys for. Only an export that is asked to hold addresses reads them."""

from collections.abc import Iterator
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.device_days import DeviceDays, read_device_days
from hyperlocal_spark.ingest.keying import Keying, columns_to_key
from hyperlocal_spark.ingest.logs import LogFiles, find_logs
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.ingest.sources import NoLogs
from hyperlocal_spark.pipeline.requests import make_keying, working_on
from hyperlocal_spark.pipeline.whole_day import read_whole_day
from hyperlocal_spark.runtime.buckets import Shape, apply, from_spark
from hyperlocal_spark.runtime.progress import log, stage
from hyperlocal_spark.runtime.session import start_spark
from hyperlocal_spark.serving.mmdb.naming import NAMES, name_networks
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import DayRecord, Warehouse, tables

IP = pl.col("ip_key")
USED = pl.col("outcome") == Outcome.USED  # A request that opted out names nothing.
NAMED, KEYS = Shape(NAMES, key=IP), Shape({"ip_key": pl.Int64}, key=IP)


def names_in_logs(
    warehouse: Warehouse, record: DayRecord, logs: str | None, key: Key, settings: Settings, since: date
) -> Iterator[pl.DataFrame]:
    """From the logs of the day; then, while more are asked for, of the days after `since` that it remembers."""
    spark, keying = start_spark(settings.spark), make_keying(key, settings, warehouse)
    lookup = warehouse.read(spark, tables.LOOKUP, record.day).select("ip_key")
    oldest = settings.retention.oldest_evidence(record.day) if record.remembers else record.day
    earlier = [each.day for each in warehouse.ledger().serving_before(record.day) if since < each.day >= oldest]
    for day in (record.day, *reversed(earlier)):
        try:
            files = find_logs(spark, logs, day, settings)
        except NoLogs:
            if day == record.day:
                raise
            log.info("The logs of %s are gone.", day)
            continue
        with working_on(spark, files), stage(f"Naming addresses from the logs of {day}"):
            names = _names_of_day(files, day, keying, lookup, must_name=day == record.day)
        yield names


def _names_of_day(files: LogFiles, day: date, keying: Keying, lookup: DataFrame, must_name: bool) -> pl.DataFrame:
    def read(logs: LogFiles) -> DeviceDays:
        columns = logs.read().select(*columns_to_key(day, with_quality=False))
        return read_device_days(columns, day, keying, logs.settings, logs.estimated_rows, USED, {"number": pl.UInt64})

    found = read_whole_day(files, read)
    if must_name and found.profile.tallies.filter(USED, pl.col("version") > 0).is_empty():
        raise InputError(f"The logs of {day} have no usable raw address, so no network can be named. Export Parquet.")
    name = partial(name_networks, hashed_upstream=bool(keying.upstream_hash))
    names = found.rows.map(lambda rows: name(rows.filter(USED)), NAMED)
    keys = from_spark(lookup, KEYS, names.buckets)
    return apply(
        lambda seen, wanted: seen.join(wanted, "ip_key", "semi").unique("ip_key"), names, keys, gives=NAMED
    ).collect()
