import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.inference.robust.ballots import Basis, Kind, as_ballots, ballot_scorecard, vote, weigh
from hyperlocal_spark.inference.robust.places import find_places
from hyperlocal_spark.inference.robust.scorecard import Factor, Scorecard
from tests.bids import inside

HOME, WORK = inside(0, 0), inside(5, 5)


def winner(*heard):
    rows = pl.DataFrame([(*at, gap_s) for at, gap_s in heard], ["lat", "lon", "gap_s"], orient="row")
    ballots = as_ballots(rows, id=1, error_m=20, basis=Basis.VISIT, strength=1).with_columns(
        kind=Kind.CELLULAR, wifi=0, users=1, churn=0
    )
    return vote(weigh(ballots, ballot_scorecard({})), agreement_m=150).row(0, named=True)


def test_two_real_places_are_not_averaged_into_a_third_and_the_nearer_in_time_wins():
    won = winner((HOME, 5000), (WORK, 60))
    assert (won["lat"], won["lon"]) == pytest.approx(WORK)
    assert 0.5 < won["share"] < 1


def test_neighbours_that_agree_outvote_one_that_does_not_and_are_averaged():
    assert winner((inside(0, 0, north=0.0004), 900), (HOME, 900), (WORK, 800))["lat"] == pytest.approx(HOME[0] + 0.0002)


def test_neighbours_agree_across_the_antimeridian():
    assert winner(((52, 179.9998), 60), ((52, -179.9996), 60))["lon"] == pytest.approx(-179.9999)


POINTS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 30), st.sampled_from([10, 400]), st.integers(1, 4)), min_size=1
)


@given(POINTS, st.randoms())
def test_places_do_not_depend_on_the_order_of_their_points(points, chance):
    def places(rows):
        table = pl.DataFrame(rows, {"id": int, "lat": float, "error_m": float, "weight": float}, orient="row")
        return find_places(table.with_columns(lat=41 + pl.col("lat") / 1000, lon=-74.0), "id", 150)

    found = places(points)
    assert found.equals(places(chance.sample(points, len(points))))
    assert found.select((pl.col("weight").sum().over("id") <= pl.col("total")).all()).item()


def test_a_scorecard_corrects_its_guess_where_it_has_examples_and_nowhere_else():
    chance = np.random.default_rng(1)
    examples = pl.DataFrame({"group": chance.integers(0, 2, 4000)})
    examples = examples.with_columns(right=chance.random(4000) < np.where(examples["group"] == 0, 0.2, 0.9))
    factors = {"group": Factor(pl.col("group"), 3)}
    guess = pl.repeat(0.5, pl.len())
    learnt = Scorecard(guess, factors).fitted(examples, pl.col("right"), pl.lit(1))
    found = Scorecard(guess, factors, learnt).probability(pl.DataFrame({"group": [0, 1, 2]}))
    assert found.to_list() == pytest.approx([0.2, 0.9, 0.5], abs=0.03)
