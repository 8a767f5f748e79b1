"""The weighted-vote relational neighbour classifier, as GraphFrames messages."""

from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography import earth
from hyperlocal_spark.runtime.caching import release_later
from hyperlocal_spark.settings.method import Inference


def infer_positions(graph: GraphFrame, settings: Inference, carried: tuple[str, ...] = ()) -> DataFrame:
    """The paper's position for each unknown node that gets one: `id`, `lat`, `lon` and its `carried` columns."""
    graph = graph if "known_end" in graph.edges.columns else _with_frontier(graph)
    known_end = F.col("known_end")
    unknown_end = F.when(known_end == F.col("src"), F.col("dst")).otherwise(F.col("src"))
    arcs = graph.edges.where(known_end.isNotNull()).select(
        known_end.alias("src"), unknown_end.alias("dst"), "num_moves", "min_iat"
    )
    frontier = GraphFrame(graph.vertices.where("frontier").select("id", "lat", "lon", *carried).repartition("id"), arcs)
    votes = vote(frontier, edge_weight(settings.method), carried)
    return votes.where(is_answerable(settings.lone_neighbour_max_iat_s)).select("id", "lat", "lon", *carried)


def _with_frontier(graph: GraphFrame) -> GraphFrame:
    """The marks that `build_graph` makes on the way, for a graph from elsewhere."""
    src_known, dst_known = F.col("src.lat").isNotNull(), F.col("dst.lat").isNotNull()
    known_end = F.when(src_known & ~dst_known, F.col("src.id")).when(dst_known & ~src_known, F.col("dst.id"))
    edges = graph.triplets.select("edge.*", known_end.alias("known_end"))
    return GraphFrame(graph.vertices.withColumn("frontier", F.lit(True)), edges)


def edge_weight(method: str) -> Column:
    """Min-IAT's numerator, the node's smallest IAT, cancels in the mean."""
    return Message.edge["num_moves"] if method == "paper-num-moves" else 1 / Message.edge["min_iat"]


def vote(arcs: GraphFrame, weight: Column, carried: tuple[str, ...] = ()) -> DataFrame:
    """Each `dst` at the weighted mean of its `src`s, with its `neighbours`, `min_iat` and `carried` columns."""
    message = F.struct(
        Message.src["lat"].alias("lat"),
        Message.src["lon"].alias("lon"),
        weight.alias("weight"),
        Message.edge["min_iat"].alias("min_iat"),
        *(Message.dst[name].alias(name) for name in carried),
    )
    lat, lon, weights = (Message.msg[name] for name in ("lat", "lon", "weight"))

    def mean(values: Column) -> Column:
        return F.sum(weights * values) / F.sum(weights)

    straddles = (F.max(lon) - F.min(lon) > 180).cast("double")
    tally = F.struct(
        mean(lat).alias("lat"),
        earth.short_way(mean(lon), mean((lon < 0).cast("double")), straddles).alias("lon"),
        F.count("*").alias("neighbours"),
        F.min(Message.msg["min_iat"]).alias("min_iat"),
        *(F.first(Message.msg[name]).alias(name) for name in carried),
    )
    votes = arcs.aggregateMessages([tally.alias("vote")], sendToDst=[message])
    release_later(votes.unpersist)
    return votes.select("id", "vote.*").withColumns({name: rounded(F.col(name)) for name in ("lat", "lon")})


def rounded(degrees: Column) -> Column:
    """Spark's `round` goes through BigDecimal, which is many times slower."""
    return F.rint(degrees * 10.0**earth.DECIMALS) / 10.0**earth.DECIMALS


def is_answerable(lone_neighbour_max_iat_s: float) -> Column:
    return (F.col("neighbours") > 1) | (F.col("min_iat") <= lone_neighbour_max_iat_s)
