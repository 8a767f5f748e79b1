"""Ballots that need no neighbour: what is remembered of an IP, and of its prefix."""

from datetime import date

import polars as pl

from hyperlocal_spark.inference.robust.ballots import DAY_S, Basis, Kind, as_ballots, as_chance
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, KIND, SOLID, age_days, faded
from hyperlocal_spark.inference.robust.places import WEIGHT, find_places
from hyperlocal_spark.inference.robust.scorecard import banded
from hyperlocal_spark.inference.robust.visits import IS_USABLE_FIX
from hyperlocal_spark.settings.method import Robust

MAX_AGE_DAYS = 100  # To fit a byte.
USUAL_CHURN, ASSUMED_IPS = 0.2, 2  # Until a prefix's own addresses say.
MOSTLY = 0.5


def address_ballots(evidence: pl.DataFrame, day: date, settings: Robust) -> pl.DataFrame:
    """For each remembered place, with the IP's key as `id`. A place is the weaker for its rivals."""
    places = evidence.filter(HAS_PLACE, KIND != Kind.TRUNCATED).with_columns(weight=faded(day, settings.half_life_days))
    return as_ballots(
        places,
        id="ip_key",
        basis=Basis.OBSERVED,
        gap_s=age_days(day) * DAY_S,
        age=age_days(day).clip(upper_bound=MAX_AGE_DAYS),
        strength=as_chance(WEIGHT) * WEIGHT / WEIGHT.sum().over("ip_key"),
        detail=banded(pl.col("days_seen"), (1, 2, 4)).number,
    )


def prefix_ballots(evidence: pl.DataFrame, day: date, settings: Robust) -> pl.DataFrame:
    """The heaviest place of each prefix that is not mostly cellular, with the prefix's key as `id`.

    Its strength is its share of the prefix. Addresses that were never placed count against it, as they are the
    likeliest source of a request that has no location.
    """
    rows = evidence.drop_nulls("prefix_key")
    addresses = (
        rows.filter(KIND != Kind.TRUNCATED).group_by("ip_key").agg(pl.first("prefix_key", "kind"), pl.count("lat"))
    )
    prefixes = addresses.group_by("prefix_key").agg(
        ips=pl.len(), cellular=(KIND == Kind.CELLULAR).mean(), unplaced=(pl.col("lat") == 0).sum()
    )
    located = (
        rows.filter(HAS_PLACE).join(prefixes, "prefix_key", "left").filter(pl.col("cellular").fill_null(0) < MOSTLY)
    )
    points = located.with_columns(weight=as_chance(faded(day, settings.half_life_days)))
    places = find_places(points, "prefix_key", settings.agreement_m, pl.max("ips", "unplaced", "last_seen"))
    return as_ballots(
        places.filter(rank=0),
        id="prefix_key",
        basis=Basis.PREFIX,
        gap_s=age_days(day) * DAY_S,
        age=age_days(day).clip(upper_bound=MAX_AGE_DAYS),
        strength=WEIGHT.clip(upper_bound=1) * WEIGHT / (pl.col("total") + pl.col("unplaced").fill_null(0)),
        detail=banded(pl.col("ips"), (1, 2, 4)).number,
    )


def passer_by_ballots(asking: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """For each asking visit, the nearest fix in time on its IP. An IPv6 /64 or a quiet address has few users."""
    fixes = visits.filter(IS_USABLE_FIX, ~pl.col("truncated")).sort("start", "visit")
    sent = fixes.select("ip_key", "lat", "lon", "error_m", "trust", "track", sent_at="start")
    nearest = (
        asking.sort("start")
        .select("id", "ip_key", "start", asker="track")
        .join_asof(sent, left_on="start", right_on="sent_at", by="ip_key", strategy="nearest", check_sortedness=False)
    )
    gap_s = (pl.col("start") - pl.col("sent_at")).abs() / 1000
    # A device's own visits reach it through the graph.
    return as_ballots(
        nearest.filter(pl.col("track") != pl.col("asker")), basis=Basis.PASSER_BY, gap_s=gap_s, strength="trust"
    )


def strongest(addresses: pl.DataFrame) -> pl.DataFrame:
    """What each IP tells its neighbours."""
    best = addresses.sort("strength", "lat", "lon").unique("id", keep="last")
    return best.select("lat", "lon", "error_m", "age", ip_key="id", trust="strength")


def with_churn(rows: pl.DataFrame, evidence: pl.DataFrame) -> pl.DataFrame:
    """Adds the share of each row's prefix's addresses that have not kept to one place, of those that could show it."""
    observed = (
        evidence.filter(KIND != Kind.TRUNCATED)
        .drop_nulls("prefix_key")
        .group_by("ip_key")
        .agg(
            pl.first("prefix_key"),
            moved=(HAS_PLACE.sum() > 1) | (KIND != Kind.FIXED).any(),
            kept=(pl.col("days_seen") > 1).any(),
        )
    )
    churn = (pl.sum("moved") + USUAL_CHURN * ASSUMED_IPS) / ((pl.col("moved") | pl.col("kept")).sum() + ASSUMED_IPS)
    return rows.join(observed.group_by("prefix_key").agg(churn=churn), "prefix_key", "left")


def readdress(ballots: pl.DataFrame, nodes: pl.DataFrame, via: str) -> pl.DataFrame:
    """Copies of an IP's or a prefix's ballots for each of the `nodes` that has it as `via`."""
    return nodes.select("id", via=via).join(ballots.rename({"id": "via"}), "via").drop("via")


def well_placed(evidence: pl.DataFrame) -> pl.DataFrame:
    """The keys of the IPs that have a solid place."""
    return evidence.filter(WEIGHT >= SOLID).select("ip_key")
