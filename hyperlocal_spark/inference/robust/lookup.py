"""What a bidder should believe of an IP or a prefix, from evidence alone."""

from datetime import date, timedelta
from functools import partial

import polars as pl

from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import DAY_S, Kind
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.draws import draw
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED, KIND, age_days, recall
from hyperlocal_spark.inference.robust.positions import POSITIONS, Role, as_positions
from hyperlocal_spark.inference.robust.probes import (
    TRACK,
    as_probes,
    as_truths,
    thinned,
    without_places_of,
)
from hyperlocal_spark.inference.robust.visits import IS_SURE
from hyperlocal_spark.ingest.requests import NETWORK
from hyperlocal_spark.runtime.buckets import Rows, Shape, split
from hyperlocal_spark.runtime.indexing import positions_in

NEVER_SHARING = 0.5  # Of devices, in the trial: about as many as send no fix all day.
STOPS = Shape({name: POSITIONS.columns[name] for name in ("ip_key", "kind", "gap_s")})


def draft_lookup(evidence: Rows, context: Context) -> list[Rows]:
    """Tomorrow's lookup: its positions, and the cellular and shared IPs at which a search stops."""
    return split(partial(_draft, context), evidence, gives=[POSITIONS, STOPS])


def _draft(context: Context, evidence: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows = as_positions(_look_up(context, evidence, context.day + timedelta(1)), Role.LOOKUP)
    return rows.filter(HAS_PLACE), rows.filter(~HAS_PLACE)


def try_yesterdays_lookup(context: Context, visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Today's sure fixes are the truth for what yesterday's evidence told a bidder."""
    sampled = draw(NETWORK, "lookup") < context.probe_share
    sure, history = thinned(visits.filter(sampled).filter(IS_SURE), NETWORK), history.filter(sampled)
    # Many requests with no location come from devices that never share one, and so left no evidence.
    shy = sure.filter(draw(TRACK, "never shares") < NEVER_SHARING).with_columns(pl.col("visit") ^ 2)
    return pl.concat([_try(context, shy, without_places_of(shy, history)), _try(context, sure, history)])


def _try(context: Context, visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    lookup, truths = _look_up(context, history, context.day).drop("ip_key"), as_truths(visits)
    found = lookup.gather(positions_in(lookup["id"], truths["ip_key"], truths["prefix_key"]))
    return as_probes(truths.hstack(found).filter(HAS_PLACE), Role.LOOKUP_PROBE)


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
    networks = evidence.select("prefix_key", id="ip_key").unique("id")
    ballots = memory.with_churn(ballots.join(networks, "id", "left"), evidence).with_columns(wifi=0, users=0)
    roaming = evidence.filter(KIND.is_in([Kind.CELLULAR, Kind.SHARED])).with_columns(gap_s=age_days(day) * DAY_S)
    stops = roaming.group_by(id="ip_key").agg(pl.col("kind", "gap_s").min())
    return pl.concat([context.vote(context.weigh(ballots)), stops], how="diagonal_relaxed").with_columns(ip_key="id")
