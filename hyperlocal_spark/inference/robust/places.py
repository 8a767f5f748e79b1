"""The robust mean: weighted positions -> the distinct places that they agree on."""

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON
from hyperlocal_spark.geography.earth import DECIMALS, METRES_PER_DEGREE, wrapped
from hyperlocal_spark.inference.robust.fixes import COARSE_M

MAX_PLACES = 4
LEAST_JOINT_ERROR_M = 6
WEIGHT = pl.col("weight")


def find_places(
    points: pl.DataFrame, by: str, agreement_m: float, *others: pl.Expr, ties: tuple[str, ...] = ()
) -> pl.DataFrame:
    """The heaviest few places of each group of `points`, which have `lat`, `lon`, `error_m` and `weight`.

    The heaviest point leads a place and gathers those that agree with it; the heaviest of the rest leads the next.
    A place lies at the weighted mean of its points alone, so two real places are never averaged into a third.
    Places come heaviest first, with their `rank`, their group's `total` weight, and the `others` aggregates of their
    points, among which the leader is first. The columns `ties` choose between points that are otherwise alike.
    """
    order = [by, pl.col("error_m") > COARSE_M, -WEIGHT, "lat", "lon", "error_m", *ties]
    left = points.with_columns(WEIGHT.round(6)).filter(WEIGHT > 0).sort(order).with_columns(total=WEIGHT.sum().over(by))
    leads = (pl.col(by) != pl.col(by).shift()).fill_null(True)
    leader = {f"leader_{name}": pl.when(leads).then(name).forward_fill() for name in ("lat", "lon", "error_m")}
    north, east = LAT - pl.col("leader_lat"), wrapped(LON - pl.col("leader_lon"))
    apart_m = (north**2 + (east * LAT.radians().cos()) ** 2).sqrt() * METRES_PER_DEGREE
    agrees = apart_m <= agreement_m + pl.col("error_m") + pl.col("leader_error_m")
    precision = WEIGHT / pl.col("error_m") ** 2

    found = []
    for _ in range(MAX_PLACES):
        led = left.with_columns(**leader).with_columns(agrees=agrees)
        members = (
            led.lazy()
            .filter("agrees")
            .with_columns(precision=precision, north=north * precision, east=east * precision)
        )
        sums = pl.col("weight", "precision", "north", "east").sum()
        found.append(
            members.group_by(by)
            .agg(sums, pl.col("leader_lat", "leader_lon", "total").first(), WEIGHT.max().alias("heaviest"), *others)
            .collect()
        )
        left = led.filter(~pl.col("agrees"))
        if left.is_empty():
            break
    mean_error_m = (WEIGHT / pl.col("precision")).sqrt()
    # Precise fixes err apart, and so correct one another. Coarse ones err alike.
    joint_error_m = (
        (pl.col("heaviest") / pl.col("precision")).sqrt().clip(pl.min_horizontal(mean_error_m, LEAST_JOINT_ERROR_M))
    )
    places = pl.concat(found).with_columns(
        pl.col("weight", "total").round(6),
        lat=(pl.col("leader_lat") + pl.col("north") / pl.col("precision")).round(DECIMALS),
        lon=wrapped(pl.col("leader_lon") + pl.col("east") / pl.col("precision")).round(DECIMALS),
        error_m=pl.when(mean_error_m > COARSE_M).then(mean_error_m).otherwise(joint_error_m).round(1),
    )
    ranked = places.drop("leader_lat", "leader_lon", "north", "east", "precision", "heaviest").sort(
        by, -WEIGHT, "lat", "lon"
    )
    row = pl.int_range(pl.len(), dtype=pl.Int32)
    return ranked.with_columns(rank=row - pl.when(leads).then(row).forward_fill())
