"""Sedona's SQL functions, in any session that has its jar.

Sedona's extension cannot start on Spark 4.3, which wants qualified names. So we register the few functions that we use,
under a prefix: Spark has `ST_` functions of its own, and so may the caller.
"""

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

PREFIX = "hyperlocal_"
FUNCTIONS = ("ST_Point", "ST_GeomFromWKB", "ST_DWithin", "ST_DistanceSphere")


def register_sedona(spark: SparkSession) -> None:
    if spark.catalog.functionExists(PREFIX + FUNCTIONS[0]):
        return
    assert spark._jvm is not None
    sedona = spark._jvm.org.apache.sedona.sql
    sedona.UDT.UdtRegistrator.registerAll()
    registry = spark._jsparkSession.sessionState().functionRegistry()
    functions = sedona.UDF.Catalog.expressions()
    for function in map(functions.apply, range(functions.size())):  # Each is a name, a description and a builder.
        if (name := function._1().funcName()) in FUNCTIONS:
            registry.createOrReplaceTempFunction(PREFIX + name, function._3(), "scala_udf")


def st(name: str, *arguments: Column | float) -> Column:
    """`ST_name(arguments)`. Longitude comes before latitude."""
    return F.call_function(f"{PREFIX}ST_{name}", *map(F.lit, arguments))
