"""The step that sees all of a prefix: visits and history -> kinds of IP, evidence, voters and their first ballots."""

from functools import partial
from typing import NamedTuple

import polars as pl

from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import BALLOTS, Kind, own_ballots
from hyperlocal_spark.inference.robust.context import Context, History
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, IS_FIXED, KIND, NETWORK, SOLID, recall, remember
from hyperlocal_spark.inference.robust.ips import COUNTS, classify, observe, summarise, with_numbers
from hyperlocal_spark.inference.robust.lookup import try_yesterdays_lookup
from hyperlocal_spark.inference.robust.places import WEIGHT
from hyperlocal_spark.inference.robust.positions import POSITIONS
from hyperlocal_spark.inference.robust.probes import TRUTHS, with_copies
from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, IS_MOVING, IS_TODAY
from hyperlocal_spark.runtime.buckets import Rows, Shape, from_spark, split
from hyperlocal_spark.runtime.indexing import positions_in

ID, IP, PREFIX = pl.col("id"), pl.col("ip_key"), pl.col("prefix_key")
IS_VOTED_ON = pl.col("real") | pl.col("probed")  # The rest of a copy is only there as evidence of its IPs.
PLACE = ("lat", "lon", "error_m", "trust")
# A fixed IP, or else a visit. It is `real` unless it is of a probe's copy of the day.
NODE = {"id": pl.Int64, "ip_key": pl.Int64, "kind": pl.Int8, "real": pl.Boolean, "start": pl.Int32}
NODES = Shape(NODE | dict.fromkeys(PLACE, pl.Float64), key=ID)


class Study[T](NamedTuple):
    evidence: T  # With the day's counts of each IP.
    sightings: T  # Visits, each with its node, and whether that `asks` its neighbours where it is.
    voters: T  # Nodes that need an answer, which is stored under their `alias`.
    ballots: T  # Those that need no neighbour.
    truths: T  # Of the probes among the voters.
    probes: T  # Of yesterday's lookup.


STUDY = Study(
    evidence=Shape(EVIDENCE | COUNTS, key=IP),
    sightings=NODES.by(pl.col("track")).adding(
        visit=pl.Int64, track=pl.Int64, prefix_key=pl.Int64, end=pl.Int32, anonymous=pl.Boolean, asks=pl.Boolean
    ),
    voters=NODES.adding(alias=pl.Int64, replaces_fixes=pl.Boolean),
    ballots=BALLOTS,
    truths=TRUTHS,
    probes=POSITIONS,
)


def study_ips(visits: Rows, history: History | None, context: Context) -> Study[Rows]:
    """Each shard of a crowded prefix is studied as a prefix of its own."""
    shard = context.crowded_prefixes.spread(PREFIX, IP)
    inputs = [visits.map(lambda rows: rows.with_columns(shard)).by(pl.when(~pl.col("overflow")).then(NETWORK))]
    if history:
        stored, shape = history.evidence.select(*EVIDENCE), Shape(EVIDENCE, key=NETWORK)
        inputs.append(from_spark(stored, shape, visits.buckets, lambda rows: with_numbers(rows).with_columns(shard)))
    return Study(*split(partial(study, context), *inputs, gives=STUDY))


def study(context: Context, visits: pl.DataFrame, history: pl.DataFrame | None = None) -> Study[pl.DataFrame]:
    day, robust = context.day, context.settings.robust
    history = pl.DataFrame(schema=EVIDENCE) if history is None else history
    history = recall(history, day, context.settings.retention.evidence_days)
    visits, overflow = visits.remove("overflow"), visits.filter("overflow")
    probes = try_yesterdays_lookup(context, visits, history)
    visits, history, truths = with_copies(visits, history, context.probe_share)

    today = visits.filter(IS_TODAY)  # What came before midnight is in the history already.
    places = observe(today, robust)
    ips = classify(summarise(today), places, history)
    evidence = remember(history, places, ips, day, robust)

    here = places.filter(WEIGHT >= SOLID, rank=0).select(IP, *PLACE[:3], trust=WEIGHT / pl.col("total"))
    sightings = _with_nodes(visits.filter(IS_VOTED_ON), ips, history, here)
    sightings = pl.concat([sightings, _as_passers_by(overflow)], how="diagonal_relaxed").with_columns(
        good=IS_GOOD_FIX, error_m=_blurred_error_m()
    )
    fixed = sightings.filter(IS_FIXED)
    nodes = fixed.group_by("id").agg(pl.col("ip_key", "prefix_key", "kind", "real").first(), pl.col("start").max())
    roaming = sightings.filter(~IS_FIXED, IS_TODAY, pl.col("probed") | (pl.col("unlocated") > 0))
    truths = truths.join(sightings.filter("probed").select("visit", "id"), "visit")

    copied = pl.concat(each.remove("real")["ip_key"] for each in (ips, history))
    counted = evidence.remove(IP.is_in(copied.implode())).join(ips.filter("real").select(IP, *COUNTS), "ip_key", "left")
    whole_prefix = context.crowded_prefixes.rejoin(PREFIX)
    return Study(
        evidence=counted.with_columns(whole_prefix),
        sightings=sightings.with_columns(whole_prefix),
        voters=_voters(nodes.join(here, "ip_key", "left"), fixed, roaming),
        ballots=_ballots(context, evidence, nodes, fixed, roaming),
        truths=truths.filter(pl.col("hidden") | (pl.col("visit") == ID)),
        probes=probes,
    )


def _with_nodes(visits: pl.DataFrame, ips: pl.DataFrame, history: pl.DataFrame, here: pl.DataFrame) -> pl.DataFrame:
    """Adds each visit's `kind`, its node's `id`, and whether that node `asks` its neighbours where it is."""
    kinds = pl.concat(each.select("ip_key", "kind") for each in (ips, history)).unique("ip_key", keep="first")
    found = kinds["kind"].gather(positions_in(kinds["ip_key"], visits["ip_key"]))
    is_known = pl.when(IS_FIXED).then(IP.is_in(here["ip_key"].implode())).otherwise(IS_GOOD_FIX)
    return visits.with_columns(found.fill_null(Kind.CELLULAR)).with_columns(
        id=pl.when(IS_FIXED).then(IP).otherwise("visit"), asks=~is_known & IS_TODAY
    )


def _as_passers_by(overflow: pl.DataFrame) -> pl.DataFrame:
    """A crowded address is judged by its first shard. The other visits are placed by their devices, if at all."""
    kind = pl.when("truncated").then(Kind.TRUNCATED).when("cellular").then(Kind.CELLULAR).otherwise(Kind.SHARED)
    asks = ~IS_GOOD_FIX & IS_TODAY
    return overflow.with_columns(real=True, probed=False, kind=kind.cast(pl.Int8), id="visit", asks=asks)


def _voters(nodes: pl.DataFrame, fixed: pl.DataFrame, roaming: pl.DataFrame) -> pl.DataFrame:
    """A visit with false coordinates also gets its fixed IP's answer under its own id, where `enrich` looks first."""
    is_discounted = pl.col("discounted") > 0
    voters = [
        nodes.select(*NODES.columns, alias=ID, replaces_fixes=False),
        fixed.filter("real", IS_TODAY, is_discounted).select(*NODES.columns, alias="visit", replaces_fixes=True),
        roaming.select(*NODES.columns, alias=ID, replaces_fixes=is_discounted),
    ]
    return pl.concat(voters)


def _ballots(
    context: Context, evidence: pl.DataFrame, nodes: pl.DataFrame, fixed: pl.DataFrame, roaming: pl.DataFrame
) -> pl.DataFrame:
    addresses = memory.address_ballots(evidence, context.day, context.settings.robust)
    prefixes = memory.prefix_ballots(evidence, context.day, context.settings.robust)
    asking = roaming.filter("asks", ~pl.col("overflow"))
    ballots = [
        addresses,
        own_ballots(fixed.filter(IS_TODAY, ~pl.col("good"))),
        memory.readdress(prefixes, nodes.join(memory.well_placed(evidence), "ip_key", "anti"), "prefix_key"),
        memory.readdress(addresses, asking.filter(KIND == Kind.SHARED), "ip_key"),
        memory.readdress(prefixes, asking.filter(KIND == Kind.TRUNCATED), "prefix_key"),
    ]
    return pl.concat(ballots)


def _blurred_error_m() -> pl.Expr:
    """A visit on the move is not in one place."""
    return pl.when(IS_MOVING).then(pl.max_horizontal("error_m", pl.col("spread_m") / 2)).otherwise("error_m")
