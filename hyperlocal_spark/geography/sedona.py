"""Sedona's SQL functions, in any session that has its jar.

We register the few that we use under a prefix: Spark has `ST_` functions of its own, and so may the caller.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from hyperlocal_spark.runtime.jvm import register_sedona_function

PREFIX = "hyperlocal_"
FOR_POINTS = ("ST_Point", "ST_GeomFromWKB", "ST_DWithin", "ST_DistanceSphere")


@contextmanager
def using_sedona(spark: SparkSession, functions: Sequence[str] = FOR_POINTS) -> Iterator[None]:
    """A DataFrame that is made in the block still works after it."""
    for name in functions:
        register_sedona_function(spark, name, PREFIX + name)
    try:
        yield
    finally:
        for name in functions:
            spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {PREFIX}{name}")


def st(name: str, *arguments: Column | float) -> Column:
    """`ST_name(arguments)`. Longitude comes before latitude."""
    return F.call_function(f"{PREFIX}ST_{name}", *map(F.lit, arguments))
