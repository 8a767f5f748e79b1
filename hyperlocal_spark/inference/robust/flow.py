"""The robust method: requests and yesterday's evidence -> the day's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.inference.robust.context import Context, History
from hyperlocal_spark.inference.robust.links import build_graph
from hyperlocal_spark.inference.robust.lookup import draft_lookup
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.inference.robust.results import Results, calibrate
from hyperlocal_spark.inference.robust.rounds import vote_on_ips, vote_on_visits
from hyperlocal_spark.inference.robust.study import study_ips
from hyperlocal_spark.inference.robust.trust import Trust, grade_sources
from hyperlocal_spark.inference.robust.visits import find_visits
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.buckets import Parts, Rows, as_frame, concat
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import Table


@dataclass(frozen=True)
class Located:
    tables: dict[Table, Parts]
    model: Model | None = None  # The paper's methods learn nothing.
    # At another `min_confidence`, and of only some nodes.
    locations_at: Callable[[float, pl.Series | None], DataFrame] | None = None

    def frame(self, table: Table) -> DataFrame:
        return as_frame(self.tables[table])


def locate_day(requests: Requests, history: History | None, atlas: Atlas, settings: Settings) -> Located:
    with stage("Grading the sources"):
        grading = grade_sources(requests, history.model.trust if history else Trust(), settings.robust)
        context = Context.of(requests, history, grading.trust, settings)
    with stage("Building the graph"):
        visits = find_visits(requests, grading, settings)
        study = study_ips(visits, history, context)
        graph = build_graph(study, context)
    with stage("Voting on fixed IPs"):
        of_ips, placed_ips = vote_on_ips(graph, study, context)
    with stage("Voting on visits"):
        of_visits = vote_on_visits(graph, study, placed_ips, context)
    with stage("Assigning block groups and calibrating"):
        for_lookup, stops = draft_lookup(study.evidence, context)
        positions = atlas.assign(concat(of_ips.positions, of_visits.positions, for_lookup, study.probes))
        marked_ballots = concat(of_ips.marked_ballots, of_visits.marked_ballots)
        results = calibrate(Results.of(context, atlas), positions, marked_ballots, study.sharing)
    tables = results.tables(graph, positions, stops, study.evidence)
    return Located(tables, results.model, partial(_some_locations, results, positions))


def _some_locations(results: Results, positions: Rows, min_confidence: float, nodes: pl.Series | None) -> DataFrame:
    """Rating an answer is most of the work, so the others are left out first."""
    if nodes is not None:
        positions = positions.map(lambda rows: rows.filter(pl.col("id").is_in(nodes.implode())))
    return results.locations(positions, min_confidence).to_spark()
