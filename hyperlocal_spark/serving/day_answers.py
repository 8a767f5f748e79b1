"""A day's own requests -> their answers: a request's fix if the run believed it, else what the run inferred."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.cores import read_cores
from hyperlocal_spark.inference.points import geoids_of, locate_points, name_points, unsettled
from hyperlocal_spark.ingest.device_days import RowStep
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside, broadcast
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.parcels import Pending, Shipment, Tables
from hyperlocal_spark.serving.answers import ANSWER, NodeNamer, answer_from_locations
from hyperlocal_spark.settings.geography import Geography

OWN_FIX_CONFIDENCE = 0.95  # Nominal: nothing in the logs is truer than a good fix, to calibrate it against.
BY_IP = pl.col("ip_key").fill_null(pl.int_range(pl.len()))
NO_GOOD_FIXES = pl.DataFrame(schema={"ip_key": pl.Int64, "good_fixes": pl.Int64})


@dataclass(frozen=True)
class Judged:
    """What a run made of its day."""

    locations: DataFrame
    evidence: DataFrame | None  # The paper's methods leave none, and believe every fix.
    block_groups: DataFrame
    geography: Geography


def pose(rows: pl.DataFrame, usable: pl.Expr, name_nodes: NodeNamer, carried: pl.Expr) -> pl.DataFrame:
    """The `carried` columns, and what it takes to answer. A row that is not `usable` gets nothing to match by."""
    # The paper's methods know nothing of a request with no device id.
    in_graph = usable if name_nodes.method == "robust" else usable & pl.col("device").is_not_null()
    keys, fix = pl.when(in_graph).then(pl.col("ip_key", "node_id")), pl.when(usable).then(pl.col("lat", "lon"))
    return rows.with_columns(name_nodes(rows)).select(carried, keys, fix)


def answer_day(each_posed: Callable[[RowStep], DataFrame], judged: Judged, buckets: int) -> Pending:
    """`each_posed` applies a step to rows from `pose`. They come back with ANSWER, and whether it is `by_fix`."""
    block_groups, robust = judged.block_groups, judged.evidence is not None
    by_polygon = judged.geography.assign == "polygon"
    cores = broadcast(
        block_groups.sparkSession, read_cores(block_groups.select("geoid", "cores").toArrow()) if by_polygon else None
    )

    def ask(posed: pl.DataFrame) -> Iterator[Shipment]:
        points = name_points(posed, BY_IP, buckets, cores.value)
        yield unsettled(points)
        yield Shipment("questions", posed.drop("lat", "lon").with_columns(points["point"]), BY_IP)

    def prefer_fixes(rows: pl.DataFrame, tables: Tables) -> pl.DataFrame:
        """A believed fix is the answer, even if it lies in no block group."""
        by_fix = believed(rows, tables.get("good_fixes", NO_GOOD_FIXES)) if robust else rows["point"].is_not_null()
        confidence = OWN_FIX_CONFIDENCE if robust else None
        own = {"area_id": geoids_of(rows["point"], tables), "source": "fix", "confidence": confidence, "radius_m": None}
        answers = (pl.when(by_fix).then(pl.lit(own[name])).otherwise(name).alias(name) for name in ANSWER)
        return rows.with_columns(*answers, by_fix=by_fix)

    questions = each_posed(ask)
    if judged.evidence is not None:
        good_fixes = judged.evidence.where("good_fixes > 0").select(*NO_GOOD_FIXES.columns)
        questions = questions.union(parcels.pack_as(good_fixes, "good_fixes", pl.col("ip_key"), buckets))
    answers, points = answer_from_locations(questions, judged.locations, buckets)
    located = locate_points(points, block_groups, judged.geography, buckets)
    return Pending(beside(answers.parcels, located), answers.make).then(prefer_fixes)


def believed(rows: pl.DataFrame, good_fixes: pl.DataFrame) -> pl.Series:
    """Whether the run vouches for each row's fix.

    `locations` names the fixes that it discounted, and `ip_evidence` counts those that it found good on each IP.
    If more are left than it counted, as when the IP has been erased, there is no telling which, and none is believed.
    """
    ips = good_fixes.unique("ip_key")  # An IP has a row for each of its places.
    counted = ips["good_fixes"].gather(positions_in(ips["ip_key"], rows["ip_key"])).fill_null(0)
    is_left = pl.col("point").is_not_null() & ~pl.col("replaces_fixes")
    return rows.select(by_fix=is_left & (is_left.sum().over("ip_key") <= counted)).to_series()
