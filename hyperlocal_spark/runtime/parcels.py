"""Moves tables between Polars steps as parcels: Spark rows that each hold a slice of a table in Arrow's format.

Spark sorts, windows and shuffles one row at a time, and a day has tens of millions. Shuffling a few thousand
parcels instead is close to copying memory, and Spark still schedules, spills and retries the work. A table is cut
into buckets by a key, so a step sees all the rows of a device or an IP, and never more than one bucket of the day.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple
from zipimport import zipimporter

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from hyperlocal_spark.runtime.caching import shuffled_now, split_partitions
from hyperlocal_spark.runtime.jars import spark_release
from hyperlocal_spark.runtime.session import unless_set

SCHEMA = "name string, bucket int, rows binary"
BYTES_PER_BATCH = 4 * 2**20  # Small enough for the JVM to reuse its buffers.
BYTES_PER_CHUNK = 128 * 2**20  # What a step holds at once when it needs no whole bucket.
ROWS_PER_BUCKET = 2_000_000  # A step then needs about 1 GB.


class Shipment(NamedTuple):
    """A step's output. `by` is the hashed integer key whose rows the next step needs together, if it needs any."""

    name: str
    rows: pl.DataFrame
    by: pl.Expr | None = None


Tables = Mapping[str, pl.DataFrame]
Step = Callable[[Tables], Iterable[Shipment]]


class Pending(NamedTuple):
    """A table that is yet to be made from each bucket. Changes join the same step, and so cost no trip to the JVM."""

    parcels: DataFrame  # Gathered.
    make: Callable[[Tables], pl.DataFrame | None]

    def then(self, change: Callable[[pl.DataFrame, Tables], pl.DataFrame | None]) -> Pending:
        make = self.make
        return Pending(self.parcels, lambda tables: None if (rows := make(tables)) is None else change(rows, tables))


def count_buckets(rows: int, cores: int) -> int:
    """Enough buckets to bound a step's memory, and to use every core that has enough to do."""
    waves = -(-rows // (ROWS_PER_BUCKET * cores))
    return max(1, min(waves * cores, rows // 20_000))


def pack(rows: DataFrame, step: Callable[[pa.Table], Iterable[Shipment]], buckets: int) -> DataFrame:
    """Parcels of whatever `step` makes of each chunk of ordinary rows."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _spare_next_task()
        for chunk in _chunks(batches):
            for shipment in step(chunk):
                yield from _wrap(shipment, buckets)

    return rows.mapInArrow(run, SCHEMA)


def pack_as(rows: DataFrame, name: str, by: pl.Expr | None, buckets: int) -> DataFrame:
    """Parcels of the rows as they are."""
    return pack(rows, lambda chunk: [Shipment(name, pl.DataFrame(chunk), by)], buckets)


def transform(parcels: DataFrame, step: Step, buckets: int, whole: bool = True) -> DataFrame:
    """Parcels of whatever `step` makes of the tables in each partition: all at once, or else a chunk at a time."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _spare_next_task()
        for group in [batches] if whole else (chunk.to_batches() for chunk in _chunks(batches)):
            if tables := _unwrap(group):
                for shipment in step(tables):
                    yield from _wrap(shipment, buckets)

    return parcels.mapInArrow(run, SCHEMA)


def exchange(parcels: DataFrame, step: Step, buckets: int) -> DataFrame:
    """Brings each bucket together, then transforms it."""
    return transform(parcels.repartitionById(buckets, "bucket"), step, buckets)


def gather(parcels: DataFrame, buckets: int, packing: bool = False) -> DataFrame:
    """Brings each bucket together now, for any number of readers. `packing` says that `pack` is among the work."""
    return gather_apart(parcels, buckets, packing=packing)[0]


def gather_apart(parcels: DataFrame, buckets: int, *lanes: Sequence[str], packing: bool = False) -> list[DataFrame]:
    """The same, as the tables that each lane names and then the rest, so that a reader pays only for its own."""
    lane = F.lit(len(lanes))
    for number, names in enumerate(lanes):
        lane = F.when(F.col("name").isin(*names), number).otherwise(lane)
    spread = parcels.repartitionById(buckets * (len(lanes) + 1), lane * buckets + F.col("bucket") % buckets)
    # Under any limit of bytes Spark measures its Arrow batch after every row, which takes longer than all the rest.
    limit = {"spark.sql.execution.arrow.maxBytesPerBatch": 2**31 - 1 if packing else BYTES_PER_BATCH}
    with unless_set(parcels.sparkSession, limit):
        return split_partitions(shuffled_now(spread), buckets)


def together(*all_parcels: DataFrame) -> DataFrame:
    return reduce(lambda first, second: first.union(second), all_parcels)


def named(parcels: DataFrame, *names: str) -> DataFrame:
    return parcels.where(F.col("name").isin(*names))


def unpack(
    parcels: DataFrame,
    schema: StructType | pa.Schema | str,
    finish: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
) -> DataFrame:
    """The rows, after any `finish`, as an ordinary DataFrame with the columns of `schema`."""

    def chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pl.DataFrame]:
        return (finish(rows) for chunk in _chunks(batches) for rows in _unwrap(chunk.to_batches()).values())

    # Few tables are as large as the day that the buckets were sized for, and every task has its price.
    partitions = str(parcels.sparkSession.conf.get("spark.sql.shuffle.partitions"))
    return _as_rows(parcels.coalesce(int(partitions)) if partitions.isdigit() else parcels, chunks, schema)


def make_rows(pending: Pending, schema: StructType) -> DataFrame:
    """The table as an ordinary DataFrame with the columns of `schema`."""
    make = pending.make
    return _as_rows(pending.parcels, lambda batches: _made(make, _unwrap(batches)), schema)


def collect(parcels: DataFrame, *names: str) -> Tables:
    """Brings tables of bounded size to the driver. One that no step made is absent."""
    return _unwrap(named(parcels, *names).toArrow().to_batches())


def collect_rows(pending: Pending) -> pl.DataFrame:
    """Brings a table of bounded size to the driver. If no bucket makes any, it has no columns either."""
    make = pending.make
    made = transform(pending.parcels, lambda tables: (Shipment("rows", rows) for rows in _made(make, tables)), 1)
    return collect(made, "rows").get("rows", pl.DataFrame())


def arrow_schema_of(columns: StructType, **options: bool) -> pa.Schema:
    zone: dict[str, Any] = {} if spark_release() == "4.1" else {"timezone": "UTC"}  # 4.1 assumes it.
    return to_arrow_schema(columns, **zone, **options)


def _made(make: Callable[[Tables], pl.DataFrame | None], tables: Tables) -> list[pl.DataFrame]:
    return [] if (rows := make(tables)) is None else [rows]


def _as_rows(
    parcels: DataFrame,
    read: Callable[[Iterable[pa.RecordBatch]], Iterable[pl.DataFrame]],
    schema: StructType | pa.Schema | str,
) -> DataFrame:
    columns = StructType.fromDDL(schema) if isinstance(schema, str) else schema
    columns = from_arrow_schema(columns) if isinstance(columns, pa.Schema) else columns
    assert isinstance(columns, StructType)
    arrow_schema = arrow_schema_of(columns)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _spare_next_task()
        for rows in read(batches):
            yield from rows.select(arrow_schema.names).to_arrow().cast(arrow_schema).to_batches(65_536)

    return parcels.mapInArrow(run, columns)


def _spare_next_task() -> None:
    """Between tasks a worker sweeps its heap and reads the index of every zip on its path, which can outlast a task."""
    _freeze_libraries()
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _freeze_libraries() -> None:
    gc.freeze()


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.nbytes
        if size >= BYTES_PER_CHUNK:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _wrap(shipment: Shipment, buckets: int) -> Iterator[pa.RecordBatch]:
    """Batches of about `BYTES_PER_BATCH`. Each bucket gets a parcel, so that every step finds every table."""
    name, rows, by = shipment
    task = TaskContext.get()
    sizes = {task.partitionId() % buckets if task else 0: len(rows)}
    if by is not None and buckets > 1:
        bucket = rows.with_columns(_bucket=by % buckets)["_bucket"].to_numpy().astype(np.min_scalar_type(buckets))
        rows = rows.gather(np.argsort(bucket, kind="stable"))
        sizes = dict(enumerate(np.bincount(bucket, minlength=buckets).tolist()))
    # A slice of the newest strings drags all the rest along.
    table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    most = 1 + len(table) * BYTES_PER_BATCH // (2 * table.nbytes + 1)
    parts, end = [], 0
    for number, size in sizes.items():
        first, end = end, end + size
        starts = range(first, end, most) or [first]
        parts += [(start // most, number, table.slice(start, min(most, end - start))) for start in starts]
    for _, batch in groupby(parts, itemgetter(0)):
        _, numbers, tables = zip(*batch, strict=True)
        columns = {"name": [name] * len(tables), "bucket": pa.array(numbers, pa.int32()), "rows": _serialised(tables)}
        yield pa.record_batch(columns)


def _serialised(parts: Sequence[pa.Table]) -> pa.Array:
    """Measured first, then written straight into the column's buffer: fresh memory is the dearest part of a copy."""
    room = pa.allocate_buffer(_write(parts, pa.MockOutputStream())[-1])
    offsets = _write(parts, pa.FixedSizeBufferWriter(room))
    return pa.Array.from_buffers(pa.binary(), len(parts), [None, pa.array(offsets, pa.int32()).buffers()[1], room])


def _write(parts: Iterable[pa.Table], sink: pa.NativeFile) -> list[int]:
    """The offsets at which the parts begin and end."""
    offsets = [0]
    for part in parts:
        with pa.ipc.new_stream(sink, part.schema) as writer:
            writer.write_table(part)
        offsets.append(sink.tell())
    return offsets


def _unwrap(batches: Iterable[pa.RecordBatch]) -> Tables:
    parts = defaultdict(list)
    for batch in batches:
        for name, payload in zip(batch["name"].to_pylist(), batch["rows"], strict=True):
            parts[name].append(pa.ipc.open_stream(payload.as_buffer()).read_all())
    return {name: pl.DataFrame(pa.concat_tables(tables)).rechunk() for name, tables in parts.items()}
