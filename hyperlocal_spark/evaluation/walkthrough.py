"""A day of four phones in the demo's town, small enough to follow by hand, and a drawing of its ten-node graph."""

from datetime import date

import polars as pl
from graphframes import GraphFrame
from pyspark.sql import DataFrame

from hyperlocal_spark.evaluation.report.rendering import Drawing, render
from hyperlocal_spark.identity.keys import Key

DAY = date(2026, 10, 2)
WIFI, CELLULAR = 2, 6  # OpenRTB's connection types.
# Each IP is a word, as if it had been hashed upstream.
LOGS = pl.DataFrame(
    [
        ("phone-a", "07:50", "home", WIFI, 36.6512, -98.8361),
        ("phone-a", "08:00", "cafe", WIFI, None, None),
        ("phone-a", "08:02", "carrier", CELLULAR, 36.6463, -98.8304),
        ("phone-a", "08:40", "office", WIFI, 36.6407, -98.8213),
        ("phone-b", "12:00", "office", WIFI, 36.6408, -98.8211),
        ("phone-b", "12:10", "diner", WIFI, None, None),
        ("phone-b", "12:50", "office", WIFI, 36.6406, -98.8212),
        ("phone-b", "13:20", "diner", WIFI, None, None),
        ("phone-b", "13:21", "carrier", CELLULAR, 36.6331, -98.8067),
        ("phone-c", "09:00", "library", WIFI, 36.6254, -98.8342),
        ("phone-c", "18:00", "flat", WIFI, None, None),
        ("phone-c", "19:00", "gym", WIFI, None, None),
        ("phone-d", "15:00", "library", WIFI, 36.6255, -98.8341),
        ("phone-d", "15:04", "carrier", CELLULAR, None, None),
    ],
    schema=["nuid", "ts", "ip", "connection_type", "lat", "lon"],
    orient="row",
).with_columns(pl.format(f"{DAY}T{{}}:00Z", "ts").alias("ts"))
LAYOUT = {
    "home": (70, 60),
    "cafe": (270, 60),
    "carrier 08:02": (470, 60),
    "office": (670, 60),
    "diner": (670, 210),
    "carrier 13:21": (470, 210),
    "carrier 15:04": (70, 210),
    "library": (70, 360),
    "flat": (270, 360),
    "gym": (470, 360),
}


def name_nodes(graph: GraphFrame, key: Key) -> pl.DataFrame:
    """The nodes with a `node` name in place of their keys, which only the holder of the logs and the secret can do."""
    ips = {key.of_text(ip): ip for ip in LOGS["ip"]}
    name = pl.concat_str(
        pl.col("ip_key").replace_strict(ips), pl.col("seen_at").dt.strftime("%H:%M"), separator=" ", ignore_nulls=True
    )
    return (
        pl.DataFrame(graph.vertices.toArrow()).select(name.alias("node"), pl.exclude("ip_key", "seen_at")).sort("node")
    )


def name_positions(positions: DataFrame, graph: GraphFrame, key: Key) -> pl.DataFrame:
    names = name_nodes(graph, key).select("node", "id")
    return names.join(pl.DataFrame(positions.toArrow()), "id", maintain_order="left").drop("id")


def draw_graph(graph: GraphFrame, key: Key, answers: DataFrame | None = None) -> Drawing:
    """`answers` has the `id` and `geoid` of the nodes that were inferred."""
    geoids = {row["id"]: row["geoid"] for row in answers.collect()} if answers else {}
    nodes = {
        node["id"]: node | {"at": LAYOUT[node["node"]], "geoid": geoids.get(node["id"])}
        for node in name_nodes(graph, key).iter_rows(named=True)
    }
    return Drawing(render("graph.svg", nodes=nodes, edges=graph.edges.collect()))
