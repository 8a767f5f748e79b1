"""Trust is earned: what each source's fixes have shown of themselves, on this day and on earlier ones.

No test believes a label, and each counts devices, so that one actor moves none of them far.
"""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust.draws import draw
from hyperlocal_spark.inference.robust.fixes import marks_of_source
from hyperlocal_spark.inference.robust.readings import AT_REST_M, RESOLD_MS
from hyperlocal_spark.ingest.requests import MS, NETWORK

# Strangers on one network are seldom this close, unless their coordinates come from that network.
CLOSE_ON_CELLULAR_M, CLOSE_ON_FIXED_M = 1000, 250
MAX_CLOSE_SHARE = 0.18  # Beyond what strangers on different networks show, which in one town is not little.
NOISE_SIGMAS = 2  # That baseline is itself measured.
STRANGERS_EACH = 2  # How many others each device is compared with.
HANDOVER_MS, HANDOVER_M = 600_000, 1000  # A true fix stays put when its device changes network.
MIN_STAYING_SHARE = 0.6  # Some are on the road.
MOMENT_MS, MIN_RESTING_SHARE = 120_000, 0.3  # And most phones are at rest, so a fix lies near the one just before.
MIN_PAIRS = 30  # Fewer could pass or fail by chance.
NOT_FROM_THE_DEVICE = (2, 3)  # OpenRTB's geo.type for an IP lookup, and for what the user typed.

BEHAVIOUR = ("strangers", "close", "chances", "close_by_chance", "handovers", "stayed", "steps", "rested")


class Verdict(IntEnum):
    PROVEN = 0
    UNPROVEN = 1
    ADMITS_IT = 2  # It is labelled as not from the device, and no witness has shown otherwise.
    FOLLOWS_THE_NETWORK = 3
    SCATTERS = 4


MAY_BE_TRUE = pl.col("verdict") <= Verdict.ADMITS_IT


def observe_sources(by_network: pl.DataFrame, by_device: pl.DataFrame) -> pl.DataFrame:
    """Each source's BEHAVIOUR, from the fixes of some whole networks, and those of some whole devices."""
    counts = pl.concat(
        [_count_strangers(by_network), _count_handovers(by_device), _count_steps(by_network)], how="diagonal"
    )
    return counts.group_by("source").agg(pl.col(BEHAVIOUR).sum().cast(pl.Float64))


def _count_strangers(fixes: pl.DataFrame) -> pl.DataFrame:
    once = fixes.remove("anonymous").with_columns(network=NETWORK, lot=draw(pl.col("device"), "stranger"))
    once = once.sort("source", "network", "lot", "ms", "point", "ip_key").unique(
        ["source", "network", "device"], keep="first", maintain_order=True
    )
    cellular = pl.col("cellular").fill_null(False)
    reach_m = pl.when(cellular).then(CLOSE_ON_CELLULAR_M).otherwise(CLOSE_ON_FIXED_M)
    far_away = once.sort("source", draw(pl.col("device") + pl.col("network"), "chance"), "point").select(
        pl.col("lat", "lon", "network").name.prefix("far_")
    )
    by_chance = distance_m(LAT, LON, pl.col("far_lat"), pl.col("far_lon")) < reach_m
    apart = pl.col("network") != pl.col("far_network")
    once = once.hstack(far_away).with_columns(chances=apart, close_by_chance=apart & by_chance)
    pairs = []
    for step in range(1, STRANGERS_EACH + 1):
        same = {name: pl.col(name) == pl.col(name).shift(step) for name in ("source", "network", "ip_key")}
        may_be_housemates = same["ip_key"] & ~cellular & ~pl.col("truncated")
        close = distance_m(LAT, LON, LAT.shift(step), LON.shift(step)) < reach_m
        pairs.append(once.with_columns(close=close).filter(same["source"], same["network"], ~may_be_housemates))
    return pl.concat(pairs).group_by("source").agg(pl.sum("close", "chances", "close_by_chance"), strangers=pl.len())


def _count_handovers(fixes: pl.DataFrame) -> pl.DataFrame:
    ordered = fixes.remove("anonymous").sort("source", "device", "ms", "point", "ip_key")
    same = (pl.col(name) == pl.col(name).shift() for name in ("source", "device"))
    stayed = distance_m(LAT, LON, LAT.shift(), LON.shift()) < HANDOVER_M
    handovers = ordered.with_columns(stayed=stayed).filter(*same, NETWORK.shift() != NETWORK, MS.diff() < HANDOVER_MS)
    once = handovers.unique(["source", "device"], keep="first")
    return once.group_by("source").agg(pl.sum("stayed"), handovers=pl.len())


def _count_steps(fixes: pl.DataFrame) -> pl.DataFrame:
    ordered = fixes.remove("anonymous").sort("source", "device", "ms", "point", "ip_key")
    same = (pl.col(name) == pl.col(name).shift() for name in ("source", "device", "ip_key"))
    rested = distance_m(LAT, LON, LAT.shift(), LON.shift()) < AT_REST_M
    steps = ordered.with_columns(rested=rested).filter(*same, MS.diff().is_between(RESOLD_MS, MOMENT_MS))
    return steps.unique(["source", "device"], keep="first").group_by("source").agg(pl.sum("rested"), steps=pl.len())


def judge(behaviour: pl.DataFrame) -> pl.DataFrame:
    """Adds the `verdict`. Handovers decide only where too few strangers share a network, as when IPs are hashed."""
    strangers, by_chance = pl.col("strangers"), pl.col("close_by_chance") / pl.col("chances").clip(1)
    noise = NOISE_SIGMAS * (by_chance * (1 - by_chance) / strangers).sqrt()
    too_close = pl.col("close") / strangers > by_chance + noise + MAX_CLOSE_SHARE * (1 - by_chance)
    admits = pl.col("geo_type").is_in(NOT_FROM_THE_DEVICE)
    verdict = (
        pl.when(strangers >= MIN_PAIRS, too_close)
        .then(Verdict.FOLLOWS_THE_NETWORK)
        .when(pl.col("steps") >= MIN_PAIRS, pl.col("rested") < MIN_RESTING_SHARE * pl.col("steps"))
        .then(Verdict.SCATTERS)
        .when(admits)
        .then(Verdict.ADMITS_IT)
        .when(strangers >= MIN_PAIRS)
        .then(Verdict.PROVEN)
        .when(pl.col("handovers") < MIN_PAIRS)
        .then(Verdict.UNPROVEN)
        .when(pl.col("stayed") >= MIN_STAYING_SHARE * pl.col("handovers"))
        .then(Verdict.PROVEN)
        .otherwise(Verdict.FOLLOWS_THE_NETWORK)
    )
    return behaviour.with_columns(marks_of_source()).with_columns(verdict=verdict)


def false_ones(judged: pl.DataFrame) -> list[int]:
    return judged.filter(pl.col("verdict") >= Verdict.ADMITS_IT)["source"].to_list()
