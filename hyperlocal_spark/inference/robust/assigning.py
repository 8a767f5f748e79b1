"""Gives every position its block group. Answers, lookup rows and probes all share one Sedona join."""

from collections.abc import Iterator

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.cores import read_cores
from hyperlocal_spark.inference.points import BUCKET, BY_POINT, geoids_of, locate_points, name_points, unsettled
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE
from hyperlocal_spark.inference.robust.positions import ROLE, Role
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside, broadcast
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings.geography import Geography

BY_PLACE = pl.when(HAS_PLACE).then(BY_POINT).otherwise("id")


def assign_positions(
    positions: DataFrame, block_groups: DataFrame, settings: Geography, buckets: int
) -> tuple[DataFrame, DataFrame, DataFrame]:
    """Parcels of the day's `answers`, of the `lookup` and of the `probes`, each with `geoid` and `area_m2`."""
    outlines = block_groups.select("geoid", "area_m2", "cores").toArrow()
    cores = broadcast(positions.sparkSession, read_cores(outlines) if settings.assign == "polygon" else None)
    areas = broadcast(positions.sparkSession, pl.DataFrame(outlines.drop_columns("cores")))

    def sort_by_role(tables: Tables) -> Iterator[Shipment]:
        points = name_points(tables["positions"], BY_PLACE, buckets, cores.value)
        yield unsettled(points)
        rows = tables["positions"].with_columns(points["point"], points["bucket"])
        yield Shipment("answers", rows.drop("lat", "lon").filter(ROLE == Role.DAY), BUCKET)
        yield Shipment("lookup", rows.drop("lat", "lon").filter(ROLE == Role.LOOKUP), BUCKET)
        yield Shipment("probes", rows.filter(ROLE > Role.LOOKUP), BUCKET)

    def label(tables: Tables) -> Iterator[Shipment]:
        for name in tables.keys() - {"geoids"}:
            geoids = geoids_of(tables[name]["point"], tables)
            area_m2 = areas.value["area_m2"].gather(positions_in(areas.value["geoid"], geoids))
            yield Shipment(name, tables[name].drop("point", "bucket").with_columns(geoids, area_m2))

    sorted_out = parcels.transform(positions, sort_by_role, buckets, whole=False)
    points, *roles = parcels.gather_apart(sorted_out, buckets, ["points"], ["answers"], ["lookup"])
    located = locate_points(points, block_groups, settings, buckets)
    answers, lookup, probes = (parcels.transform(beside(rows, located), label, buckets) for rows in roles)
    return answers, lookup, probes
