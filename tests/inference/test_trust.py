import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperlocal_spark.inference.robust.fixes import grade_fixes
from hyperlocal_spark.inference.robust.sources import Verdict
from hyperlocal_spark.inference.robust.trust import Trust
from tests.bids import inside
from tests.inference.days import as_requests, grade, seen, strangers

TOWN_CENTRE = inside(4, 4)


def verdict(*sightings, earlier=None):
    return grade(as_requests(*sightings), earlier).sources.filter(ssp_id=1)["verdict"].item()


def on_many_networks(place_of, **others):
    """Eight strangers on each of ten networks."""
    return [
        seen(
            f"{network} {n}",
            f"ip {network} {n}",
            n,
            place_of(network),
            prefix=f"net {network}",
            cellular=True,
            **others,
        )
        for network in range(10)
        for n in range(8)
    ]


def test_a_source_is_unproven_until_enough_strangers_have_shown_it_true():
    assert [verdict(*strangers(count=count)) for count in (5, 40)] == [Verdict.UNPROVEN, Verdict.PROVEN]


@settings(max_examples=10)
@given(st.floats(0, 400), st.sampled_from([None, 1]), st.sampled_from([None, 10.0]), st.integers(0, 99))
def test_coordinates_from_the_network_are_false_in_any_disguise(jitter_m, label, accuracy, seed):
    chance = np.random.default_rng(seed)

    def place_of(network):
        return tuple(inside(network, network) + chance.normal(0, jitter_m / 111_000, 2))

    requests = as_requests(*on_many_networks(place_of, geo_type=label, accuracy=accuracy))
    assert grade_fixes(requests, grade(requests).grades)["error_m"].count() <= 1  # One may look rounded by chance.


def test_strangers_who_are_all_in_one_small_town_prove_nothing_false():
    chance = np.random.default_rng(1)
    assert verdict(*on_many_networks(lambda _: tuple(TOWN_CENTRE + chance.normal(0, 0.006, 2)))) == Verdict.PROVEN


def test_a_source_whose_fixes_jump_about_is_false():
    assert verdict(*strangers(noise=0.005)) == Verdict.SCATTERS


def test_with_no_network_to_meet_on_a_fix_that_outlasts_its_address_proves_the_source():
    def handovers(north):
        return [
            seen(f"device {n}", f"ip {n} {turn}", turn, inside(n // 8, n % 8, north * turn))
            for n in range(40)
            for turn in (0, 1)
        ]

    assert [verdict(*handovers(north)) for north in (0.0001, 0.05)] == [Verdict.PROVEN, Verdict.FOLLOWS_THE_NETWORK]


def test_four_devices_that_send_one_point_all_day_void_nothing_else():
    spam = [seen(f"spammer {n}", f"spam {n}", 0, TOWN_CENTRE, times=2000, noise=0) for n in range(4)]
    honest = as_requests(*strangers())
    grades = grade(as_requests(*strangers(), *spam)).grades
    assert grade_fixes(honest, grades)["error_m"].max() == 20
    assert grade_fixes(as_requests(*spam), grades)["error_m"].min() > 200


def test_what_a_source_has_shown_is_carried_to_the_next_day():
    stored = json.loads(json.dumps(asdict(grade(as_requests(*strangers())).trust)))
    assert verdict(*strangers(count=2), earlier=Trust(**stored)) == Verdict.PROVEN


@pytest.mark.parametrize(("north", "label", "error_m"), [(0.0001, 2, 20), (0.007, 1, 800), (0.07, 1, None)])
def test_witnesses_measure_a_source_whatever_its_label(north, label, error_m):
    def at_home(north=0, **others):
        places = (inside(n // 8, n % 8, north) for n in range(40))
        return [seen(f"d{n}", f"home {n}", 0, at, cellular=False, **others) for n, at in enumerate(places)]

    judged = at_home(north, ssp_id=2, app_id=2, geo_type=label)
    grades = grade(as_requests(*strangers(), *at_home(), *judged)).grades
    assert set(grade_fixes(as_requests(*judged), grades)["error_m"]) == {error_m}


def test_a_rounded_source_is_coarse_until_witnesses_show_it_precise():
    snapped = as_requests(*strangers(lambda n: (round(41 + n * 0.017, 3), -73.984), noise=0))
    assert grade_fixes(snapped, grade(snapped).grades)["error_m"].min() > 200
