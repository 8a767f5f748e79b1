"""Positions to block groups."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography.covering import with_covering
from hyperlocal_spark.geography.nearest import with_nearest
from hyperlocal_spark.geography.sedona import using_sedona
from hyperlocal_spark.settings.geography import Geography


def assign_block_groups(
    points: DataFrame, block_groups: DataFrame, settings: Geography, with_area: bool = False
) -> DataFrame:
    """Each row of `points` once, with the `geoid` of its `lat` and `lon`, or null.

    `block_groups` is the warehouse's table, or that of `read_boundaries`. `with_area` adds `area_m2`.
    """
    on_earth = F.col("lat").between(-90, 90) & F.col("lon").between(-180, 180)  # NaN is not.
    lat, lon, found = F.col("_lat"), F.col("_lon"), F.col("_found")
    checked = points.withColumns({f"_{name}": F.when(on_earth, F.col(name).cast("double")) for name in ("lat", "lon")})
    with using_sedona(points.sparkSession):
        if settings.assign == "polygon":
            assigned = with_covering(checked, block_groups, lat, lon, into="_found")
        else:
            assigned = with_nearest(checked, block_groups, lat, lon, settings, into="_found")
    extras = {"area_m2": found.area_m2} if with_area else {}
    return assigned.withColumns({"geoid": found.geoid, **extras}).drop("_lat", "_lon", "_found")
