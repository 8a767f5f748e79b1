import numpy as np
import polars as pl
import pytest

from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.inference.robust.confidence import Calibration
from hyperlocal_spark.inference.robust.positions import as_own_fixes

HERE, SAME_COUNTY = "360610001001", "360610002001"


def probes(right_share, count=4000):
    """Alike to the method. The right ones are within 100 m, and the rest 1 to 10 km off, in another tract."""
    chance = np.random.default_rng(1)
    right = chance.random(count) < right_share
    off_m = np.where(right, chance.uniform(0, 100, count), chance.uniform(1000, 10_000, count))
    rows = pl.DataFrame({"off_m": off_m, "true_geoid": np.where(right, HERE, SAME_COUNTY), "ip_key": range(count)})
    true_lat = 41 + pl.col("off_m") / METRES_PER_DEGREE
    alike = {"lat": 41.0, "lon": -74.0, "true_lon": -74.0, "geoid": pl.lit(HERE), "area_m2": 1e6, "requests": 1}
    return as_own_fixes(rows.with_columns(true_lat=true_lat, **alike))


@pytest.mark.parametrize(
    ("share", "level", "confidence"), [(0.97, "block_group", 0.97), (0.7, "block_group", 0.7), (0.2, "county", 1)]
)
def test_the_level_the_confidence_and_the_radius_describe_the_answer(share, level, confidence):
    trials = probes(share)
    rated = Calibration().refitted(trials).refitted(trials).rate(trials, min_confidence=0.5)
    assert (rated["level"][0], rated["confidence"][0]) == (level, pytest.approx(confidence, abs=0.03))
    assert rated["radius_m"][0] == pytest.approx(trials["off_m"].quantile(0.9), rel=0.25)
