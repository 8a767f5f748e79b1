"""All that the method has learnt. It is about no one, and is stored with each day for the next to start from."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from hyperlocal_spark.inference.robust.confidence import Calibration
from hyperlocal_spark.inference.robust.positions import as_own_fixes
from hyperlocal_spark.inference.robust.readings import UNPROVEN
from hyperlocal_spark.inference.robust.scorecard import Corrections
from hyperlocal_spark.inference.robust.trust import Trust

UNTESTED_FIXES = Calibration(ceiling=UNPROVEN)


@dataclass(frozen=True)
class Model:
    trust: Trust = field(default_factory=Trust)
    ballots: Corrections = field(default_factory=dict)
    day: Calibration = field(default_factory=Calibration)
    lookup: Calibration = field(default_factory=Calibration)
    own_fix: Calibration = UNTESTED_FIXES

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Model:
        """The first release learnt from fixes that it had not tested, so nothing of its model is kept."""
        if "trust" not in stored:
            return cls()
        calibrations = (Calibration(**stored[name]) for name in ("day", "lookup", "own_fix"))
        return cls(Trust(**stored["trust"]), stored["ballots"], *calibrations)

    def rate_own_fixes(self, areas: pl.DataFrame, min_confidence: float) -> pl.DataFrame:
        """For each `block_group` of the `areas`, the answer to a request whose good fix lies there."""
        fixes = as_own_fixes(areas.with_columns(block_group="geoid"))
        return self.own_fix.rate(fixes, min_confidence).select("block_group", "area_id", "confidence", "radius_m")
