"""Visits -> the edges of the graph. Each leads from a node that may have a place to one that asks for it."""

from collections.abc import Iterator

import polars as pl

from hyperlocal_spark.graph.moves import inter_arrival_s, sum_moves
from hyperlocal_spark.inference.robust.ballots import Basis, Kind
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED
from hyperlocal_spark.inference.robust.visits import IS_TODAY
from hyperlocal_spark.runtime.indexing import time_order
from hyperlocal_spark.runtime.parcels import Shipment, Tables

RESOLD_MS = 1000  # Two requests this close are one impression, seen through two SSPs.
HOUR_MS = 3_600_000

VERTEX = ("id", "ip_key", "kind", "real", "start", "lat", "lon", "error_m", "trust")
SENDER = ("id", "lat", "lon", "error_m", "strength")
LINKED = ("id", "ip_key", "prefix_key", "kind", "track", "anonymous", "real", "start", "end")


def link_visits(context: Context, tables: Tables) -> Iterator[Shipment]:
    """The step that sees all of a device: visits -> links, and the nodes that send or ask."""
    visits = tables["visits"]
    links = link_devices(visits, context.settings.graph.min_iat_s)
    yield Shipment("links", links, pl.col("dst"))
    sends, sends_to_fixed = (pl.col("id").is_in(some["src"].implode()) for some in (links, links.filter("to_fixed")))
    nodes = visits.filter(~IS_FIXED, sends | pl.col("asks"))
    yield Shipment("vertices", nodes.select(*VERTEX, to_fixed=sends_to_fixed), pl.col("id"))


def merge_links(tables: Tables) -> Iterator[Shipment]:
    """The step that sees all links to a node: each round's part of the graph, and the graph as it is stored."""
    links, vertices = tables["links"], tables["vertices"].rename({"trust": "strength"})
    arcs = links.group_by("src", "dst").agg(pl.min("basis", "detail", "hours", "to_fixed"), min_iat=pl.min("iat"))
    yield Shipment("ip_round_arcs", arcs.filter("to_fixed"))
    yield Shipment("ip_round_vertices", vertices.filter("to_fixed").select(SENDER))
    yield Shipment("visit_round_arcs", arcs.filter(~pl.col("to_fixed")))
    yield Shipment("visit_round_vertices", vertices.filter(~IS_FIXED).select(SENDER))
    yield Shipment("edges", sum_moves(links.filter("stored"), counted=pl.col("moved")))
    yield Shipment("nodes", vertices.filter("real", IS_TODAY).select("id", "ip_key", "kind", "start", known=HAS_PLACE))


def link_devices(visits: pl.DataFrame, min_iat_s: float) -> pl.DataFrame:
    """Joins each visit that `asks` to its device's nearest located visits and fixed IPs, before and after."""
    ordered = visits.gather(time_order(visits["track"], visits["start"], visits["visit"]))
    pairs = pl.concat([_nearest(ordered, HAS_PLACE & ~IS_FIXED, 2), _nearest(ordered, IS_FIXED, 1)])
    same_ip, same_prefix = (pl.col(name) == pl.col(f"sender_{name}") for name in ("ip_key", "prefix_key"))
    basis = (
        pl.when("anonymous")
        .then(Basis.NO_ID)
        .when(same_ip)
        .then(Basis.SAME_IP)
        .when(same_prefix)
        .then(Basis.SAME_NETWORK)
        .when(pl.col("sender_kind") == Kind.FIXED)
        .then(Basis.FIXED_IP)
        .otherwise(Basis.VISIT)
    )
    gap_ms = pl.max_horizontal(pl.col("start") - pl.col("sender_end"), pl.col("sender_start") - pl.col("end"), 0)
    hours = pl.col("sender_start") // HOUR_MS % 24 * 24 + pl.col("start") // HOUR_MS % 24
    return pairs.filter(pl.col("id") != pl.col("sender_id")).select(
        src="sender_id",
        dst="id",
        iat=inter_arrival_s(gap_ms, min_iat_s),
        basis=basis.cast(pl.Int8),
        detail=pl.col("between").cast(pl.Int8),
        hours=hours.cast(pl.Int16),
        moved=~same_ip & (gap_ms > RESOLD_MS),
        to_fixed=IS_FIXED,
        # A move across midnight is used but not stored: it would link a device's days.
        stored=pl.col("real") & (pl.col("sender_start") >= 0),
    )


def _nearest(ordered: pl.DataFrame, sends: pl.Expr, reach: int) -> pl.DataFrame:
    """Each asking visit beside each of the `reach` nearest senders of its device, on either side."""
    rows = ordered.select(*LINKED, "asks", sends=sends).with_row_index("row")
    senders = rows.filter("sends")
    # A run of visits to one node counts once.
    starts_run = pl.any_horizontal(pl.col(name) != pl.col(name).shift() for name in ("id", "track"))
    run = starts_run.fill_null(True).cum_sum()
    runs = (
        senders.with_columns(run=run)
        .group_by("run")
        .agg(pl.col("row").min().alias("first"), pl.col("row").max().alias("last"))
        .sort("run")
    )
    askers = rows.filter("asks")
    before = runs["first"].search_sorted(askers["row"], "left").cast(pl.Int64) - 1
    found = []
    for between in range(reach):
        for position, end in ((before - between, "last"), (before + 1 + between, "first")):
            inside = (position >= 0) & (position < len(runs))
            asking, sending = askers.filter(inside), runs[end].gather(position.filter(inside))
            together = asking["track"] == rows["track"].gather(sending)
            sender = rows.gather(sending.filter(together)).select(pl.col(LINKED).name.prefix("sender_"))
            found.append(asking.filter(together).hstack(sender).with_columns(between=between))
    return pl.concat(found)
