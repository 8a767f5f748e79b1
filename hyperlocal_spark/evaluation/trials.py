"""Puts the questions to `robust` and to yesterday's lookup, and lays every method's answers beside the truth."""

from collections.abc import Sequence

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.evaluation.rivals import INCUMBENT, PREFIX_MAJORITY, TRUTH, majorities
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

ROBUST, LOOKUP, COMBINED = "robust", "lookup", "robust-else-incumbent"
URBAN_KM2 = 4  # A block group has about 1,500 people, so this is about 1,000 to the square mile.
KINDS = Shape({"ip_key": pl.Int64, "connection": pl.String}, key=pl.col("ip_key"))


def answer_by_robust(
    questions: Rows, hidden: Requests, history: History | None, atlas: Atlas, settings: Settings
) -> pl.DataFrame:
    """Every question, with its `connection`, the `area_id` that `enrich` would give, and a `geoid` however unsure."""
    located = flow.locate_day(hidden, history, atlas, settings)
    assert located.locations_at
    kinds = located.frame(IP_EVIDENCE).selectExpr("ip_key", "kind AS connection")
    given, unsure = (
        group_locations(rows, Crowds(), questions.buckets)
        for rows in (located.frame(LOCATIONS), located.locations_at(0, None))
    )

    def answer(asked: pl.DataFrame, given: pl.DataFrame, unsure: pl.DataFrame, kinds: pl.DataFrame) -> pl.DataFrame:
        answers = answer_from_locations(asked, unsure).with_columns(GEOID)
        areas = answers.with_columns(answer_from_locations(asked, given)["area_id"])
        return areas.join(kinds.unique("ip_key"), "ip_key", "left")

    shape = questions.shape.adding(**ANSWER, **KINDS.columns, geoid=pl.String)
    return apply(answer, questions, given, unsure, from_spark(kinds, KINDS, questions.buckets), gives=shape).collect()


def answer_by_lookup(questions: Rows, lookup: DataFrame, profile: Profile) -> pl.DataFrame:
    return (
        answer_from_lookup(questions, lookup, profile).collect().select("id", GEOID, "area_id", "confidence", "source")
    )


def lay_out(
    robust: pl.DataFrame,
    lookup: pl.DataFrame | None,
    guesses: pl.DataFrame,
    rivals: Sequence[str],
    centroids: pl.DataFrame,
    profile: Profile,
) -> pl.DataFrame:
    """One row for each `method` and question, with a null `geoid` where the method gave none.

    Only `robust` and the lookup are asked about the requests that were not `held_out`.
    """
    truths = guesses.filter(method=TRUTH).select("id", true_geoid="geoid")
    sizes = centroids.select(true_geoid="geoid", urban=pl.col("area_m2") < URBAN_KM2 * 1e6)
    questions = (
        robust.join(truths.join(sizes, "true_geoid"), "id", "left")
        .filter(~pl.col("held_out") | pl.col("true_geoid").is_not_null())
        .select(
            *("id", "device", "prefix_key", "held_out", "connection", "^true_.*$"),
            ssp=profile.ssp_name(),
            density=pl.when("urban").then(pl.lit("urban")).otherwise(pl.lit("rural")),
        )
    )
    held_out = questions.filter("held_out")
    answered = {ROBUST: questions.join(robust.select("id", "geoid", "area_id", "confidence", "source"), "id")}
    if lookup is not None:
        answered[LOOKUP] = questions.join(lookup, "id", "left")
    for method in rivals:
        own = guesses.filter(method=method).drop("method")
        answered[method] = (
            held_out.join(majorities(own), "prefix_key", "left")
            if method == PREFIX_MAJORITY
            else held_out.join(own, "id", "left")
        ).with_columns(area_id="geoid")
    if INCUMBENT in answered:
        # As a user would combine them: ours if it names a block group.
        ours = answered[ROBUST].filter("held_out", GEOID.is_not_null())
        answered[COMBINED] = pl.concat(
            [ours.with_columns(confidence=None), answered[INCUMBENT].join(ours, "id", "anti")], how="diagonal_relaxed"
        )
    trials = pl.concat(
        (rows.with_columns(method=pl.lit(method, pl.Enum(list(answered)))) for method, rows in answered.items()),
        how="diagonal_relaxed",
    )
    error_m = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon"))
    centred = trials.join(centroids.select("geoid", "lat", "lon"), "geoid", "left")
    return centred.with_columns(error_m=error_m).drop("prefix_key", "lat", "lon", "true_lat", "true_lon")
