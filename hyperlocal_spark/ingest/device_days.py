"""Screened logs -> keyed rows, with the devices that opted out silenced. This is the only pass over the logs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.keying import Keying, key_rows
from hyperlocal_spark.ingest.opt_outs import DEVICE, OPT_OUTS, list_opt_outs, silence
from hyperlocal_spark.ingest.profile import (
    MAX_SSPS,
    TALLY,
    Profile,
    Tally,
    is_anonymous,
    merge_tally,
    read_profile,
    tally,
)
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, collect, count_buckets, pack, split
from hyperlocal_spark.settings import Settings

KEYED = {
    "ms": pl.Int32,  # Since midnight; negative just before it.
    **dict.fromkeys(("device", "ip_key", "prefix_key"), pl.Int64),
    **dict.fromkeys(("outcome", "version"), pl.Int8),
    **dict.fromkeys(("opted_out", "forgotten", "truncated", "bare", "cellular", "relayed"), pl.Boolean),
    **dict.fromkeys(("lat", "lon"), pl.Float64),
    "ssp_id": pl.UInt32,
}


@dataclass(frozen=True)
class DeviceDays:
    rows: Rows
    profile: Profile  # Its tallies know nothing yet of silenced devices or of placeholders.


def read_device_days(
    logs: DataFrame,
    day: date,
    keying: Keying,
    settings: Settings,
    expected_rows: int,
    chosen: pl.Expr,
    carried: Mapping[str, Any],
) -> DeviceDays:
    """Keys and counts every row of the logs' `columns_to_key`. The `chosen` go on, with KEYED and `carried` columns."""

    def key_and_tally(chunk: pa.Table) -> list[pl.DataFrame]:
        rows = key_rows(chunk, keying)
        return [rows.filter(chosen), list_opt_outs(rows), *tally(rows, settings.graph)]

    spark, fixed = logs.sparkSession, settings.runtime.buckets
    shapes = [Shape(KEYED | dict(carried), _by_device(())), OPT_OUTS, *TALLY]
    with reading_logs(spark):
        rows, opt_outs, *tallies = pack(logs, key_and_tally, shapes, fixed or count_buckets(spark, expected_rows))
    profile = _read_profile(tallies, day, settings)

    # If a placeholder crowds one bucket, or there are more rows than the files' sizes told, they are cut again.
    buckets = fixed or max(rows.buckets, count_buckets(spark, profile.count(chosen)))
    rows, opt_outs = rows.by(_by_device(profile.placeholders), buckets), opt_outs.by(DEVICE, buckets)
    silenced = apply(partial(silence, placeholders=profile.placeholders), rows, opt_outs, gives=rows.shape)
    return DeviceDays(silenced, profile)


def _by_device(placeholders: tuple[int, ...]) -> pl.Expr:
    """A row that has itself opted out needs no other, and its id, such as the zero one, may be on any number."""
    return pl.when(~pl.col("opted_out"), ~is_anonymous(placeholders)).then(DEVICE)


def _read_profile(tallies: list[Rows], day: date, settings: Settings) -> Profile:
    merged = Tally(*collect(*split(partial(merge_tally, settings=settings.graph), *tallies, gives=TALLY)))
    if merged.counts.is_empty():
        raise InputError(f"The logs hold no rows for {day}. Check --logs and --date.")
    profile = read_profile(merged, settings.graph)
    if profile.tallies.filter(outcome=Outcome.USED)["ssp"].n_unique() > MAX_SSPS:
        raise InputError(
            f"The logs' usable rows name over {MAX_SSPS} SSPs. "
            "Map `ssp` to the column of the exchange's name, or list the real ones in consent.allowed_ssps."
        )
    return profile
