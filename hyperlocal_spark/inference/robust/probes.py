"""Trials of the method on the user's own logs: copies of part of the day in which some devices' fixes are hidden.

A copy has keys of its own, so it passes through the same steps as the real day and never touches it.
"""

import math
from itertools import product

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.inference.robust.draws import draw, odd_number
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED
from hyperlocal_spark.inference.robust.fixes import ROUNDING_ERROR_M, point_position
from hyperlocal_spark.inference.robust.positions import Role, as_own_fixes, as_positions
from hyperlocal_spark.inference.robust.readings import FORM, Form
from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, IS_MOVING, IS_SURE, IS_USABLE_FIX
from hyperlocal_spark.ingest.requests import NETWORK
from hyperlocal_spark.runtime.buckets import Shape

MAX_VISITS_PER_GROUP = 200  # Enough to tell what kind an IP is.
MIN_FIXES_OF_MEDIAN = 4  # So that it is far sharper than one of them.
ROUNDING_APPS, LAPSES = 0.1, 0.1  # Shares: of apps that send a rounded fix in place of none, and of visits with none.
RAYLEIGH_68 = 1.14  # With this, 68% of draws are within 1, as of fixes within their stated accuracy.
SAME_FIX_M = 0.5
NOISE_REACH = 4  # Times the errors. A greater distance is a mistake.
SAME_PLACE_M = 250

TRUTHS = Shape(
    {"id": pl.Int64, "visit": pl.Int64, "requests": pl.UInt32, "hidden": pl.Boolean}
    | dict.fromkeys(("true_lat", "true_lon", "true_error_m"), pl.Float64),
    key=pl.col("id"),
)
SHARING = Shape({"known": pl.Boolean, "sure": pl.Int64, "ips": pl.Int64})

TRACK, APP = pl.col("track"), pl.col("track") + pl.col("app_id")
APP_ON_NETWORK = NETWORK + pl.col("app_id")
# As real gaps are: a device withholds its location from every app and on every day, or from some apps, or an SSP
# drops it. Each copy hides other devices, so that most of a probe's neighbours still speak.
NEVER_SHARES, BY_APP = pl.lit(True), draw(APP, "hiding") < 0.5
BY_VISIT = pl.col("truncated") | (draw(pl.col("visit"), "hiding") < LAPSES)
GAPS = (NEVER_SHARES, BY_APP, BY_VISIT)


def thinned(visits: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    """So that one busy address cannot fill a sample."""
    return visits.filter(draw(pl.col("visit"), "thinning") < MAX_VISITS_PER_GROUP / pl.len().over(group))


def with_copies(
    visits: pl.DataFrame, history: pl.DataFrame, share: float
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The visits and the history with their copies, marked by `real` and `probed`, and the truths that were hidden."""
    probes = visits.filter("tells", draw(TRACK, "probe") < share)
    nearby, remembered = (
        thinned(visits.filter(_is_around(probes)), pl.col("ip_key")),
        history.filter(_shares(NETWORK, probes)),
    )

    all_visits, all_history = [visits.with_columns(real=True, probed=False)], [history.with_columns(real=True)]
    truths = []
    for copy, (gap, half) in enumerate(product(GAPS, (False, True))):
        probed = probes.filter((draw(TRACK, f"half {copy // 2}") < 0.5) == half)
        kept = remembered.filter(_shares(NETWORK, probed))
        probed = probed.with_columns(real=False, probed=True, hidden=gap)
        # Another SSP may know the same app's user by another id, and would give the hidden fix away.
        is_twin = _shares(APP_ON_NETWORK, probed.filter("hidden", gap is not BY_VISIT))
        others = nearby.filter(_is_around(probed), ~_shares(TRACK, probed))
        others = others.with_columns(real=False, probed=False, hidden=is_twin)
        kept = without_places_of(probed, kept) if gap is NEVER_SHARES else kept
        all_history.append(_rekeyed(kept.with_columns(real=False), copy))
        probed, others = (_rekeyed(rows, copy) for rows in (probed, others))
        # A fix in plain view tells how well a visit's own fixes place its other requests.
        truths.append(as_truths(probed.filter(IS_SURE, pl.col("hidden") | (pl.col("requests") > 2)), "hidden"))
        all_visits += [_hide(probed), _hide(others)]
    return pl.concat(all_visits, how="vertical_relaxed"), pl.concat(all_history), pl.concat(truths)


def without_places_of(visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The history as it would be had these visits' devices never told where they were."""
    told = visits.filter(IS_USABLE_FIX).select(network=NETWORK, at_lat=LAT.round(3), at_lon=LON.round(3)).unique()
    rows = history.with_row_index("row")
    pairs = rows.filter(HAS_PLACE).join(told, left_on=NETWORK, right_on="network")
    same = pairs.filter(distance_m(LAT, LON, pl.col("at_lat"), pl.col("at_lon")) < SAME_PLACE_M)
    # A fixed IP loses all its places: to take the right ones alone would teach that memory misleads.
    is_gone = pl.col("row").is_in(same["row"].implode()) | (IS_FIXED & _shares(pl.col("ip_key"), visits))
    return rows.with_columns(pl.when(~is_gone).then(pl.col("lat", "lon", "weight", "days_seen"))).drop("row")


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
    both_m = (error_m**2 + pl.col("error_m") ** 2).sqrt()
    # The truth is itself a fix. Where only noise parts the two, part of that noise is the truth's own.
    blame = pl.when(off_m < NOISE_REACH * both_m).then(pl.col("error_m") / both_m).otherwise(1)
    # And an answer made from the very fix that judges it shares that fix's error, which is put back.
    rayleigh = (-(1 - draw(pl.col("visit"), "distance")).log() / RAYLEIGH_68).sqrt()
    degrees = (off_m < SAME_FIX_M) * rayleigh * error_m / METRES_PER_DEGREE
    bearing = draw(pl.col("visit"), "bearing") * math.tau
    lat = LAT + blame * (true_lat - LAT) + degrees * bearing.cos()
    lon = LON + blame * (true_lon - LON) + degrees * bearing.sin() / LAT.radians().cos()
    truths = answered.select(id="visit", lat=lat, lon=lon)
    return pl.concat([as_positions(answered.with_columns(id="visit"), role), as_positions(truths, Role.TRUTH)])


def try_own_fixes(visits: pl.DataFrame, share: float) -> pl.DataFrame:
    """One fix of a visit at rest, beside the median of them all."""
    is_sharp = (FORM == Form.LIVE) & (pl.col("requests") - pl.col("unlocated") >= MIN_FIXES_OF_MEDIAN)
    sharp = visits.filter(IS_SURE, is_sharp, draw(TRACK, "probe") < share).with_columns(id=pl.col("visit") ^ 1)
    lat, lon = point_position()
    answers = as_positions(as_own_fixes(sharp.with_columns(lat=lat, lon=lon)), Role.FIX_PROBE)
    return pl.concat([answers, as_positions(sharp, Role.TRUTH)])


def count_sharing(ips: pl.DataFrame, visits: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    known = _shares(pl.col("ip_key"), history.filter(HAS_PLACE))
    sure = _shares(pl.col("ip_key"), visits.filter(IS_SURE))
    return ips.filter("real", IS_FIXED).group_by(known=known).agg(sure=sure.sum(), ips=pl.len())


def measure_rarity(sharing: pl.DataFrame) -> float:
    """How many times likelier an IP is to send a sure fix if it has sent a fix before."""
    rate = (pl.sum("sure") + 1) / (pl.sum("ips") + 1)
    known = sharing.filter("known")
    return max(1, known.select(rate).item() / sharing.select(rate).item()) if len(known) else 1


def _shares(key: pl.Expr, probes: pl.DataFrame) -> pl.Expr:
    return key.is_in(probes.select(key).to_series().implode())


def _is_around(probes: pl.DataFrame) -> pl.Expr:
    return _shares(pl.col("ip_key"), probes) | (_shares(NETWORK, probes) & ~pl.col("cellular").fill_null(False))


def _hide(visits: pl.DataFrame) -> pl.DataFrame:
    hidden = pl.col("hidden")
    rounded = IS_GOOD_FIX & pl.col("probed") & (draw(APP, "rounding") < ROUNDING_APPS)
    blurred = {"lat": LAT.round(2), "lon": LON.round(2), "error_m": pl.lit(ROUNDING_ERROR_M[2]), "spread_m": pl.lit(0)}
    return visits.with_columns(
        *(pl.when(~hidden).then(name).when(rounded).then(value).alias(name) for name, value in blurred.items()),
        unlocated=pl.when(hidden).then("requests").otherwise("unlocated"),
    ).drop("hidden")


def _rekeyed(rows: pl.DataFrame, copy: int) -> pl.DataFrame:
    keys = [name for name in ("ip_key", "prefix_key", "visit", "track") if name in rows.columns]
    return rows.with_columns(pl.col(keys) ^ (odd_number(f"copy {copy}") // 2))
