"""The methods that `robust` is compared with. Each ships `guesses`: a `method`, a question's `id` and a point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.evaluation.holdout import HoldOut
from hyperlocal_spark.graph.paper import build_graph
from hyperlocal_spark.inference.points import BY_POINT
from hyperlocal_spark.inference.robust.fixes import COARSE_M, grade_fixes
from hyperlocal_spark.inference.robust.flow import grade
from hyperlocal_spark.inference.wvrn import infer_positions
from hyperlocal_spark.ingest.requests import Requests, each_chunk
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.serving.answers import NodeNamer
from hyperlocal_spark.settings import Settings

PAPER_METHODS = ("paper-min-iat", "paper-num-moves")
NEAREST_FIX, PREFIX_MAJORITY, INCUMBENT, TRUTH = "nearest-fix", "prefix-majority", "incumbent", "truth"
MAX_PREFIX_VOTERS = 15


@dataclass(frozen=True)
class Exam:
    """The held-out questions, for a method to answer from what it knows."""

    questions: DataFrame
    buckets: int

    def truths(self) -> DataFrame:
        method = pl.lit(TRUTH)
        return self._reship(
            lambda asked: _as_guesses(asked.with_columns(lat="true_lat", lon="true_lon", method=method))
        )

    def answer(
        self, known: DataFrame, by: str, guess: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
    ) -> DataFrame:
        """`known` is parcels of one table of that name, cut `by` a column that the questions have too."""

        def answer(tables: Tables) -> Iterator[Shipment]:
            if "known" in tables:
                yield _as_guesses(guess(tables["questions"], tables["known"]))

        asked = self._reship(
            lambda rows: Shipment("questions", rows.filter("withheld").drop_nulls(by).drop("^true_.*$"), pl.col(by))
        )
        return parcels.exchange(asked.union(known), answer, self.buckets)

    def _reship(self, ship: Callable[[pl.DataFrame], Shipment]) -> DataFrame:
        questions = parcels.named(self.questions, "questions")
        return parcels.transform(questions, lambda tables: [ship(tables["questions"])], self.buckets)


def guess_by_paper(exam: Exam, hidden: Requests, settings: Settings) -> DataFrame:
    graph = build_graph(hidden, settings.graph)
    observed = graph.vertices.where("seen_at IS NULL AND lat IS NOT NULL").withColumn(
        "method", F.explode(F.lit(list(PAPER_METHODS)))
    )
    positions = observed.select("id", "ip_key", "lat", "lon", "method")
    for method in PAPER_METHODS:
        inferred = infer_positions(graph, settings.inference.model_copy(update={"method": method}), carried=("ip_key",))
        positions = positions.union(inferred.select("id", "ip_key", "lat", "lon", F.lit(method)))
    name_mobile_nodes = NodeNamer(PAPER_METHODS[0], hidden.day, hidden.key)

    def guess(asked: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        nodes = pl.concat(asked.select("id", node=node) for node in (name_mobile_nodes(asked), "ip_key"))
        return nodes.join(known.rename({"id": "node"}), "node")

    return exam.answer(parcels.pack_as(positions, "known", pl.col("ip_key"), exam.buckets), "ip_key", guess)


def guess_by_rules_of_thumb(exam: Exam, hidden: Requests, hold_out: HoldOut) -> DataFrame:
    """The device's nearest fix in time, and the voters of its prefix. Neither is given false or coarse fixes."""
    grades = grade(hidden)

    def list_fixes(requests: pl.DataFrame) -> Iterator[Shipment]:
        good = grade_fixes(requests.lazy(), grades).filter(pl.col("error_m") <= COARSE_M, pl.col("ms") >= 0)
        fixes = good.select("device", "ms", "ip_key", "prefix_key", "lat", "lon").collect()
        yield Shipment("of_devices", fixes.filter(hold_out.takes_part), pl.col("device"))
        yield Shipment("of_prefixes", _first_fixes(fixes.drop_nulls("prefix_key")), pl.col("prefix_key"))

    listed = parcels.gather(each_chunk(hidden, list_fixes), exam.buckets)
    of_devices, of_prefixes = (
        parcels.named(listed, name).withColumn("name", F.lit("known")) for name in ("of_devices", "of_prefixes")
    )
    return exam.answer(of_devices, "device", nearest_fix).union(exam.answer(of_prefixes, "prefix_key", prefix_voters))


def nearest_fix(asked: pl.DataFrame, fixes: pl.DataFrame) -> pl.DataFrame:
    in_order = fixes.select("device", "ms", "lat", "lon").sort("ms", "lat", "lon")
    found = asked.sort("ms").join_asof(in_order, on="ms", by="device", strategy="nearest", check_sortedness=False)
    return found.with_columns(method=pl.lit(NEAREST_FIX))


def prefix_voters(asked: pl.DataFrame, fixes: pl.DataFrame) -> pl.DataFrame:
    """Their `id` is the prefix's, and `majorities` counts them once they have block groups."""
    voters = _first_fixes(fixes.join(asked, "prefix_key", "semi"))
    drawn = voters.sort("device", "ip_key").group_by("prefix_key").head(MAX_PREFIX_VOTERS)
    return drawn.with_columns(id="prefix_key", method=pl.lit(PREFIX_MAJORITY))


def majorities(voters: pl.DataFrame) -> pl.DataFrame:
    """Each `prefix_key` with its commonest `geoid`."""
    votes = voters.drop_nulls("geoid").group_by("geoid", prefix_key="id").len()
    return votes.sort("len", "geoid").unique("prefix_key", keep="last").drop("len")


def _first_fixes(fixes: pl.DataFrame) -> pl.DataFrame:
    """One vote for each device on each address, however chatty it is."""
    return fixes.sort("ms", "lat", "lon").unique(["device", "ip_key"], keep="first")


def _as_guesses(rows: pl.DataFrame) -> Shipment:
    return Shipment("guesses", rows.select("method", "id", "lat", "lon").drop_nulls(), BY_POINT)
