"""Visits -> the edges of the graph. Each leads from a node that may have a place to one that asks for it."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from hyperlocal_spark.graph.moves import EDGES, inter_arrival_s, sum_moves
from hyperlocal_spark.inference.robust.ballots import Basis, Kind
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED
from hyperlocal_spark.inference.robust.messages import ARCS
from hyperlocal_spark.inference.robust.readings import RESOLD_MS
from hyperlocal_spark.inference.robust.study import NODES, Study
from hyperlocal_spark.runtime.buckets import Rows, Shape, split
from hyperlocal_spark.runtime.indexing import time_order

REACH = 2  # How many senders of each sort a visit hears, on either side.
MIN_VOICE = 0.3  # That of a device on about ten fixed IPs in a day.
HOUR_MS = 3_600_000

LINKED = ("id", "ip_key", "prefix_key", "kind", "track", "voice", "real", "start", "end")
LINKS = Shape(
    {name: ARCS.columns[name] for name in ("src", "dst", "basis", "detail", "hours")}
    | {"iat": pl.Float64}
    | dict.fromkeys(("moved", "to_fixed", "stored"), pl.Boolean),
    key=pl.col("dst"),
)
VISIT_NODES = Shape(NODES.columns).adding(to_fixed=pl.Boolean)  # Whether it sends to a fixed IP.


@dataclass(frozen=True)
class Graph:
    ips: Rows  # The fixed IPs, as NODES.
    visits: Rows  # The other visits that send or ask.
    arcs_to_ips: Rows
    arcs_to_visits: Rows
    edges: Rows  # As they are stored.


def build_graph(study: Study[Rows], context: Context) -> Graph:
    link = partial(link_visits, min_iat_s=context.settings.graph.min_iat_s)
    links, visits = split(link, study.sightings, gives=[LINKS, VISIT_NODES])
    ips = study.voters.map(lambda voters: voters.filter(IS_FIXED, pl.col("id") == pl.col("alias")), NODES)
    return Graph(ips.stored(), visits, *split(_merge_links, links, gives=[ARCS, ARCS, EDGES]))


def link_visits(sightings: pl.DataFrame, min_iat_s: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Given all of a device: its links, and its visits that send or ask."""
    links = link_devices(sightings, min_iat_s)
    sends, sends_to_fixed = (pl.col("id").is_in(some["src"].implode()) for some in (links, links.filter("to_fixed")))
    return links, sightings.filter(~IS_FIXED, sends | pl.col("asks")).with_columns(to_fixed=sends_to_fixed)


def _merge_links(links: pl.DataFrame) -> list[pl.DataFrame]:
    """Given all the links to a node."""
    shortest = links.sort("iat", "basis", "detail", "hours").unique(["src", "dst"], keep="first")
    arcs = shortest.rename({"iat": "gap_s"})
    edges = sum_moves(links.filter("stored"), counted=pl.col("moved"))
    return [arcs.filter("to_fixed"), arcs.remove("to_fixed"), edges]


def link_devices(visits: pl.DataFrame, min_iat_s: float) -> pl.DataFrame:
    """Joins each visit that `asks` to its device's nearest located visits and fixed IPs, before and after."""
    visits = visits.remove("anonymous")
    ordered = visits.gather(time_order(visits["track"], visits["start"], visits["visit"]))
    pairs = pl.concat([_nearest(ordered, HAS_PLACE & ~IS_FIXED, REACH), _nearest(ordered, IS_FIXED, REACH)])
    # A device that is on many fixed IPs says nothing of where one is.
    pairs = pairs.remove(IS_FIXED, pl.col("voice") < MIN_VOICE)
    same_ip, same_prefix = (pl.col(name) == pl.col(f"sender_{name}") for name in ("ip_key", "prefix_key"))
    basis = (
        pl.when(pl.col("sender_kind") == Kind.FIXED)
        .then(pl.when(same_prefix).then(Basis.OWN_PREFIX).otherwise(Basis.FIXED_IP))
        .when(same_ip)
        .then(Basis.SAME_IP)
        .when(same_prefix)
        .then(Basis.SAME_NETWORK)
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
