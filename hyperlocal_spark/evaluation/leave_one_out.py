"""The paper's experiment: each known node is inferred from its known neighbours, in many variants at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import polars as pl
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference import wvrn
from hyperlocal_spark.inference.points import BY_POINT
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import cached
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings import Settings

KINDS = ("all", "mobile", "fixed")
WEIGHTS = ("min-iat", "num-moves")
RADII_M = (0, 10, 100, 1000, 10_000, math.inf)
IAT_LIMITS_S = (10, 60, 600, 3600, 21_600, math.inf)
SLACKS_KM = (0, 1, 2, 5, 10, 25, 50, 100)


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


def predict(
    graphs: Mapping[float, GraphFrame], variants: Sequence[Variant], settings: Settings, buckets: int
) -> DataFrame:
    """Parcels of the known `nodes` that have known neighbours, and of their `predictions`. `graphs` is by radius."""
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
    packed = parcels.pack_as(predictions, "predictions", BY_POINT, buckets)
    return packed.union(parcels.pack_as(nodes, "nodes", BY_POINT, buckets))


def mark(tables: Tables, variants: Sequence[Variant], centroids: pl.DataFrame | None) -> Iterator[Shipment]:
    """By node: predictions and nodes with their block groups -> counts. With `centroids`, Figures 11 and 12's too."""
    if "predictions" not in tables:
        return
    nodes = tables["nodes"].drop_nulls("geoid").rename({"geoid": "true_geoid"})
    right = (pl.col("geoid") == pl.col("true_geoid")).fill_null(False)
    marked = tables["predictions"].join(nodes, "id").with_columns(right=right)
    yield Shipment("outcomes", marked.group_by("variant", "mobile", "lone", "answerable", "right").len("count"))

    answered = marked.filter("answerable")
    for neighbours in KINDS:
        first, second = (
            answered.filter(variant=variants.index(Variant(variants[0].radius_m, neighbours, weight)))
            for weight in WEIGHTS
        )
        differing = first.join(second.select("id", "right"), "id").filter(pl.col("right") != pl.col("right_right"))
        counts = differing.group_by("mobile", min_iat_right="right").len("count")
        yield Shipment("disagreements", counts.with_columns(neighbours=pl.lit(neighbours)))

    if centroids is not None:
        core = answered.filter(variant=0)
        pairs = core.join(centroids, "geoid").join(centroids, left_on="true_geoid", right_on="geoid", suffix="_true")
        apart_km = distance_m(LAT, LON, pl.col("lat_true"), pl.col("lon_true")) / 1000
        slack_km = pl.coalesce(pl.when(apart_km <= slack).then(slack) for slack in SLACKS_KM)
        yield Shipment("slacks", pairs.group_by("mobile", slack_km=slack_km).len("count"))
        yield Shipment("counties", core.group_by(pl.col("true_geoid").str.head(5), "right").len("count"))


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
