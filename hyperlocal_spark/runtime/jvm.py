"""Every private handle on PySpark or its JVM, each with the reason why nothing public will do."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from typing import IO, Any

import pyarrow as pa
from py4j.java_gateway import JavaClass
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas import types
from pyspark.sql.types import BinaryType, StructField, StructType

from hyperlocal_spark.runtime.jars import spark_release
from hyperlocal_spark.runtime.storage import Entry, is_submitted

TIME_OF_DAY = re.compile(r"\(TIME\(")  # In a Parquet schema. Spark converts it, and then will not scan it.


def attach() -> bool:
    """Joins the JVM that spark-submit or the caller started, if any. Until then SparkConf hides its properties."""
    if running := is_submitted() or bool(SparkContext._gateway):
        SparkContext._ensure_initialized()
    return running


def launch(conf: SparkConf, stderr: IO[bytes]) -> None:
    """A session's builder cannot redirect the JVM's errors, or stop to check its jars before it needs them."""
    SparkContext._ensure_initialized(gateway=launch_gateway(conf, {"stderr": stderr}))


def java_version() -> str:
    return _java("java.lang.System").getProperty("java.specification.version")


def has_class(name: str) -> bool:
    loader = _java("java.lang.Thread").currentThread().getContextClassLoader()
    return loader.getResource(name.replace(".", "/") + ".class") is not None


def hadoop_properties(name: str) -> tuple[str | None, str | None]:
    """As Spark was given it, and as Hadoop's own files have it, which no public call shows."""
    if context := SparkContext._active_spark_context:
        return context.getConf().get(f"spark.hadoop.{name}"), context._jsc.hadoopConfiguration().get(name)
    attach()
    return SparkConf().get(f"spark.hadoop.{name}"), None


def run_shuffle(repartitioned: DataFrame) -> tuple[DataFrame, Callable[[], None]]:
    """Runs the shuffle. Returns its rows under a plan of one line, and a function that deletes its files.

    Spark has no public way to shorten a plan and keep its lineage. After `persist`, plans double in size with each
    stage that reads two others; after `localCheckpoint`, one lost executor fails the day; `checkpoint` would put exact
    fixes on the shared store.
    """
    spark = repartitioned.sparkSession
    repartitioned.localCheckpoint(eager=False)  # Runs the plan's stages as a query would, and stores nothing.
    rows = repartitioned._jdf.queryExecution().toRdd()
    shortened = spark._jsparkSession.internalCreateDataFrame(rows, repartitioned._jdf.schema(), False)
    return DataFrame(shortened, spark), lambda: rows.cleanShuffleDependencies(False)


def free_upstream(shuffled: DataFrame) -> None:
    """Deletes the files of every shuffle before that of `run_shuffle`, which Spark keeps while it has the lineage."""
    rows = shuffled._jdf.queryExecution().toRdd()
    while not rows.dependencies().isEmpty():  # Spark plans away a shuffle of no rows.
        dependency = rows.dependencies().head()
        rows = dependency.rdd()
        if dependency.getClass().getSimpleName() == "ShuffleDependency":
            rows.cleanShuffleDependencies(False)
            return


def to_arrow_schema(schema: StructType, **options: Any) -> pa.Schema:
    """The public conversions each run a job."""
    zone: dict[str, Any] = {} if spark_release() == "4.1" else {"timezone": "UTC"}  # 4.1 assumes it.
    return types.to_arrow_schema(schema, **zone, **options)


def from_arrow_schema(schema: pa.Schema) -> StructType:
    return types.from_arrow_schema(schema)


def register_sedona_function(spark: SparkSession, name: str, alias: str) -> None:
    """Sedona's own extension cannot start on Spark 4.3, which wants qualified names."""
    registry = spark._jsparkSession.sessionState().functionRegistry()
    registry.createOrReplaceTempFunction(alias, _sedona_builders()[name], "scala_udf")


class HadoopFiles:
    """The logs may lie on any store that Spark reads. Its public readers hide `_delta_log`, and peek only by a job."""

    def __init__(self, spark: SparkSession) -> None:
        self._state = spark._jsparkSession.sessionState()
        self._conf = self._state.newHadoopConf()
        self._schemas: dict[str, Any] = {}

    def find(self, uri: str) -> Entry | None:
        path, system = self._open(uri)
        return _entry(system.getFileStatus(path)) if system.exists(path) else None

    def glob(self, uri: str) -> list[Entry]:
        path, system = self._open(uri)
        return sorted(map(_entry, _items(system.globStatus(path))))

    def children(self, uri: str) -> list[Entry]:
        path, system = self._open(uri)
        return sorted(map(_entry, _items(system.listStatus(path))))

    def head(self, uri: str, size: int) -> bytes:
        """The first bytes, decompressed as Spark will."""
        streams = _java("org.apache.spark.sql.execution.datasources.CodecStreams")
        with closing(streams.createInputStreamWithCloseResource(self._conf, self._open(uri)[0])) as stream:
            return bytes(stream.readNBytes(size))

    def parquet_schema(self, uri: str) -> tuple[StructType, str]:
        """As Spark will read it, and as Parquet spells it."""
        file = _java("org.apache.parquet.hadoop.util.HadoopInputFile").fromPath(self._open(uri)[0], self._conf)
        skip = _java("org.apache.parquet.format.converter.ParquetMetadataConverter").SKIP_ROW_GROUPS
        options = _java("org.apache.parquet.HadoopReadOptions").builder(self._conf).withMetadataFilter(skip).build()
        with closing(_java("org.apache.parquet.hadoop.ParquetFileReader").open(file, options)) as reader:
            message = reader.getFileMetaData().getSchema()
        if (spelt := message.toString()) not in self._schemas:
            self._schemas[spelt] = StructType(self._readable(list(message.getFields()))).jsonValue()
        return StructType.fromJson(self._schemas[spelt]), spelt

    def _readable(self, columns: list[Any]) -> list[StructField]:
        """Spark refuses a whole file for one column of a type that it lacks. Such a column is left out."""
        converter = _java("org.apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter")
        with suppress(PySparkException, Py4JJavaError):
            message = _java("org.apache.parquet.schema.MessageType")("columns", columns)
            if not TIME_OF_DAY.search(message.toString()):
                return StructType.fromJson(json.loads(converter(self._state.conf()).convert(message).json())).fields
        if len(columns) != 1:
            return [field for column in columns for field in self._readable([column])]
        column, annotation = columns[0], columns[0].getLogicalTypeAnnotation()
        if annotation is None and not column.isPrimitive() and (inner := self._readable(list(column.getFields()))):
            return [StructField(column.getName(), StructType(inner))]
        return [StructField(column.getName(), BinaryType())] if annotation and annotation.toString() == "UUID" else []

    def _open(self, uri: str) -> tuple[Any, Any]:
        path = _java("org.apache.hadoop.fs.Path")(uri)
        return path, path.getFileSystem(self._conf)


def _entry(status: Any) -> Entry:
    return Entry(status.getPath().toString(), status.getLen(), status.isDirectory())


def _items(array: Any) -> Iterator[Any]:
    return (array[index] for index in range(0 if array is None else len(array)))


@cache
def _sedona_builders() -> dict[str, Any]:
    _java("org.apache.sedona.sql.UDT.UdtRegistrator").registerAll()
    functions = _java("org.apache.sedona.sql.UDF.Catalog").expressions()
    # Each is a name, a description and a builder.
    return {function._1().funcName(): function._3() for function in map(functions.apply, range(functions.size()))}


@cache
def _java(class_name: str) -> Any:
    """Looked up once: walking to a class through its packages costs a round trip for each."""
    assert SparkContext._gateway is not None
    return JavaClass(class_name, SparkContext._gateway._gateway_client)
