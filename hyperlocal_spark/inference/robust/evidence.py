"""What is remembered of an IP: a row for each of its few places, or one row with no place."""

from datetime import date

import polars as pl

from hyperlocal_spark.inference.robust.ballots import Kind
from hyperlocal_spark.inference.robust.places import WEIGHT, find_places
from hyperlocal_spark.settings.method import Robust

KIND = pl.col("kind")
IS_FIXED = KIND == Kind.FIXED
HAS_PLACE = pl.col("lat").is_not_null()
IDENTITY = {"ip_key": pl.Int64, "prefix_key": pl.Int64, "kind": pl.Int8, "reason": pl.Int8}
PLACE = {
    **dict.fromkeys(("lat", "lon", "error_m"), pl.Float64),
    "weight": pl.Float64,  # As of `last_seen`.
    "days_seen": pl.Int32,
    "last_seen": pl.Date,
}
EVIDENCE = IDENTITY | PLACE

SOLID = 1.0  # The weight of a place that is more than a stray fix.
DISPLACES = 2.3  # More than any one request can weigh.
MAX_DAY_WEIGHT = 4.0  # A day's fixes are not independent of one another.
MAX_WEIGHT, MIN_WEIGHT = 8.0, 0.05  # So that a long-held place can still give way, and a faint one is dropped.
LEFT_BEHIND = 0.15  # What is left of a place's weight when its IP turns up elsewhere.
PLACELESS_DAYS = 7  # Carriers have addresses without number.


def as_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.col(name).cast(kind) for name, kind in EVIDENCE.items())


def age_days(day: date) -> pl.Expr:
    return (pl.lit(day) - pl.col("last_seen")).dt.total_days()


def faded(day: date, half_life_days: float) -> pl.Expr:
    return WEIGHT * 0.5 ** (age_days(day) / half_life_days)


def lifetime_days(has_place: pl.Expr, expiry_days: int) -> pl.Expr:
    return pl.when(has_place).then(expiry_days).otherwise(min(PLACELESS_DAYS, expiry_days))


def recall(evidence: pl.DataFrame, day: date, expiry_days: int) -> pl.DataFrame:
    """What is still to be believed on `day`."""
    return evidence.filter(age_days(day) <= lifetime_days(HAS_PLACE, expiry_days))


def remember(
    history: pl.DataFrame, places: pl.DataFrame, ips: pl.DataFrame, day: date, settings: Robust
) -> pl.DataFrame:
    """The history with today's `ips` and their observed `places`."""
    is_seen = pl.col("ip_key").is_in(ips["ip_key"].implode())
    unseen, before = history.filter(~is_seen), history.filter(is_seen, HAS_PLACE)
    identities = ips.select(*IDENTITY)
    settled = identities.filter(KIND != Kind.CELLULAR)
    observed = merge(before, places, day, settings).join(settled, "ip_key")
    placeless = identities.join(observed, "ip_key", "anti").with_columns(last_seen=pl.lit(day))
    return as_evidence(pl.concat([observed, placeless, unseen], how="diagonal_relaxed"))


def merge(old: pl.DataFrame, new: pl.DataFrame, day: date, settings: Robust) -> pl.DataFrame:
    """The old places and today's as one list. A place that today did not confirm keeps its date."""
    columns = ("ip_key", *PLACE)
    today = new.with_columns(
        WEIGHT.clip(upper_bound=MAX_DAY_WEIGHT), days_seen=pl.lit(1, pl.Int32), last_seen=pl.lit(day)
    ).select(columns)
    earlier = old.join(new, "ip_key", "semi").with_columns(weight=faded(day, settings.half_life_days)).select(columns)
    points = pl.concat(
        [today.with_columns(fresh=WEIGHT, days_seen=pl.lit(0, pl.Int32)), earlier.with_columns(fresh=0.0)]
    )
    places = find_places(
        points, "ip_key", settings.agreement_m, pl.col("fresh").sum(), pl.max("last_seen", "days_seen")
    )

    confirmed = pl.col("fresh") > 0
    reassigned = ~confirmed & (pl.col("fresh").max().over("ip_key") >= DISPLACES)
    as_last_seen = WEIGHT / 0.5 ** (age_days(day) / settings.half_life_days)
    weight = as_last_seen * pl.when(reassigned).then(LEFT_BEHIND).otherwise(1)
    merged = places.with_columns(
        weight=weight.clip(upper_bound=MAX_WEIGHT).round(4), days_seen=pl.col("days_seen") + confirmed
    )
    return pl.concat(
        [merged.filter(WEIGHT >= MIN_WEIGHT).select(columns), old.join(new, "ip_key", "anti").select(columns)]
    )
