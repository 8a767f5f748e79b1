"""A ballot is one reason to think that a node is at a place. The vote weighs a node's ballots and picks a place."""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON
from hyperlocal_spark.inference.robust.fixes import COARSE_M
from hyperlocal_spark.inference.robust.places import WEIGHT, find_places
from hyperlocal_spark.inference.robust.scorecard import Corrections, Factor, Scorecard, banded
from hyperlocal_spark.runtime.buckets import Shape


class Kind(IntEnum):
    """What an IP is."""

    FIXED = 0
    CELLULAR = 1
    SHARED = 2  # A VPN exit, a gateway or a carrier's NAT: unrelated devices, far apart.
    TRUNCATED = 3


class Basis(IntEnum):
    """Where a ballot comes from."""

    OWN_FIX = 0  # Of the visit itself.
    OBSERVED = 1  # The IP's fixes, of today or remembered.
    PREFIX = 2  # The places of the other IPs in its /24 or /48.
    PASSER_BY = 3  # Today's nearest fix on this IP, which is not fixed, whoever sent it.
    SAME_IP = 4  # The device's visit on this IP at another time.
    SAME_NETWORK = 5  # The device's visit on another address of the prefix, as when one is truncated.
    VISIT = 6  # The device's visit on another IP.
    FIXED_IP = 7  # A fixed IP that the device used.
    OWN_PREFIX = 8  # The same, within the prefix: the address that was truncated, or its last lease.


DAY_S = 86_400
BASIS, GAP_S, STRENGTH = pl.col("basis"), pl.col("gap_s"), pl.col("strength")
COLUMNS = {
    "id": pl.Int64,  # The node that is voted on.
    "lat": pl.Float64,
    "lon": pl.Float64,
    "error_m": pl.Float64,
    "basis": pl.Int8,
    "gap_s": pl.Float64,  # The IAT, or the evidence's age.
    "strength": pl.Float64,  # The chance that the place is right for the sender.
    "age": pl.Int8,  # In days, of the fixes that it rests on.
    "detail": pl.Int8,  # 0 to 3. For a neighbour, how many others lie between; else how settled or populous it is.
    "hours": pl.Int16,  # 24 x the sender's hour + the receiver's, in UTC; 0 unless the ballot came over an edge.
}
# What a ballot is weighed by of its voter: its kind, whether it says Wi-Fi (2), cellular (1) or nothing, how many
# devices used its IP, and how often its prefix's addresses move.
ABOUT = {"kind": pl.Int8, "wifi": pl.Int8, "users": pl.Int16, "churn": pl.Float32}
BALLOTS = Shape(COLUMNS, key=pl.col("id"))

# First guesses, which the probes correct. A device that has left is sometimes back; half have left after so long.
STAYS_PUT, STAYS, COMES_BACK, OF_STRANGERS = 0.97, 0.7, 0.2, 0.6
USUAL_HALVING_S, HALVING_S = 1800, {Basis.SAME_IP: 7200, Basis.SAME_NETWORK: 7200, Basis.OWN_PREFIX: DAY_S}
PLACE_M, LEAST_OF_COARSE = 100, 0.3  # A fix with a larger error names its place the less, down to this.

AT_PLACE = pl.col("chance") * pl.col("share")  # Of a vote's winner: the chance that the node is there.

BY_BASIS = Factor(BASIS, len(Basis))
BY_KIND = Factor(pl.col("kind"), len(Kind))
BY_WIFI = Factor(pl.col("wifi"), 3)
BY_CHURN = banded(pl.col("churn"), (0.1, 0.17, 0.25, 0.4))
BY_USERS = banded(pl.col("users"), (1, 2, 4, 8, 20))
BY_GAP = banded(GAP_S, (1, 30, 120, 400, 1200, 3600, 10_000, 30_000, 1.5 * DAY_S, 3.5 * DAY_S, 10 * DAY_S))
BY_STRENGTH = banded(STRENGTH, (0.25, 0.45, 0.65, 0.8, 0.9, 0.97))
BY_AGE = banded(pl.col("age"), (0, 1, 3, 7, 14))
BY_DETAIL = Factor(pl.col("detail"), 4)
BY_ERROR = banded(pl.col("error_m"), (9, 15, 30, 60, COARSE_M, 1000))


def as_ballots(rows: pl.DataFrame, **values: pl.Expr | str | float) -> pl.DataFrame:
    defaults = {"gap_s": 0, "age": 0, "detail": 0, "hours": 0}
    given = rows.with_columns(
        **({name: value for name, value in defaults.items() if name not in rows.columns} | values)
    )
    return BALLOTS.conform(given)


def own_ballots(visits: pl.DataFrame) -> pl.DataFrame:
    strength = pl.col("trust") * (PLACE_M / pl.col("error_m")).clip(LEAST_OF_COARSE, 1)
    return as_ballots(visits.filter(LAT.is_not_null()), basis=Basis.OWN_FIX, strength=strength)


def ballot_scorecard(corrections: Corrections) -> Scorecard:
    """The chance that a ballot names the node's place. It falls with the IAT, as the paper's weight does."""
    halving_s = BASIS.replace_strict(HALVING_S, default=USUAL_HALVING_S, return_dtype=pl.Float64)
    of_other_time = COMES_BACK + STAYS / (1 + GAP_S / halving_s)
    still_there = pl.when(BASIS >= Basis.PASSER_BY).then(of_other_time).otherwise(STAYS_PUT)
    unrelated = pl.when(BASIS.is_in([Basis.PASSER_BY, Basis.PREFIX])).then(OF_STRANGERS).otherwise(1)
    # People come back: a morning's place says more of the evening than of noon. Hours are local, by the sun.
    local = (LON / 15).round().cast(pl.Int16)
    sender, receiver = (Factor((hour + local) % 24 // 3, 8) for hour in (pl.col("hours") // 24, pl.col("hours") % 24))
    is_long_ago = Factor(((BASIS >= Basis.SAME_IP) & (GAP_S > 3600)).cast(pl.Int8), 2)
    factors = {
        "basis and kind": BY_BASIS * BY_KIND,
        "basis and gap": BY_BASIS * BY_GAP,
        "basis and strength": BY_BASIS * BY_STRENGTH,
        "basis and detail": BY_BASIS * BY_DETAIL,
        "basis and error": BY_BASIS * BY_ERROR,
        "kind and gap": BY_KIND * BY_WIFI * BY_GAP,
        "basis and age": BY_BASIS * BY_AGE,
        "age and churn": Factor((pl.col("age") > 0).cast(pl.Int8), 2) * BY_CHURN,
        "basis and wifi": BY_BASIS * BY_WIFI,
        "basis and users": BY_BASIS * BY_USERS,
        "hours": is_long_ago * sender * receiver,
    }
    return Scorecard(STRENGTH * still_there * unrelated, factors, corrections)


def as_weight(chance: pl.Expr) -> pl.Expr:
    """On this scale the weights of independent reasons add up."""
    return -(1 - chance.clip(upper_bound=0.999)).log()


def as_chance(weight: pl.Expr) -> pl.Expr:
    return 1 - (-weight).exp()


def weigh(ballots: pl.DataFrame, scorecard: Scorecard) -> pl.DataFrame:
    return ballots.with_columns(chance=scorecard.probability(ballots)).with_columns(weight=as_weight(pl.col("chance")))


def vote(weighed: pl.DataFrame, agreement_m: float) -> pl.DataFrame:
    """Each node's winning place, with what its leading ballot was, and `chance` and `share` for how well it won."""
    leader = pl.col("basis", "gap_s", "strength", "age", "detail", *ABOUT).first()
    ballots = pl.len().cast(pl.Int32).alias("ballots")
    places = find_places(
        weighed, "id", agreement_m, leader, ballots, ties=("basis", "gap_s", "strength", "age", "detail")
    )
    winners = places.filter(rank=0).with_columns(share=WEIGHT / pl.col("total"), chance=as_chance(WEIGHT))
    return winners.drop("rank", "total", "weight")
