"""Which coordinates are not where the device is, judged from the whole day's data."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pyspark.sql import functions as F

from hyperlocal_spark.geography.coordinates import LAT, LON
from hyperlocal_spark.ingest.requests import IP, MS, Requests
from hyperlocal_spark.runtime.buckets import Shape, split
from hyperlocal_spark.runtime.indexing import is_repeated

NOT_FROM_THE_DEVICE = (2, 3)  # OpenRTB's geo.type for an IP lookup, and for what the user typed.
TYPICAL_ERROR_M = 20
LEAST_ERROR_M = 1  # Errors are kept in whole metres, and one of 0 would outweigh all others without limit.
ROUNDING_ERROR_M = {1: 4000, 2: 400, 3: 40}  # By decimals.
COARSE_M = 200  # A larger error says little about a city's block group.
UNRELATED = 4  # Devices, and networks. One phone can show two or three of each.
ROUNDED_CROWD = 12  # Devices. At three decimals, a few true fixes may fall on one point.
MAX_SHARED_POINTS = 1_000_000  # The most crowded are sent to every worker.

POINT = (LAT * 1e7).round().cast(pl.Int64) * 2**32 + (LON * 1e7).round().cast(pl.Int64)
POINTS = Shape(
    dict.fromkeys(("point", "source", "device", "network"), pl.Int64) | {"requests": pl.UInt32, "admitted": pl.Boolean},
    key=pl.col("point").hash() // 2,
)
SHARED_POINTS = Shape(dict.fromkeys(("point", "devices"), pl.Int64))
SOURCES = Shape(dict.fromkeys(("source", "requests", "shared"), pl.Int64))


@dataclass(frozen=True)
class Grades:
    shared_points: NDArray[np.int64]
    false_sources: NDArray[np.int64]  # Most of their fixes lie on shared points.


def grade_sources(requests: Requests) -> Grades:
    # One shard of a crowded address says enough, and all its requests may carry the same point.
    is_sampled = requests.profile.crowded_addresses.shard(IP, pl.coalesce("device", MS)) == 0
    points = requests.rows.map(lambda rows: list_points(rows.filter(is_sampled)), POINTS)
    shared, sources = split(find_shared_points, points, gives=[SHARED_POINTS, SOURCES])
    most_shared = shared.to_spark().orderBy(F.desc("devices"), F.desc("point")).limit(MAX_SHARED_POINTS)
    return read_grades(pl.DataFrame(most_shared.toArrow()), sources.collect())


def point_position() -> tuple[pl.Expr, pl.Expr]:
    """The latitude and longitude that `point` was made from."""
    north = (pl.col("point") + 2**31) // 2**32
    return north / 1e7, (pl.col("point") - north * 2**32) / 1e7


def list_points(requests: pl.DataFrame) -> pl.DataFrame:
    """Who sent each exact point. Those of two decimals are shared by nature, and are dealt with as coarse."""
    fixes = requests.lazy().filter(LAT.is_not_null(), ~_has_decimals(2))
    senders = fixes.group_by(point=POINT, source=_source(), device="device").agg(
        network=pl.coalesce("prefix_key", "ip_key").min(), requests=pl.len(), admitted=_is_admitted().any()
    )
    return senders.collect()


def find_shared_points(points: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A town's centre from an IP database is one exact point that strangers share."""
    recurring = points.filter(is_repeated(points["point"]))
    senders = recurring.group_by("point", "device").agg(pl.col("network").min(), pl.col("admitted").any())
    crowds = senders.group_by("point").agg(pl.col("network").n_unique(), pl.col("admitted").any(), devices=pl.len())
    beyond_chance = ~_has_decimals(3, *point_position()) | (pl.col("devices") >= ROUNDED_CROWD)
    is_shared = ((pl.col("network") >= UNRELATED) & beyond_chance) | (pl.col("admitted") & (pl.col("devices") > 1))
    shared, requests = crowds.filter(is_shared), pl.col("requests").cast(pl.Int64)
    on_shared = requests * pl.col("point").is_in(shared["point"].implode())
    return shared, points.with_columns(requests, shared=on_shared).group_by("source").agg(pl.sum("requests", "shared"))


def read_grades(shared_points: pl.DataFrame, sources: pl.DataFrame) -> Grades:
    false_sources = sources.group_by("source").sum().filter(pl.col("shared") * 2 > pl.col("requests"))
    return Grades(shared_points["point"].to_numpy(), false_sources["source"].to_numpy())


def grade_fixes(requests: pl.LazyFrame, grades: Grades) -> pl.LazyFrame:
    """Blanks false coordinates, and gives the rest a `point` and an `error_m`. `sent` marks rows that had any."""
    false = _is_admitted() | pl.col("point").is_in(grades.shared_points) | _source().is_in(grades.false_sources)
    rounding = pl.coalesce(pl.when(_has_decimals(count)).then(metres) for count, metres in ROUNDING_ERROR_M.items())
    stated = pl.when(pl.col("accuracy") > 0).then(pl.col("accuracy").clip(LEAST_ERROR_M)).otherwise(TYPICAL_ERROR_M)
    measured = requests.with_columns(point=POINT, sent=LAT.is_not_null(), error_m=pl.max_horizontal(stated, rounding))
    return measured.with_columns(kept=pl.col("sent") & ~false).with_columns(
        pl.when("kept").then(pl.col("lat", "lon", "point", "error_m"))
    )


def _source() -> pl.Expr:
    """Fixes that an SSP describes alike tend to have one origin."""
    labelled = pl.col("ssp_id").cast(pl.Int64) * 256 + pl.col("geo_type").fill_null(0)
    return labelled * 4 + pl.col("accuracy").is_null() * 2 + _has_decimals(3)


def _is_admitted() -> pl.Expr:
    return pl.col("geo_type").is_in(NOT_FROM_THE_DEVICE).fill_null(False)


def _has_decimals(count: int, lat: pl.Expr = LAT, lon: pl.Expr = LON) -> pl.Expr:
    """At most so many, allowing for a trip through a 32-bit float."""
    scale = 10.0**count
    return pl.all_horizontal((axis * scale - (axis * scale).round()).abs() < 8e-6 * scale for axis in (lat, lon))
