"""Results that are read more than once. Each lasts for one piece of work, so a backfill does not pile them up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from pyspark import Broadcast, StorageLevel
from pyspark.sql import DataFrame, SparkSession

_held: ContextVar[ExitStack] = ContextVar("held")


def cached(rows: DataFrame) -> DataFrame:
    """On disk: the page cache holds rows more cheaply than the heap would."""
    release_later(rows.unpersist)
    return rows.persist(StorageLevel.DISK_ONLY)


def broadcast[T](spark: SparkSession, value: T) -> Broadcast[T]:
    """A value of bounded size, which each worker unpickles once and not for every task."""
    shared = spark.sparkContext.broadcast(value)
    release_later(shared.unpersist)
    return shared


@contextmanager
def releasing_caches() -> Iterator[None]:
    """Frees all that Hyperlocal cached inside the block."""
    with ExitStack() as held:
        held.callback(_held.reset, _held.set(held))
        yield


def release_later(release: Callable[[], object]) -> None:
    if held := _held.get(None):
        held.callback(release)
