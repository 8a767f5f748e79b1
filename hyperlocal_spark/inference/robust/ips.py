"""What kind each of today's IPs is, and why."""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.inference.robust.ballots import Kind, as_weight
from hyperlocal_spark.inference.robust.evidence import KIND, SOLID
from hyperlocal_spark.inference.robust.places import WEIGHT, find_places
from hyperlocal_spark.inference.robust.visits import IS_MOVING, IS_USABLE_FIX, Flaw
from hyperlocal_spark.ingest.requests import NETWORK
from hyperlocal_spark.settings.method import Robust

ONE_PLACE_SHARE = 0.75  # Of an IP's weight, above which its other places are strays.
# A prefix is a carrier's if this share of the addresses that say are cellular, and they are not too few to tell.
CELLULAR_PREFIX_SHARE, MIN_PREFIX_WITNESSES = 0.7, 3
LONE, DOUBTFUL = 0.9, 0.3  # What is left of the trust in a visit's fix, as the place of its IP.
MAX_USERS = 1000  # More say no more.


class Reason(IntEnum):
    """Why an IP is of its kind. The first that holds decides."""

    TRUNCATED = 0
    LISTED_AS_SHARED = 1
    DECLARED_CELLULAR = 2  # By most of its requests that say, by the database, or on an earlier day.
    CELLULAR_NEIGHBOURS = 3  # Most of its prefix is, it does not say, and it was not fixed before.
    ONE_DEVICE_FAR_APART = 4
    DEVICES_FAR_APART = 5
    SHARED_BEFORE = 6  # And today does not show it in one place.
    NO_SIGN_OF_MOVING = 7


KIND_FOR = {
    Reason.TRUNCATED: Kind.TRUNCATED,
    Reason.LISTED_AS_SHARED: Kind.SHARED,
    Reason.DECLARED_CELLULAR: Kind.CELLULAR,
    Reason.CELLULAR_NEIGHBOURS: Kind.CELLULAR,
    Reason.ONE_DEVICE_FAR_APART: Kind.CELLULAR,
    Reason.DEVICES_FAR_APART: Kind.SHARED,
    Reason.SHARED_BEFORE: Kind.SHARED,
    Reason.NO_SIGN_OF_MOVING: Kind.FIXED,
}
NAMED: dict[str, type[IntEnum]] = {"kind": Kind, "reason": Reason}  # Numbers in the steps, words in the warehouse.
COUNTS = dict.fromkeys(("requests", "good_fixes", *(f"{flaw.name.lower()}_fixes" for flaw in Flaw)), pl.Int64)


def as_word(column: str) -> pl.Expr:
    words = {int(member): member.name.lower() for member in NAMED[column]}
    return pl.col(column).replace_strict(words, return_dtype=pl.String)


def with_numbers(stored: pl.DataFrame) -> pl.DataFrame:
    return stored.with_columns(
        pl.col(column).replace_strict({member.name.lower(): int(member) for member in members})
        for column, members in NAMED.items()
    )


def observe(visits: pl.DataFrame, settings: Robust) -> pl.DataFrame:
    """Today's places of each IP, from its good fixes."""
    # One request alone may be a stray, and with no id it is what a bot looks like.
    plausibility = pl.when(pl.col("requests") > 1).then(1.0).when(~pl.col("anonymous")).then(LONE).otherwise(DOUBTFUL)
    chance = pl.col("trust") * pl.col("voice") * plausibility * pl.when(IS_MOVING).then(DOUBTFUL).otherwise(1)
    fixes = visits.lazy().filter(IS_USABLE_FIX, ~pl.col("cellular").fill_null(False), ~pl.col("relayed"))
    # One app's fixes err alike, and so does one point, whoever sends it.
    points = (
        fixes.with_columns(weight=as_weight(chance))
        .with_columns(
            WEIGHT / pl.max_horizontal(pl.len().over("ip_key", "track", "app_id"), pl.len().over("ip_key", "point"))
        )
        .select("ip_key", "lat", "lon", "error_m", "track", "requests", "weight")
        .collect()
    )
    return find_places(points, "ip_key", settings.agreement_m, pl.col("track").min(), pl.sum("requests"))


def summarise(visits: pl.DataFrame) -> pl.DataFrame:
    """Each IP's requests, its fixes by their fate, and how many of its visits said that it is or is not cellular."""
    counts = {
        "good_fixes": pl.col("requests") - pl.col("unlocated"),
        **{f"{flaw.name.lower()}_fixes": pl.col("discounted") * (pl.col("flaw") == flaw) for flaw in Flaw},
        "says_cellular": pl.col("cellular").cast(pl.Int32),
        "says_not": (~pl.col("cellular")).cast(pl.Int32),
    }
    ips = visits.lazy().with_columns(**counts).group_by("ip_key")
    return ips.agg(
        pl.col("prefix_key", "real").first(),
        pl.col("truncated", "relayed").max(),
        pl.sum("requests", *counts),
        users=pl.col("track").n_unique().clip(upper_bound=MAX_USERS),
    ).collect()


def classify(ips: pl.DataFrame, places: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The summarised `ips` with their `kind` and its `reason`."""
    solid = places.filter(WEIGHT >= SOLID, pl.col("requests") > 1).with_columns(share=WEIGHT / pl.col("total"))
    today = solid.group_by("ip_key").agg(
        pl.max("share"), places=pl.len(), one_device=pl.min("track") == pl.max("track")
    )
    earlier = history.select("ip_key", was=KIND, steady=pl.col("days_seen") > 1)
    facts = ips.join(today, "ip_key", "left").join(earlier.group_by("ip_key").max(), "ip_key", "left")

    stated = pl.col("says_cellular") + pl.col("says_not") > 0
    declared = (
        pl.when(stated).then(pl.col("says_cellular") >= pl.col("says_not")).otherwise(pl.col("was") == Kind.CELLULAR)
    )
    facts = facts.with_columns(declared=declared, network=NETWORK)
    among_cellular = (pl.mean("declared") >= CELLULAR_PREFIX_SHARE) & (pl.count("declared") >= MIN_PREFIX_WITNESSES)
    scattered = (pl.col("places") > 1) & (pl.col("share") < ONE_PLACE_SHARE)
    unsettled = ~pl.col("steady").fill_null(False)
    holds = {
        Reason.TRUNCATED: pl.col("truncated"),
        Reason.LISTED_AS_SHARED: pl.col("relayed"),
        Reason.DECLARED_CELLULAR: pl.col("declared"),
        Reason.CELLULAR_NEIGHBOURS: among_cellular.over("network")
        & unsettled
        & ~stated
        & pl.col("was").ne_missing(Kind.FIXED),
        Reason.ONE_DEVICE_FAR_APART: scattered & pl.col("one_device") & unsettled,
        Reason.DEVICES_FAR_APART: scattered & ~pl.col("one_device"),
        Reason.SHARED_BEFORE: (pl.col("was") == Kind.SHARED) & ~pl.col("places").eq_missing(1),
    }
    reason = pl.coalesce(*(pl.when(test).then(reason) for reason, test in holds.items()), Reason.NO_SIGN_OF_MOVING)
    reasoned = facts.select(*ips.columns, reason=reason.cast(pl.Int8))
    return reasoned.with_columns(kind=pl.col("reason").replace_strict(KIND_FOR, return_dtype=pl.Int8))
