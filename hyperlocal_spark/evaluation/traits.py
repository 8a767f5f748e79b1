"""Counts that describe the day's requests and graph, as the paper describes its own."""

import math

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import functions as F

from hyperlocal_spark.evaluation.counts import COUNTS, count_by, counted
from hyperlocal_spark.evaluation.leave_one_out import KINDS, RADII_M, both_ways
from hyperlocal_spark.graph.moves import find_moves
from hyperlocal_spark.graph.nodes import IS_IN_GRAPH, classify_ips
from hyperlocal_spark.ingest.requests import IP, MS, Requests
from hyperlocal_spark.runtime.buckets import Rows, from_spark


def count_traffic(sightings: Rows, min_iat_s: float) -> dict[str, Rows]:
    def count(seen: pl.DataFrame) -> list[pl.DataFrame]:
        moves = find_moves(seen.drop("lat", "lon"), min_iat_s)
        return [count_by("traffic", seen), count_by("moves", moves)]

    return counted(["traffic", "moves"], count, sightings)


def count_reclassified(requests: Requests) -> dict[str, Rows]:
    """Of the IPs that nothing calls cellular, how many each radius makes mobile. A crowded one counts once."""
    is_first_shard = requests.profile.crowded_addresses.shard(IP, MS) == 0

    def count(rows: pl.DataFrame) -> list[pl.DataFrame]:
        rows = rows.filter(IS_IN_GRAPH, is_first_shard)
        undecided = rows.join(classify_ips(rows, math.inf).filter("mobile"), "ip_key", "anti")
        ips = (classify_ips(undecided, radius).with_columns(radius_m=float(radius)) for radius in RADII_M)
        return [count_by("reclassified", pl.concat(ips))]

    return counted(["reclassified"], count, requests.by_address)


def count_degrees(graph: GraphFrame) -> dict[str, Rows]:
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
    counts = nodes.groupBy("mobile", "neighbours", "among", band).count()
    return {"degrees": from_spark(counts, COUNTS["degrees"], 1)}
