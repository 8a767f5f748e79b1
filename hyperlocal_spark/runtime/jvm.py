"""The few things that ingest asks of Spark's JVM directly."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, cast

import pyarrow as pa
from py4j.java_gateway import JavaClass
from pyspark import SparkContext
from pyspark.sql import Column, DataFrame
from pyspark.sql.pandas import types
from pyspark.sql.types import StructType

from hyperlocal_spark.runtime.jars import spark_release

XXHASH_SEED = 42  # That of Spark's xxhash64.


@cache
def java_class(name: str) -> Any:
    """Looked up once: walking to a class through its packages costs a round trip for each."""
    assert SparkContext._gateway is not None
    return JavaClass(name, SparkContext._gateway._gateway_client)


@lru_cache(maxsize=1024)
def xxhash64(text: bytes) -> int:
    """What Spark's xxhash64 gives for the text, so that a plan can match it without quoting it."""
    string = java_class("org.apache.spark.unsafe.types.UTF8String").fromBytes(text)
    return java_class("org.apache.spark.sql.catalyst.expressions.XXH64").hashUTF8String(string, XXHASH_SEED)


def one_of(column: Column, words: tuple[str, ...]) -> Column:
    """`isin`, without sending the same words to the JVM one by one for every column."""
    return Column(cast(Any, column)._jc.isInCollection(_java_list(words)))


@cache
def _java_list(words: tuple[str, ...]) -> Any:
    return java_class("java.util.ArrayList")(list(words))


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


def to_arrow_schema(schema: StructType, **options: Any) -> pa.Schema:
    """The public conversions each run a job."""
    zone: dict[str, Any] = {} if spark_release() == "4.1" else {"timezone": "UTC"}  # 4.1 assumes it.
    return types.to_arrow_schema(schema, **zone, **options)


def from_arrow_schema(schema: pa.Schema) -> StructType:
    return types.from_arrow_schema(schema)
