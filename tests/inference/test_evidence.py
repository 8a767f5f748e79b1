from datetime import timedelta

import polars as pl
import pytest

from hyperlocal_spark.inference.robust.ballots import Kind
from hyperlocal_spark.inference.robust.ips import Reason
from hyperlocal_spark.inference.robust.memory import address_ballots, prefix_ballots
from hyperlocal_spark.settings.method import Robust
from tests.bids import DAY, inside
from tests.inference.days import evidence_after, number, seen

HOME, WORK = inside(0, 0), inside(5, 5)


def about(ip, evidence):
    return evidence.filter(ip_key=number(ip)).sort("weight", descending=True).row(0, named=True)


def test_one_stray_fix_does_not_make_a_home_ip_mobile_or_move_it():
    home = about("home", evidence_after(seen("a", "home", 0, HOME), seen("a", "home", 900, WORK, times=1)))
    assert (home["kind"], (home["lat"], home["lon"])) == (Kind.FIXED, pytest.approx(HOME))


@pytest.mark.parametrize(
    ("sightings", "kind", "reason"),
    [
        ([seen("a", "ip", 0, cellular=True)], Kind.CELLULAR, Reason.DECLARED_CELLULAR),
        ([seen("a", "ip", 0, HOME), seen("a", "ip", 90, WORK)], Kind.CELLULAR, Reason.ONE_DEVICE_FAR_APART),
        ([seen("a", "ip", 0, HOME), seen("b", "ip", 90, WORK)], Kind.SHARED, Reason.DEVICES_FAR_APART),
        ([seen("a", "ip", 0, truncated=True)], Kind.TRUNCATED, Reason.TRUNCATED),
        (
            [seen("a", "ip", 0, prefix="pool"), *(seen(f"d{n}", n, 0, prefix="pool", cellular=True) for n in range(3))],
            Kind.CELLULAR,
            Reason.CELLULAR_NEIGHBOURS,
        ),
    ],
)
def test_an_ip_is_told_for_what_it_is(sightings, kind, reason):
    found = about("ip", evidence_after(*sightings))
    assert (found["kind"], found["reason"]) == (kind, reason)


def test_a_cellular_ip_is_remembered_without_a_place():
    assert about("ip", evidence_after(seen("a", "ip", 0, HOME, cellular=True)))["lat"] is None


def test_evidence_fades_and_then_expires():
    history = evidence_after(seen("a", "home", 0, HOME))
    fresh, old = (address_ballots(history, DAY + timedelta(days), Robust())["strength"].item() for days in (1, 25))
    kept = [
        number("home") in evidence_after(seen("b", "other", 0), history=history, day=DAY + timedelta(days))["ip_key"]
        for days in (30, 31)
    ]
    assert fresh > old
    assert kept == [True, False]


def test_a_long_held_place_gives_way_when_the_address_is_reassigned():
    history = evidence_after(seen("a", "home", 0, HOME))
    for days in range(1, 10):
        history = evidence_after(seen("a", "home", 0, HOME), history=history, day=DAY + timedelta(days))
    assert about("home", history)["days_seen"] == 10
    moved = about("home", evidence_after(seen("b", "home", 0, WORK), history=history, day=DAY + timedelta(10)))
    assert (moved["kind"], moved["lat"]) == (Kind.FIXED, pytest.approx(WORK[0]))


def test_addresses_that_were_never_placed_weaken_their_prefix():
    placed, unplaced = seen("a", "home", 0, HOME, prefix="street"), seen("b", "next door", 0, prefix="street")
    alone, among = (
        prefix_ballots(evidence_after(*day), DAY, Robust())["strength"].item() for day in ([placed], [placed, unplaced])
    )
    assert among < 0.5 < alone


def test_one_device_that_visits_sixty_homes_takes_none_of_them():
    places = {f"home {n}": inside(n // 8, n % 8) for n in range(60)}
    history = evidence_after(*(seen(f"owner of {ip}", ip, 0, at) for ip, at in places.items()))
    tour = (seen("visitor", ip, 20 * n, inside(9, 9)) for n, ip in enumerate(places))
    ballots = address_ballots(
        evidence_after(*tour, history=history, day=DAY + timedelta(1)), DAY + timedelta(1), Robust()
    )
    kept = dict(ballots.filter(pl.col("strength") > 0.9).select("id", "lat").rows())
    assert kept == pytest.approx({number(ip): at[0] for ip, at in places.items()})


def test_a_home_on_a_carriers_network_is_fixed_if_it_says_wifi():
    phones = (seen(f"d{n}", n, 0, prefix="pool", cellular=True) for n in range(9))
    assert about("ip", evidence_after(seen("a", "ip", 0, prefix="pool", cellular=False), *phones))["kind"] == Kind.FIXED


def test_a_listed_relay_is_shared_and_has_no_place_however_well_its_fixes_agree():
    evidence = evidence_after(seen("phone", "relay", 10, inside(0, 0), cellular=False, relayed=True))
    assert evidence.select("kind", "lat").rows() == [(Kind.SHARED, None)]
