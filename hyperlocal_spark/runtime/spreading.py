"""Work on a table's files, for the commands that need no Spark on one machine."""

from collections.abc import Callable, Sequence

from hyperlocal_spark.runtime import storage
lazy from hyperlocal_spark.runtime.session import start_spark


def spread[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """What `work` makes of each item: on the executors under spark-submit, and otherwise in this process."""
    if len(items) < 2 or not storage.is_submitted():
        return list(map(work, items))
    return start_spark(storage.spark_properties).sparkContext.parallelize(items, len(items)).map(work).collect()
