"""Logs that have a schema: Parquet, ORC and Avro files, tables, and a caller's DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import (
    DataType,
    FractionalType,
    MapType,
    StringType,
    StructType,
    TimestampNTZType,
    VariantType,
)

from hyperlocal_spark.ingest.formats.fields import ColumnPath
from hyperlocal_spark.ingest.formats.files import LogFile, as_uri
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.screening.holders import as_text
from hyperlocal_spark.ingest.screening.times import UNIX_EPOCH
from hyperlocal_spark.ingest.screening.values import Value, text
from hyperlocal_spark.runtime.jvm import HadoopFiles

EXAMPLE_ROWS = 1000
MAX_EXAMPLE_CHARACTERS = 50_000
EXPONENT_FROM = 1e7  # Spark spells a larger double with one.
WALL_CLOCK_NANOS = "hyperlocal.wall_clock_nanos"  # Marks a time with no zone that Spark reads as a mere number.

Wanted = dict[ColumnPath, bool]  # The columns to read, and whether each is wanted only as a number.


@dataclass(frozen=True)
class Table:
    """Log rows, and the way to each column that is wanted of them."""

    rows: DataFrame
    values: dict[ColumnPath, Value]
    flaw: Column | None = None  # The outcome of a row that could not be parsed.
    unparsed: Column | None = None  # The text of such a row, if its keys may still say what it refuses.


@dataclass(frozen=True)
class Typed:
    """The layout of logs that have a schema."""

    is_sparse: ClassVar[bool] = False
    format: str
    schema: StructType = field(hash=False)
    examples: dict[ColumnPath, list[str]] = field(default_factory=dict, compare=False)

    def columns(self, expected: Sequence[ColumnPath]) -> list[ColumnPath]:
        """Every column and nested field, and those of `expected` that a map or JSON text may hold."""
        types = dict(_nested_types(self.schema))
        containers = [path for path, kind in types.items() if _has_keys(path, kind)]
        inside = [path for path in expected for outer in containers if path[: len(outer)] == outer != path]
        return [*types, *inside]

    def objects(self) -> set[ColumnPath]:
        """The structs and maps."""
        return {path for path, kind in _nested_types(self.schema) if isinstance(kind, StructType | MapType)}

    def objects_with_values(self) -> set[ColumnPath]:
        """The maps, whose keys no schema lists."""
        return self.objects() & self.examples.keys()

    def sampled(self, rows: DataFrame) -> Typed:
        """With the values of the first rows, as text."""
        columns = [path for path, kind in _nested_types(self.schema) if not isinstance(kind, StructType)]
        texts = [F.left(_spelt(reach(self.schema, column)), F.lit(MAX_EXAMPLE_CHARACTERS)) for column in columns]
        with reading_logs(rows.sparkSession):
            first = rows.select(*texts).take(EXAMPLE_ROWS)
        examples = {column: [row[position] or "" for row in first] for position, column in enumerate(columns)}
        return Typed(self.format, self.schema, examples)

    def parse(self, rows: DataFrame, wanted: Wanted) -> Table:
        return Table(rows, {column: reach(self.schema, column) for column in wanted})


def reach(schema: StructType, path: ColumnPath) -> Value:
    value = Value(named(path[0]), schema[path[0]].dataType)
    if WALL_CLOCK_NANOS in schema[path[0]].metadata:
        micros = F.call_function("div", value.column, F.lit(1000))
        return Value(F.timestamp_add("microsecond", micros, F.expr(UNIX_EPOCH)), TimestampNTZType())
    for depth, name in enumerate(path[1:], start=1):
        if isinstance(value.type, StructType):
            value = Value(value.column[name], value.type[name].dataType)
        elif isinstance(value.type, MapType):
            value = Value(F.try_element_at(value.column, F.lit(name)), value.type.valueType)
        else:
            return json_value(value.column.cast("string"), path[depth:])
    return value


def _spelt(value: Value) -> Column:
    if isinstance(value.type, FractionalType):
        is_whole = (value.column % 1 == 0) | (F.abs(value.column) >= EXPONENT_FROM)
        return F.when(is_whole, text(value)).otherwise(value.column.cast("string"))
    return as_text(value)


def json_value(text: Column, path: ColumnPath) -> Value:
    steps = "".join(f"['{step}']" for step in path)
    return Value(F.get_json_object(text, f"${steps}"), StringType())


def named(name: str) -> Column:
    """The column of exactly that name, dots and all."""
    return F.col("`" + name.replace("`", "``") + "`")


def parquet_layout(store: HadoopFiles, file: LogFile) -> Typed:
    """Each file's own: Spark would trust one file's schema, and miss a column that only others have."""
    columns, spelt = store.parquet_schema(as_uri(file.path))
    for column in columns:
        if f" {column.name} (TIMESTAMP(NANOS,false))" in spelt:
            column.metadata = {WALL_CLOCK_NANOS: True}
    return Typed("parquet", columns)


def spark_layout(spark: SparkSession, file_format: str, file: LogFile) -> Typed:
    """Each file's own, likewise."""
    return Typed(file_format, spark.read.load(as_uri(file.path), file_format, __globPaths__="false").schema)


def _nested_types(schema: StructType, parent: ColumnPath = ()) -> Iterator[tuple[ColumnPath, DataType]]:
    for column in schema:
        path = (*parent, column.name)
        yield path, column.dataType
        if isinstance(column.dataType, StructType):
            yield from _nested_types(column.dataType, path)


def _has_keys(path: ColumnPath, kind: DataType) -> bool:
    if isinstance(kind, MapType):
        return isinstance(kind.keyType, StringType)
    return isinstance(kind, VariantType) or (isinstance(kind, StringType) and path[-1] in ("request", "regs", "ext"))
