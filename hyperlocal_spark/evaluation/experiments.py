"""Runs every experiment on a day's requests."""

from dataclasses import dataclass
from datetime import date

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.evaluation import leave_one_out, rivals, traits
from hyperlocal_spark.evaluation.counts import add_up
from hyperlocal_spark.evaluation.holdout import HoldOut, hide_fixes, pose_questions
from hyperlocal_spark.evaluation.incumbent import GuessByIncumbent
from hyperlocal_spark.evaluation.leave_one_out import Variant
from hyperlocal_spark.evaluation.paper_tables import PaperTables
from hyperlocal_spark.evaluation.scores import score_trials
from hyperlocal_spark.evaluation.sources import describe_sources
from hyperlocal_spark.evaluation.trials import answer_by_lookup, answer_by_robust, lay_out
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.graph.nodes import sight_nodes
from hyperlocal_spark.graph.paper import build_graph, link_sightings
from hyperlocal_spark.inference.robust.context import History
from hyperlocal_spark.inference.robust.trust import Trust, grade_sources
from hyperlocal_spark.inference.robust.visits import VisitFinder
from hyperlocal_spark.ingest.profile import funnel
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.buckets import Rows, concat
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings

SMALL_CELLS = "(small cells)"


@dataclass(frozen=True)
class Background:
    """What is known before the day: nothing here may come from the day's own run."""

    atlas: Atlas
    centroids: pl.DataFrame  # `geoid`, `lat`, `lon` and `area_m2`.
    history: History | None = None
    lookup: DataFrame | None = None
    incumbent: GuessByIncumbent | None = None


@dataclass(frozen=True)
class Evaluation:
    """Aggregates only, with tiny cells suppressed."""

    day: date
    tables: dict[str, pl.DataFrame]
    used: int  # Requests.
    unlocated: int
    held_out_share: float
    history_day: date | None


def run_experiments(
    requests: Requests, background: Background, settings: Settings, with_sweeps: bool = False
) -> Evaluation:
    atlas, profile, hold_out = background.atlas, requests.profile, HoldOut.of(requests, settings)
    earlier = background.history.model.trust if background.history else Trust()
    with stage("Hiding some devices' fixes"):
        grading = grade_sources(requests, earlier, settings.robust)
        questions, unlocated = pose_questions(requests, hold_out, VisitFinder.of(requests, grading, settings))
        hidden = hide_fixes(requests, hold_out)
    robust = answer_by_robust(questions, hidden, background.history, atlas, settings)

    with stage("Trying the other methods"):
        lookup = None if background.lookup is None else answer_by_lookup(questions, background.lookup, profile)
        methods = [*rivals.PAPER_METHODS, rivals.NEAREST_FIX, rivals.PREFIX_MAJORITY]
        points = [
            rivals.truths(questions),
            rivals.guess_by_paper(questions, hidden, settings),
            *rivals.guess_by_rules_of_thumb(
                questions, hidden, grade_sources(hidden, earlier, settings.robust).grades, hold_out
            ),
        ]
        if background.incumbent:
            methods.append(rivals.INCUMBENT)
            points.append(background.incumbent(questions))
        guesses = atlas.assign(concat(*points)).collect().drop("lat", "lon")

    with stage("Leaving each known node out, as the paper does"):
        variants = leave_one_out.list_variants(settings.graph.radius_m, with_sweeps)
        counts = add_up(_leave_one_out(requests, background, variants, settings, with_sweeps))

    trials = lay_out(robust, lookup, guesses, methods, background.centroids, profile)
    min_cell = settings.evaluation.min_cell
    paper = PaperTables(counts, profile, variants, min_cell)
    tables = score_trials(trials, settings) | {"funnel": _funnel(profile.tallies, min_cell)} | paper.core()
    tables["sources"] = describe_sources(grading.sources, profile, min_cell)
    history_day = background.history.day if background.history else None
    tables |= paper.sweeps() if with_sweeps else {}
    return Evaluation(requests.day, tables, requests.count, unlocated, hold_out.share, history_day)


def _leave_one_out(
    requests: Requests, background: Background, variants: list[Variant], settings: Settings, with_sweeps: bool
) -> dict[str, Rows]:
    radius_m = settings.graph.radius_m
    sightings = sight_nodes(requests, radius_m).stored()
    graphs = {radius_m: link_sightings(sightings, requests, settings.graph).graph()}
    for other in sorted({variant.radius_m for variant in variants} - {radius_m}):
        graphs[other] = build_graph(requests, settings.graph.model_copy(update={"radius_m": other}))
    predictions = background.atlas.assign(leave_one_out.predict(graphs, variants, settings, sightings.buckets))
    counts = leave_one_out.mark(predictions, variants, background.centroids)
    counts |= traits.count_traffic(sightings, settings.graph.min_iat_s)
    if with_sweeps:
        counts |= traits.count_reclassified(requests) | traits.count_degrees(graphs[radius_m])
    return counts


def _funnel(tallies: pl.DataFrame, min_cell: int) -> pl.DataFrame:
    """Tiny cells are pooled rather than blanked, so that the rows still add up."""
    is_tiny = pl.col("requests") < min_cell
    pooled = funnel(tallies, needs_device_id=False).with_columns(
        pl.when(is_tiny).then(pl.lit(SMALL_CELLS)).otherwise(name).alias(name) for name in ("ssp", "outcome")
    )
    return pooled.group_by("ssp", "outcome", maintain_order=True).agg(pl.sum("requests"))
