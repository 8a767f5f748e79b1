"""Requests -> visits: what one app of one device sent from one IP in a quarter of an hour."""

from datetime import date
from enum import IntEnum
from functools import partial

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust.fixes import COARSE_M, Grades, grade_fixes
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.requests import IP, SLOT_MS, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply
from hyperlocal_spark.runtime.indexing import time_order
from hyperlocal_spark.settings import Settings

OLD_FIX_S = 900
JUMP_MIN_M = 2000  # Shorter leaps are the noise of positioning.
BOT_JUMPS = 3
TRUSTED = 0.5

VISITS = Shape(
    {
        "visit": pl.Int64,
        "track": pl.Int64,  # A device, or else all that one app sent from one IP with no id.
        "overflow": pl.Boolean,  # Its address is crowded, and it is not in the first shard.
        **dict.fromkeys(("ip_key", "prefix_key"), pl.Int64),
        **dict.fromkeys(("app_id", "start", "end"), pl.Int32),
        **dict.fromkeys(("anonymous", "truncated", "cellular"), pl.Boolean),
        # Its fix, if any, how far the device moved, and the chance that the fix is true.
        **dict.fromkeys(("lat", "lon", "error_m", "spread_m", "trust"), pl.Float64),
        "point": pl.Int64,
        # How many of its requests lack a good fix, how many of those sent a bad one, and why.
        **dict.fromkeys(("requests", "unlocated", "discounted"), pl.UInt32),
        "flaw": pl.Int8,
    }
)

IS_GOOD_FIX = ((pl.col("trust") >= TRUSTED) & (pl.col("error_m") <= COARSE_M)).fill_null(False)
IS_MOVING = pl.col("spread_m") > COARSE_M
IS_TODAY = pl.col("start") >= 0


class Flaw(IntEnum):
    """Why a visit's coordinates were discounted."""

    FALSE = 0  # From an IP database, or typed.
    COARSE = 1
    STALE = 2
    TOO_FAST = 3


def visit_code() -> pl.Expr:
    """With the device, names the visit of a request. Plain arithmetic, since `enrich` must get the same years later."""
    return pl.col("ip_key") + pl.col("app_id").cast(pl.Int64) * 2**16 + pl.col("ms") // SLOT_MS


def visit_ids(devices: pl.Series, codes: pl.Series, day: date, key: Key) -> pl.Series:
    """Differs from day to day, and cannot be traced to the device without the secret."""
    of_the_day = key.of_pairs(devices.fill_null(0).to_numpy(), day.toordinal())
    return pl.Series("visit", key.of_pairs(of_the_day, codes.to_numpy()))


def find_visits(requests: Requests, grades: Grades, settings: Settings) -> Rows:
    day, key, crowded = requests.day, requests.key, requests.profile.crowded_addresses
    find = partial(visits_of, grades=grades, day=day, key=key, max_speed_mps=settings.robust.max_speed_mps)
    return apply(partial(find, crowded=crowded), requests.by_device, gives=VISITS)


def visits_of(
    requests: pl.DataFrame, grades: Grades, day: date, key: Key, max_speed_mps: float, crowded: Crowds
) -> pl.DataFrame:
    """Of some whole devices."""
    visits = _sum_requests(grade_fixes(requests.lazy(), grades))
    # On a crowded address, requests with no id are too many people's to follow from one visit to the next.
    pseudonym = pl.when(crowded.count(IP) > 1).then("visit").otherwise(IP + pl.col("app_id").cast(pl.Int64) + 1)
    visits = visits.with_columns(visit_ids(visits["device"], visits["code"], day, key)).with_columns(
        track=pl.when("anonymous").then(pseudonym).otherwise("device"),
    )
    visits = visits.rechunk().gather(time_order(visits["track"], visits["start"], visits["visit"]))
    trust = _judge_fixes(visits.with_row_index("row").filter(LAT.is_not_null()), max_speed_mps)
    judged = visits.with_columns(
        trust[name].clear(len(visits)).scatter(trust["row"], trust[name]) for name in ("trust", "too_fast")
    )
    flaw = (
        pl.when("too_fast")
        .then(Flaw.TOO_FAST)
        .when(pl.col("trust") < TRUSTED)
        .then(Flaw.STALE)
        .when(pl.col("error_m") > COARSE_M)
        .then(Flaw.COARSE)
        .otherwise(Flaw.FALSE)
    )
    is_bot = pl.col("track").is_in(trust.filter("bot")["track"].implode())
    good = pl.when(IS_GOOD_FIX).then("precise").otherwise(0)
    return judged.select(
        *("visit", "anonymous", "app_id", "ip_key", "prefix_key", "truncated", "cellular", "start", "end", "requests"),
        pl.when(pl.col("trust") > 0).then(pl.col("lat", "lon", "error_m", "spread_m")),
        "trust",
        "point",
        track=pl.when(is_bot).then("visit").otherwise("track"),  # A bot's requests say nothing of one another.
        overflow=crowded.shard(IP, pl.col("track")) > 0,
        unlocated=pl.col("requests") - good,
        discounted=pl.col("sent") - good,
        flaw=flaw.cast(pl.Int8),
    )


def _sum_requests(requests: pl.LazyFrame) -> pl.DataFrame:
    # Whole centimetres add up exactly, in any order.
    whole = (pl.col("lat", "lon") * 1e7).round().name.prefix("whole_")
    keyed = requests.with_columns(
        whole, pl.col("error_m").cast(pl.Float64).round(), code=visit_code(), precise=pl.col("error_m") <= COARSE_M
    )
    visits = keyed.group_by(_visit=pl.col("device").fill_null(0) + pl.col("code")).agg(
        pl.col("device", "code", "anonymous", "app_id", "ip_key", "prefix_key").first(),
        pl.col("truncated", "cellular", "lastfix").max(),
        pl.col("sent", "precise").sum(),
        pl.col("whole_lat", "whole_lon", "error_m").mean(),
        start=pl.col("ms").min(),
        end=pl.col("ms").max(),
        requests=pl.len(),
        point=pl.col("point").min(),
        last_point=pl.col("point").max(),
        north=LAT.max() - LAT.min(),
        east=LON.max() - LON.min(),
    )
    means = visits.with_columns(
        pl.col("error_m").round(1), lat=pl.col("whole_lat") / 1e7, lon=pl.col("whole_lon") / 1e7
    )
    # A visit astride the antimeridian looks like an impossible jump, and is dropped as one.
    spread = (pl.col("north") ** 2 + (pl.col("east") * LAT.radians().cos()) ** 2).sqrt() * METRES_PER_DEGREE
    return (
        means.with_columns(spread_m=spread.round()).drop("_visit", "whole_lat", "whole_lon", "north", "east").collect()
    )


def _judge_fixes(located: pl.DataFrame, max_speed_mps: float) -> pl.DataFrame:
    """An app that resends one cached fix and a phone that lies on a table look alike until the IP changes."""
    network = pl.coalesce("prefix_key", "ip_key")
    on_wifi = ~pl.col("cellular").fill_null(False) & ~pl.col("truncated")
    history = located.with_columns(
        fix=pl.col("track") + pl.col("point"), sender=pl.col("track") + pl.col("app_id")
    ).with_columns(
        elsewhere=network != network.first().over("fix"),
        changed_wifi=on_wifi & on_wifi.first().over("fix"),
        frozen=pl.col("point").min().over("sender") == pl.col("last_point").max().over("sender"),
        old=(pl.col("lastfix") > OLD_FIX_S).fill_null(False),
    )
    carried = pl.col("elsewhere") & pl.col("frozen") & (pl.col("error_m") <= COARSE_M)
    freshness = (
        pl.when(pl.col("elsewhere") & pl.col("old"))
        .then(0.1)
        .when(carried & pl.col("changed_wifi"))
        .then(0.2)
        .when(carried | pl.col("old"))
        .then(0.6)
        .otherwise(1.0)
    )
    leap_m = distance_m(LAT, LON, LAT.shift(), LON.shift()) - pl.col("error_m") - pl.col("error_m").shift()
    is_leap = _too_fast(leap_m, pl.col("end") - pl.col("start").shift(), max_speed_mps)
    moves = history.with_columns(
        freshness=freshness,
        leapt=(is_leap & (pl.col("track") == pl.col("track").shift())).fill_null(False),
        scattered=_too_fast(pl.col("spread_m"), pl.col("end") - pl.col("start"), max_speed_mps),
    )
    jumped = pl.col("leapt") | pl.col("scattered")
    bot = (jumped.sum().over("track") >= BOT_JUMPS) & (jumped.mean().over("track") >= 0.25)
    # Of the two ends of a leap, the fresher is believed; if neither is fresher, neither is.
    fresh = pl.col("freshness")
    doubted = (pl.col("leapt") & (fresh <= fresh.shift())) | (pl.col("leapt").shift(-1) & (fresh <= fresh.shift(-1)))
    trust = pl.when(pl.col("bot") | pl.col("scattered")).then(0.0).when(doubted).then(fresh * 0.3).otherwise(fresh)
    return moves.with_columns(bot=bot).select("row", "track", "bot", trust=trust, too_fast=trust < fresh)


def _too_fast(metres: pl.Expr, ms: pl.Expr, max_speed_mps: float) -> pl.Expr:
    return metres > JUMP_MIN_M + ms / 1000 * max_speed_mps
