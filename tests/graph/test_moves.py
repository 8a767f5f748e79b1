import polars as pl
import pytest

from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.graph.moves import find_moves
from hyperlocal_spark.graph.nodes import classify_ips


def moves(*sightings):
    return find_moves(pl.DataFrame(sightings, ["device", "ip_key", "ms"], orient="row"), min_iat_s=1)


def classified(*fixes, cellular=None):
    rows = pl.DataFrame(fixes, {"lat": float, "lon": float}, orient="row")
    return classify_ips(rows.with_columns(ip_key=1, cellular=pl.lit(cellular, pl.Boolean)), 100).row(0, named=True)


def test_the_same_ip_twice_is_not_a_move():
    assert moves((1, 10, 0), (1, 10, 300_000)).is_empty()


def test_two_devices_make_no_move_between_them():
    assert moves((1, 10, 0), (2, 20, 1000)).is_empty()


def test_a_zero_gap_counts_as_one_second():
    assert moves((1, 10, 5000), (1, 20, 5000))["iat"].to_list() == [1]


def test_a_move_starts_at_the_last_request_on_the_old_ip():
    assert moves((1, 20, 90_000), (1, 10, 0), (1, 10, 60_000)).select("last_ip_key", "ip_key", "iat").rows() == [
        (10, 20, 30)
    ]


@pytest.mark.parametrize(("apart_m", "mobile"), [(199, False), (201, True)])
def test_an_ip_is_mobile_if_a_fix_lies_beyond_the_radius_of_the_mean(apart_m, mobile):
    assert classified((41, -74), (41 + apart_m / METRES_PER_DEGREE, -74))["mobile"] is mobile


def test_a_cellular_ip_is_mobile_and_has_no_position():
    assert classified((41, -74), cellular=True) == {"ip_key": 1, "lat": None, "lon": None, "mobile": True}


def test_fixes_astride_the_antimeridian_are_one_place():
    ip = classified((52, 179.9998), (52, -179.9996))
    assert (ip["mobile"], ip["lon"]) == (False, pytest.approx(-179.9999))


@pytest.mark.parametrize("devices", [1, 2, 9])
def test_a_gap_is_the_same_to_the_last_bit_however_many_moves_are_beside_it(devices):
    sightings = [(device, ip, ms) for device in range(devices) for ip, ms in ((10, 0), (11, 29_443_671))]
    assert moves(*sightings)["iat"].to_list() == [29_443.671] * devices
