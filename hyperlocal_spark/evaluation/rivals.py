"""The methods that `robust` is compared with. Each guesses a point for some of the questions."""

from collections.abc import Callable

import polars as pl
from pyspark.sql import functions as F

from hyperlocal_spark.evaluation.holdout import QUESTIONS, HoldOut
from hyperlocal_spark.graph.paper import build_graph
from hyperlocal_spark.inference.robust.fixes import IS_PRECISE, Grades, grade_fixes
from hyperlocal_spark.inference.wvrn import infer_positions
from hyperlocal_spark.ingest.requests import REQUESTS, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, from_spark
from hyperlocal_spark.serving.answers import NodeNamer
from hyperlocal_spark.settings import Settings

PAPER_METHODS = ("paper-min-iat", "paper-num-moves")
NEAREST_FIX, PREFIX_MAJORITY, INCUMBENT, TRUTH = "nearest-fix", "prefix-majority", "incumbent", "truth"
MAX_PREFIX_VOTERS = 15
GUESSES = Shape({"method": pl.String, "id": pl.Int64, "lat": pl.Float64, "lon": pl.Float64})
FIXES = Shape({name: REQUESTS[name] for name in ("device", "ms", "ip_key", "prefix_key", "lat", "lon")})
# A rival is never shown the truth.
ASKED = Shape({name: kind for name, kind in QUESTIONS.columns.items() if not name.startswith("true_")})


def truths(questions: Rows) -> Rows:
    method = pl.lit(TRUTH)
    return questions.map(
        lambda rows: rows.select("id", lat="true_lat", lon="true_lon", method=method).drop_nulls(), GUESSES
    )


def ask(questions: Rows, known: Rows, by: str, guess: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]) -> Rows:
    """Puts the held-out questions to a method, beside what it knows of their column `by`."""
    asked = questions.map(lambda rows: rows.filter("held_out").drop_nulls(by), ASKED.by(pl.col(by)))
    return apply(lambda *tables: guess(*tables).drop_nulls("lat"), asked, known.by(pl.col(by)), gives=GUESSES)


def guess_by_paper(questions: Rows, hidden: Requests, settings: Settings) -> Rows:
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

    known = from_spark(positions, GUESSES.adding(ip_key=pl.Int64).by(pl.col("ip_key")), questions.buckets)
    return ask(questions, known, "ip_key", guess)


def guess_by_rules_of_thumb(questions: Rows, hidden: Requests, grades: Grades, hold_out: HoldOut) -> list[Rows]:
    """The device's nearest fix in time, and the voters of its prefix. Neither is given false or coarse fixes."""

    def list_fixes(requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        good = grade_fixes(requests.drop_nulls("lat").filter(pl.col("ms") >= 0), grades).filter(IS_PRECISE)
        return good.filter(hold_out.takes_part), _first_fixes(good.drop_nulls("prefix_key"))

    of_devices, of_prefixes = hidden.rows.split(
        list_fixes, [FIXES.by(pl.col("device")), FIXES.by(pl.col("prefix_key"))]
    )
    return [ask(questions, of_devices, "device", nearest_fix), ask(questions, of_prefixes, "prefix_key", prefix_voters)]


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
