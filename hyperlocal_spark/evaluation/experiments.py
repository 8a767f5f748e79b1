"""Runs every experiment on a day's requests. They share one Sedona join, besides the one inside `robust`."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.evaluation import leave_one_out, rivals, traits
from hyperlocal_spark.evaluation.holdout import HoldOut, hide_fixes, pose_questions
from hyperlocal_spark.evaluation.incumbent import GuessByIncumbent
from hyperlocal_spark.evaluation.leave_one_out import Variant
from hyperlocal_spark.evaluation.locating import with_block_groups
from hyperlocal_spark.evaluation.paper_tables import COUNTS, PaperTables
from hyperlocal_spark.evaluation.scores import score_trials
from hyperlocal_spark.evaluation.trials import answer_by_lookup, answer_by_robust, lay_out
from hyperlocal_spark.graph.paper import build_graph, link_sightings, sightings_by_device
from hyperlocal_spark.inference.robust.flow import History
from hyperlocal_spark.ingest.keying import ssp_id
from hyperlocal_spark.ingest.profile import funnel
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings

SMALL_CELLS = "(small cells)"


@dataclass(frozen=True)
class Background:
    """What is known before the day: nothing here may come from the day's own run."""

    block_groups: DataFrame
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
    buckets, hold_out = requests.buckets, HoldOut.of(requests, settings)
    with stage("Hiding some devices' fixes"):
        exam = rivals.Exam(pose_questions(requests, hold_out, settings), buckets)
        unlocated = int(parcels.collect(exam.questions, "unlocated")["unlocated"]["requests"].sum())
        hidden = hide_fixes(requests, hold_out)
    robust = answer_by_robust(exam, hidden, background.history, background.block_groups, settings)

    with stage("Trying the other methods"):
        lookup = None if background.lookup is None else answer_by_lookup(exam, background.lookup)
        methods = [*rivals.PAPER_METHODS, rivals.NEAREST_FIX, rivals.PREFIX_MAJORITY]
        points = [
            exam.truths(),
            rivals.guess_by_paper(exam, hidden, settings),
            rivals.guess_by_rules_of_thumb(exam, hidden, hold_out),
        ]
        if background.incumbent:
            methods.append(rivals.INCUMBENT)
            points.append(background.incumbent(exam))

    with stage("Leaving each known node out, as the paper does"):
        variants = leave_one_out.list_variants(settings.graph.radius_m, with_sweeps)
        predictions, counts = _leave_one_out(requests, variants, settings, with_sweeps)

    with stage("Assigning block groups and marking the answers"):
        located = with_block_groups(
            parcels.together(*points, predictions), background.block_groups, settings.geography, buckets
        )
        guesses = parcels.collect(located, "guesses")["guesses"]
        mark = partial(leave_one_out.mark, variants=variants, centroids=background.centroids if with_sweeps else None)
        marked = parcels.transform(parcels.named(located, "nodes", "predictions"), mark, buckets)
        counted = traits.add_up(counts.union(marked), *COUNTS)

    tallies, min_cell = requests.profile.tallies, settings.evaluation.min_cell
    ssps = {ssp_id(name): name for name in tallies["ssp"]}
    trials = lay_out(robust, lookup, guesses, methods, background.centroids, ssps)
    paper = PaperTables(counted, tallies, ssps, variants, min_cell)
    tables = score_trials(trials, settings) | {"funnel": _funnel(tallies, min_cell)} | paper.core()
    history_day = background.history.day if background.history else None
    tables |= paper.sweeps() if with_sweeps else {}
    return Evaluation(requests.day, tables, requests.count, unlocated, hold_out.share, history_day)


def _leave_one_out(
    requests: Requests, variants: list[Variant], settings: Settings, with_sweeps: bool
) -> tuple[DataFrame, DataFrame]:
    """Parcels of points that need block groups, and of counts."""
    radius_m = settings.graph.radius_m
    sightings = parcels.gather(sightings_by_device(requests, radius_m), requests.buckets)
    graphs = {radius_m: link_sightings(sightings, requests, settings.graph)}
    for other in sorted({variant.radius_m for variant in variants} - {radius_m}):
        graphs[other] = build_graph(requests, settings.graph.model_copy(update={"radius_m": other}))
    counts = [traits.count_traffic(sightings, settings.graph.min_iat_s, requests.buckets)]
    if with_sweeps:
        counts += [traits.count_reclassified(requests), traits.count_degrees(graphs[radius_m])]
    return leave_one_out.predict(graphs, variants, settings, requests.buckets), parcels.together(*counts)


def _funnel(tallies: pl.DataFrame, min_cell: int) -> pl.DataFrame:
    """Tiny cells are pooled rather than blanked, so that the rows still add up."""
    is_tiny = pl.col("requests") < min_cell
    pooled = funnel(tallies, needs_device_id=False).with_columns(
        pl.when(is_tiny).then(pl.lit(SMALL_CELLS)).otherwise(name).alias(name) for name in ("ssp", "outcome")
    )
    return pooled.group_by("ssp", "outcome", maintain_order=True).agg(pl.sum("requests"))
