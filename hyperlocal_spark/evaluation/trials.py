"""Puts the questions to `robust` and to yesterday's lookup, and lays every method's answers beside the truth."""

from collections.abc import Sequence

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.evaluation.rivals import PREFIX_MAJORITY, TRUTH, majorities
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust import flow
from hyperlocal_spark.inference.robust.context import History
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, from_spark
from hyperlocal_spark.serving.answers import ANSWER, GEOID, answer_from_locations, answer_from_lookup, group_locations
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import IP_EVIDENCE, LOCATIONS

ROBUST, LOOKUP = "robust", "lookup"
URBAN_KM2 = 4  # A block group has about 1,500 people, so this is about 1,000 to the square mile.
KINDS = Shape({"ip_key": pl.Int64, "connection": pl.String}, key=pl.col("ip_key"))


def answer_by_robust(
    questions: Rows, hidden: Requests, history: History | None, atlas: Atlas, settings: Settings
) -> pl.DataFrame:
    """Every question, with the `connection` that its IP was found to be and its answer, however unsure."""
    unfiltered = settings.model_copy(update={"robust": settings.robust.model_copy(update={"min_confidence": 0})})
    located = flow.locate_day(hidden, history, atlas, unfiltered).tables
    kinds = from_spark(located[IP_EVIDENCE].selectExpr("ip_key", "kind AS connection"), KINDS, questions.buckets)
    locations = group_locations(located[LOCATIONS], Crowds(), questions.buckets)

    def answer(asked: pl.DataFrame, locations: pl.DataFrame, kinds: pl.DataFrame) -> pl.DataFrame:
        return answer_from_locations(asked, locations).join(kinds.unique("ip_key"), "ip_key", "left")

    answers = apply(answer, questions, locations, kinds, gives=questions.shape.adding(**ANSWER, **KINDS.columns))
    return answers.collect().with_columns(GEOID)


def answer_by_lookup(questions: Rows, lookup: DataFrame, profile: Profile) -> pl.DataFrame:
    return answer_from_lookup(questions, lookup, profile).collect().select("id", GEOID, "confidence", "source")


def lay_out(
    robust: pl.DataFrame,
    lookup: pl.DataFrame | None,
    guesses: pl.DataFrame,
    rivals: Sequence[str],
    centroids: pl.DataFrame,
    profile: Profile,
) -> pl.DataFrame:
    """One row for each `method` and question, with a null `geoid` where the method gave none.

    Only `robust` and the lookup are asked about the requests whose fix was not `withheld`.
    """
    truths = guesses.filter(method=TRUTH).select("id", true_geoid="geoid")
    sizes = centroids.select(true_geoid="geoid", urban=pl.col("area_m2") < URBAN_KM2 * 1e6)
    questions = (
        robust.join(truths.join(sizes, "true_geoid"), "id", "left")
        .filter(~pl.col("held_out") | pl.col("true_geoid").is_not_null())
        .select(
            *("id", "device", "prefix_key", "held_out", "withheld", "lapse", "connection", "^true_.*$"),
            ssp=profile.ssp_name(),
            density=pl.when("urban").then(pl.lit("urban")).otherwise(pl.lit("rural")),
        )
    )
    withheld = questions.filter("withheld")
    answered = {ROBUST: questions.join(robust.select("id", "geoid", "confidence", "source"), "id")}
    if lookup is not None:
        answered[LOOKUP] = questions.join(lookup, "id", "left")
    for method in rivals:
        own = guesses.filter(method=method).drop("method")
        answered[method] = (
            withheld.join(majorities(own), "prefix_key", "left")
            if method == PREFIX_MAJORITY
            else withheld.join(own, "id", "left")
        )
    trials = pl.concat(
        (rows.with_columns(method=pl.lit(method, pl.Enum(list(answered)))) for method, rows in answered.items()),
        how="diagonal",
    )
    error_m = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon"))
    centred = trials.join(centroids.select("geoid", "lat", "lon"), "geoid", "left")
    return centred.with_columns(error_m=error_m).drop("prefix_key", "lat", "lon", "true_lat", "true_lon")
