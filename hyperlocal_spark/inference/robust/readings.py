"""A visit's fixes -> one position, and the chance that the device was there."""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT
from hyperlocal_spark.geography.earth import DECIMALS, METRES_PER_DEGREE
from hyperlocal_spark.inference.robust.fixes import COARSE_M, IS_PRECISE, Crowd
from hyperlocal_spark.inference.robust.scorecard import Corrections, Factor, Scorecard, banded
from hyperlocal_spark.ingest.requests import MS, SLOT_MS

OLD_FIX_S = 900
AT_REST_M = 90  # The noise of a phone's fixes indoors.
RESOLD_MS = 1000  # Two requests this close are one impression, seen through two SSPs.
MAX_INDEPENDENT = 4  # More fixes than this in one visit make its median no better.
APP_SLOTS = 4096  # Apps share them by hash. A large one decides its own.
USABLE, GOOD = 0.5, 0.85  # The trust that makes a fix evidence of its IP, and its request's own answer.
UNPROVEN = 0.55  # Enough to be evidence, and not to be an answer by itself or the truth of a trial.
# The other first guesses, which witnesses correct. No router reaches as far as a moving fix does.
OF_LIVE_APP, MAYBE_CACHED, MAYBE_ON_WIFI, OLD, MOVING_ON_WIFI = 0.97, 0.8, 0.7, 0.6, 0.4

FORM = pl.col("form")


class Form(IntEnum):
    LIVE = 0  # Its points differ, by little: none was cached, snapped or looked up.
    MOVING = 1
    DRIFTING = 2  # Between the two.
    STILL = 3  # One point, again and again.
    SINGLE = 4


class Habit(IntEnum):
    """What one app of one device sends over the day."""

    LIVE = 0
    CHANGES = 1  # Only between visits.
    FROZEN = 2
    UNKNOWN = 3


def visit_code() -> pl.Expr:
    """With the device, names the visit of a request. Plain arithmetic, since `enrich` must get the same years later."""
    return pl.col("ip_key") + pl.col("app_id").cast(pl.Int64) * 2**16 + MS // SLOT_MS


def visit_key() -> pl.Expr:
    return pl.col("device").fill_null(0) + visit_code()


def read_visits(fixes: pl.DataFrame) -> pl.DataFrame:
    """One row for each visit, from its precise fixes if it has any. Medians and quartiles pass over a stray fix."""
    keyed = fixes.lazy().with_columns(code=visit_code(), visit_key=visit_key(), precise=IS_PRECISE)
    best = keyed.filter(pl.col("precise") == pl.col("precise").max().over("visit_key"))
    visits = best.group_by("visit_key").agg(
        pl.col("device", "code", "anonymous", "app_id", "ip_key", "prefix_key").first(),
        pl.col("truncated", "cellular", "lastfix", "proven", "crowd").max(),
        pl.col("lat", "lon", "error_m").median(),
        pl.col("lat", "lon").quantile(0.25, "linear").name.prefix("low_"),
        pl.col("lat", "lon").quantile(0.75, "linear").name.prefix("high_"),
        pl.col("precise").sum(),
        has_accuracy=pl.col("accuracy").is_not_null().any(),
        start=MS.min(),
        end=MS.max(),
        point=pl.col("point").min(),
        last_point=pl.col("point").max(),
        # Any one of them, chosen without regard to where it lies.
        one_point=pl.col("point").min_by(pl.col("point").hash()),
    )
    north, east = (pl.col(f"high_{axis}") - pl.col(f"low_{axis}") for axis in ("lat", "lon"))
    # A visit astride the antimeridian looks like an impossible jump, and is dropped as one.
    spread_m = (2 * (north**2 + (east * LAT.radians().cos()) ** 2).sqrt() * METRES_PER_DEGREE).round()
    form = (
        pl.when(pl.col("spread_m") > COARSE_M)
        .then(Form.MOVING)
        .when(pl.col("spread_m") > AT_REST_M)
        .then(Form.DRIFTING)
        .when(pl.col("point") != pl.col("last_point"))
        .then(Form.LIVE)
        .when(pl.col("end") - pl.col("start") > RESOLD_MS)
        .then(Form.STILL)
        .otherwise(Form.SINGLE)
    )
    measured = visits.with_columns(pl.col("lat", "lon").round(DECIMALS), spread_m=spread_m)
    sender = pl.when("anonymous").then("visit_key").otherwise(pl.col("device") + pl.col("app_id"))
    habit = (
        pl.when(FORM.min().over(sender) <= Form.DRIFTING)
        .then(Habit.LIVE)
        .when(pl.col("point").min().over(sender) != pl.col("point").max().over(sender))
        .then(Habit.CHANGES)
        .when(pl.col("start").max().over(sender) - pl.col("start").min().over(sender) > SLOT_MS)
        .then(Habit.FROZEN)
        .otherwise(Habit.UNKNOWN)
    )
    fixes_in_median = pl.when(FORM == Form.LIVE).then(pl.col("precise").clip(1, MAX_INDEPENDENT)).otherwise(1)
    sharpened = (pl.col("error_m") / fixes_in_median.sqrt()).round(1)
    return (
        measured.with_columns(form=form.cast(pl.Int8))
        .with_columns(habit=habit, error_m=sharpened)
        .drop("^(low|high)_.*$")
        .collect()
    )


def soundness(corrections: Corrections) -> Scorecard:
    """The chance that a visit's precise fixes are where its device was."""
    on_wifi = pl.col("cellular").eq_missing(False)
    guess = (
        pl.when(FORM == Form.MOVING, on_wifi)
        .then(MOVING_ON_WIFI)
        .when(~pl.col("proven"))
        .then(UNPROVEN)
        .when(FORM == Form.MOVING, pl.col("cellular").is_null())
        .then(MAYBE_ON_WIFI)
        .when(pl.col("lastfix") > OLD_FIX_S)
        .then(OLD)
        .when(pl.col("habit") == Habit.LIVE)
        .then(OF_LIVE_APP)
        .otherwise(MAYBE_CACHED)
    )
    by_form, repeats = Factor(FORM, len(Form)), Factor((pl.col("habit") != Habit.LIVE).cast(pl.Int8), 2)
    factors = {
        "form": by_form * Factor(on_wifi.cast(pl.Int8), 2),
        "age": by_form * banded(pl.col("lastfix"), (-1, 120, OLD_FIX_S, 3600)),
        "crowd": by_form * Factor(pl.col("crowd"), len(Crowd)),
        "habit": by_form * Factor(pl.col("habit"), len(Habit)),
        "accuracy": repeats * Factor(pl.col("has_accuracy").cast(pl.Int8), 2),
        "app": Factor(pl.col("app_id") % APP_SLOTS, APP_SLOTS),
    }
    return Scorecard(guess, factors, corrections)
