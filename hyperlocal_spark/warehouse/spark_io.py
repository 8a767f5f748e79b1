"""The tables as DataFrames."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import partial

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hyperlocal_spark.runtime.buckets import Parts, Shape, as_rows, collect
from hyperlocal_spark.runtime.jvm import from_arrow_schema
from hyperlocal_spark.runtime.storage import hadoop_uri
from hyperlocal_spark.warehouse.day_files import DayWriter
from hyperlocal_spark.warehouse.delta import StoredTable

WRITTEN = Shape({"file": pl.String})


def read_files(spark: SparkSession, stored: StoredTable, files: Sequence[str], schema: pa.Schema) -> DataFrame:
    """The files that Delta's log names, read as Parquet: Spark takes a second and more to replay a log."""
    columns = from_arrow_schema(schema)
    if not files:
        return spark.range(0).select([F.lit(None).cast(column.dataType).alias(column.name) for column in columns])
    folder = hadoop_uri(stored.uri)
    paths = [re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", f"{folder}/{file}") for file in files]  # Spark reads paths as globs.
    return spark.read.schema(columns).option("basePath", folder).parquet(*paths).select(schema.names)


def write_files(day: date, contents: Mapping[StoredTable, Parts]) -> dict[StoredTable, list[str]]:
    """The executors write all the tables in one job, from Arrow. Spark's own writer goes a row at a time.

    Each attempt at a task names its files anew, and Spark reports one attempt. The others' files are never committed.
    """
    parts = [
        (stored, rows) for stored, table in contents.items() for rows in as_rows(table, Shape.of(stored.table.schema))
    ]
    spark = parts[0][1].spark
    # Few tables are as large as the day that the buckets were sized for.
    usual = str(spark.conf.get("spark.sql.shuffle.partitions"))
    tasks = int(usual) if usual.isdigit() else spark.sparkContext.defaultParallelism
    written = collect(
        *(rows.consume(partial(_write, stored.day_writer(day)), WRITTEN, tasks) for stored, rows in parts)
    )
    files: dict[StoredTable, list[str]] = {stored: [] for stored in contents}
    for (stored, _), each in zip(parts, written, strict=True):
        files[stored].extend(each["file"])
    return files


def _write(writer: DayWriter, chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    tables = (chunk.to_arrow(compat_level=pl.CompatLevel.oldest()) for chunk in chunks)
    return pl.DataFrame({"file": writer.write(tables)}, WRITTEN.columns)
