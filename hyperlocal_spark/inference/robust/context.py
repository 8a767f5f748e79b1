"""What every step of a day knows."""

from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.inference.robust.ballots import ballot_scorecard, vote, weigh
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.inference.robust.trust import Trust
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.settings import Settings


@dataclass(frozen=True)
class History:
    """What an earlier day left."""

    day: date
    evidence: DataFrame
    rows: int
    model: Model


@dataclass(frozen=True)
class Context:
    day: date
    settings: Settings
    model: Model  # As the day before left it, but for today's trust.
    probe_share: float  # Of devices, and of prefixes.
    crowded_prefixes: Crowds = field(default_factory=Crowds)

    @classmethod
    def of(cls, requests: Requests, history: History | None, trust: Trust, settings: Settings) -> Context:
        share = min(1, settings.robust.calibration_requests / max(requests.count, 1))
        model = replace(history.model if history else Model(), trust=trust)
        return cls(requests.day, settings, model, share, requests.profile.crowded_prefixes)

    def weigh(self, ballots: pl.DataFrame) -> pl.DataFrame:
        return weigh(ballots, ballot_scorecard(self.model.ballots))

    def vote(self, weighed: pl.DataFrame) -> pl.DataFrame:
        return vote(weighed, self.settings.robust.agreement_m)
