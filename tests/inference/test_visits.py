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
    assert flaws(visits_of(seen("a", "home", 0, HOME), seen("a", "home", 600, HOME, noise=0))) == [None, None]


def test_a_fix_that_an_app_carries_to_another_network_is_no_evidence_there():
    evidence = evidence_after(seen("a", "home", 0, HOME, noise=0), seen("a", "work", 600, HOME, noise=0))
    assert evidence.drop_nulls("lat")["ip_key"].to_list() == [number("home")]


def test_a_rounded_fix_is_coarse_even_after_a_trip_through_32_bits():
    assert flaws(visits_of(seen("a", "home", 0, (40.7400016784668, -73.98999786376953), noise=0))) == [Flaw.COARSE]


def test_the_fix_of_an_unproven_source_is_evidence_but_no_answer_by_itself():
    unproven = seen("a", "home", 0, HOME, ssp_id=2)
    assert (flaws(visits_of(unproven)), evidence_after(unproven)["lat"].count()) == ([Flaw.STALE], 1)


def test_one_stray_fix_does_not_move_a_visit():
    (visit,) = visits_of(seen("a", "home", 0, HOME, times=8), seen("a", "home", 1, inside(0, 0, 0.01), times=1)).rows(
        named=True
    )
    assert visit["lat"] == pytest.approx(HOME[0], abs=1e-4)


def test_a_fix_that_claims_centimetres_still_places_its_ip():
    (place,) = evidence_after(seen("a", "home", 0, HOME, accuracy=0.2)).select("lat", "lon").rows()
    assert place == pytest.approx(HOME)


def test_a_fix_said_to_come_from_the_ip_is_false():
    assert flaws(visits_of(seen("a", "home", 0, HOME, geo_type=2))) == [Flaw.FALSE]


def test_a_point_that_strangers_share_is_coarse_unless_it_lies_amid_true_fixes():
    crowd = [seen(f"guest {n}", f"ip {n}", n, WORK, noise=0) for n in range(4)]
    others = [seen(f"other {n}", f"other ip {n}", 100, inside(5, 5, (n + 1) * 3e-5), noise=0) for n in range(4)]
    assert visits_of(*crowd)["error_m"].min() > 200 > visits_of(*crowd, *others)["error_m"].max()


def test_a_household_may_share_a_point():
    assert visits_of(*(seen(f"member {n}", "home", n, HOME, noise=0) for n in range(4)))["error_m"].max() < 200


def test_requests_with_no_id_are_never_linked_nor_are_equal_ids_of_two_scopes():
    assert visits_of(seen(None, "ip", 0), seen(None, "ip", 20))["track"].n_unique() == 2
    assert visits_of(seen("7", "here", 0, id_scope=1), seen("7", "there", 1, id_scope=2))["track"].n_unique() == 2


def test_a_device_that_crosses_the_country_in_minutes_is_a_bot_and_links_nothing():
    visits = visits_of(*(seen("bot", f"ip {n}", n, (35.123457 + n, -100.123457 + 5 * n)) for n in range(5)))
    assert (flaws(visits), visits["lat"].count(), visits["track"].n_unique()) == ([Flaw.TOO_FAST] * 5, 0, 5)


def test_two_devices_on_one_ip_in_the_same_second_are_two_nodes():
    assert visits_of(seen("a", "carrier", 0), seen("b", "carrier", 0))["visit"].n_unique() == 2


def test_a_visits_id_differs_from_day_to_day_and_hides_the_device():
    today, tomorrow = (visits_of(seen("a", "carrier", 0), day=day)["visit"].item() for day in (DAY, DAY + timedelta(1)))
    assert len({today, tomorrow, number("a")}) == 3
