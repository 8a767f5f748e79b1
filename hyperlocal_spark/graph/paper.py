"""Requests -> the paper's movement graph."""

from functools import partial
from typing import NamedTuple

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import functions as F

from hyperlocal_spark.graph.moves import EDGES, find_moves, sum_moves
from hyperlocal_spark.graph.nodes import mobile_node_ids, sight_nodes
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, split
from hyperlocal_spark.settings.method import Graph

# `frontier` marks known fixed IPs and both ends of each edge between the known and the unknown. `known_end` is the
# known end of such an edge. Nothing else can send or need a message.
NODE = {"id": pl.Int64, "ip_key": pl.Int64, "seen_at": pl.Datetime("us", "UTC"), "lat": pl.Float64, "lon": pl.Float64}
NODES = Shape(NODE | {"frontier": pl.Boolean}, key=pl.col("id"))
MOVES = Shape(dict.fromkeys(("src", "dst", "known_end"), pl.Int64) | {"iat": pl.Float64}, pl.col("src") ^ pl.col("dst"))
VERTICES, CROSSINGS = Shape(NODE | {"kind": pl.String}), EDGES.adding(known_end=pl.Int64)


class Linked(NamedTuple):
    """The graph's nodes and edges, with those that a message can need apart from the rest."""

    frontier: Rows
    interior: Rows
    crossing: Rows
    inner: Rows

    def graph(self) -> GraphFrame:
        frontier, interior, crossing, inner = (rows.to_spark() for rows in self)
        # Constants let Spark skip a whole branch when it is asked for the frontier.
        return GraphFrame(
            frontier.withColumn("frontier", F.lit(True)).union(interior.withColumn("frontier", F.lit(False))),
            crossing.union(inner.withColumn("known_end", F.lit(None).cast("long"))),
        )


def build_graph(requests: Requests, settings: Graph) -> GraphFrame:
    """Every fixed IP, the mobile nodes that have an edge, and the undirected edges, with `src` < `dst`."""
    return link_sightings(sight_nodes(requests, settings.radius_m), requests, settings).graph()


def link_sightings(sightings: Rows, requests: Requests, settings: Graph) -> Linked:
    link = partial(_link, min_iat_s=settings.min_iat_s, midnight=midnight_ms(requests.day), key=requests.key)
    nodes, moves = split(link, sightings, gives=[NODES, MOVES])
    return Linked(*split(_merge, nodes, moves, gives=[VERTICES, VERTICES, CROSSINGS, EDGES]))


def _link(sightings: pl.DataFrame, min_iat_s: float, midnight: int, key: Key) -> tuple[pl.DataFrame, pl.DataFrame]:
    moves = find_moves(sightings, min_iat_s)
    crosses = moves["lat"].is_null() != moves["last_lat"].is_null()
    later, earlier = (
        _as_nodes(moves, prefix, midnight, key).with_columns(frontier=crosses) for prefix in ("", "last_")
    )
    ends, is_mobile = pl.concat([later, earlier]), pl.col("seen_at").is_not_null()
    # A fixed IP is listed once, however many moves it has.
    is_crossed = pl.col("id").is_in(ends.filter("frontier", ~is_mobile)["id"].implode())
    fixed = _as_nodes(sightings.filter(~pl.col("mobile")).unique("ip_key"), "", midnight, key)
    nodes = pl.concat([ends.filter(is_mobile), fixed.with_columns(frontier=pl.col("lat").is_not_null() | is_crossed)])

    pairs = pl.DataFrame({"a": later["id"], "b": earlier["id"], "iat": moves["iat"]})
    known_end = pl.when(crosses).then(pl.when(later["lat"].is_null()).then("b").otherwise("a"))
    return nodes, pairs.select(
        "iat", src=pl.min_horizontal("a", "b"), dst=pl.max_horizontal("a", "b"), known_end=known_end
    )


def _as_nodes(sightings: pl.DataFrame, prefix: str, midnight: int, key: Key) -> pl.DataFrame:
    seen = sightings.select(**{name: prefix + name for name in ("ip_key", "ms", "mobile", "lat", "lon")})
    moments = mobile_node_ids(seen["ip_key"], seen["ms"], midnight, key)
    seen_at = (pl.col("ms").cast(pl.Int64) + midnight).cast(pl.Datetime("ms", "UTC"))
    return seen.select(
        "ip_key",
        "lat",
        "lon",
        id=pl.when("mobile").then(moments).otherwise("ip_key"),
        seen_at=pl.when("mobile").then(seen_at),
    )


def _merge(nodes: pl.DataFrame, moves: pl.DataFrame) -> list[pl.DataFrame]:
    kind = pl.when(pl.col("seen_at").is_null()).then(pl.lit("fixed")).otherwise(pl.lit("mobile"))
    vertices = nodes.group_by("id").agg(pl.exclude("frontier").first(), pl.any("frontier")).with_columns(kind=kind)
    edges, crosses = sum_moves(moves, pl.col("known_end").first()), pl.col("known_end").is_not_null()
    return [vertices.filter("frontier"), vertices.remove("frontier"), edges.filter(crosses), edges.remove(crosses)]
