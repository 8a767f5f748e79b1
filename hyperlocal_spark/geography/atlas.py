"""Block groups for the positions in a table. The cores settle most, and the rest go to Sedona."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
import shapely
from pyspark import Broadcast
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.geography.cores import Cores, read_cores
from hyperlocal_spark.geography.geoids import GEOID_DIGITS
from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.runtime.buckets import Rows, concat, from_spark
from hyperlocal_spark.runtime.caching import broadcast
from hyperlocal_spark.settings.geography import Geography


@dataclass
class Atlas:
    block_groups: DataFrame
    settings: Geography

    def assign(self, positions: Rows) -> Rows:
        """The same rows, with the `geoid` of each `lat` and `lon`, or null."""
        shape = positions.shape.adding(geoid=pl.String)
        settled, unsettled = positions.split(partial(_settle, self._cores), [shape, positions.shape])
        by_sedona = assign_block_groups(unsettled.to_spark(), self.block_groups, self.settings)
        return concat(settled, from_spark(by_sedona, shape, positions.buckets))

    def assign_roughly(self, positions: Rows) -> Rows:
        """For a sample, of which it only matters whether each is on the map: any block group whose box holds it."""
        points = positions.collect().select("lat", "lon").drop_nulls().unique()
        bounds = pl.DataFrame(self.block_groups.select("geoid", *BOUNDS).toArrow())
        tree = shapely.STRtree(shapely.points(points.select("lon", "lat").to_numpy()))
        boxes, held = tree.query(shapely.box(*bounds.select(BOUNDS).to_numpy().T))
        found = points[held].with_columns(bounds["geoid"][boxes]).group_by("lat", "lon").min()
        return positions.map(
            lambda rows: rows.join(found, ["lat", "lon"], "left"), positions.shape.adding(geoid=pl.String)
        )

    def areas(self) -> pl.DataFrame:
        return pl.DataFrame(self.block_groups.select("geoid", "area_m2").toArrow())

    @cached_property
    def _cores(self) -> Broadcast[Cores] | None:
        if self.settings.assign != "polygon":
            return None
        cores = read_cores(self.block_groups.select("geoid", "cores").toArrow())
        return broadcast(self.block_groups.sparkSession, cores)


def _settle(cores: Broadcast[Cores] | None, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    numbers, located = np.full(len(rows), -1), rows["lat"].is_not_null()
    if cores:
        numbers[located] = cores.value.geoids_at(*(rows[name].filter(located).to_numpy() for name in ("lat", "lon")))
    number = pl.lit(pl.Series(numbers))
    geoid = pl.when(number >= 0).then(number).cast(pl.String).str.zfill(GEOID_DIGITS)
    unsettled = located & pl.Series(numbers < 0)
    return rows.with_columns(geoid=geoid).filter(~unsettled), rows.filter(unsettled)
