"""Positions in Polars tables."""

import polars as pl

from hyperlocal_spark.geography import earth

LAT, LON = pl.col("lat"), pl.col("lon")


def distance_m(lat: pl.Expr, lon: pl.Expr, other_lat: pl.Expr, other_lon: pl.Expr) -> pl.Expr:
    return earth.distance_m(pl.Expr, lat, lon, other_lat, other_lon)


def mean_positions(fixes: pl.LazyFrame, by: str, weight: pl.Expr | None = None) -> pl.LazyFrame:
    """The mean `lat` and `lon` of each group."""
    values = (LAT, LON, (LON < 0).alias("western"))
    averaged = (value.mean() if weight is None else (value * weight).sum() / weight.sum() for value in values)
    means = fixes.group_by(by).agg(*averaged, span=LON.max() - LON.min())
    lon = earth.short_way(LON, pl.col("western"), (pl.col("span") > 180).cast(pl.Float64))
    return means.select(by, LAT.round(earth.DECIMALS), lon.round(earth.DECIMALS))
