"""For each block group, the user's polygon that it overlaps most."""

import numpy as np
import polars as pl
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.geography.sedona import st, using_sedona
from hyperlocal_spark.geography.vector_files import Shapes

FUNCTIONS = ("ST_GeomFromWKB", "ST_Intersects", "ST_Intersection", "ST_Area")
MAX_VERTICES = 256  # Of a piece. A media market has thousands, and intersecting takes time by their number.
MAX_CUTS = 40  # By then a piece is metres across.
CELLS_PER_DEGREE = 4
SHARE_DIGITS = 4  # Beyond them lies only the noise of two drawings of one border.


def find_overlaps(block_groups: DataFrame, shapes: Shapes, labels: pl.Series) -> pl.DataFrame:
    """`geoid`, the `label` whose shapes cover most of it, and that `share` of its area. The lowest label wins a tie."""
    spark = block_groups.sparkSession
    cut, owners = _subdivided(shapes)
    columns = {"label": labels.gather(owners), "geometry": shapely.to_wkb(cut)}
    pieces = spark.createDataFrame(pa.table(columns | dict(zip(BOUNDS, shapely.bounds(cut).T, strict=True))))
    with using_sedona(spark, FUNCTIONS):
        areas, pieces = _in_cells(block_groups, "geoid").alias("area"), _in_cells(pieces, "label").alias("piece")
        area, piece = F.col("area.shape"), F.col("piece.shape")
        pairs = areas.join(pieces.hint("shuffle_hash"), _boxes_meet() & st("Intersects", area, piece))
        shares = pairs.select(
            "geoid", "label", (st("Area", st("Intersection", area, piece)) / st("Area", area)).alias("share")
        )
    share = F.round(F.least(F.sum("share"), F.lit(1.0)), SHARE_DIGITS)
    totals = shares.groupBy("geoid", "label").agg(share.alias("share")).where("share > 0")
    best = F.max_by(F.struct("label", "share"), F.struct("share", -F.col("label")))
    return pl.DataFrame(totals.groupBy("geoid").agg(best.alias("best")).select("geoid", "best.*").toArrow())


def _subdivided(shapes: Shapes) -> tuple[Shapes, NDArray[np.intp]]:
    """Pieces of few vertices, and the shape that each is of. Sedona's own ST_SubDivide needs GeoTools."""
    shapes, owners = shapely.get_parts(shapes, return_index=True)
    for _ in range(MAX_CUTS):
        large = shapely.get_num_coordinates(shapes) > MAX_VERTICES
        west, south, east, north = shapely.bounds(shapes[large]).T
        is_wide = east - west > north - south
        x, y = (west + east) / 2, (south + north) / 2
        first = shapely.box(west, south, np.where(is_wide, x, east), np.where(is_wide, north, y))
        second = shapely.box(np.where(is_wide, x, west), np.where(is_wide, south, y), east, north)
        halves = shapely.intersection(np.tile(shapes[large], 2), np.append(first, second))
        parts, of_half = shapely.get_parts(halves, return_index=True)
        has_area = shapely.area(parts) > 0
        shapes = np.append(shapes[~large], parts[has_area])
        owners = np.append(owners[~large], np.tile(owners[large], 2)[of_half[has_area]])
    return shapes, owners


def _in_cells(rows: DataFrame, key: str) -> DataFrame:
    """Each shape once for every cell of the grid that its box touches."""
    shapes = rows.select(key, st("GeomFromWKB", F.col("geometry")).alias("shape"), *BOUNDS)
    for axis in "xy":
        shapes = shapes.withColumn(axis, F.explode(F.sequence(_cell(F.col(f"{axis}min")), _cell(F.col(f"{axis}max")))))
    return shapes


def _boxes_meet() -> Column:
    """In the one cell that holds the south-west corner of their overlap, so that a pair is found once."""
    meet = F.lit(True)
    for axis in "xy":
        cell, low, high = ([F.col(f"{side}.{axis}{end}") for side in ("area", "piece")] for end in ("", "min", "max"))
        meet &= (cell[0] == cell[1]) & (F.greatest(*low) < F.least(*high)) & (_cell(F.greatest(*low)) == cell[0])
    return meet


def _cell(degrees: Column) -> Column:
    return F.floor(degrees * CELLS_PER_DEGREE)
