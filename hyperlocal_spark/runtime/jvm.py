"""The few things that ingest asks of Spark's JVM directly."""

from functools import cache, lru_cache
from typing import Any, cast

from py4j.java_gateway import JavaClass
from pyspark import SparkContext
from pyspark.sql import Column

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
