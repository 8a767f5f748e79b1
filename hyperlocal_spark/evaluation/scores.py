"""Trials -> the tables that compare the methods. A figure about too few devices is blank, or its row is left out."""

import polars as pl

from hyperlocal_spark.evaluation.estimate import BAND, IS_RIGHT, estimate
from hyperlocal_spark.evaluation.statistics import effective_devices, percent, unless_tiny, with_interval
from hyperlocal_spark.evaluation.trials import LOOKUP, ROBUST
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import LEVELS

BREAKDOWNS = ("all", "connection", "density", "ssp")
COARSER = ("tract", "county")
THRESHOLDS = [step / 20 for step in range(20)]
IS_ANSWERED = pl.col("geoid").is_not_null()
OF_ANSWERS = ("precision", "low", "high", "right_tract", "right_county", "median_error_m", "p90_error_m")


def score_trials(trials: pl.DataFrame, settings: Settings) -> dict[str, pl.DataFrame]:
    min_cell, threshold = settings.evaluation.min_cell, settings.robust.min_confidence
    held_out = trials.filter("held_out")
    given = _at_threshold(held_out, threshold)
    robust, lookup = (trials.filter(pl.col("method").cast(pl.String) == method) for method in (ROBUST, LOOKUP))
    # The lookup table holds only the answers that passed its own threshold.
    estimates = [estimate(robust, [threshold], min_cell).with_columns(method=pl.lit(ROBUST))]
    if len(lookup):
        estimates.append(estimate(lookup, [0], min_cell).with_columns(method=pl.lit(LOOKUP), min_confidence=None))
    comparison = pl.concat(_compare(given, breakdown, min_cell) for breakdown in BREAKDOWNS)
    return {
        "estimate": pl.concat(estimates, how="vertical_relaxed").select("method", pl.exclude("method")),
        "comparison": comparison,
        "next_day": comparison.filter(method=LOOKUP).drop("method"),
        "precision_coverage": _trade_off(robust, sorted({*THRESHOLDS, threshold}), min_cell),
        "calibration": _calibration(held_out, min_cell),
        "areas": _areas(given.filter(IS_ANSWERED, method=ROBUST), min_cell),
    }


def pool_areas(rows: pl.DataFrame, levels: dict[str, int], size: pl.Expr, minimum: int) -> pl.DataFrame:
    """Gives each row the `level` and `area_id` of the finest area of its `true_geoid` that is not too small to show.

    A coarser area holds only the rows that no finer one took. Rows that no area can take are left out.
    """
    pooled = []
    for level, digits in levels.items():
        named = rows.with_columns(level=pl.lit(level), area_id=pl.col("true_geoid").str.head(digits))
        is_shown = named.select(size.over("area_id") >= minimum).to_series()
        pooled.append(named.filter(is_shown))
        rows = rows.filter(~is_shown)
    return pl.concat(pooled)


def _at_threshold(trials: pl.DataFrame, threshold: float) -> pl.DataFrame:
    is_unsure = (pl.col("method") == ROBUST) & (pl.col("confidence") < threshold).fill_null(False)
    return trials.with_columns(pl.when(~is_unsure).then(pl.col("geoid", "error_m")))


def _by_device(trials: pl.DataFrame, *keys: str) -> pl.DataFrame:
    is_within = {
        level: pl.col("geoid").str.head(digits) == pl.col("true_geoid").str.head(digits)
        for level, digits in LEVELS.items()
    }
    # A coarser answer counts here.
    hits = {
        f"{level}_hit": pl.col("area_id").str.head(LEVELS[level]) == pl.col("true_geoid").str.head(LEVELS[level])
        for level in COARSER
    }
    marked = trials.lazy().with_columns(**is_within, **hits, answered=IS_ANSWERED)
    sums = pl.sum("answered", *LEVELS, *hits, "confidence")
    return marked.group_by(*keys, "device").agg(sums, requests=pl.len()).collect()


def _precision() -> list[pl.Expr]:
    return with_interval("precision", pl.sum("block_group"), pl.sum("answered"), effective_devices(pl.col("answered")))


def _compare(trials: pl.DataFrame, breakdown: str, min_cell: int) -> pl.DataFrame:
    grouped = trials.with_columns(group=pl.lit("all") if breakdown == "all" else breakdown)
    answered, requests = pl.sum("answered"), pl.sum("requests")
    shares = (
        _by_device(grouped, "group", "method")
        .group_by("group", "method")
        .agg(
            requests,
            pl.len().alias("devices"),
            percent(answered, requests).alias("coverage"),
            percent(pl.sum("block_group"), requests).alias("hit_rate"),
            *(percent(pl.sum(f"{level}_hit"), requests).alias(f"{level}_hit_rate") for level in COARSER),
            *_precision(),
            right_tract=percent(pl.sum("tract"), answered),
            right_county=percent(pl.sum("county"), answered),
            answering=(pl.col("answered") > 0).sum(),
        )
    )
    error = pl.col("error_m")
    errors = grouped.group_by("group", "method").agg(
        median_error_m=error.median().round().cast(pl.Int64), p90_error_m=error.quantile(0.9).round().cast(pl.Int64)
    )
    shown = shares.join(errors, ["group", "method"]).filter(pl.col("devices") >= min_cell).sort("group", "method")
    return shown.with_columns(
        pl.col("method").cast(pl.String),
        unless_tiny(
            pl.col("answering"), min_cell, "coverage", "hit_rate", "tract_hit_rate", "county_hit_rate", *OF_ANSWERS
        ),
    ).select(pl.lit(breakdown).alias("breakdown"), pl.exclude("answering"))


def _trade_off(robust: pl.DataFrame, thresholds: list[float], min_cell: int) -> pl.DataFrame:
    """At each threshold, the estimate for unlocated requests beside what was measured on the held-out ones."""
    held_out = robust.filter("held_out")
    measured = []
    for threshold in thresholds:
        answers = held_out.filter(IS_ANSWERED, pl.col("confidence") >= threshold)
        figures = answers.select(
            held_out_coverage=percent(pl.len(), len(held_out)), held_out_precision=percent(IS_RIGHT.sum(), pl.len())
        )
        measured.append(figures.select(unless_tiny(pl.lit(answers["device"].n_unique()), min_cell, *figures.columns)))
    return estimate(robust, thresholds, min_cell).hstack(pl.concat(measured))


def _calibration(trials: pl.DataFrame, min_cell: int) -> pl.DataFrame:
    rated = trials.filter(IS_ANSWERED, pl.col("confidence").is_not_null()).with_columns(from_confidence=BAND / 10)
    bands = _by_device(rated, "method", "from_confidence").group_by("method", "from_confidence")
    return (
        bands.agg(
            pl.sum("requests"),
            pl.len().alias("devices"),
            percent(pl.sum("confidence"), pl.sum("requests")).alias("stated"),
            *_precision(),
        )
        .filter(pl.col("devices") >= min_cell)
        .sort("method", "from_confidence")
        .with_columns(pl.col("method").cast(pl.String), pl.col("from_confidence").cast(pl.Float64).round(1))
    )


def _areas(answers: pl.DataFrame, min_cell: int) -> pl.DataFrame:
    levels = {"tract": LEVELS["tract"], "county": LEVELS["county"], "state": 2}
    pooled = pool_areas(answers, levels, pl.col("device").n_unique(), min_cell)
    areas = _by_device(pooled, "level", "area_id").group_by("level", "area_id")
    return areas.agg(pl.sum("requests"), pl.len().alias("devices"), *_precision()).sort("area_id")
