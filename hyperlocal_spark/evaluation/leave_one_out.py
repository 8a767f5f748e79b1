"""The paper's experiment: each known node is inferred from its known neighbours, in many variants at once."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import polars as pl
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.evaluation.counts import count_by, counted
from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference import wvrn
from hyperlocal_spark.runtime.buckets import Rows, Shape, from_spark
from hyperlocal_spark.runtime.caching import cached
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import LEVELS

KINDS = ("all", "mobile", "fixed")
WEIGHTS = ("min-iat", "num-moves")
RADII_M = (0, 10, 100, 1000, 10_000, math.inf)
IAT_LIMITS_S = (10, 60, 600, 3600, 21_600, math.inf)
SLACKS_KM = (0, 1, 2, 5, 10, 25, 50, 100)
# A known node has `mobile`, and a prediction of it has the other three.
PREDICTIONS = Shape(
    {"id": pl.Int64, "lat": pl.Float64, "lon": pl.Float64, "variant": pl.Int32}
    | dict.fromkeys(("mobile", "lone", "answerable"), pl.Boolean),
    key=pl.col("id"),
)


class Variant(NamedTuple):
    radius_m: float
    neighbours: str = "all"
    weight: str = "num-moves"
    max_iat_s: float = math.inf  # Edges beyond it are dropped.


def list_variants(radius_m: float, with_sweeps: bool) -> list[Variant]:
    variants = [Variant(radius_m, neighbours, weight) for neighbours in KINDS for weight in WEIGHTS]
    if with_sweeps:
        variants += [Variant(radius) for radius in RADII_M]
        variants += [Variant(radius_m, max_iat_s=limit) for limit in IAT_LIMITS_S]
    return list(dict.fromkeys(variants))


def both_ways(edges: DataFrame) -> DataFrame:
    return edges.unionByName(edges.withColumns({"src": F.col("dst"), "dst": F.col("src")}))


def predict(graphs: Mapping[float, GraphFrame], variants: Sequence[Variant], settings: Settings, buckets: int) -> Rows:
    """The known nodes that have known neighbours, and their predictions. `graphs` is by radius."""
    arcs = cached(reduce(DataFrame.union, (_known_arcs(graph, radius) for radius, graph in graphs.items())))
    nodes = arcs.select(F.col("src").alias("id"), "mobile", "lat", "lon").distinct()
    # Each variant has its own copy of a receiving node, so one round of messages serves them all.
    numbers = F.array_compact(F.array(*(F.when(_admits(variant), n) for n, variant in enumerate(variants))))
    copies = arcs.select("src", "num_moves", "min_iat", F.col("dst").alias("node"), F.explode(numbers).alias("variant"))
    edges = copies.withColumn("dst", F.xxhash64("node", "variant"))
    receivers = edges.select(F.col("dst").alias("id"), "node", "variant").distinct()
    by_moves = Message.edge["variant"].isin([n for n, variant in enumerate(variants) if variant.weight == "num-moves"])
    weight = F.when(by_moves, wvrn.edge_weight("paper-num-moves")).otherwise(wvrn.edge_weight("paper-min-iat"))
    graph = GraphFrame(nodes.unionByName(receivers, allowMissingColumns=True), edges)
    predictions = wvrn.vote(graph, weight, carried=("node", "variant")).select(
        F.col("node").alias("id"),
        *("variant", "lat", "lon"),
        (F.col("neighbours") == 1).alias("lone"),
        wvrn.is_answerable(settings.inference.lone_neighbour_max_iat_s).alias("answerable"),
    )
    return from_spark(predictions.unionByName(nodes, allowMissingColumns=True), PREDICTIONS, buckets)


def mark(predictions: Rows, variants: Sequence[Variant], centroids: pl.DataFrame) -> dict[str, Rows]:
    """Once the predictions and their nodes have block groups."""
    return counted(
        ["outcomes", "disagreements", "slacks", "counties"], partial(_mark, variants, centroids), predictions
    )


def _mark(variants: Sequence[Variant], centroids: pl.DataFrame, rows: pl.DataFrame) -> list[pl.DataFrame]:
    nodes = rows.drop_nulls(["mobile", "geoid"]).select("id", "mobile", true_geoid="geoid")
    right = (pl.col("geoid") == pl.col("true_geoid")).fill_null(False)
    marked = rows.drop_nulls("variant").drop("mobile", "lat", "lon").join(nodes, "id").with_columns(right=right)
    answered, differing = marked.filter("answerable"), []
    for neighbours in KINDS:
        first, second = (
            answered.filter(variant=variants.index(Variant(variants[0].radius_m, neighbours, weight)))
            for weight in WEIGHTS
        )
        pairs = first.join(second.select("id", "right"), "id").filter(pl.col("right") != pl.col("right_right"))
        differing.append(pairs.with_columns(neighbours=pl.lit(neighbours), min_iat_right="right"))

    core = answered.filter(variant=0)
    pairs = core.join(centroids, "geoid").join(centroids, left_on="true_geoid", right_on="geoid", suffix="_true")
    apart_km = distance_m(LAT, LON, pl.col("lat_true"), pl.col("lon_true")) / 1000
    slack_km = pl.coalesce(pl.when(apart_km <= slack).then(slack) for slack in SLACKS_KM)
    return [
        count_by("outcomes", marked),
        count_by("disagreements", pl.concat(differing)),
        count_by("slacks", pairs.with_columns(slack_km=slack_km)),
        count_by("counties", core.with_columns(pl.col("true_geoid").str.head(LEVELS["county"]))),
    ]


def _known_arcs(graph: GraphFrame, radius_m: float) -> DataFrame:
    """The arcs between known nodes, with their senders' columns, and with ids that no other graph has."""
    known = graph.vertices.where("lat IS NOT NULL")
    senders = known.select(F.col("id").alias("src"), (F.col("kind") == "mobile").alias("mobile"), "lat", "lon")
    # With no `known_end`, both ends are known or neither is.
    arcs = both_ways(graph.edges.where("known_end IS NULL")).join(senders, "src")
    radius = F.lit(float(radius_m))
    ends = (F.xxhash64(end, radius).alias(end) for end in ("src", "dst"))
    return arcs.select(*ends, "num_moves", "min_iat", "mobile", "lat", "lon", radius.alias("radius_m"))


def _admits(variant: Variant) -> Column:
    is_allowed = {"all": F.lit(True), "mobile": F.col("mobile"), "fixed": ~F.col("mobile")}[variant.neighbours]
    return is_allowed & (F.col("radius_m") == variant.radius_m) & (F.col("min_iat") <= variant.max_iat_s)
