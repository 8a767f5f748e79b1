import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from hyperlocal_spark.evaluation import rivals
from hyperlocal_spark.evaluation.counts import COUNTS
from hyperlocal_spark.evaluation.estimate import estimate
from hyperlocal_spark.evaluation.experiments import Evaluation
from hyperlocal_spark.evaluation.leave_one_out import list_variants
from hyperlocal_spark.evaluation.paper_tables import PaperTables
from hyperlocal_spark.evaluation.report.page import render_page
from hyperlocal_spark.evaluation.scores import pool_areas, score_trials
from hyperlocal_spark.evaluation.statistics import with_interval
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.settings import Settings

HERE, NEXT_DOOR = "360610001001", "360610001002"
TALLIES = pl.DataFrame({"ssp": "a", "outcome": 0, "has_id": True, "requests": 3, "fixes": 1})


def trials(*groups):
    """Each group is (devices, changes to a right, held-out answer); a device sends one request."""
    usual = {"held_out": True, "geoid": HERE, "confidence": 0.95, "source": "observed", "ssp": "a"}
    rows = pl.DataFrame([usual | changes for count, changes in groups for _ in range(count)])
    return rows.with_row_index("device").with_columns(
        area_id="geoid",
        true_geoid=pl.when("held_out").then(pl.lit(HERE)),
        method=pl.lit("robust", pl.Enum(["robust"])),
        connection=pl.lit("fixed"),
        density=pl.lit("urban"),
        error_m=100.0,
    )


def paper_tables(**counted):
    counts = {name: shape.empty() for name, shape in COUNTS.items()} | counted
    return PaperTables(
        counts,
        Profile(TALLIES, (), (), Crowds(), Crowds(), pl.DataFrame(), 0),
        list_variants(100, with_sweeps=True),
        min_cell=10,
    )


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_wilsons(count, share):
    right = round(count * share)
    _, low, high = pl.select(with_interval("share", pl.lit(right), pl.lit(count), pl.lit(count))).row(0)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx((100 * expected.low, 100 * expected.high), abs=0.01)


def test_a_chatty_device_does_not_narrow_the_interval():
    once = trials((30, {}), (10, {"geoid": NEXT_DOOR}))
    quiet, chatty = (score_trials(rows, Settings())["comparison"] for rows in (once, pl.concat([once] * 50)))
    assert quiet.select("precision", "low", "high").row(0) == chatty.select("precision", "low", "high").row(0)


def test_the_estimate_follows_the_mix_of_the_unlocated_requests():
    unlocated = (20, {"held_out": False}), (80, {"held_out": False, "confidence": 0.55})
    found = estimate(trials((900, {}), *unlocated, (100, {"held_out": False, "geoid": None})), [0.5, 0.9], min_cell=10)
    assert found.select("coverage", "precision").rows() == [(50, 63), (10, 95)]


def test_the_range_reaches_down_to_what_the_test_found():
    found = estimate(trials((600, {}), (400, {"geoid": NEXT_DOOR}), (50, {"held_out": False})), [0.5], 10)
    assert found["low"].item() < 60


def test_with_few_trusted_fixes_there_is_no_estimate():
    assert estimate(trials((20, {}), (5000, {"held_out": False})), [0.5], 10)["precision"].item() is None


def test_the_comparison_applies_the_threshold():
    rows = trials((30, {}), (10, {"geoid": NEXT_DOOR}), (60, {"confidence": 0.3}))
    overall = score_trials(rows, Settings())["comparison"].row(0, named=True)
    figures = [overall[name] for name in ("requests", "coverage", "hit_rate", "precision", "right_tract")]
    assert figures == [100, 40, 30, 75, 100]


def test_figures_about_a_few_devices_are_suppressed():
    rows = trials((40, {}), (9, {"ssp": "tiny"}), (3, {"ssp": "quiet"}), (30, {"ssp": "quiet", "geoid": None}))
    by_ssp = score_trials(rows, Settings())["comparison"].filter(breakdown="ssp")
    assert by_ssp.select("group", "coverage", "precision").rows() == [("a", 100, 100), ("quiet", None, None)]


@given(st.lists(st.tuples(st.sampled_from(["111", "112", "121", "211"]), st.integers(0, 20))), st.integers(1, 6))
def test_no_area_is_shown_with_too_few_devices(visits, minimum):
    rows = pl.DataFrame(visits, {"true_geoid": pl.String, "device": pl.Int64}, orient="row").with_row_index()
    pooled = pool_areas(rows, {"fine": 3, "middle": 2, "coarse": 1}, pl.col("device").n_unique(), minimum)
    assert (pooled.group_by("area_id").agg(pl.col("device").n_unique())["device"] >= minimum).all()
    assert pooled["index"].is_unique().all()
    left = rows.join(pooled, "index", "anti").group_by(pl.col("true_geoid").str.head(1))
    assert (left.agg(pl.col("device").n_unique())["device"] < minimum).all()


def test_the_nearest_fix_is_the_devices_own():
    asked = pl.DataFrame({"device": [1, 2], "ms": [100, 100]})
    fixes = pl.DataFrame({"device": [1, 1, 3], "ms": [10, 150, 100], "lat": [1.0, 2.0, 3.0], "lon": 0.0})
    assert dict(rivals.nearest_fix(asked, fixes).select("device", "lat").rows()) == {1: 2.0, 2: None}


def test_a_device_has_one_vote_in_its_prefix():
    fixes = pl.DataFrame({"device": [1, 1, 1, 2, 3], "ms": range(5), "lat": [1.0, 1.0, 1.0, 2.0, 2.0]})
    voters = rivals.prefix_voters(
        pl.DataFrame({"prefix_key": 7}), fixes.with_columns(prefix_key=pl.lit(7, pl.Int64), ip_key=5, lon=0.0)
    )
    assert rivals.majorities(voters.with_columns(geoid="lat"))["geoid"].item() == 2


def test_the_weights_are_compared_by_mcnemars_test():
    differing = pl.DataFrame({"neighbours": "all", "mobile": True, "min_iat_right": [True, False], "count": [40, 22]})
    tests = paper_tables(disagreements=differing).core()["weights_test"]
    assert tests["p_value"][0] == pytest.approx(binomtest(22, 62).pvalue, rel=0.01)
    assert tests["p_value"][1] == 1


def test_table_3_keeps_its_rows_when_a_cell_is_tiny():
    outcomes = pl.DataFrame({"variant": 0, "mobile": [True, False], "count": [50, 4]})
    cells = paper_tables(outcomes=outcomes.with_columns(lone=False, answerable=True, right=True)).core()["table3"]
    assert len(cells) == 18
    shown = cells.filter(neighbours="all", weight="min-iat").select("target", "predictions", "accuracy")
    assert shown.rows() == [("all", 54, 100), ("mobile", 50, 100), ("fixed", None, None)]


@pytest.mark.parametrize("rows", [trials((1, {})).clear(), trials((3, {}), (3, {"held_out": False})), trials((30, {}))])
def test_a_day_too_small_to_judge_gets_a_report_that_says_so(rows):
    tables = score_trials(rows, Settings()) | paper_tables().core() | paper_tables().sweeps()
    tables["funnel"] = pl.DataFrame({"ssp": "a", "outcome": "used", "requests": 30})
    tables["sources"] = pl.DataFrame(schema={"trust": pl.String, "fixes": pl.Int64})
    centroids = pl.DataFrame({"geoid": HERE, "lat": 40.7, "lon": -74.0, "area_m2": 1e5})
    page = render_page(
        Evaluation(pl.select(pl.date(2026, 10, 1)).item(), tables, 30, 3, 0.2, None), centroids, Settings()
    )
    assert "too few trustworthy fixes" in page
    assert "simulated" not in page.lower()
