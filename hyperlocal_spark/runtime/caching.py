"""Results that are read more than once. Each lasts for one piece of work, so a backfill does not pile them up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from py4j.java_gateway import JavaObject
from pyspark import Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession

_held: ContextVar[ExitStack] = ContextVar("held")


def cached(rows: DataFrame) -> DataFrame:
    """On disk: the page cache holds rows more cheaply than the heap would."""
    return released_later(rows.persist(StorageLevel.DISK_ONLY))


def released_later(rows: DataFrame) -> DataFrame:
    _release_later(rows.unpersist)
    return rows


def broadcast[T](spark: SparkSession, value: T) -> Broadcast[T]:
    """A value of bounded size, which each worker unpickles once and not for every task."""
    shared = spark.sparkContext.broadcast(value)
    _release_later(shared.unpersist)
    return shared


def shuffled_now(repartitioned: DataFrame) -> DataFrame:
    """Runs the shuffle, and returns its rows under a plan of one line.

    Its files serve as the cache, at no further cost. Unlike a local checkpoint, they are made again if an executor
    is lost; unlike nested caches, they do not leave Spark ever longer plans to analyse.
    """
    repartitioned.localCheckpoint(eager=False)  # Runs the plan's stages as a query would, and stores nothing.
    rows = repartitioned._jdf.queryExecution().toRdd()
    _release_later(lambda: rows.cleanShuffleDependencies(False))
    return _as_frame(rows, repartitioned)


def split_partitions(shuffled: DataFrame, size: int) -> list[DataFrame]:
    """Each run of `size` partitions. A filter would still read all the others."""
    jvm, rows = shuffled.sparkSession._jvm, shuffled._jdf.queryExecution().toRdd()
    assert jvm is not None
    prune = getattr(jvm, "org.apache.spark.rdd.PartitionPruningRDD").create
    runs = (list(range(first, first + size)) for first in range(0, rows.getNumPartitions(), size))
    return [_as_frame(prune(rows, jvm.PythonUtils.toSeq(run).toSet()), shuffled) for run in runs]


def beside(*shuffled: DataFrame) -> DataFrame:
    """Partition n has partition n of each. A union would lay the partitions end to end, and need another shuffle."""
    spark, plans = shuffled[0].sparkSession, [rows._jdf for rows in shuffled]
    assert spark._jvm is not None
    rdds = [plan.queryExecution().toRdd() for plan in plans]
    (partitions,) = {rdd.getNumPartitions() for rdd in rdds}
    union = getattr(spark._jvm, "org.apache.spark.rdd.SQLPartitioningAwareUnionRDD")(
        spark._jsc.sc(), spark._jvm.PythonUtils.toSeq(rdds), partitions, rdds[0].elementClassTag()
    )
    return _as_frame(union, shuffled[0])


def _as_frame(rdd: JavaObject, like: DataFrame) -> DataFrame:
    spark = like.sparkSession
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(rdd, like._jdf.schema(), False), spark)


@contextmanager
def releasing_caches() -> Iterator[None]:
    """Frees all that Hyperlocal cached inside the block."""
    with ExitStack() as held:
        held.callback(_held.reset, _held.set(held))
        yield


def _release_later(release: Callable[[], object]) -> None:
    if held := _held.get(None):
        held.callback(release)
