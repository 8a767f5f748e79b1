"""The folder that `enrich` fills. Workers write its files from Arrow, several times as fast as Spark does from rows."""

import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem
from pyspark.sql.types import StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.buckets import Rows, Shape
from hyperlocal_spark.runtime.jvm import to_arrow_schema

MARKER = "_hyperlocal_enriched"  # Only from a folder that holds this is anything deleted,
OUR_FILE = re.compile(r"part-[0-9a-f]{32}\.parquet")  # and only files that are named as we name them.
DRAFTS = "_drafts"
SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"  # Where Spark looks for the types that Arrow lacks.
# A file holds a bucket of hashed IPs, so its ranges of ids and areas would let no reader skip it.
FILE_OPTIONS = {"store_schema": False, "write_statistics": ["ts"]}
WRITTEN = Shape({"name": pl.String, "rows": pl.Int64, "located": pl.Int64})
THREADS = 16  # An object store moves a file by copying it.


def claim_folder(out: str, day: date, replace: bool) -> None:
    """Refuses a folder that is not ours, and one that holds another day unless that is to be replaced."""
    refusal = InputError(f"{out} holds files that `enrich` did not write. Give --out a new or empty folder.")
    if storage.is_file(out):
        raise refusal
    with storage.marking(out, MARKER) as strangers:
        if strangers:
            raise refusal
    if replace:
        return
    with ThreadPoolExecutor(THREADS) as threads:
        others = set(threads.map(partial(_day_of, storage.locate(out)[0]), _our_files(out))) - {day}
    if others:
        whose = min(filter(None, others), default="an unknown day")
        raise InputError(
            f"{out} holds the enriched rows of {whose}. Put {{date}} in --out, or add --replace to delete them."
        )


def replace_files(out: str, enriched: Rows, schema: StructType) -> dict[str, int]:
    """Counts the `rows` and those `located`. Earlier files stay until the new ones are whole."""
    files, folder = storage.locate(out)
    earlier = _our_files(out)
    columns = to_arrow_schema(schema, prefers_large_types=True)

    def write(rows: pl.DataFrame) -> pl.DataFrame:
        name = f"part-{uuid.uuid4().hex}"  # Each attempt at a task has its own, and Spark reports only one.
        table = rows.select(columns.names).to_arrow().cast(columns)
        with pq.ParquetWriter(f"{folder}/{DRAFTS}/{name}", columns, files, **FILE_OPTIONS) as writer:
            writer.add_key_value_metadata({SPARK_SCHEMA: schema.json()})
            writer.write_table(table)
        return rows.select(name=pl.lit(name), rows=pl.len(), located=pl.col("geoid").count())

    def publish(name: str) -> None:
        files.move(f"{folder}/{DRAFTS}/{name}", f"{folder}/{name}.parquet")

    with _drafting(out), ThreadPoolExecutor(THREADS) as threads:
        written = enriched.map(lambda rows: write(rows) if len(rows) else WRITTEN.empty(), WRITTEN).collect()
        list(threads.map(publish, written["name"]))
        list(threads.map(files.delete_file, earlier))
    return {name: sum(written[name]) for name in ("rows", "located")}


def _our_files(out: str) -> list[str]:
    return [entry.path for entry in storage.list_folder(out) if entry.is_file and OUR_FILE.fullmatch(entry.base_name)]


def _day_of(files: FileSystem, path: str) -> date | None:
    """From its footer: all of a file's rows are of one day. None if it is damaged."""
    try:
        group = pq.read_metadata(path, filesystem=files).row_group(0)
    except pa.ArrowInvalid:
        return None
    columns = map(group.column, range(group.num_columns))
    return next((column.statistics.min.date() for column in columns if column.path_in_schema == "ts"), None)


@contextmanager
def _drafting(out: str) -> Iterator[None]:
    files, drafts = storage.locate(f"{out}/{DRAFTS}")
    files.create_dir(drafts)
    try:
        yield
    finally:
        files.delete_dir(drafts)
