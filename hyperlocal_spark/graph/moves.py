"""Device-ordered requests -> moves -> edges."""

import numpy as np
import polars as pl

from hyperlocal_spark.runtime.buckets import Shape
from hyperlocal_spark.runtime.indexing import time_order

IAT_BOUNDS_S = (10, 60, 600, 3600, 21_600)  # `iat_counts` has the moves up to each of these, then the rest.
EDGES = Shape(
    dict.fromkeys(("src", "dst", "num_moves"), pl.Int64) | {"min_iat": pl.Float64, "iat_counts": pl.List(pl.Int32)}
)


def find_moves(sightings: pl.DataFrame, min_iat_s: float) -> pl.DataFrame:
    """Consecutive requests of a device from different IPs: the later one's columns, the earlier one's as `last_*`."""
    order = time_order(sightings["device"], sightings["ms"], sightings["ip_key"])
    devices, ips = (sightings[name].to_numpy()[order] for name in ("device", "ip_key"))
    moved = np.flatnonzero((devices[1:] == devices[:-1]) & (ips[1:] != ips[:-1]))
    later, earlier = sightings.gather(order[moved + 1]), sightings.gather(order[moved])
    moves = later.hstack(earlier.select(pl.all().name.prefix("last_")))
    return moves.with_columns(iat=inter_arrival_s(pl.col("ms") - pl.col("last_ms"), min_iat_s))


def inter_arrival_s(gap_ms: pl.Expr, min_iat_s: float) -> pl.Expr:
    # Polars multiplies a column by the reciprocal but divides a lone row, and the last bit would differ.
    return (gap_ms / 1000).round(3).clip(lower_bound=min_iat_s)


def sum_moves(moves: pl.DataFrame, *others: pl.Expr, counted: pl.Expr | bool = True) -> pl.DataFrame:
    """The edge of each `src` and `dst`, with any `others` aggregates. A row not `counted` links, but is no move."""
    band = pl.when(counted).then(pl.sum_horizontal(pl.col("iat") > bound for bound in IAT_BOUNDS_S)).otherwise(-1)
    bands = [f"band_{index}" for index in range(len(IAT_BOUNDS_S) + 1)]
    banded = moves.lazy().with_columns(**{name: (band == index).cast(pl.Int32) for index, name in enumerate(bands)})
    edges = banded.group_by("src", "dst").agg(*others, pl.col(bands).sum(), min_iat=pl.col("iat").min())
    counts = {"num_moves": pl.sum_horizontal(bands), "iat_counts": pl.concat_arr(bands).arr.to_list()}
    return edges.with_columns(**counts).drop(bands).collect()
