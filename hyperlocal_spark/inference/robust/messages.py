"""One round of wvRN's messages, through GraphFrames: each node that has a place sends it along its arcs."""

from functools import partial

import polars as pl
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import functions as F

from hyperlocal_spark.inference.robust.ballots import BALLOTS
from hyperlocal_spark.runtime.buckets import Rows, Shape, from_spark
from hyperlocal_spark.runtime.caching import release_later
from hyperlocal_spark.runtime.session import unless_set

SENT = {"lat": pl.Float64, "lon": pl.Float64, "error_m": pl.Float32, "strength": pl.Float32, "age": pl.Int8}
ALONG = {"gap_s": pl.Float64, "basis": pl.Int8, "detail": pl.Int8, "hours": pl.Int16}  # `gap_s` is the min-IAT.
SENDERS, ARCS = Shape({"id": pl.Int64} | SENT), Shape({"src": pl.Int64, "dst": pl.Int64} | ALONG)
# The joins leave the messages in order of receiver, which a hash aggregate would throw away and then sort for again.
BY_SORTING = {"spark.sql.execution.useObjectHashAggregateExec": "false"}


def deliver(ips: Rows, visits: Rows, arcs: Rows) -> Rows:
    """The ballots that these two tables of SENDERS send over the arcs."""
    # Spark sorts both for its joins, and rows that come in sorted runs spare it a cache miss each.
    first, second = (rows.map(partial(pl.DataFrame.sort, by="id")).to_spark() for rows in (ips, visits))
    vertices = first.union(second).repartition("id")  # One shuffle for three joins.
    graph = GraphFrame(vertices, arcs.map(partial(pl.DataFrame.sort, by="src")).to_spark())
    sent, along = [Message.src[name].alias(name) for name in SENT], [Message.edge[name].alias(name) for name in ALONG]
    message = F.when(Message.src["lat"].isNotNull(), F.struct(*sent, *along))
    with unless_set(arcs.spark, BY_SORTING):
        inboxes = graph.aggregateMessages([F.collect_list(Message.msg).alias("inbox")], sendToDst=[message])
    release_later(inboxes.unpersist)
    return from_spark(inboxes.select("id", F.inline("inbox")), BALLOTS, arcs.buckets)
