"""The precision of the answers to requests that really came with no true fix.

No truth is known for those, and held-out requests are easier, since their devices do share fixes. So the estimate is
the answers' mean confidence, which the run calibrates with that difference in mind. The held-out requests test it.
"""

import polars as pl

from hyperlocal_spark.evaluation.statistics import effective_devices, percent, with_interval

MIN_TEST_DEVICES = 30  # With fewer, the confidence is mostly the built-in guess.
MAX_DEVICE_REQUESTS = 5  # What one device may count for: a few chatty ones would decide the test.
UNSEEN_BIAS = 3  # Points. What no test on the logs can see, as measured on simulated ones.
BAND = (pl.col("confidence") * 10).floor().clip(upper_bound=9).fill_null(-1).cast(pl.Int8)
IS_RIGHT = (pl.col("geoid") == pl.col("true_geoid")).fill_null(False)


def estimate(trials: pl.DataFrame, thresholds: list[float], min_cell: int) -> pl.DataFrame:
    """For one method at each threshold: its `coverage` of the unlocated requests, and its `precision` on them."""
    asked = len(trials.filter(~pl.col("held_out")))
    return pl.concat(_estimate(trials, threshold, asked, min_cell) for threshold in thresholds)


def _estimate(trials: pl.DataFrame, threshold: float, asked: int, min_cell: int) -> pl.DataFrame:
    answers = trials.drop_nulls("geoid").filter(pl.col("confidence").fill_null(1) >= threshold)
    unlocated = answers.filter(~pl.col("held_out"))
    by_device = answers.filter("held_out").group_by("device")
    tests = by_device.agg(
        pl.mean("confidence"), right=IS_RIGHT.mean(), weight=pl.len().clip(upper_bound=MAX_DEVICE_REQUESTS)
    )
    measured, claimed = (pl.col(name).dot("weight") / pl.sum("weight") for name in ("right", "confidence"))
    # The paper's methods state no confidence.
    is_rated = unlocated["confidence"].count() > 0
    stated = pl.lit(unlocated["confidence"].mean(), pl.Float64) if is_rated else measured
    shortfall = (claimed - measured).clip(lower_bound=0) if is_rated else pl.lit(0)
    figures = tests.select(
        *with_interval("precision", stated, pl.lit(1), effective_devices(pl.col("weight"))), shortfall=100 * shortfall
    )
    is_known = len(tests) >= max(MIN_TEST_DEVICES, min_cell) and len(unlocated) > 0
    return figures.select(
        min_confidence=pl.lit(threshold, pl.Float64),
        coverage=percent(pl.lit(len(unlocated)), asked),
        precision=pl.when(is_known).then("precision"),
        low=pl.when(is_known).then((pl.col("low") - pl.max_horizontal(UNSEEN_BIAS, "shortfall")).clip(0).round(2)),
        high=pl.when(is_known).then((pl.col("high") + UNSEEN_BIAS).clip(upper_bound=100).round(2)),
        devices=pl.when(len(tests) >= min_cell).then(len(tests)),
    )
