"""How often such an answer is right, at each level, and how far off it may be: learnt from the probes.

An answer is at the right place or it is not. If it is, noise may still carry it over a border; if it is not, it may
still be in the right area. Each of these has a scorecard of its own, since they depend on different things.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust.ballots import (
    AT_PLACE,
    BASIS,
    BY_AGE,
    BY_BASIS,
    BY_CHURN,
    BY_DETAIL,
    BY_ERROR,
    BY_GAP,
    BY_KIND,
    BY_USERS,
    BY_WIFI,
    Basis,
)
from hyperlocal_spark.inference.robust.scorecard import Corrections, Factor, Scorecard, banded, categorise
from hyperlocal_spark.warehouse.tables import LEVELS

SAME_PLACE_M = 250  # Beyond the noise of two fixes.
RADIUS_QUANTILE = 0.9
MAX_PROBE_REQUESTS = 10  # What one visit may count for: its requests are right or wrong together.
# Until the probes say better, the share of answers within each distance: of those at the right place, and of the rest.
NEAR_LADDER = {25: 0.5, 60: 0.85, 120: 0.95}
FAR_LADDER = {700: 0.15, 2000: 0.35, 5000: 0.55, 10_000: 0.7, 20_000: 0.85, 60_000: 0.95}
RUNGS_M = (5, *NEAR_LADDER, SAME_PLACE_M, *FAR_LADDER, 3_000_000)  # None is nearer than the first, or beyond the last.
# And the share of wrong places that are in the right area, for each metre that the block group is across.
FORGIVING, SAME_COUNTY = {"block_group": 0.0002, "tract": 0.0005}, 0.6
CROSSINGS = {"block_group": 1, "tract": 0.6, "county": 0.05}  # Of block groups' borders, those that are each level's.
PROBES_PER_DEVICE = 2  # Roughly, in the several copies. They are not independent.

SIZE_M = pl.col("area_m2").sqrt()
OFF_M = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon"))
IS_AT_PLACE = OFF_M <= SAME_PLACE_M
BY_SIZE = banded(SIZE_M, (200, 350, 600, 1000, 2000, 5000))
OF_PLACE = {
    "chance": banded(AT_PLACE, (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95)),
    "share": banded(pl.col("share"), (0.4, 0.55, 0.7, 0.85, 0.99)) * banded(pl.col("ballots"), (1, 2)),
    "basis and kind": BY_BASIS * BY_KIND,
    "basis and gap": BY_BASIS * BY_GAP,
    "basis and detail": BY_BASIS * BY_DETAIL,
    "basis and users": BY_BASIS * BY_USERS,
    "age": BY_AGE,
    "age and churn": Factor((pl.col("age") > 0).cast(pl.Int8), 2) * BY_CHURN,
    "kind and wifi": BY_KIND * BY_WIFI,
}
OF_NOISE = {"size": BY_SIZE, "error": BY_ERROR, "kind": BY_KIND}
OF_MISTAKES = {"size": BY_SIZE, "basis and error": BY_BASIS * BY_ERROR, "basis and kind": BY_BASIS * BY_KIND}


class Question(NamedTuple):
    guess: pl.Expr
    factors: dict[str, Factor]
    among: pl.Expr  # The probes that it is about.
    answer: pl.Expr


def _area(column: str, level: str) -> pl.Expr:
    return pl.col(column).str.slice(0, LEVELS[level])


def _list_questions() -> dict[str, Question]:
    questions = {"place": Question(AT_PLACE, OF_PLACE, pl.lit(True), IS_AT_PLACE)}
    crosses = 1 - (-pl.col("error_m").clip(upper_bound=SAME_PLACE_M / 2) / SIZE_M).exp()
    for level, of_crossings in CROSSINGS.items():
        is_right = _area("geoid", level) == _area("true_geoid", level)
        forgiven = 1 - (-FORGIVING[level] * SIZE_M).exp() if level in FORGIVING else pl.lit(SAME_COUNTY)
        questions[f"near {level}"] = Question(1 - crosses * of_crossings, OF_NOISE, IS_AT_PLACE, is_right)
        questions[f"far {level}"] = Question(forgiven, OF_MISTAKES, ~IS_AT_PLACE, is_right)
    for metres, share in NEAR_LADDER.items():
        questions[f"near {metres}"] = Question(pl.lit(share), OF_NOISE, IS_AT_PLACE, metres >= OFF_M)
    for metres, share in FAR_LADDER.items():
        questions[f"far {metres}"] = Question(pl.lit(share), OF_MISTAKES, ~IS_AT_PLACE, metres >= OFF_M)
    return questions


QUESTIONS = _list_questions()


def unbiased(rarity: float) -> pl.Expr:
    """A probe's device shares fixes, and so most likely made what is remembered of its IP.

    Where memory misleads, the IP has passed to someone else, who is less likely to share: such probes are `rarity`
    times too few.
    """
    rests_on_memory = (pl.col("age") > 0) & (BASIS != Basis.PREFIX) & (pl.col("error_m") < SAME_PLACE_M)
    return pl.when(rests_on_memory, ~IS_AT_PLACE).then(rarity).otherwise(1)


@dataclass(frozen=True)
class Calibration:
    corrections: dict[str, Corrections] = field(default_factory=dict)  # By question.
    ceiling: float = 1  # The chance of what no probe can show: that the fixes behind the answer are sound.

    def refitted(self, probes: pl.DataFrame, rarity: float = 1, ceiling: float = 1) -> Calibration:
        """`probes` are answers beside `true_lat`, `true_lon`, `true_geoid` and the `requests` that they stand for."""
        requests = pl.col("requests").clip(upper_bound=MAX_PROBE_REQUESTS)
        weight = requests / requests.sum().over("ip_key").sqrt()  # So are those of one address, mostly.
        probes = probes.drop_nulls(["geoid", "true_geoid"]).with_columns(weight=weight)
        probes = probes.with_columns(pl.col("weight") / pl.mean("weight") / PROBES_PER_DEVICE * unbiased(rarity))
        corrections = {
            name: self._scorecard(name).fitted(probes.filter(question.among), question.answer, pl.col("weight"))
            for name, question in QUESTIONS.items()
        }
        return Calibration(corrections, ceiling)

    def rate(self, answers: pl.DataFrame, min_confidence: float) -> pl.DataFrame:
        """Gives each answer the finest `level` that is likely enough, with `area_id`, `confidence` and `radius_m`."""
        placed = answers.drop_nulls("geoid")
        categories = categorise(placed, OF_PLACE | OF_NOISE | OF_MISTAKES)

        def chance(name: str) -> np.ndarray:
            return self._scorecard(name).probability(placed, categories).to_numpy()

        at = chance("place") * self.ceiling
        confidence = {
            level: pl.lit((at * chance(f"near {level}") + (1 - at) * chance(f"far {level}")).round(4))
            for level in LEVELS
        }
        near = [at * chance(f"near {metres}") for metres in NEAR_LADDER]
        far = [at + (1 - at) * chance(f"far {metres}") for metres in FAR_LADDER]
        radius_m = _quantile(np.column_stack([np.zeros(len(at)), *near, at, *far, np.ones(len(at))]))

        def finest(value: dict[str, pl.Expr]) -> pl.Expr:
            return pl.coalesce(pl.when(confidence[level] >= min_confidence).then(value[level]) for level in LEVELS)

        rated = placed.with_columns(
            level=finest({level: pl.lit(level) for level in LEVELS}),
            area_id=finest({level: _area("geoid", level) for level in LEVELS}),
            confidence=finest(confidence),
            radius_m=finest(dict.fromkeys(LEVELS, pl.lit(radius_m))),
        ).with_columns(geoid=pl.when(pl.col("level") == "block_group").then("geoid"))
        return pl.concat([rated, answers.filter(pl.col("geoid").is_null())], how="diagonal")

    def _scorecard(self, name: str) -> Scorecard:
        return Scorecard(QUESTIONS[name].guess, QUESTIONS[name].factors, self.corrections.get(name, {}))


def _quantile(within: np.ndarray) -> np.ndarray:
    """The distance that holds RADIUS_QUANTILE, given each answer's chance to be within each of RUNGS_M."""
    within, logs = np.maximum.accumulate(within, axis=1), np.log(RUNGS_M)
    rows, upper = np.arange(len(within)), (within < RADIUS_QUANTILE).sum(axis=1)
    below, above = within[rows, upper - 1], within[rows, upper]
    between = (RADIUS_QUANTILE - below) / (above - below)
    return np.exp(logs[upper - 1] + between * (logs[upper] - logs[upper - 1])).round()
