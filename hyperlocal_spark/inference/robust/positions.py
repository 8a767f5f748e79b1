"""Positions that await a block group. Answers, lookup rows and probes have one shape, and differ in their role."""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.runtime.buckets import Shape


class Role(IntEnum):
    DAY = 0
    LOOKUP = 1
    DAY_PROBE = 2
    LOOKUP_PROBE = 3
    TRUTH = 4


ROLE = pl.col("role")
POSITIONS = Shape(
    {
        **dict.fromkeys(("id", "ip_key"), pl.Int64),
        **dict.fromkeys(("role", "kind", "basis", "detail"), pl.Int8),
        **dict.fromkeys(("start", "requests", "ballots"), pl.Int32),
        **dict.fromkeys(("lat", "lon"), pl.Float64),
        **dict.fromkeys(("error_m", "gap_s", "strength", "share", "chance"), pl.Float32),
        "replaces_fixes": pl.Boolean,
    }
)


def as_positions(rows: pl.DataFrame, role: Role) -> pl.DataFrame:
    absent = dict.fromkeys(POSITIONS.columns.keys() - rows.columns)
    return POSITIONS.conform(rows.with_columns(**(absent | {"role": role})))
