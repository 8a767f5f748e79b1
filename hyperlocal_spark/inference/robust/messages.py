"""One round of wvRN's messages, through GraphFrames: each node that has a place sends it along its arcs."""

import polars as pl
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.runtime.caching import released_later
from hyperlocal_spark.runtime.parcels import gather, pack_as, unpack
from hyperlocal_spark.runtime.session import unless_set

SENDERS = "id long, lat double, lon double, error_m float, strength float"
ARCS = "src long, dst long, min_iat double, basis byte, detail byte, hours short"
# The joins leave the messages in order of receiver, which a hash aggregate would throw away and then sort for again.
BY_SORTING = {"spark.sql.execution.useObjectHashAggregateExec": "false"}


def deliver(vertices: DataFrame, arcs: DataFrame, buckets: int) -> DataFrame:
    """Parcels of `messages`, gathered by receiver."""
    # Spark sorts both for its joins, and rows that come in sorted runs spare it a cache miss each.
    senders = unpack(vertices, SENDERS, lambda rows: rows.sort("id")).repartition("id")  # One shuffle for three joins.
    graph = GraphFrame(senders, unpack(arcs, ARCS, lambda rows: rows.sort("src")))
    sent = [Message.src[name].alias(name) for name in ("lat", "lon", "error_m", "strength")]
    over = [Message.edge[name].alias(name) for name in ("min_iat", "basis", "detail", "hours")]
    message = F.when(Message.src["lat"].isNotNull(), F.struct(*sent, *over))
    with unless_set(vertices.sparkSession, BY_SORTING):
        inboxes = graph.aggregateMessages([F.collect_list(Message.msg).alias("inbox")], sendToDst=[message])
    messages = released_later(inboxes).select("id", F.inline("inbox")).withColumnRenamed("min_iat", "gap_s")
    return gather(pack_as(messages, "messages", pl.col("id"), buckets), buckets, packing=True)
