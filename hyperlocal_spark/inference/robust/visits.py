"""Requests -> visits: what one app of one device sent from one IP in a quarter of an hour."""

from dataclasses import dataclass
from datetime import date
from enum import IntEnum

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust.fixes import COARSE_M, IS_PRECISE, Grades, grade_fixes
from hyperlocal_spark.inference.robust.readings import (
    FORM,
    GOOD,
    OLD_FIX_S,
    USABLE,
    Form,
    read_visits,
    soundness,
    visit_code,
    visit_key,
)
from hyperlocal_spark.inference.robust.trust import Grading, Trust
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.requests import IP, MS, NETWORK, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply
from hyperlocal_spark.runtime.indexing import positions_in, time_order
from hyperlocal_spark.settings import Settings

JUMP_MIN_M = 2000  # Shorter leaps are the noise of positioning.
BOT_JUMPS, BOT_SHARE = 3, 0.25  # So many of a device's fixes, and such a share of them.
# What is left of the trust in a fix that was carried to another network: if it is old, to another Wi-Fi, or otherwise.
CARRIED_OLD, CARRIED_TO_WIFI, CARRIED = 0.15, 0.2, 0.65
LEAPT = 0.3  # And in one that lies impossibly far from another.
MAX_HOMES = 6  # Uncellular addresses in a day. A device on more counts for ever less on each.

VISITS = Shape(
    {
        "visit": pl.Int64,
        "track": pl.Int64,  # A device within its id's scope; with no id, the visit alone.
        "overflow": pl.Boolean,  # Its address is crowded, and it is not in the first shard.
        **dict.fromkeys(("ip_key", "prefix_key"), pl.Int64),
        **dict.fromkeys(("app_id", "start", "end"), pl.Int32),
        **dict.fromkeys(("anonymous", "truncated", "cellular", "relayed"), pl.Boolean),
        # Its fix, if any, the chance that it is true, and how much its device may say of an address.
        **dict.fromkeys(("lat", "lon", "error_m", "spread_m", "trust", "voice"), pl.Float64),
        "form": pl.Int8,
        "point": pl.Int64,  # One of its fixes.
        # How many of its requests lack a good fix, how many of those sent coordinates, and why those are not good.
        **dict.fromkeys(("requests", "unlocated", "discounted"), pl.UInt32),
        "flaw": pl.Int8,
        "tells": pl.Boolean,  # Its device sent a sure fix, here or elsewhere.
        "misleading": pl.Boolean,  # Some came from a believed source.
    }
)

READ = ("lat", "lon", "error_m", "spread_m", "trust", "form", "precise", "too_fast")
TRACK_OF_VISIT = pl.when("anonymous").then("visit").otherwise(pl.col("device") + pl.col("id_scope"))
IS_USABLE_FIX = ((pl.col("trust") >= USABLE) & IS_PRECISE).fill_null(False)
IS_GOOD_FIX = ((pl.col("trust") >= GOOD) & IS_PRECISE).fill_null(False)
IS_MOVING = FORM == Form.MOVING
IS_TODAY = pl.col("start") >= 0
IS_SURE = IS_GOOD_FIX & IS_TODAY & (FORM <= Form.MOVING)  # Such a fix can stand as the truth.


class Flaw(IntEnum):
    """Why a visit's coordinates were discounted."""

    FALSE = 0  # From an IP database, or typed.
    COARSE = 1
    STALE = 2  # Or otherwise not trusted enough.
    TOO_FAST = 3


def visit_ids(devices: pl.Series, codes: pl.Series, day: date, key: Key) -> pl.Series:
    """Differs from day to day, and cannot be traced to the device without the secret."""
    of_the_day = key.of_pairs(devices.fill_null(0).to_numpy(), day.toordinal())
    return pl.Series("visit", key.of_pairs(of_the_day, codes.to_numpy()))


def find_visits(requests: Requests, grading: Grading, settings: Settings) -> Rows:
    return apply(VisitFinder.of(requests, grading, settings), requests.by_device, gives=VISITS)


@dataclass(frozen=True)
class VisitFinder:
    day: date
    key: Key
    grades: Grades
    trust: Trust
    max_speed_mps: float
    crowded: Crowds

    @classmethod
    def of(cls, requests: Requests, grading: Grading, settings: Settings) -> VisitFinder:
        crowded = requests.profile.crowded_addresses
        return cls(requests.day, requests.key, grading.grades, grading.trust, settings.robust.max_speed_mps, crowded)

    def __call__(self, requests: pl.DataFrame) -> pl.DataFrame:
        """Of some whole devices."""
        fixes = grade_fixes(requests.filter(LAT.is_not_null()), self.grades)
        of_believed = fixes.filter(pl.col("source").is_in(self.trust.believed or []))
        believed = of_believed.group_by(visit_key=visit_key()).len("believed")
        visits = _sum_requests(requests).join(believed, "visit_key", "left")
        visits = visits.with_columns(visit_ids(visits["device"], visits["code"], self.day, self.key))
        visits = visits.with_columns(track=TRACK_OF_VISIT)

        named = visits.select("visit_key", "visit", "track")
        readings = read_visits(fixes.drop_nulls("error_m")).join(named, "visit_key")
        readings = self._judge(readings.gather(time_order(readings["track"], readings["start"], readings["visit"])))
        is_bot = pl.col("track").is_in(readings.filter("bot")["track"].implode())
        read = readings.select(*READ, point="one_point")
        flaw = (
            pl.when("too_fast")
            .then(Flaw.TOO_FAST)
            .when(pl.col("error_m") > COARSE_M)
            .then(Flaw.COARSE)
            .when(pl.col("trust") < GOOD)
            .then(Flaw.STALE)
            .otherwise(Flaw.FALSE)
        )
        good = pl.when(IS_GOOD_FIX).then("precise").otherwise(0)
        homes = pl.when(~pl.col("cellular").fill_null(False), ~pl.col("truncated")).then(IP).n_unique().over("track")
        visits = visits.hstack(read.gather(positions_in(readings["visit"], visits["visit"])))
        return visits.with_columns(
            pl.when(pl.col("trust") > 0).then(pl.col("lat", "lon", "error_m", "spread_m")),
            track=pl.when(is_bot).then("visit").otherwise("track"),  # A bot's requests say nothing of one another.
            voice=(MAX_HOMES / homes).clip(upper_bound=1) ** 2,
            overflow=self.crowded.shard(IP, pl.col("track")) > 0,
            unlocated=pl.col("requests") - good,
            discounted=pl.col("sent") - good,
            misleading=pl.col("believed").fill_null(0) > good,
            flaw=flaw,
            tells=pl.col("track").is_in(visits.filter(IS_SURE, ~pl.col("anonymous"))["track"].implode()),
        )

    def _judge(self, readings: pl.DataFrame) -> pl.DataFrame:
        """Adds `trust`, given each device's readings in order of time."""
        sound = soundness(self.trust.soundness).probability(readings)
        leap_m = distance_m(LAT, LON, LAT.shift(), LON.shift()) - pl.col("error_m") - pl.col("error_m").shift()
        is_leap = self._too_fast(leap_m, pl.col("end") - pl.col("start").shift())
        moves = readings.with_columns(
            fresh=(pl.when(IS_PRECISE).then(sound).otherwise(1) * _freshness()).round(3),
            leapt=(is_leap & (pl.col("track") == pl.col("track").shift())).fill_null(False),
            scattered=self._too_fast(pl.col("spread_m"), pl.col("end") - pl.col("start")),
        )
        fresh, jumped = pl.col("fresh"), pl.col("leapt") | pl.col("scattered")
        bot = (jumped.sum().over("track") >= BOT_JUMPS) & (jumped.mean().over("track") >= BOT_SHARE)
        # Of the two ends of a leap, the fresher is believed; if neither is fresher, neither is.
        as_later = pl.col("leapt") & (fresh <= fresh.shift())
        as_earlier = pl.col("leapt").shift(-1) & (fresh <= fresh.shift(-1))
        doubted = pl.when(as_later | as_earlier).then(fresh * LEAPT).otherwise(fresh)
        trust = pl.when(pl.col("bot") | pl.col("scattered")).then(0.0).otherwise(doubted)
        return moves.with_columns(bot=bot).with_columns(trust=trust, too_fast=trust < fresh)

    def _too_fast(self, metres: pl.Expr, ms: pl.Expr) -> pl.Expr:
        return metres > JUMP_MIN_M + ms / 1000 * self.max_speed_mps


def _sum_requests(requests: pl.DataFrame) -> pl.DataFrame:
    visits = requests.lazy().with_columns(code=visit_code()).group_by(visit_key=visit_key())
    return visits.agg(
        pl.col("device", "code", "anonymous", "app_id", "ip_key", "prefix_key").first(),
        pl.col("truncated", "cellular", "relayed", "id_scope").max(),
        start=MS.min(),
        end=MS.max(),
        requests=pl.len(),
        sent=LAT.count(),
    ).collect()


def _freshness() -> pl.Expr:
    """An app that resends one cached fix and a phone that lies on a table look alike until the network changes."""
    fix, sender = pl.col("track") + pl.col("point"), pl.col("track") + pl.col("app_id")
    on_wifi = ~pl.col("cellular").fill_null(False) & ~pl.col("truncated")
    elsewhere = NETWORK.first().over(fix) != NETWORK
    is_frozen = pl.col("point").min().over(sender) == pl.col("last_point").max().over(sender)
    carried = elsewhere & is_frozen & IS_PRECISE
    return (
        pl.when(elsewhere, pl.col("lastfix") > OLD_FIX_S)
        .then(CARRIED_OLD)
        .when(carried, on_wifi, on_wifi.first().over(fix))
        .then(CARRIED_TO_WIFI)
        .when(carried)
        .then(CARRIED)
        .otherwise(1.0)
    )
