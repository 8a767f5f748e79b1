"""Trials of the method on the user's own logs: copies of part of the day in which some devices' fixes are hidden.

A copy has keys of its own, so it passes through the same steps as the real day and never touches it.
"""

import hashlib
import math

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, NETWORK
from hyperlocal_spark.inference.robust.fixes import ROUNDING_ERROR_M, point_position
from hyperlocal_spark.inference.robust.positions import Role, as_positions
from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, IS_MOVING, IS_TODAY
from hyperlocal_spark.runtime.buckets import Shape

COPIES = 4  # Each hides other devices, so that most of a probe's neighbours still speak.
MAX_VISITS_PER_GROUP = 200
SAME_FIX_M = 0.5
ANSWERS_SHARE_OF_NOISE = 0.6  # Under the 0.71 of two equal errors, as an answer is often a mean of several fixes.
SAME_PLACE_M = 250

TRUTHS = Shape(
    {"id": pl.Int64, "visit": pl.Int64, "requests": pl.UInt32, "hidden": pl.Boolean}
    | dict.fromkeys(("true_lat", "true_lon", "true_error_m"), pl.Float64),
    key=pl.col("id"),
)

TRACK, APP = pl.col("track"), pl.col("track") + pl.col("app_id")
# Fixes that can stand as the truth.
IS_SURE = IS_GOOD_FIX & IS_TODAY & (pl.col("trust") == 1) & (~pl.col("anonymous") | (pl.col("requests") > 1))


def draw(hashed_key: pl.Expr, purpose: str) -> pl.Expr:
    """A number in [0, 1) that depends on the key and the purpose alone."""
    return hashed_key.reinterpret(signed=False) * pl.lit(_odd_number(purpose), pl.UInt64) // 2**32 / 2**32


def thinned(visits: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    """So that one busy address cannot fill a sample."""
    return visits.filter(draw(pl.col("visit"), "thinning") < MAX_VISITS_PER_GROUP / pl.len().over(group))


def with_copies(
    visits: pl.DataFrame, history: pl.DataFrame, share: float
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The visits and the history with their copies, marked by `real` and `probed`, and the truths that were hidden."""
    lot = pl.when(~pl.col("anonymous")).then((draw(TRACK, "copy") / share * COPIES).floor())
    drawn = visits.with_columns(lot=lot)
    probes = drawn.filter(pl.col("lot") < COPIES)
    nearby, remembered = (
        thinned(drawn.filter(_is_around(probes)), pl.col("ip_key")),
        history.filter(_shares(NETWORK, probes)),
    )

    all_visits, all_history = [visits.with_columns(real=True, probed=False)], [history.with_columns(real=True)]
    truths = []
    for copy in range(COPIES):
        probed = probes.filter(lot=copy)
        others = nearby.filter(_is_around(probed), pl.col("lot").ne_missing(copy)).with_columns(
            real=False, probed=False
        )
        kept = remembered.filter(_shares(NETWORK, probed))
        # As real gaps do: a device withholds its location from every app and on every day, or from some apps.
        never_shares = copy < COPIES // 2
        hidden = pl.lit(True) if never_shares else draw(APP, "hiding") < 0.5
        all_history.append(
            _rekeyed((without_places_of(probed, kept) if never_shares else kept).with_columns(real=False), copy)
        )
        probed = _rekeyed(probed.with_columns(real=False, probed=True, hidden=hidden).drop("lot"), copy)
        # A fix in plain view tells how well a visit's own fixes place its other requests.
        truths.append(as_truths(probed.filter(IS_SURE, pl.col("hidden") | (pl.col("requests") > 2)), "hidden"))
        all_visits += [_hide(probed), _rekeyed(others.drop("lot"), copy)]
    return pl.concat(all_visits, how="vertical_relaxed"), pl.concat(all_history), pl.concat(truths)


def without_places_of(visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The history as it would be had these visits' devices never told where they were."""
    told = visits.filter(IS_GOOD_FIX).select(network=NETWORK, at_lat=LAT.round(3), at_lon=LON.round(3)).unique()
    rows = history.with_row_index("row")
    pairs = rows.filter(HAS_PLACE).join(told, left_on=NETWORK, right_on="network")
    same = pairs.filter(distance_m(LAT, LON, pl.col("at_lat"), pl.col("at_lon")) < SAME_PLACE_M)
    is_kept = ~pl.col("row").is_in(same["row"].implode())
    return rows.with_columns(pl.when(is_kept).then(pl.col("lat", "lon", "weight", "days_seen"))).drop("row")


def as_truths(visits: pl.DataFrame, *others: str) -> pl.DataFrame:
    """On the move, one real fix is a fairer truth than the mean."""
    one_lat, one_lon = point_position()
    lat, lon = pl.when(IS_MOVING).then(one_lat).otherwise(LAT), pl.when(IS_MOVING).then(one_lon).otherwise(LON)
    return visits.select(
        "visit", "ip_key", "prefix_key", "requests", *others, true_lat=lat, true_lon=lon, true_error_m="error_m"
    )


def as_probes(answered: pl.DataFrame, role: Role) -> pl.DataFrame:
    """Positions of each answer and of its truth, which both need a block group."""
    true_lat, true_lon, error_m = pl.col("true_lat"), pl.col("true_lon"), pl.col("true_error_m")
    off_m = distance_m(LAT, LON, true_lat, true_lon)
    # The truth is itself a fix. Where only noise parts the two, part of that noise is the truth's own.
    blame = pl.when(off_m < 3 * error_m).then(ANSWERS_SHARE_OF_NOISE).otherwise(1)
    # And an answer made from the very fix that judges it shares that fix's error, which is put back.
    rayleigh = (-(1 - draw(pl.col("visit"), "distance")).log() / 1.14).sqrt()  # Within 1 in 68% of draws.
    degrees = (off_m < SAME_FIX_M) * rayleigh * error_m / METRES_PER_DEGREE
    bearing = draw(pl.col("visit"), "bearing") * math.tau
    lat = LAT + blame * (true_lat - LAT) + degrees * bearing.cos()
    lon = LON + blame * (true_lon - LON) + degrees * bearing.sin() / LAT.radians().cos()
    truths = answered.select(id="visit", lat=lat, lon=lon)
    return pl.concat([as_positions(answered.with_columns(id="visit"), role), as_positions(truths, Role.TRUTH)])


def _shares(key: pl.Expr, probes: pl.DataFrame) -> pl.Expr:
    return key.is_in(probes.select(key).to_series().implode())


def _is_around(probes: pl.DataFrame) -> pl.Expr:
    return _shares(pl.col("ip_key"), probes) | (_shares(NETWORK, probes) & ~pl.col("cellular").fill_null(False))


def _hide(visits: pl.DataFrame) -> pl.DataFrame:
    hidden = pl.col("hidden")
    rounded = IS_GOOD_FIX & (draw(APP, "rounding") < 0.1)  # Some apps send a rounded fix instead of none.
    blurred = {"lat": LAT.round(2), "lon": LON.round(2), "error_m": pl.lit(ROUNDING_ERROR_M[2]), "spread_m": pl.lit(0)}
    return visits.with_columns(
        *(pl.when(~hidden).then(name).when(rounded).then(value).alias(name) for name, value in blurred.items()),
        unlocated=pl.when(hidden).then("requests").otherwise("unlocated"),
    ).drop("hidden")


def _rekeyed(rows: pl.DataFrame, copy: int) -> pl.DataFrame:
    keys = [name for name in ("ip_key", "prefix_key", "visit", "track") if name in rows.columns]
    return rows.with_columns(pl.col(keys) ^ (_odd_number(f"copy {copy}") // 2))


def _odd_number(purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(purpose.encode()).digest()[:8]) | 1
