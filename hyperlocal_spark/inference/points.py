"""Block groups for the points in parcels. The rows stay put, and only their distinct points go to Sedona.

A row names its `point` by a negative hash, or by the GEOID itself where a block group's core settles the matter.
"""

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.geography.coordinates import LAT, LON
from hyperlocal_spark.geography.cores import Cores
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings.geography import Geography
from hyperlocal_spark.warehouse.tables import LEVELS

BY_POINT = (LAT.hash() ^ LON.hash(1)).reinterpret(signed=True)
POINT, BUCKET = pl.col("point"), pl.col("bucket")


def name_points(rows: pl.DataFrame, by: pl.Expr, buckets: int, cores: Cores | None = None) -> pl.DataFrame:
    """The `lat`, `lon`, `bucket` and `point` of rows that are cut `by` a key."""
    placed = rows.select("lat", "lon", bucket=(by % buckets).cast(pl.Int32))
    hashed = pl.when(LAT.is_not_null()).then((BY_POINT ^ BUCKET) | -(2**63))
    if cores is None:
        return placed.with_columns(point=hashed)
    geoids, located = np.full(len(rows), -1), rows["lat"].is_not_null()
    geoids[located.to_numpy()] = cores.geoids_at(*(rows[name].filter(located).to_numpy() for name in ("lat", "lon")))
    return placed.with_columns(point=pl.when(pl.Series(geoids >= 0)).then(pl.Series(geoids)).otherwise(hashed))


def unsettled(points: pl.DataFrame) -> Shipment:
    """What `locate_points` needs of the named points."""
    return Shipment("points", _distinct(points.filter(POINT < 0)), BUCKET)


def locate_points(shipped: DataFrame, block_groups: DataFrame, settings: Geography, buckets: int) -> DataFrame:
    """From parcels of `unsettled` points, gathered ones to be put beside those of the rows for `geoids_of`."""
    columns = "lat double, lon double, bucket int, point long"
    points = parcels.unpack(shipped, columns, _distinct)
    assigned = assign_block_groups(points, block_groups, settings).select("bucket", "point", "geoid")
    return parcels.gather(parcels.pack_as(assigned, "geoids", BUCKET, buckets), buckets, packing=True)


def geoids_of(points: pl.Series, tables: Tables) -> pl.Series:
    found = tables.get("geoids", pl.DataFrame(schema={"point": pl.Int64, "geoid": pl.String}))
    hashed, settled = points.to_frame().select(
        hashed=pl.when(POINT < 0).then(POINT), settled=pl.when(POINT >= 0).then(POINT)
    )
    by_sedona = found["geoid"].gather(positions_in(found["point"], hashed))
    return by_sedona.fill_null(settled.cast(pl.String).str.zfill(LEVELS["block_group"]))


def _distinct(points: pl.DataFrame) -> pl.DataFrame:
    return points.filter(POINT.is_first_distinct())
