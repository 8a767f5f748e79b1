"""Distances on the sphere, for Spark Columns and Polars expressions alike."""

import math
from typing import Any

RADIUS_M = 6_371_008.8
METRES_PER_DEGREE = RADIUS_M * math.pi / 180
DECIMALS = 10  # Means are rounded, so that the order of a sum cannot move a point across a border.


def distance_m[T: Any](maths: Any, lat: T, lon: T, other_lat: T, other_lon: T) -> T:
    """Great-circle distance. `maths` is `pyspark.sql.functions`, `polars.Expr` or `numpy`, to suit the arguments."""
    north, east = maths.sin(maths.radians(other_lat - lat) / 2), maths.sin(maths.radians(other_lon - lon) / 2)
    haversine = north * north + maths.cos(maths.radians(lat)) * maths.cos(maths.radians(other_lat)) * east * east
    arcsin = getattr(maths, "asin", None) or maths.arcsin
    return 2 * RADIUS_M * arcsin(maths.sqrt(haversine * (1 - 1e-15)))  # Rounding can pass 1 at the antipode.


def wrapped[T: Any](lon: T) -> T:
    """A longitude, or a difference of two, brought into [-180, 180)."""
    return (lon + 540) % 360 - 180


def short_way[T: Any](mean_lon: T, western_share: T, straddles: T) -> T:
    """Corrects a mean of longitudes. `straddles` is 1 where they span over 180 degrees, and so the antimeridian."""
    return wrapped(mean_lon + 360 * western_share * straddles)
