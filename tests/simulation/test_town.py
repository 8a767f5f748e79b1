import ipaddress
from datetime import date

import polars as pl
import pytest
import shapely

from hyperlocal_spark.geography.boundaries import read_boundaries
from hyperlocal_spark.geography.earth import distance_m
from hyperlocal_spark.simulation import traffic
from hyperlocal_spark.simulation.town import write_town

THURSDAY, FRIDAY = date(2026, 10, 1), date(2026, 10, 2)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("town"), [THURSDAY, FRIDAY])


def requests(town, day=THURSDAY):
    logs, truth = pl.read_parquet(town.logs_of(day)), pl.read_parquet(town.truth_of(day))
    return logs.join(truth, "request_id", suffix="_true", validate="1:1", maintain_order="left")


def test_the_block_groups_tile_two_counties_and_grow_toward_the_edge(town):
    boundaries = read_boundaries(town.boundaries)
    table = pl.DataFrame(boundaries.table.drop_columns("pieces"))
    assert (boundaries.repaired, table["geoid"].str.head(5).n_unique()) == (0, 2)
    assert shapely.coverage_is_valid(shapely.from_wkb(table["geometry"].to_numpy()))
    off_centre = distance_m(pl.Expr, pl.col("lat"), pl.col("lon"), pl.col("lat").mean(), pl.col("lon").mean())
    areas = table.sort(off_centre)["area_m2"]
    assert areas.tail(30).median() > 20 * areas.head(30).median()


def test_a_day_has_twenty_requests_a_person_and_most_carry_coordinates(town):
    rows = requests(town)
    assert rows.height == town.requests[THURSDAY] == pytest.approx(20 * 3000, rel=0.05)
    assert rows["ts"].dt.date().unique().to_list() == [THURSDAY]
    assert rows["lat"].is_null().mean() == pytest.approx(0.25, abs=0.1)


def test_addresses_are_public_and_one_ssp_truncates_them(town):
    rows = requests(town)
    addresses = [ipaddress.ip_address(text) for text in rows["ip"].unique()]
    assert all(address.is_global for address in addresses)
    assert {address.version for address in addresses} == {4, 6}
    truncated = rows.group_by("ssp").agg(pl.col("ip").str.contains(r"(\.0|::)$").mean())
    assert sorted(truncated["ip"]) == [0, 0, 0, 0, 1]


def test_most_coordinates_are_far_off(town):
    metres = requests(town).select(distance_m(pl.Expr, *map(pl.col, ["lat", "lon", "lat_true", "lon_true"])))
    assert metres.to_series().median() > 300
    assert 0.15 < (metres.to_series() < 100).mean() < 0.4


def test_a_day_depends_on_the_seed_alone(town, tmp_path):
    assert requests(write_town(tmp_path, [FRIDAY]), FRIDAY).equals(requests(town, FRIDAY))
    assert not requests(write_town(tmp_path, [FRIDAY], seed=2), FRIDAY).equals(requests(town, FRIDAY))


def test_people_can_live_on_given_block_groups_and_fill_several_files(town, tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "REQUESTS_PER_FILE", 1000)
    areas = pl.read_parquet(town.boundaries).with_columns(population=900 * (pl.int_range(pl.len()) == 7))
    areas.write_parquet(tmp_path / "given.parquet")
    settled = write_town(tmp_path, [THURSDAY], people=200, boundaries=tmp_path / "given.parquet")
    rows = requests(settled)
    assert (len(list(settled.logs_of(THURSDAY).iterdir())), rows.height) == (4, settled.requests[THURSDAY])
    positions = rows.select("lon_true", "lat_true").to_numpy()
    assert shapely.contains_xy(shapely.from_wkb(areas["geometry"][7]), positions).mean() > 0.95
