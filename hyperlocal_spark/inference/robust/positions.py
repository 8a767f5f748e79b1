"""Positions that await a block group. Answers, lookup rows and probes have one shape, and differ in their role."""

from enum import IntEnum

import polars as pl

from hyperlocal_spark.inference.robust.ballots import ABOUT, Basis
from hyperlocal_spark.inference.robust.fixes import TYPICAL_ERROR_M
from hyperlocal_spark.runtime.buckets import Shape


class Role(IntEnum):
    DAY = 0
    LOOKUP = 1
    DAY_PROBE = 2
    LOOKUP_PROBE = 3
    TRUTH = 4
    FIX_PROBE = 5


ROLE = pl.col("role")
POSITIONS = Shape(
    {
        **dict.fromkeys(("id", "ip_key"), pl.Int64),
        **dict.fromkeys(("role", "basis", "age", "detail"), pl.Int8),
        **ABOUT,
        **dict.fromkeys(("start", "requests", "ballots"), pl.Int32),
        **dict.fromkeys(("lat", "lon"), pl.Float64),
        **dict.fromkeys(("error_m", "gap_s", "strength", "share", "chance"), pl.Float32),
        "replaces_fixes": pl.Boolean,
    }
)


def as_positions(rows: pl.DataFrame, role: Role) -> pl.DataFrame:
    absent = dict.fromkeys(POSITIONS.columns.keys() - rows.columns)
    return POSITIONS.conform(rows.with_columns(**(absent | {"role": role})))


def as_own_fixes(rows: pl.DataFrame) -> pl.DataFrame:
    """Requests' own fixes as the winners of a vote. `enrich` can tell them apart only by their block groups."""
    alike = dict.fromkeys(("age", "detail", "gap_s", *ABOUT), 0) | dict.fromkeys(("ballots", "strength", "share"), 1)
    return rows.with_columns(**alike, basis=Basis.OWN_FIX, error_m=TYPICAL_ERROR_M, chance=0.98)
