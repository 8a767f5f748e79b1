"""How often such an answer is right, at each level, and how far off it may be: learnt from the probes."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust.ballots import (
    AT_PLACE,
    BY_BASIS,
    BY_DETAIL,
    BY_ERROR,
    BY_GAP,
    BY_KIND,
    BY_STRENGTH,
)
from hyperlocal_spark.inference.robust.scorecard import Corrections, Scorecard, banded
from hyperlocal_spark.warehouse.tables import LEVELS

RADIUS_QUANTILE = 0.9
MIN_PROBES_FOR_RADIUS = 30
UNKNOWN_RADIUS_M = 20_000
# The share of wrong places that lie in the right area all the same, until the probes say better.
FORGIVEN = {"block_group": 0.0, "tract": 0.15, "county": 0.6}

BY_CHANCE = banded(AT_PLACE, (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95))
BY_SIZE = banded(pl.col("area_m2").sqrt(), (250, 500, 1000, 2000, 5000))
FACTORS = {
    "chance and size": BY_CHANCE * BY_SIZE,
    "error and size": BY_ERROR * BY_SIZE,
    "share": banded(pl.col("share"), (0.4, 0.55, 0.7, 0.85, 0.99)) * banded(pl.col("ballots"), (1, 2)),
    "basis and kind": BY_BASIS * BY_KIND,
    "basis and gap": BY_BASIS * BY_GAP,
    "basis and strength": BY_BASIS * BY_STRENGTH,
    "basis and detail": BY_BASIS * BY_DETAIL,
}
RADIUS_CLASS = BY_CHANCE * BY_ERROR


@dataclass(frozen=True)
class Calibration:
    levels: dict[str, Corrections] = field(default_factory=dict)
    radii_m: dict[str, float] = field(default_factory=dict)  # By RADIUS_CLASS.

    def scorecard(self, level: str) -> Scorecard:
        inside = AT_PLACE * (-2 * pl.col("error_m") / pl.col("area_m2").sqrt()).exp()  # Errors cross borders.
        return Scorecard(inside + (1 - inside) * FORGIVEN[level], FACTORS, self.levels.get(level, {}))

    def refitted(self, probes: pl.DataFrame) -> Calibration:
        """`probes` are answers beside `true_lat`, `true_lon`, `true_geoid` and the `requests` that they stand for."""
        probes = probes.drop_nulls(["geoid", "true_geoid"])
        weight = pl.col("requests").clip(upper_bound=20) / pl.col("requests").mean()
        levels = {
            level: self.scorecard(level).fitted(probes, _area("geoid", level) == _area("true_geoid", level), weight)
            for level in LEVELS
        }
        off_m = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon"))
        classes = probes.group_by(RADIUS_CLASS.number.cast(pl.String).alias("class"))
        radii = classes.agg(off_m.quantile(RADIUS_QUANTILE).round(), pl.len()).filter(
            pl.col("len") >= MIN_PROBES_FOR_RADIUS
        )
        return Calibration(levels, self.radii_m | dict(radii.drop("len").sort("class").rows()))

    def rate(self, answers: pl.DataFrame, min_confidence: float) -> pl.DataFrame:
        """Gives each answer the finest `level` that is likely enough, with `area_id`, `confidence` and `radius_m`."""
        rated = answers.with_columns(pl.lit(None, pl.String).alias(name) for name in ("level", "area_id"))
        rated = rated.with_columns(confidence=pl.lit(None, pl.Float64))
        done, left = [rated.filter(pl.col("geoid").is_null())], rated.drop_nulls("geoid")
        for level in LEVELS:
            confidence = self.scorecard(level).probability(left).round(4)
            enough = confidence >= min_confidence
            done.append(
                left.with_columns(level=pl.lit(level), area_id=_area("geoid", level), confidence=confidence).filter(
                    enough
                )
            )
            left = left.filter(~enough)
        guess_m = pl.when(AT_PLACE > RADIUS_QUANTILE).then(3 * pl.col("error_m")).otherwise(UNKNOWN_RADIUS_M)
        learnt = {int(number): metres for number, metres in self.radii_m.items()}
        radius_m = RADIUS_CLASS.number.replace_strict(learnt, default=guess_m, return_dtype=pl.Float64)
        return pl.concat([*done, left]).with_columns(
            geoid=pl.when(pl.col("level") == "block_group").then("geoid"),
            radius_m=pl.when(pl.col("level").is_not_null()).then(radius_m.clip(lower_bound=pl.col("error_m"))),
        )


@dataclass(frozen=True)
class Model:
    """All that the method has learnt. It is about no one, and is stored with each day for the next to start from."""

    ballots: Corrections = field(default_factory=dict)
    day: Calibration = field(default_factory=Calibration)
    lookup: Calibration = field(default_factory=Calibration)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Model:
        return cls(stored["ballots"], Calibration(**stored["day"]), Calibration(**stored["lookup"]))


def _area(column: str, level: str) -> pl.Expr:
    return pl.col(column).str.slice(0, LEVELS[level])
