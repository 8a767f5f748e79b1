"""Counts that describe the day's requests and graph, as the paper describes its own."""

import math
from collections.abc import Iterator

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.evaluation.leave_one_out import KINDS, RADII_M, both_ways
from hyperlocal_spark.graph.moves import find_moves
from hyperlocal_spark.graph.nodes import classify_ips
from hyperlocal_spark.ingest.requests import Requests, each_group
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.parcels import Shipment, Tables


def count_traffic(sightings: DataFrame, min_iat_s: float, buckets: int) -> DataFrame:
    """`sightings` are gathered by device."""

    def count(tables: Tables) -> Iterator[Shipment]:
        seen = tables["sightings"].drop("lat", "lon")
        yield Shipment("traffic", seen.group_by("ssp_id", "mobile").len("count"))
        moves = find_moves(seen, min_iat_s)
        yield Shipment("moves", moves.group_by("last_ssp_id", "ssp_id", "last_mobile", "mobile").len("count"))

    return parcels.transform(sightings, count, buckets)


def count_reclassified(requests: Requests) -> DataFrame:
    """Of the IPs that nothing calls cellular, how many each radius makes mobile."""

    def count(rows: pl.DataFrame) -> Iterator[Shipment]:
        rows = rows.filter(~pl.col("anonymous"), pl.col("ms") >= 0)
        undecided = rows.join(classify_ips(rows, math.inf).filter("mobile"), "ip_key", "anti")
        for radius_m in RADII_M:
            counts = classify_ips(undecided, radius_m).group_by("mobile").len("count")
            yield Shipment("reclassified", counts.with_columns(radius_m=pl.lit(radius_m, pl.Float64)))

    return each_group(requests, "ip", count)


def count_degrees(graph: GraphFrame) -> DataFrame:
    """Nodes by kind and by their number of neighbours of each kind, in bands that double."""
    senders = graph.vertices.select(F.col("id").alias("src"), "kind", F.col("lat").isNotNull().alias("known"))
    neighbours = (
        both_ways(graph.edges.select("src", "dst"))
        .join(senders, "src")
        .withColumn("neighbours", F.explode(F.array(F.lit(KINDS[0]), "kind")))
        .withColumn("among", F.explode(F.array_compact(F.array(F.lit("all"), F.when(F.col("known"), "known")))))
    )
    degrees = neighbours.groupBy(F.col("dst").alias("id"), "neighbours", "among").count()
    band = F.pow(2, F.length(F.bin("count")) - 1).cast("long").alias("from_degree")
    nodes = degrees.join(graph.vertices.select("id", (F.col("kind") == "mobile").alias("mobile")), "id")
    return parcels.pack_as(nodes.groupBy("mobile", "neighbours", "among", band).count(), "degrees", None, 1)


def add_up(counts: DataFrame, *names: str) -> Tables:
    """Sums the `count` of each table over the parcels, so that what reaches the driver does not grow with the logs."""

    def add(tables: Tables) -> Iterator[Shipment]:
        for name, rows in tables.items():
            keys = [column for column in rows.columns if column != "count"]
            yield Shipment(name, rows.group_by(keys).agg(pl.col("count").cast(pl.Int64).sum()))

    return parcels.collect(parcels.exchange(counts, add, 1), *names)
