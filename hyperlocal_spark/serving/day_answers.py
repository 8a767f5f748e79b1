"""A day's own requests -> their answers: a request's fix if the run believed it, else what the run inferred."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
from pyspark import Broadcast
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.inference.robust.fixes import source_of_fix
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, from_spark
from hyperlocal_spark.runtime.caching import broadcast
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.serving.answers import ANSWER, IP, NODE, SHARD, NodeNamer, answer_from_locations, group_locations

POSED = {"ip_key": pl.Int64, "node_id": pl.Int64, "lat": pl.Float64, "lon": pl.Float64}
GOOD_FIXES = Shape(dict.fromkeys(("ip_key", "good_fixes", "shard"), pl.Int64), key=IP + SHARD)


@dataclass(frozen=True)
class OwnFixes:
    """What `robust` makes of a request's own fix. The paper's methods believe every one, and give no confidence."""

    model: Model
    min_confidence: float

    @property
    def may_be_believed(self) -> pl.Expr:
        believed = self.model.trust.believed
        return pl.lit(True) if believed is None else source_of_fix().is_in(believed)


@dataclass(frozen=True)
class Judged:
    """What a run made of its day."""

    locations: DataFrame
    evidence: DataFrame | None
    atlas: Atlas
    own_fixes: OwnFixes | None


def pose(
    requests: Rows, usable: pl.Expr, name_nodes: NodeNamer, carried: Mapping[str, Any], own: OwnFixes | None
) -> Rows:
    """The `carried` columns, and what it takes to answer. A row that is not `usable` gets nothing to match by."""
    # The paper's methods know nothing of a request with no device id.
    in_graph = usable if name_nodes.method == "robust" else usable & pl.col("device").is_not_null()
    keys, fix = (
        pl.when(in_graph).then(pl.col("ip_key", "node_id")),
        pl.when(usable & own.may_be_believed if own else usable).then(pl.col("lat", "lon")),
    )
    shape = Shape({**carried, **POSED})
    return requests.map(lambda rows: rows.with_columns(name_nodes(rows)).with_columns(keys, fix), shape)


def answer_day(posed: Rows, judged: Judged, crowded: Crowds, roughly: bool = False) -> Rows:
    """The same rows with an ANSWER, and whether it is `by_fix`. `roughly` spares a sample the polygons."""
    assign = judged.atlas.assign_roughly if roughly else judged.atlas.assign
    inputs = [
        assign(posed.by(crowded.spread(IP, NODE))),
        group_locations(judged.locations, crowded, posed.buckets),
    ]
    rated = None
    if judged.evidence is not None and (own := judged.own_fixes):
        rated = broadcast(posed.spark, own.model.rate_own_fixes(judged.atlas.areas(), own.min_confidence))
        good_fixes = judged.evidence.where("good_fixes > 0").select("ip_key", "good_fixes")
        inputs.append(from_spark(good_fixes, GOOD_FIXES, posed.buckets, partial(crowded.copy, key=IP)))
    return apply(partial(_answer, crowded, rated), *inputs, gives=posed.shape.adding(**ANSWER, by_fix=pl.Boolean))


def _answer(
    crowded: Crowds,
    rated: Broadcast[pl.DataFrame] | None,
    questions: pl.DataFrame,
    locations: pl.DataFrame,
    good_fixes: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """A believed fix is the answer, even if it lies in no block group."""
    rows = answer_from_locations(questions, locations)
    by_fix = rows["lat"].is_not_null() if good_fixes is None else _believed(rows, good_fixes, crowded)
    own = {"area_id": rows["geoid"], "source": "fix", "confidence": None, "radius_m": None}
    if rated:
        own |= rated.value.gather(positions_in(rated.value["block_group"], rows["geoid"])).to_dict()
    answers = (pl.when(by_fix).then(pl.lit(own[name])).otherwise(name).alias(name) for name in ANSWER)
    return rows.with_columns(*answers, by_fix=by_fix)


def _believed(rows: pl.DataFrame, good_fixes: pl.DataFrame, crowded: Crowds) -> pl.Series:
    """Whether the run vouches for each row's fix.

    `locations` names the fixes that it discounted, and `ip_evidence` counts those that it found good on each IP.
    If more are left than it counted, as when the IP has been erased, there is no telling which, and none is believed.
    """
    counted = pl.lit(good_fixes["good_fixes"].gather(positions_in(good_fixes["ip_key"], rows["ip_key"])).fill_null(0))
    is_left = pl.col("lat").is_not_null() & ~pl.col("replaces_fixes")
    # The count of a crowded address is of one shard, and so can only show that it has not been erased.
    is_vouched_for = (is_left.sum().over("ip_key") <= counted) | ((crowded.count(IP) > 1) & (counted > 0))
    return rows.select(by_fix=is_left & is_vouched_for).to_series()
