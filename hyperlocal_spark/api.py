"""Hyperlocal from Python, on the caller's own SparkSession: whole days, or one stage at a time."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from graphframes import GraphFrame
from pyspark.sql import DataFrame, SparkSession

from hyperlocal_spark.errors import DayHeld, InputError
from hyperlocal_spark.geography import assign
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.geography.boundaries import read_boundaries
from hyperlocal_spark.graph import paper
from hyperlocal_spark.identity.keys import Key, load_key
from hyperlocal_spark.inference import wvrn
from hyperlocal_spark.ingest.logs import GivenLogs, find_logs
from hyperlocal_spark.ingest.profile import funnel
from hyperlocal_spark.ingest.requests import Requests, prepare_requests
from hyperlocal_spark.pipeline import enrich, run
from hyperlocal_spark.pipeline.requests import locate, make_keying
from hyperlocal_spark.runtime.caching import releasing_caches
from hyperlocal_spark.runtime.session import start_spark
from hyperlocal_spark.settings import Settings, load_settings
from hyperlocal_spark.warehouse import DayRecord, Warehouse, tables

__all__ = [
    "DayHeld",
    "InputError",
    "Key",
    "Requests",
    "Settings",
    "assign_block_groups",
    "build_graph",
    "count_outcomes",
    "enrich_day",
    "infer_positions",
    "load_key",
    "load_settings",
    "locate_requests",
    "read_block_groups",
    "read_graph",
    "read_requests",
    "read_table",
    "releasing_caches",
    "run_day",
    "start_spark",
]

DEFAULTS = Settings()
Location = str | Path


def run_day(
    spark: SparkSession,
    day: date,
    logs: Location | DataFrame | None,
    warehouse: Location,
    key: Key,
    settings: Settings = DEFAULTS,
    *,
    boundaries: Sequence[Location] = (),
    force: bool = False,
) -> DayRecord:
    """What `hyperlocal run` does. Returns the day's row of `days`."""
    paths = [str(path) for path in boundaries]
    (record,) = run.run_days(
        spark, [day], _given(logs), Warehouse(warehouse), key, settings, boundaries=paths, force=force
    )
    return record


def enrich_day(
    spark: SparkSession,
    day: date,
    logs: Location | DataFrame | None,
    warehouse: Location,
    key: Key,
    settings: Settings = DEFAULTS,
    *,
    keep: Sequence[str] = (),
    attributes: Sequence[str] = (),
    lookup_only: bool = False,
) -> DataFrame:
    """The rows that `hyperlocal enrich` writes."""
    files = find_logs(spark, _given(logs), day, settings)
    rows, schema = enrich.enrich_day(
        spark,
        day,
        files,
        Warehouse(warehouse),
        key,
        settings,
        keep=keep,
        attributes=attributes,
        lookup_only=lookup_only,
    )
    return rows.to_spark(schema)


def read_table(spark: SparkSession, warehouse: Location, name: str, day: date) -> DataFrame:
    """One day of a daily table, at the version that `days` names."""
    daily = {table.name: table for table in tables.DAILY}
    if name not in daily:
        raise InputError(f"{name} is not a daily table. Use {', '.join(daily)}.")
    return Warehouse(warehouse).read(spark, daily[name], day)


def read_graph(spark: SparkSession, warehouse: Location, day: date) -> GraphFrame:
    """A published day's graph. It holds no coordinates."""
    nodes, edges = (read_table(spark, warehouse, name, day) for name in ("nodes", "edges"))
    return GraphFrame(nodes.withColumnRenamed("node_id", "id"), edges)


def read_block_groups(spark: SparkSession, *paths: Location) -> DataFrame:
    """Boundary files, in any form that `hyperlocal boundaries load` takes."""
    return spark.createDataFrame(read_boundaries(paths).table)


def read_requests(logs: DataFrame, day: date, key: Key, settings: Settings = DEFAULTS) -> Requests:
    """Maps, screens and keys a DataFrame of logs."""
    found = find_logs(logs.sparkSession, logs, day, settings)
    return prepare_requests(found.read(), day, make_keying(key, settings), settings, found.estimated_rows)


def count_outcomes(requests: Requests, settings: Settings = DEFAULTS) -> DataFrame:
    """The funnel: every row of the logs under one `ssp` and `outcome`."""
    counts = funnel(requests.profile.tallies, needs_device_id=settings.inference.method != "robust")
    return requests.rows.spark.createDataFrame(counts.to_arrow())


def build_graph(requests: Requests, settings: Settings = DEFAULTS) -> GraphFrame:
    """The paper's movement graph. Known vertices have `lat` and `lon`; edges have `num_moves` and `min_iat`."""
    return paper.build_graph(requests, settings.graph)


def infer_positions(graph: GraphFrame, settings: Settings = DEFAULTS) -> DataFrame:
    """The paper's wvRN on any such graph: `id`, `lat` and `lon` of each unknown vertex that gets an answer.

    The weight is `num_moves` under the method `paper-num-moves`, and otherwise min-IAT.
    """
    return wvrn.infer_positions(graph, settings.inference)


def assign_block_groups(points: DataFrame, block_groups: DataFrame, settings: Settings = DEFAULTS) -> DataFrame:
    """Each row of `points`, with the `geoid` of its `lat` and `lon`, or null."""
    return assign.assign_block_groups(points, block_groups, settings.geography)


def locate_requests(requests: Requests, block_groups: DataFrame, settings: Settings = DEFAULTS) -> dict[str, DataFrame]:
    """All the stages after `read_requests`, by any method, with no history: the day's tables by name, unwritten."""
    located = locate(requests, None, Atlas(block_groups, settings.geography), settings)
    return {table.name: located.frame(table).select(table.schema.names) for table in located.tables}


def _given(logs: Location | DataFrame | None) -> GivenLogs:
    return str(logs) if isinstance(logs, Path) else logs
