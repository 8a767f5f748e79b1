"""Block groups for several tables of points at once: a Sedona join is dear, and most points recur."""

from collections.abc import Iterator

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.inference.points import BY_POINT, geoids_of, locate_points, name_points, unsettled
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings.geography import Geography


def with_block_groups(points: DataFrame, block_groups: DataFrame, settings: Geography, buckets: int) -> DataFrame:
    """From parcels that are cut `BY_POINT`, the same tables with a `geoid` in place of each point, gathered by `id`."""

    def list_points(tables: Tables) -> Iterator[Shipment]:
        yield unsettled(pl.concat(name_points(rows, BY_POINT, buckets) for rows in tables.values()))

    def label(tables: Tables) -> Iterator[Shipment]:
        for name in tables.keys() - {"geoids"}:
            geoids = geoids_of(name_points(tables[name], BY_POINT, buckets)["point"], tables)
            yield Shipment(name, tables[name].drop("lat", "lon").with_columns(geoids), pl.col("id"))

    points = parcels.gather(points, buckets, packing=True)
    found = locate_points(parcels.transform(points, list_points, buckets), block_groups, settings, buckets)
    return parcels.gather(parcels.transform(beside(points, found), label, buckets), buckets)
