"""Positions with block groups -> what was learnt, and the rows of the warehouse's tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import polars as pl
from pyspark import Broadcast

from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.inference.robust.ballots import BASIS, DAY_S, GAP_S, Basis, Kind, ballot_scorecard
from hyperlocal_spark.inference.robust.confidence import unbiased
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, KIND, lifetime_days
from hyperlocal_spark.inference.robust.ips import NAMED, as_word
from hyperlocal_spark.inference.robust.links import Graph
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.inference.robust.positions import ROLE, Role
from hyperlocal_spark.inference.robust.probes import measure_rarity
from hyperlocal_spark.inference.robust.visits import IS_TODAY
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.runtime.buckets import Parts, Rows, Shape, collect
from hyperlocal_spark.runtime.caching import broadcast
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import EDGES, IP_EVIDENCE, LOCATIONS, LOOKUP, NODES, Table

IS_TRIAL = ROLE > Role.LOOKUP


def calibrate(results: Results, positions: Rows, marked_ballots: Rows, sharing: Rows) -> Results:
    """Refits the model to the probes, which are a sample of bounded size."""
    trials, marked, shared = collect(positions.map(lambda rows: rows.filter(IS_TRIAL)), marked_ballots, sharing)
    truths = trials.filter(ROLE == Role.TRUTH).select("id", pl.col("lat", "lon", "geoid").name.prefix("true_"))
    # In order, since floating-point sums depend on it.
    probes = results.with_areas(trials.filter(ROLE != Role.TRUTH).join(truths, "id").sort("id"))
    day, lookup, own = (probes.filter(role == ROLE) for role in (Role.DAY_PROBE, Role.LOOKUP_PROBE, Role.FIX_PROBE))
    earlier, rarity = results.model, measure_rarity(shared)
    model = Model(
        earlier.trust,
        ballot_scorecard(earlier.ballots).fitted(marked.sort(pl.all()), pl.col("right"), unbiased(rarity)),
        earlier.day.refitted(day, rarity),
        earlier.lookup.refitted(lookup, rarity),
        earlier.own_fix.refitted(own, ceiling=earlier.trust.good_share),
    )
    return replace(results, model=model)


@dataclass(frozen=True)
class Results:
    day: date
    settings: Settings
    model: Model
    areas: Broadcast[pl.DataFrame]

    @classmethod
    def of(cls, context: Context, atlas: Atlas) -> Results:
        areas = broadcast(atlas.block_groups.sparkSession, atlas.areas())
        return cls(context.day, context.settings, context.model, areas)

    def tables(self, graph: Graph, positions: Rows, stops: Rows, evidence: Rows) -> dict[Table, Parts]:
        def table(declared: Table, rows: Rows, finish: Callable[[pl.DataFrame], pl.DataFrame]) -> Rows:
            return rows.map(finish, Shape.of(declared.schema))

        return {
            NODES: [table(NODES, graph.ips, self._nodes), table(NODES, graph.visits, self._nodes)],
            EDGES: [graph.edges],
            LOCATIONS: [self.locations(positions, self.settings.robust.min_confidence)],
            LOOKUP: [table(LOOKUP, positions, self._lookup), table(LOOKUP, stops, self._stops)],
            IP_EVIDENCE: [
                table(IP_EVIDENCE, evidence, lambda rows: rows.with_columns(map(as_word, NAMED), observed=True))
            ],
        }

    def locations(self, positions: Rows, min_confidence: float) -> Rows:
        return positions.map(partial(self._locations, min_confidence), Shape.of(LOCATIONS.schema))

    def with_areas(self, positions: pl.DataFrame) -> pl.DataFrame:
        areas = self.areas.value
        return positions.with_columns(areas["area_m2"].gather(positions_in(areas["geoid"], positions["geoid"])))

    def _nodes(self, nodes: pl.DataFrame) -> pl.DataFrame:
        real = nodes.filter("real", IS_TODAY)
        return real.with_columns(as_word("kind"), node_id="id", seen_at=self._seen_at(), known=HAS_PLACE)

    def _locations(self, min_confidence: float, positions: pl.DataFrame) -> pl.DataFrame:
        answers = self.with_areas(positions.filter(ROLE == Role.DAY, IS_TODAY))
        rated = self.model.day.rate(answers, min_confidence)
        return rated.with_columns(node_id="id", seen_at=self._seen_at(), source=_source(GAP_S > 0))

    def _lookup(self, positions: pl.DataFrame) -> pl.DataFrame:
        answers = self.with_areas(positions.filter(ROLE == Role.LOOKUP))
        rated = self.model.lookup.rate(answers, self.settings.robust.min_lookup_confidence)
        return rated.with_columns(source=_source(GAP_S > DAY_S), expires=self._expires())

    def _stops(self, roaming: pl.DataFrame) -> pl.DataFrame:
        """The lookup's rows for cellular and shared IPs."""
        no_area = dict.fromkeys(("level", "area_id", "geoid", "confidence", "radius_m"))
        return roaming.with_columns(**no_area, source=as_word("kind"), expires=self._expires())

    def _expires(self) -> pl.Expr:
        """The day after the evidence's last. Its age, `gap_s`, is as of tomorrow."""
        days_left = lifetime_days(KIND != Kind.CELLULAR, self.settings.retention.evidence_days) - GAP_S // DAY_S
        return pl.lit(self.day + timedelta(1)) + pl.duration(days=days_left.cast(pl.Int32) + 1)

    def _seen_at(self) -> pl.Expr:
        moment = (pl.col("start").cast(pl.Int64) + midnight_ms(self.day)).cast(pl.Datetime("ms", "UTC"))
        return pl.when(pl.col("id") != pl.col("ip_key")).then(moment)


def _source(is_old: pl.Expr) -> pl.Expr:
    sources = {
        "fix": BASIS == Basis.OWN_FIX,
        "remembered": (BASIS == Basis.OBSERVED) & is_old,
        "observed": BASIS == Basis.OBSERVED,
        "prefix": BASIS == Basis.PREFIX,
        "inferred": BASIS.is_not_null(),
    }
    return pl.coalesce(pl.when(applies).then(pl.lit(name)) for name, applies in sources.items())
