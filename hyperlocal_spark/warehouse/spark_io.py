"""The tables as DataFrames."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hyperlocal_spark.runtime.jvm import from_arrow_schema
from hyperlocal_spark.runtime.session import unless_set
from hyperlocal_spark.runtime.storage import hadoop_uri
from hyperlocal_spark.warehouse.delta import StoredTable

SELDOM_REPEATING = ("ip_key", "prefix_key", "node_id", "src", "dst", "seen_at", "min_iat", "lat", "lon")
# Each spares a write some work whose result nothing reads.
WRITE_DEFAULTS = {
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
    "spark.databricks.delta.replaceWhere.dataColumns.enabled": "false",
    "spark.databricks.delta.stats.collect": "false",
    "spark.databricks.delta.history.metricsEnabled": "false",
    "spark.sql.maxConcurrentOutputFileWriters": "64",  # Or else Spark sorts the rows by their one day.
    **{f"parquet.enable.dictionary#{name}": "false" for name in SELDOM_REPEATING},
}
THREAD_PROPERTIES = ("spark.jobGroup.id", "spark.job.description", "spark.scheduler.pool")  # The caller's.


def read_files(spark: SparkSession, stored: StoredTable, files: Sequence[str], schema: pa.Schema) -> DataFrame:
    """The files that Delta's log names, read as Parquet: Spark takes a second and more to replay a log."""
    columns = from_arrow_schema(schema)
    if not files:
        return spark.range(0).select([F.lit(None).cast(column.dataType).alias(column.name) for column in columns])
    folder = hadoop_uri(stored.uri)
    paths = [re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", f"{folder}/{file}") for file in files]  # Spark reads paths as globs.
    return spark.read.schema(columns).option("basePath", folder).parquet(*paths).select(schema.names)


def replace_day(day: date, frames: Mapping[StoredTable, DataFrame]) -> None:
    """Writes the tables side by side, since much of a Delta write leaves the cluster idle."""
    spark = next(iter(frames.values())).sparkSession
    inherited = {name: spark.sparkContext.getLocalProperty(name) for name in THREAD_PROPERTIES}
    most_files = str(spark.conf.get("spark.sql.shuffle.partitions"))

    def write(stored: StoredTable) -> None:
        for name, value in inherited.items():
            if value is not None:
                spark.sparkContext.setLocalProperty(name, value)
        declared = [F.col(column.name).cast(column.dataType) for column in from_arrow_schema(stored.table.schema)]
        dated = frames[stored].select(*declared, F.lit(day).alias("day"))
        if most_files.isdigit():  # Few tables are as large as the day that the buckets were sized for.
            dated = dated.coalesce(int(most_files))
        dated.write.save(hadoop_uri(stored.uri), format="delta", mode="overwrite", replaceWhere=f"day = '{day}'")

    with unless_set(spark, WRITE_DEFAULTS), ThreadPoolExecutor(len(frames)) as threads:
        list(threads.map(write, frames))
