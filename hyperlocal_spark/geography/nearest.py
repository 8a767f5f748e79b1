"""The paper's rule: of the k nearest centroids, the nearest for its block group's size, unless even that is far."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
lazy from scipy.spatial import KDTree

from hyperlocal_spark.geography.earth import RADIUS_M
from hyperlocal_spark.geography.sedona import st
from hyperlocal_spark.settings.geography import Geography

CENTROIDS = "array<struct<geoid: string, lat: double, lon: double, area_m2: double>>"


def with_nearest(
    points: DataFrame, block_groups: DataFrame, lat: Column, lon: Column, settings: Geography, into: str
) -> DataFrame:
    """Adds the struct `into`: the `geoid` and `area_m2` of the chosen block group, or null."""

    def scored(centroid: Column) -> Column:
        metres = st("DistanceSphere", st("Point", lon, lat), st("Point", centroid.lon, centroid.lat), RADIUS_M)
        ratio = metres / F.sqrt(centroid.area_m2 / math.pi)
        return F.struct(ratio.alias("ratio"), centroid.geoid.alias("geoid"), centroid.area_m2.alias("area_m2"))

    shortlist = F.transform(_nearest_centroids(block_groups, lat, lon, settings.nearest_centroids), scored)
    near_enough = F.filter(shortlist, lambda centroid: centroid.ratio <= settings.max_centroid_ratio)
    return points.withColumn(into, F.array_min(near_enough))


def _nearest_centroids(block_groups: DataFrame, lat: Column, lon: Column, k: int) -> Column:
    """ST_KNN prunes in degrees, which misses true neighbours. Chords through the globe rank just as arcs do."""
    table = block_groups.select("geoid", "lat", "lon", "area_m2").toArrow().sort_by("geoid")
    tree = KDTree(_on_unit_sphere(table["lat"].to_numpy(), table["lon"].to_numpy()))
    centroids, k = table.to_struct_array().combine_chunks(), min(k, len(table))

    def shortlist(lats: pa.Array, lons: pa.Array) -> pa.Array:
        places = _on_unit_sphere(lats.to_numpy(zero_copy_only=False), lons.to_numpy(zero_copy_only=False))
        located = np.isfinite(places).all(axis=1)
        _, nearest = tree.query(places[located], k)
        offsets = np.append(0, np.cumsum(located * k)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, centroids.take(nearest.ravel()))

    return F.arrow_udf(shortlist, CENTROIDS)(lat, lon)  # type: ignore[call-overload]


def _on_unit_sphere(lat: NDArray[np.float64], lon: NDArray[np.float64]) -> NDArray[np.float64]:
    lat, lon = np.radians(lat), np.radians(lon)
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
