"""Positions with block groups -> what was learnt, and the rows of the warehouse's tables."""

from dataclasses import dataclass
from datetime import date, timedelta
from enum import IntEnum

import polars as pl
import pyarrow as pa

from hyperlocal_spark.inference.robust.ballots import BASIS, DAY_S, GAP_S, Basis, Kind, ballot_scorecard
from hyperlocal_spark.inference.robust.confidence import Model
from hyperlocal_spark.inference.robust.evidence import KIND, as_evidence, lifetime_days
from hyperlocal_spark.inference.robust.ips import Reason
from hyperlocal_spark.inference.robust.positions import ROLE, Role
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.runtime.parcels import Tables
from hyperlocal_spark.settings import Settings

NAMED: dict[str, type[IntEnum]] = {"kind": Kind, "reason": Reason}  # Numbers in the steps, words in the warehouse.


def learn(model: Model, trials: Tables) -> Model:
    if "probes" not in trials:
        return model
    positions = trials["probes"]
    truths = positions.filter(ROLE == Role.TRUTH).select("id", pl.col("lat", "lon", "geoid").name.prefix("true_"))
    probes = positions.filter(ROLE != Role.TRUTH).join(truths, "id").sort("id")
    ballots = ballot_scorecard(model.ballots).fitted(trials["marked_ballots"], pl.col("right"), pl.lit(1))
    day, lookup = (probes.filter(role == ROLE) for role in (Role.DAY_PROBE, Role.LOOKUP_PROBE))
    return Model(ballots, model.day.refitted(day), model.lookup.refitted(lookup))


@dataclass(frozen=True)
class Results:
    day: date
    settings: Settings
    model: Model

    def nodes(self, nodes: pl.DataFrame) -> pl.DataFrame:
        return nodes.with_columns(_as_word("kind"), node_id="id", seen_at=self._seen_at())

    def locations(self, answers: pl.DataFrame) -> pl.DataFrame:
        rated = self.model.day.rate(answers.filter(pl.col("start") >= 0), self.settings.robust.min_confidence)
        return rated.with_columns(node_id="id", seen_at=self._seen_at(), source=_source(GAP_S > 0))

    def lookup(self, answers: pl.DataFrame) -> pl.DataFrame:
        rated = self.model.lookup.rate(answers, self.settings.robust.min_lookup_confidence)
        return rated.with_columns(source=_source(GAP_S > DAY_S), expires=self._expires())

    def stops(self, roaming: pl.DataFrame) -> pl.DataFrame:
        """The lookup's rows for cellular and shared IPs."""
        no_area = dict.fromkeys(("level", "area_id", "geoid", "confidence", "radius_m"))
        return roaming.with_columns(**no_area, source=_as_word("kind"), expires=self._expires())

    def evidence(self, evidence: pl.DataFrame) -> pl.DataFrame:
        return evidence.with_columns(map(_as_word, NAMED))

    def _expires(self) -> pl.Expr:
        """The day after the evidence's last. Its age, `gap_s`, is as of tomorrow."""
        days_left = lifetime_days(KIND != Kind.CELLULAR, self.settings.retention.evidence_days) - GAP_S // DAY_S
        return pl.lit(self.day + timedelta(1)) + pl.duration(days=days_left.cast(pl.Int32) + 1)

    def _seen_at(self) -> pl.Expr:
        moment = (pl.col("start").cast(pl.Int64) + midnight_ms(self.day)).cast(pl.Datetime("ms", "UTC"))
        return pl.when(pl.col("id") != pl.col("ip_key")).then(moment)


def read_evidence(stored: pa.Table) -> pl.DataFrame:
    numbers = (pl.col(name).replace_strict({word: number for number, word in _words(name).items()}) for name in NAMED)
    return as_evidence(pl.DataFrame(stored).with_columns(numbers))


def _words(column: str) -> dict[int, str]:
    return {int(member): member.name.lower() for member in NAMED[column]}


def _as_word(column: str) -> pl.Expr:
    return pl.col(column).replace_strict(_words(column), return_dtype=pl.String)


def _source(is_old: pl.Expr) -> pl.Expr:
    sources = {
        "fix": BASIS == Basis.OWN_FIX,
        "remembered": (BASIS == Basis.OBSERVED) & is_old,
        "observed": BASIS == Basis.OBSERVED,
        "prefix": BASIS == Basis.PREFIX,
        "inferred": BASIS.is_not_null(),
    }
    return pl.coalesce(pl.when(applies).then(pl.lit(name)) for name, applies in sources.items())
