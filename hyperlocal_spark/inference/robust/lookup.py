"""What a bidder should believe of an IP or a prefix, from evidence alone."""

from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl

from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import DAY_S, Kind
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED, KIND, NETWORK, age_days, recall
from hyperlocal_spark.inference.robust.positions import Role, as_positions
from hyperlocal_spark.inference.robust.probes import (
    IS_SURE,
    TRACK,
    as_probes,
    as_truths,
    draw,
    thinned,
    without_places_of,
)
from hyperlocal_spark.runtime.parcels import Shipment, Tables

NEVER_SHARING = 0.5


def draft_lookup(context: Context, tables: Tables) -> Iterator[Shipment]:
    tomorrow = context.day + timedelta(1)
    rows = as_positions(_look_up(context, tables["evidence"], tomorrow), Role.LOOKUP)
    yield Shipment("positions", rows.filter(HAS_PLACE))
    yield Shipment("stops", rows.filter(~HAS_PLACE).select("ip_key", "kind", "gap_s"))


def try_yesterdays_lookup(context: Context, visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Today's sure fixes are the truth for what yesterday's evidence told a bidder."""
    sampled = draw(NETWORK, "lookup") < context.probe_share
    sure, history = thinned(visits.filter(sampled).filter(IS_SURE), NETWORK), history.filter(sampled)
    # Many requests with no location come from devices that never share one, and so left no evidence.
    never_shares = draw(TRACK, "never shares") < NEVER_SHARING
    shy, others = sure.filter(never_shares), sure.filter(~never_shares)
    return pl.concat([_try(context, shy, without_places_of(shy, history)), _try(context, others, history)])


def _try(context: Context, visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    lookup, truths = _look_up(context, history, context.day).drop("ip_key"), as_truths(visits)
    is_listed = pl.col("ip_key").is_in(lookup["id"].implode())
    found = truths.with_columns(id=pl.when(is_listed).then("ip_key").otherwise("prefix_key"))
    return as_probes(found.join(lookup.filter(HAS_PLACE), "id"), Role.LOOKUP_PROBE)


def _look_up(context: Context, evidence: pl.DataFrame, day: date) -> pl.DataFrame:
    """A row for each IP and prefix, with the evidence's age as `gap_s`. A cellular or shared IP's has no place."""
    robust = context.settings.robust
    evidence = recall(evidence, day, context.settings.retention.evidence_days)
    fixed = evidence.filter(IS_FIXED)
    prefixes = memory.prefix_ballots(evidence, day, robust)
    unplaced = (
        fixed.select("ip_key", "prefix_key", id="ip_key").unique("id").join(memory.well_placed(fixed), "ip_key", "anti")
    )
    addresses = pl.concat(
        [memory.address_ballots(fixed, day, robust), memory.readdress(prefixes, unplaced, "prefix_key")]
    )
    ballots = pl.concat([addresses.with_columns(kind=Kind.FIXED), prefixes.with_columns(kind=Kind.TRUNCATED)])
    roaming = evidence.filter(KIND.is_in([Kind.CELLULAR, Kind.SHARED])).with_columns(gap_s=age_days(day) * DAY_S)
    stops = roaming.group_by(id="ip_key").agg(pl.col("kind", "gap_s").min())
    return pl.concat([context.vote(context.weigh(ballots)), stops], how="diagonal_relaxed").with_columns(ip_key="id")
