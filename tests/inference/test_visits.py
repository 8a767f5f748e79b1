from datetime import timedelta

import polars as pl
import pytest

from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, Flaw
from tests.bids import DAY, inside
from tests.inference.days import evidence_after, number, seen, visits_of

HOME, WORK = inside(0, 0), inside(5, 5)


def flaws(visits):
    """In order of time; None for a good fix."""
    return visits.sort("start").select(pl.when(~IS_GOOD_FIX).then("flaw")).to_series().to_list()


def test_a_phone_at_rest_repeats_a_true_fix():
    assert flaws(visits_of(seen("a", "home", 0, HOME), seen("a", "home", 600, HOME))) == [None, None]


def test_a_fix_that_an_app_carries_to_another_network_is_stale():
    assert flaws(visits_of(seen("a", "home", 0, HOME), seen("a", "work", 600, HOME))) == [None, Flaw.STALE]


def test_a_rounded_fix_is_coarse_even_after_a_trip_through_32_bits():
    assert flaws(visits_of(seen("a", "home", 0, (40.7400016784668, -73.98999786376953)))) == [Flaw.COARSE]


def test_a_fix_that_claims_centimetres_still_places_its_ip():
    (place,) = evidence_after(seen("a", "home", 0, HOME, accuracy=0.2)).select("lat", "lon").rows()
    assert place == pytest.approx(HOME)


def test_a_fix_said_to_come_from_the_ip_is_false():
    assert flaws(visits_of(seen("a", "home", 0, HOME, geo_type=2))) == [Flaw.FALSE]


def test_a_point_that_strangers_share_is_false_but_a_household_may_share_one():
    strangers = [seen(f"stranger {n}", f"ip {n}", n, WORK, ssp_id=2) for n in range(4)]
    household = [seen(f"member {n}", "home", 10 + n, HOME) for n in range(4)]
    assert flaws(visits_of(*strangers, *household)) == [Flaw.FALSE] * 4 + [None] * 4


def test_a_point_of_three_decimals_is_false_once_a_crowd_shares_it():
    for count, flaw in ((5, None), (12, Flaw.FALSE)):
        crowd = [seen(f"stranger {n}", f"ip {n % 4}", n, (37.751, -97.822)) for n in range(count)]
        assert flaws(visits_of(*crowd)) == [flaw] * count


def test_a_source_whose_fixes_are_mostly_shared_is_not_believed_elsewhere():
    strangers = [seen(f"stranger {n}", f"ip {n}", n, WORK) for n in range(4)]
    assert flaws(visits_of(*strangers, seen("a", "home", 9, HOME)))[-1] == Flaw.FALSE


def test_a_device_that_crosses_the_country_in_minutes_is_a_bot_and_links_nothing():
    visits = visits_of(*(seen("bot", f"ip {n}", n, (35.123457 + n, -100.123457 + 5 * n)) for n in range(5)))
    assert (flaws(visits), visits["lat"].count(), visits["track"].n_unique()) == ([Flaw.TOO_FAST] * 5, 0, 5)


def test_two_devices_on_one_ip_in_the_same_second_are_two_nodes():
    assert visits_of(seen("a", "carrier", 0), seen("b", "carrier", 0))["visit"].n_unique() == 2


def test_a_visits_id_differs_from_day_to_day_and_hides_the_device():
    today, tomorrow = (visits_of(seen("a", "carrier", 0), day=day)["visit"].item() for day in (DAY, DAY + timedelta(1)))
    assert len({today, tomorrow, number("a")}) == 3
