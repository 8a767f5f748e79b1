"""Requests -> the paper's movement graph."""

from collections.abc import Iterator
from functools import partial

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.graph.moves import find_moves, sum_moves
from hyperlocal_spark.graph.nodes import mobile_node_ids, sight_nodes
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.ingest.requests import Requests, each_group
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.parcels import Shipment, Tables, unpack
from hyperlocal_spark.settings.method import Graph

# Vertices also have `frontier`, which marks known fixed IPs and both ends of each edge between the known and the
# unknown. `known_end` is the known end of such an edge. Nothing else can send or need a message.
VERTICES = "id long, ip_key long, kind string, seen_at timestamp, lat double, lon double"
EDGES = "src long, dst long, num_moves long, min_iat double, iat_counts array<int>, known_end long"


def build_graph(requests: Requests, settings: Graph) -> GraphFrame:
    """Every fixed IP, the mobile nodes that have an edge, and the undirected edges, with `src` < `dst`."""
    return link_sightings(sightings_by_device(requests, settings.radius_m), requests, settings)


def link_sightings(by_device: DataFrame, requests: Requests, settings: Graph) -> GraphFrame:
    link = partial(_link, min_iat_s=settings.min_iat_s, midnight=midnight_ms(requests.day), key=requests.key)
    by_node = parcels.exchange(by_device, link, requests.buckets)
    frontier, interior, crossing, inner = parcels.gather_apart(
        parcels.exchange(by_node, _merge, requests.buckets), requests.buckets, ["frontier"], ["interior"], ["crossing"]
    )
    # Constants let Spark skip a whole branch when it is asked for the frontier.
    return GraphFrame(
        _rows(frontier, VERTICES, frontier=F.lit(True)).union(_rows(interior, VERTICES, frontier=F.lit(False))),
        _rows(crossing, EDGES).union(_rows(inner, EDGES, known_end=F.lit(None).cast("long"))),
    )


def _rows(table: DataFrame, schema: str, **constants: Column) -> DataFrame:
    return unpack(table, schema).withColumns(constants)


def sightings_by_device(requests: Requests, radius_m: float) -> DataFrame:
    def sight(rows: pl.DataFrame) -> Iterator[Shipment]:
        of_the_day = rows.filter(~pl.col("anonymous"), pl.col("ms") >= 0)
        yield Shipment("sightings", sight_nodes(of_the_day, radius_m), pl.col("device"))

    return each_group(requests, "ip", sight)


def _link(tables: Tables, min_iat_s: float, midnight: int, key: Key) -> Iterator[Shipment]:
    sightings = tables["sightings"]
    moves = find_moves(sightings, min_iat_s)
    crosses = moves["lat"].is_null() != moves["last_lat"].is_null()
    later, earlier = (
        _as_nodes(moves, prefix, midnight, key).with_columns(frontier=crosses) for prefix in ("", "last_")
    )
    fixed = sightings.filter(~pl.col("mobile")).unique("ip_key")
    resident = _as_nodes(fixed, "", midnight, key).with_columns(frontier=pl.col("lat").is_not_null())
    yield Shipment("vertices", pl.concat([later, earlier, resident]), pl.col("id"))

    ends = pl.DataFrame({"a": later["id"], "b": earlier["id"], "iat": moves["iat"]})
    known_end = pl.when(crosses).then(pl.when(later["lat"].is_null()).then("b").otherwise("a"))
    undirected = ends.select(
        "iat", src=pl.min_horizontal("a", "b"), dst=pl.max_horizontal("a", "b"), known_end=known_end
    )
    yield Shipment("moves", undirected, pl.col("src") ^ pl.col("dst"))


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


def _merge(tables: Tables) -> Iterator[Shipment]:
    vertices = tables["vertices"].group_by("id").agg(pl.exclude("frontier").first(), pl.col("frontier").any())
    kind = pl.when(pl.col("seen_at").is_null()).then(pl.lit("fixed")).otherwise(pl.lit("mobile"))
    edges = sum_moves(tables["moves"], pl.col("known_end").first())
    yield Shipment("frontier", vertices.filter("frontier").with_columns(kind=kind))
    yield Shipment("interior", vertices.filter(~pl.col("frontier")).with_columns(kind=kind))
    yield Shipment("crossing", edges.filter(pl.col("known_end").is_not_null()))
    yield Shipment("inner", edges.filter(pl.col("known_end").is_null()))
