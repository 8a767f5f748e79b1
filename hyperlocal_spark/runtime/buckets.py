"""Groups rows into buckets for Polars.

Spark sorts and shuffles a row at a time, and a day has billions. So we give it blocks: rows that each hold a slice of a
table in Arrow's format. Shuffling those is close to copying memory, and Spark still schedules, spills and retries the
work. A table is cut by a key, so that a step sees all the rows of a device or an IP, and only one bucket of the day.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from hyperlocal_spark.runtime import jvm
from hyperlocal_spark.runtime.caching import release_later
from hyperlocal_spark.runtime.session import unless_set

BLOCKS = "`table` int, bucket int, rows binary"
BYTES_PER_BATCH = 4 * 2**20  # Small enough for the JVM to reuse its buffers.
BYTES_PER_CHUNK = 128 * 2**20  # What a step holds at once when it needs no whole bucket.
ROWS_PER_BUCKET = 2_000_000  # A step then needs about 1 GB.
MIN_ROWS_PER_BUCKET = 20_000  # Fewer take less time than starting the task.
ROWS_PER_BATCH = 65_536  # Of ordinary rows, on their way to the JVM.
BATCH_LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch"

type Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True, eq=False)
class Shape:
    """A table's columns, and the hashed integer `key` whose rows belong together. A null key may go anywhere."""

    columns: Mapping[str, Any]
    key: pl.Expr | None = None

    @classmethod
    def of(cls, schema: pa.Schema | StructType) -> Shape:
        return cls(pl.Schema(jvm.to_arrow_schema(schema) if isinstance(schema, StructType) else schema))

    def by(self, key: pl.Expr) -> Shape:
        return Shape(self.columns, key)

    def adding(self, **columns: Any) -> Shape:
        return Shape({**self.columns, **columns}, self.key)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(pl.col(name).cast(kind) for name, kind in self.columns.items())

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.columns)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table on the cluster. Like a DataFrame, it is made anew for each reader unless it is stored."""

    shape: Shape
    buckets: int
    blocks: DataFrame
    read: Callable[[Batches], Iterable[pl.DataFrame]]  # Makes the table, a chunk at a time, from a partition of those.
    stores: tuple[tuple[DataFrame, int], ...] = ()  # Shuffles that hold it cut by its key, and its number in each.

    @property
    def spark(self) -> SparkSession:
        return self.blocks.sparkSession

    def by(self, key: pl.Expr, buckets: int | None = None) -> Rows:
        if self.shape.key is not None and key.meta.eq(self.shape.key) and buckets in (None, self.buckets):
            return self
        return Rows(self.shape.by(key), buckets or self.buckets, self.blocks, self.read)

    def map(self, step: Callable[[pl.DataFrame], pl.DataFrame], gives: Shape | None = None) -> Rows:
        """What `step` makes of each chunk, in no particular groups."""
        read, shape = self.read, gives or self.shape
        return Rows(shape, self.buckets, self.blocks, lambda batches: map(shape.conform, map(step, read(batches))))

    def split(self, step: Callable[[pl.DataFrame], Sequence[pl.DataFrame]], gives: Sequence[Shape]) -> list[Rows]:
        """The same, for a step that makes several tables. It runs now, and they are stored."""
        read = self.read
        return _store(self.blocks, lambda batches: map(step, read(batches)), gives, self.buckets)

    def consume(self, step: Callable[[Iterable[pl.DataFrame]], pl.DataFrame], gives: Shape, tasks: int) -> Rows:
        """What `step` makes of all the chunks of each of at most so many tasks. Only for rows that need no bucket."""
        read = self.read
        return Rows(gives, 1, self.blocks.coalesce(tasks), lambda batches: [gives.conform(step(read(batches)))])

    def stored(self) -> Rows:
        return self if self.stores else self.split(lambda rows: [rows], [self.shape])[0]

    def free_inputs(self) -> None:
        """Of stored rows. If an executor is lost, Spark makes them again from the start."""
        for shuffled, _ in self.stores:
            jvm.free_upstream(shuffled)

    def to_spark(self, schema: StructType | None = None) -> DataFrame:
        schema = schema or jvm.from_arrow_schema(self.shape.empty().cast({pl.UInt32: pl.Int64}).to_arrow().schema)
        read, columns = self.read, jvm.to_arrow_schema(schema)

        def unpacked(batches: Batches) -> Iterator[pa.RecordBatch]:
            for rows in read(batches):
                yield from rows.select(columns.names).to_arrow().cast(columns).to_batches(ROWS_PER_BATCH)

        return self.blocks.mapInArrow(unpacked, schema)

    def collect(self) -> pl.DataFrame:
        return collect(self)[0]


type Parts = Sequence[Rows] | DataFrame  # One table, in whichever form it was made.


def as_frame(table: Parts) -> DataFrame:
    return table if isinstance(table, DataFrame) else reduce(DataFrame.union, (rows.to_spark() for rows in table))


def as_rows(table: Parts, shape: Shape) -> list[Rows]:
    if isinstance(table, DataFrame):
        table = [Rows(shape, 1, table.select(*shape.columns), lambda batches: map(pl.DataFrame, _chunks(batches)))]
    return [rows.map(shape.conform, shape) for rows in table]


def count_buckets(spark: SparkSession, rows: int) -> int:
    """Enough buckets to bound a step's memory, and to use every core that has enough to do."""
    cores = spark.sparkContext.defaultParallelism
    waves = -(-rows // (ROWS_PER_BUCKET * cores))
    return max(1, min(waves * cores, rows // MIN_ROWS_PER_BUCKET))


def pack(
    rows: DataFrame, step: Callable[[pa.Table], Sequence[pl.DataFrame]], gives: Sequence[Shape], buckets: int
) -> list[Rows]:
    """Stores the tables that `step` makes of each chunk of ordinary rows."""
    # Under any lower limit Spark measures its Arrow batch after every row, which takes longer than all the rest.
    with unless_set(rows.sparkSession, {BATCH_LIMIT: 2**31 - 1}):
        return _store(rows, lambda batches: map(step, _chunks(batches)), gives, buckets)


def from_spark(
    rows: DataFrame, shape: Shape, buckets: int, change: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
) -> Rows:
    return pack(rows, lambda chunk: [change(pl.DataFrame(chunk))], [shape], buckets)[0]


def apply(step: Callable[..., pl.DataFrame], *inputs: Rows, gives: Shape) -> Rows:
    """What `step` makes of each bucket, given all that each of the `inputs` has in it."""
    shapes = [rows.shape for rows in inputs]

    def read(batches: Batches) -> Iterator[pl.DataFrame]:
        return (gives.conform(step(*tables)) for tables in _whole(batches, shapes))

    return Rows(gives, inputs[0].buckets, _grouped(inputs), read)


def split(step: Callable[..., Sequence[pl.DataFrame]], *inputs: Rows, gives: Sequence[Shape]) -> list[Rows]:
    """The same, for a step that makes several tables. It runs now, and they are stored."""
    shapes = [rows.shape for rows in inputs]

    def make(batches: Batches) -> Iterator[Sequence[pl.DataFrame]]:
        return (step(*tables) for tables in _whole(batches, shapes))

    return _store(_grouped(inputs), make, gives, inputs[0].buckets)


def concat(*tables: Rows) -> Rows:
    """Of one shape."""
    return _stored(tables[0].shape, tables[0].buckets, tuple(each for rows in tables for each in rows.stored().stores))


def collect(*tables: Rows) -> list[pl.DataFrame]:
    """Brings tables of bounded size to the driver."""
    uncut = (rows if rows.stores else replace(rows, buckets=1) for rows in tables)
    return _unwrap(_numbered(map(_sources, uncut)).toArrow().to_batches(), [rows.shape for rows in tables])


def _store(
    source: DataFrame,
    make: Callable[[Batches], Iterable[Sequence[pl.DataFrame]]],
    shapes: Sequence[Shape],
    buckets: int,
) -> list[Rows]:
    """The shuffle's own files are the store."""
    with unless_set(source.sparkSession, {BATCH_LIMIT: BYTES_PER_BATCH}):
        shuffled, free = jvm.run_shuffle(_cut(source, make, shapes, buckets).repartitionById(buckets, "bucket"))
    release_later(free)
    return [_stored(shape, buckets, ((shuffled, number),)) for number, shape in enumerate(shapes)]


def _stored(shape: Shape, buckets: int, stores: tuple[tuple[DataFrame, int], ...]) -> Rows:
    def read(batches: Batches) -> Iterator[pl.DataFrame]:
        return (_unwrap(chunk.to_batches(), [shape])[0] for chunk in _chunks(batches))

    return Rows(shape, buckets, _numbered([stores]), read, stores)


def _grouped(inputs: Sequence[Rows]) -> DataFrame:
    """Blocks of all the inputs, with one bucket in each partition."""
    (buckets,) = {rows.buckets for rows in inputs}
    sources = list(map(_sources, inputs))
    in_one_store = all(rows.stores for rows in inputs) and len({blocks for each in sources for blocks, _ in each}) == 1
    return _numbered(sources) if in_one_store else _numbered(sources).repartitionById(buckets, "bucket")


def _sources(rows: Rows) -> Sequence[tuple[DataFrame, int]]:
    read = rows.read
    return rows.stores or [(_cut(rows.blocks, lambda batches: zip(read(batches)), [rows.shape], rows.buckets), 0)]


def _numbered(tables: Iterable[Sequence[tuple[DataFrame, int]]]) -> DataFrame:
    """The tables' blocks, numbered in this order. Each source is scanned once, however many of them it holds."""
    renumbering = defaultdict(list)
    for position, sources in enumerate(tables):
        for blocks, number in sources:
            renumbering[blocks].append(f"WHEN {number} THEN {position}")
    scans = (
        blocks.selectExpr(f"CASE `table` {' '.join(cases)} END AS `table`", "bucket", "rows")
        for blocks, cases in renumbering.items()
    )
    return reduce(lambda first, second: first.union(second), scans).where("`table` IS NOT NULL")


def _cut(
    source: DataFrame,
    make: Callable[[Batches], Iterable[Sequence[pl.DataFrame]]],
    shapes: Sequence[Shape],
    buckets: int,
) -> DataFrame:
    def as_blocks(batches: Batches) -> Iterator[pa.RecordBatch]:
        _freeze_libraries()
        for tables in make(batches):
            for number, (rows, shape) in enumerate(zip(tables, shapes, strict=True)):
                yield from _wrap(shape.conform(rows), number, shape.key, buckets)

    return source.mapInArrow(as_blocks, BLOCKS)


@cache
def _freeze_libraries() -> None:
    """A worker sweeps its heap after every task, and sweeping the libraries can outlast the task."""
    gc.freeze()


def _chunks(batches: Batches) -> Iterator[pa.Table]:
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


def _wrap(rows: pl.DataFrame, number: int, key: pl.Expr | None, buckets: int) -> Iterator[pa.RecordBatch]:
    """Batches of about `BYTES_PER_BATCH`, of blocks that are never empty."""
    task = TaskContext.get()
    sizes = {task.partitionId() % buckets if task else 0: len(rows)}
    if key is not None and buckets > 1:
        keys = rows.with_columns(_bucket=key.cast(pl.Int64).fill_null(pl.int_range(pl.len())) % buckets)["_bucket"]
        bucket = keys.to_numpy().astype(np.min_scalar_type(buckets))
        rows = rows.gather(np.argsort(bucket, kind="stable"))
        sizes = dict(enumerate(np.bincount(bucket).tolist()))
    table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())  # A slice of newer strings drags all along.
    most = 1 + len(table) * BYTES_PER_BATCH // (2 * table.nbytes + 1)
    batches, end = defaultdict(list), 0
    for bucket_number, size in sizes.items():
        first, end = end, end + size
        for start in range(first, end, most):
            batches[start // most].append((bucket_number, table.slice(start, min(most, end - start))))
    for blocks in batches.values():
        bucket_numbers, parts = zip(*blocks, strict=True)
        labels = (pa.array(values, pa.int32()) for values in ([number] * len(parts), bucket_numbers))
        yield pa.record_batch([*labels, _serialised(parts)], ["table", "bucket", "rows"])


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


def _whole(batches: Batches, shapes: Sequence[Shape]) -> list[list[pl.DataFrame]]:
    """The partition's tables, unless all are empty."""
    tables = _unwrap(batches, shapes)
    return [tables] if any(map(len, tables)) else []


def _unwrap(batches: Batches, shapes: Sequence[Shape]) -> list[pl.DataFrame]:
    parts: list[list[pa.Table]] = [[] for _ in shapes]
    for batch in batches:
        for number, payload in zip(batch["table"].to_pylist(), batch["rows"], strict=True):
            parts[number].append(pa.ipc.open_stream(payload.as_buffer()).read_all())
    return [
        pl.DataFrame(pa.concat_tables(tables)).rechunk() if tables else shape.empty()
        for tables, shape in zip(parts, shapes, strict=True)
    ]
