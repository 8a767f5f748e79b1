"""Where a request's coordinates come from, and what they are worth."""

from dataclasses import dataclass
from enum import IntEnum

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON
from hyperlocal_spark.runtime.indexing import positions_in

TYPICAL_ERROR_M = 20
LEAST_ERROR_M = 1  # Errors are kept in whole metres, and one of 0 would outweigh all others without limit.
ROUNDING_ERROR_M = {1: 4000, 2: 400, 3: 40}  # By decimals.
COARSE_M = 200  # A larger error says little about a city's block group.
FLOAT_SLACK = 8e-6  # Of a degree: what a trip through a 32-bit float may add to a rounded value.
STEPS_PER_DEGREE = 10**7  # About a centimetre.
# What tells one SSP's sources apart, and how many values each can have. Nothing is believed for what these say.
MARKS = {"geo_type": 256, "decimals": 4, "has_accuracy": 2, "has_lastfix": 2}

POINT = (LAT * STEPS_PER_DEGREE).round().cast(pl.Int64) * 2**32 + (LON * STEPS_PER_DEGREE).round().cast(pl.Int64)
IS_PRECISE = pl.col("error_m") <= COARSE_M


class Crowd(IntEnum):
    """Who else sent the same exact point."""

    NONE = 0  # No stranger, or it lies amid other fixes, as a venue's Wi-Fi position does.
    FEW = 1
    MANY = 2
    FALSE = 3  # A source whose coordinates follow the network.


@dataclass(frozen=True)
class Grades:
    crowded_points: pl.DataFrame  # `point`, `crowd`.
    errors: pl.DataFrame  # By `fix_class`: the `least_error_m`, and whether its source is `proven`. Others are false.


def source_of_fix() -> pl.Expr:
    """Fixes that an SSP describes alike tend to have one origin. It is the same number on every day."""
    marks = {
        "geo_type": pl.col("geo_type").fill_null(0).cast(pl.Int64) % MARKS["geo_type"],
        "decimals": pl.coalesce(*(pl.when(has_decimals(count)).then(count) for count in ROUNDING_ERROR_M), 0),
        "has_accuracy": pl.col("accuracy").is_not_null(),
        "has_lastfix": pl.col("lastfix").is_not_null(),
    }
    source = pl.col("ssp_id").cast(pl.Int64)
    for name, size in MARKS.items():
        source = source * size + marks[name].cast(pl.Int64)
    return source.alias("source")


def marks_of_source() -> list[pl.Expr]:
    """The `ssp_id` and the MARKS that `source` was made from."""
    rest, marks = pl.col("source"), []
    for name, size in reversed(MARKS.items()):
        marks.append((rest % size).alias(name))
        rest //= size
    return [rest.alias("ssp_id"), *reversed(marks)]


def class_of_fix(source: pl.Expr, crowd: pl.Expr) -> pl.Expr:
    return (source * len(Crowd) + crowd).alias("fix_class")


def describe_fixes(fixes: pl.DataFrame) -> pl.DataFrame:
    """Adds each one's `source`, `point`, and the `error_m` that it owns up to."""
    decimals = pl.col("source") // (MARKS["has_accuracy"] * MARKS["has_lastfix"]) % MARKS["decimals"]
    rounding = decimals.replace_strict(ROUNDING_ERROR_M, default=0)
    stated = pl.when(pl.col("accuracy") > 0).then(pl.col("accuracy").clip(LEAST_ERROR_M)).otherwise(TYPICAL_ERROR_M)
    described = fixes.lazy().with_columns(source_of_fix(), point=POINT)
    return described.with_columns(error_m=pl.max_horizontal(stated, rounding).cast(pl.Float64).round()).collect()


def with_crowds(fixes: pl.DataFrame, crowded_points: pl.DataFrame) -> pl.DataFrame:
    crowd = crowded_points["crowd"].gather(positions_in(crowded_points["point"], fixes["point"])).fill_null(Crowd.NONE)
    return fixes.with_columns(crowd).with_columns(class_of_fix(pl.col("source"), pl.col("crowd")))


def grade_fixes(fixes: pl.DataFrame, grades: Grades) -> pl.DataFrame:
    """The same rows, with the `error_m` that each has earned, or null if it is false, and whether it is `proven`."""
    fixes = with_crowds(describe_fixes(fixes), grades.crowded_points)
    grade = grades.errors.drop("fix_class").gather(positions_in(grades.errors["fix_class"], fixes["fix_class"]))
    least = pl.col("least_error_m")
    return fixes.hstack(grade).with_columns(
        error_m=pl.when(least.is_not_null()).then(pl.max_horizontal("error_m", least))
    )


def point_position() -> tuple[pl.Expr, pl.Expr]:
    """The latitude and longitude that `point` was made from."""
    north = (pl.col("point") + 2**31) // 2**32
    return north / STEPS_PER_DEGREE, (pl.col("point") - north * 2**32) / STEPS_PER_DEGREE


def has_decimals(count: int) -> pl.Expr:
    """At most so many."""
    scale = 10.0**count
    return pl.all_horizontal((axis * scale - (axis * scale).round()).abs() < FLOAT_SLACK * scale for axis in (LAT, LON))
