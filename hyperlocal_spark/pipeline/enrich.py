"""Gives each of a day's log rows its area."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from hyperlocal_spark import parcels
from hyperlocal_spark.caching import broadcast
from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.cores import Cores, read_cores
from hyperlocal_spark.inference.answers import (
    AREA,
    GEOID,
    NodeNamer,
    answer_from_locations,
    answer_from_lookup,
    with_own_fixes,
)
from hyperlocal_spark.inference.points import locate_points, name_points, unsettled
from hyperlocal_spark.ingest.keying import Keying, columns_to_key, key_rows
from hyperlocal_spark.ingest.logs import LogFiles, find_logs, reading_logs
from hyperlocal_spark.ingest.outcomes import Outcome
from hyperlocal_spark.ingest.profile import mark_truncated
from hyperlocal_spark.ingest.tables import named
from hyperlocal_spark.keys import Key
from hyperlocal_spark.parcels import Pending, Shipment
from hyperlocal_spark.pipeline.enriched_files import claim_folder, replace_files
from hyperlocal_spark.pipeline.requests import make_keying, working_on
from hyperlocal_spark.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.geography import Geography
from hyperlocal_spark.warehouse import DayRecord, Warehouse, tables

OWN_FIX_CONFIDENCE = 0.95  # Nominal: nothing in the logs is truer than a good fix, to calibrate it against.
ALWAYS_KEPT = ("request_id", "ssp", "ts")
ADDED = StructType(
    [StructField(name, StringType()) for name in ("geoid", "level", "area_id", "location_source")]
    + [StructField(name, DoubleType()) for name in ("confidence", "radius_m")]
)
USABLE = pl.col("outcome") == Outcome.USED  # Any other row gets no keys and no point, and so matches nothing.
CARRIED = pl.col("ssp", "^carried_.*$")
BY_IP = pl.col("ip_key").fill_null(pl.int_range(pl.len()))


def enrich_day(
    spark: SparkSession,
    day: date,
    logs: LogFiles,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    *,
    keep: Sequence[str] = (),
    lookup_only: bool = False,
) -> tuple[Pending, StructType]:
    """One row for each of the day's log rows, and their schema. A row that the run could not use has no answer."""
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    record = _day_of_lookup(warehouse, day) if lookup_only else warehouse.day(day)
    if clashing := [name for name in keep if name.lower() in ADDED.names]:
        raise InputError(f"--keep {clashing[0]} clashes with a column of the answer. Leave it out, or rename it.")
    keep = list({name.lower(): name for name in keep if name.lower() not in ALWAYS_KEPT}.values())
    # Under names that no working column has. `ssp` is one of those already.
    carried = {f"carried_{index}": name for index, name in enumerate(["request_id", "ts", *keep])}
    rows = logs.read(keep).select(
        *columns_to_key(day, record.method == "robust" and not lookup_only),
        *(named(name).alias(alias) for alias, name in carried.items()),
    )

    buckets = parcels.count_buckets(logs.estimated_rows, spark.sparkContext.defaultParallelism)
    keying = make_keying(key, settings, warehouse)
    if lookup_only:
        lookup = warehouse.read(spark, tables.LOOKUP, record.day).where(F.col("expires") > day)
        answers = answer_from_lookup(_ask_as_bidder(rows, record, keying, buckets), lookup, buckets)
    else:
        geography = Geography(**record.settings["geography"])
        cores = read_cores(warehouse.block_groups_arrow(["geoid", "cores"])) if geography.assign == "polygon" else None
        questions = _ask_of_the_day(rows, record, keying, broadcast(spark, cores), buckets)
        answers, points = answer_from_locations(questions, warehouse.read(spark, tables.LOCATIONS, day), buckets)
        located = locate_points(points, warehouse.block_groups(spark), geography, buckets)
        answers = with_own_fixes(answers, located, OWN_FIX_CONFIDENCE if record.method == "robust" else None)
    request_id, ts, *kept = (StructField(name, rows.schema[alias].dataType) for alias, name in carried.items())
    schema = StructType([request_id, StructField("ssp", StringType()), ts, *ADDED, *kept])
    return answers.then(lambda answered, _: answered.select(CARRIED, *_added()).rename(carried)), schema


def write_enriched(
    spark: SparkSession,
    day: date,
    logs: str | None,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    out: str,
    **options: Any,
) -> dict[str, int]:
    """Writes `enrich_day` as Parquet, and counts the `rows` and those `located`."""
    found = find_logs(spark, logs, day, settings)
    claim_folder(out)
    with working_on(spark, found), stage(f"Enriching the logs of {day}"), reading_logs():
        counts = replace_files(out, *enrich_day(spark, day, found, warehouse, key, settings, **options))
    if not counts["rows"]:
        raise InputError(f"The logs hold no rows for {day} in UTC. Check --date; `hyperlocal check` shows their times.")
    return counts


def _day_of_lookup(warehouse: Warehouse, day: date) -> DayRecord:
    if record := warehouse.latest_before(day):
        return record
    raise InputError(f"No day before {day} is published in {warehouse.uri}, so there is no lookup. Run one first.")


def _ask_as_bidder(rows: DataFrame, record: DayRecord, keying: Keying, buckets: int) -> DataFrame:
    def ask(chunk: pa.Table) -> Iterator[Shipment]:
        keys = pl.when(USABLE).then(pl.col("ip_key", "prefix_key"))
        yield Shipment("questions", _key(chunk, record, keying).select(CARRIED, keys), BY_IP)

    return parcels.pack(rows, ask, buckets)


def _ask_of_the_day(
    rows: DataFrame, record: DayRecord, keying: Keying, cores: Broadcast[Cores | None], buckets: int
) -> DataFrame:
    name_nodes = NodeNamer(record.method, record.day, keying.key)
    # The paper's methods know nothing of a request with no device id.
    in_graph = USABLE if record.method == "robust" else USABLE & pl.col("device").is_not_null()

    def ask(chunk: pa.Table) -> Iterator[Shipment]:
        keyed = _key(chunk, record, keying)
        keys, fix = pl.when(in_graph).then(pl.col("ip_key", "node_id")), pl.when(USABLE).then(pl.col("lat", "lon"))
        questions = keyed.with_columns(name_nodes(keyed)).select(CARRIED, keys, fix)
        points = name_points(questions, BY_IP, buckets, cores.value)
        yield unsettled(points)
        yield Shipment("questions", questions.drop("lat", "lon").with_columns(points["point"]), BY_IP)

    return parcels.pack(rows, ask, buckets)


def _key(chunk: pa.Table, record: DayRecord, keying: Keying) -> pl.DataFrame:
    """The day's rows. Spark would screen each row twice to filter it."""
    keyed = key_rows(chunk, keying).filter(~pl.col("outcome").is_between(Outcome.TOO_LONG, Outcome.BEFORE_MIDNIGHT))
    return mark_truncated(keyed, tuple(map(tuple, record.details["truncating"])))


def _added() -> list[pl.Expr]:
    level = pl.coalesce(
        pl.when(AREA.str.len_bytes() == digits).then(pl.lit(name)) for name, digits in tables.LEVELS.items()
    )
    details = [pl.when(AREA.is_not_null()).then(name) for name in ("source", "confidence", "radius_m")]
    return [column.alias(name) for column, name in zip([GEOID, level, AREA, *details], ADDED.names, strict=True)]
