"""A device that opts out in one request is out for that day, on every SSP."""

from collections.abc import Collection

import polars as pl

from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.buckets import Shape

DEVICE, OUTCOME = pl.col("device"), pl.col("outcome")
OPT_OUTS = Shape({"device": pl.Int64, "today": pl.Boolean}, key=DEVICE)
# A row with no readable time may be of the day, so its refusal counts.
MAY_BE_TODAY = ~OUTCOME.is_in([Outcome.OTHER_DAY, Outcome.BEFORE_MIDNIGHT])


def list_opt_outs(rows: pl.DataFrame) -> pl.DataFrame:
    """Each `device` that opted out, and whether it did so `today` or only on the day before."""
    refusals = rows.lazy().filter("opted_out", DEVICE.is_not_null(), MAY_BE_TODAY | (pl.col("ms") < 0))
    return refusals.select("device", today=MAY_BE_TODAY).unique().collect()


def silence(rows: pl.DataFrame, opt_outs: pl.DataFrame, placeholders: Collection[int]) -> pl.DataFrame:
    """Marks these devices' rows as `opted_out`, and takes the usable ones out of use.

    Yesterday's refusal covers yesterday's rows only. A placeholder is many people, and none speaks for the rest.
    """
    devices = opt_outs.filter(~DEVICE.is_in(list(placeholders)))
    is_out = (
        pl.when(MAY_BE_TODAY)
        .then(DEVICE.is_in(devices.filter("today")["device"].implode()))
        .otherwise(DEVICE.is_in(devices["device"].implode()))
    )
    marked = rows.with_columns(opted_out=pl.col("opted_out") | is_out.fill_null(False))
    unused = OUTCOME.replace(
        {int(Outcome.USED): int(Outcome.OPT_OUT_DEVICE), int(Outcome.BEFORE_MIDNIGHT): int(Outcome.OTHER_DAY)}
    )
    return marked.with_columns(outcome=pl.when("opted_out").then(unused).otherwise(OUTCOME))
