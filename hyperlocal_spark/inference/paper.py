"""The paper's method, from requests to the day's tables."""

from datetime import timedelta

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.graph.nodes import sight_nodes
from hyperlocal_spark.graph.paper import link_sightings
from hyperlocal_spark.inference.wvrn import infer_positions
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.buckets import Parts, Shape
from hyperlocal_spark.runtime.caching import cached
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import EDGES, LOCATIONS, LOOKUP, NODES, Table


def locate_day(requests: Requests, block_groups: DataFrame, settings: Settings) -> dict[Table, Parts]:
    with stage("Building the graph"):
        linked = link_sightings(sight_nodes(requests, settings.graph.radius_m), requests, settings.graph)
        graph = linked.graph()
    with stage("Voting"):
        inferred = infer_positions(graph, settings.inference, carried=("ip_key", "seen_at"))
    positions = _observed(graph).unionByName(inferred.withColumn("source", F.lit("inferred")))
    locations = _as_locations(
        cached(assign_block_groups(positions, block_groups, settings.geography).drop("lat", "lon"))
    )
    # The paper sees one day, so its answers serve for the next and no longer.
    lookup = locations.where("seen_at IS NULL AND geoid IS NOT NULL").withColumn(
        "expires", F.lit(requests.day + timedelta(2))
    )
    nodes = [rows.map(_as_nodes, Shape.of(NODES.schema)) for rows in (linked.frontier, linked.interior)]
    edges = [rows.map(lambda edges: edges, Shape.of(EDGES.schema)) for rows in (linked.crossing, linked.inner)]
    return {NODES: nodes, EDGES: edges, LOCATIONS: locations, LOOKUP: lookup}


def _as_nodes(vertices: pl.DataFrame) -> pl.DataFrame:
    return vertices.with_columns(node_id="id", known=pl.col("lat").is_not_null())


def _observed(graph: GraphFrame) -> DataFrame:
    known_fixed = graph.vertices.where("frontier AND seen_at IS NULL AND lat IS NOT NULL")
    return known_fixed.select("id", "ip_key", "seen_at", "lat", "lon", F.lit("observed").alias("source"))


def _as_locations(assigned: DataFrame) -> DataFrame:
    unrated = F.lit(None).cast("double")
    level = F.when(F.col("geoid").isNotNull(), "block_group")
    return assigned.withColumns(
        {
            "node_id": F.col("id"),
            "level": level,
            "area_id": F.col("geoid"),
            "confidence": unrated,
            "radius_m": unrated,
            "replaces_fixes": F.lit(False),
        }
    )
