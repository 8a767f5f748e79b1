"""Exact points that strangers share: an IP database's town, a grid's node, the centre of an approximate region."""

import polars as pl
from pyspark.sql import functions as F

from hyperlocal_spark.inference.robust.fixes import Crowd, point_position
from hyperlocal_spark.ingest.requests import NETWORK
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply

CELLS_PER_DEGREE = 1000  # About 100 m: the noise of true fixes around a point.
MIN_SHARE_OF_CELL = 0.7  # Of its senders. A true point that recurs lies amid other true fixes.
FEW, MANY = 2, 4  # Networks. One household's devices rarely show more than one between them.
MAX_SHARED_POINTS = 1_000_000  # The most crowded are sent to every worker.

CELL = pl.sum_horizontal(
    (axis * CELLS_PER_DEGREE).round().cast(pl.Int64) * scale
    for axis, scale in zip(point_position(), (1_000_003, 1), strict=True)
)
SENDERS = Shape(dict.fromkeys(("point", "source", "device", "network"), pl.Int64), key=CELL)
SHARED_POINTS = Shape({"point": pl.Int64, "crowd": pl.Int8, "networks": pl.Int64})


def list_senders(fixes: pl.DataFrame) -> pl.DataFrame:
    return fixes.lazy().group_by("point", "source", "device").agg(network=NETWORK.min()).collect()


def find_shared_points(senders: Rows, false_sources: list[int]) -> pl.DataFrame:
    shared = apply(lambda rows: crowds_of(rows, false_sources), senders, gives=SHARED_POINTS).to_spark()
    most_shared = shared.orderBy(F.desc("networks"), F.desc("point")).limit(MAX_SHARED_POINTS)
    return pl.DataFrame(most_shared.toArrow()).drop("networks")


def crowds_of(senders: pl.DataFrame, false_sources: list[int]) -> pl.DataFrame:
    """Given all the senders of some cells. Devices are counted, so that no one's number of requests matters."""
    is_false = pl.col("source").is_in(false_sources)
    # A false source's points that no other source sends need no marking, and may be as many as its requests.
    others, false_points = senders.remove(is_false), senders.filter(is_false)["point"].implode()
    devices = others.group_by("point", "device").agg(pl.min("network"))
    points = devices.group_by("point").agg(devices=pl.len(), networks=pl.col("network").n_unique())
    stands_alone = pl.col("devices") >= MIN_SHARE_OF_CELL * pl.sum("devices").over("cell")
    crowd = pl.coalesce(
        pl.when(pl.col("point").is_in(false_points)).then(Crowd.FALSE),
        pl.when(stands_alone, pl.col("networks") >= MANY).then(Crowd.MANY),
        pl.when(stands_alone, pl.col("networks") >= FEW).then(Crowd.FEW),
    )
    return points.with_columns(cell=CELL).with_columns(crowd=crowd).drop_nulls("crowd")
