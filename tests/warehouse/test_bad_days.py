"""The gate on real runs: a good day, six missed nights, and a day on which three SSPs each go wrong."""

import re
import shutil

import polars as pl
import pytest

from hyperlocal_spark import api
from hyperlocal_spark.simulation.town import write_town
from hyperlocal_spark.warehouse import Warehouse
from tests.bids import save_grid
from tests.warehouse.invented import october, statuses

GOOD, BAD = october(1), october(8)


def spoil(logs):
    def of(ssp, column, value):
        return pl.when(ssp=ssp).then(value).otherwise(column).alias(column)

    return logs.with_columns(
        of("alder", "lat", pl.col("lon")),
        of("alder", "lon", pl.col("lat")),
        of("birch", "accuracy", 5000),
        of("cedar", "lmt", None),
        of("cedar", "us_privacy", None),
    )


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """East of 90 degrees west, where a longitude can pass for a latitude."""
    folder = tmp_path_factory.mktemp("town")
    return write_town(folder, [GOOD, BAD], people=1500, boundaries=save_grid(folder / "grid.parquet"))


@pytest.fixture(scope="module")
def first_day(spark, key, town):
    api.run_day(spark, GOOD, town.logs, town.folder / "first", key, boundaries=[town.boundaries])
    return town.folder / "first"


@pytest.fixture(scope="module")
def verdict(spark, key, town, first_day):
    spoil(pl.read_parquet(town.logs_of(BAD))).write_parquet(spoilt := town.folder / "spoilt.parquet")
    try:
        api.run_day(spark, BAD, spoilt, shutil.copytree(first_day, town.folder / "second"), key)
    except api.DayHeld as held:
        return str(held)
    return "published"


@pytest.mark.parametrize(
    "finding",
    [
        "'alder': 0% of usable requests are placed by their own fix",
        "'birch': 0% of usable requests are placed by their own fix",
        "'cedar': 0.0% of rows opt out",
    ],
    ids=["swapped coordinates", "fixes not trusted", "lost consent columns"],
)
def test_each_fault_holds_the_day_and_names_its_ssp(verdict, finding):
    assert finding in verdict


def test_the_sound_ssps_are_not_blamed(verdict):
    assert set(re.findall(r"SSP '(\w+)'", verdict)) == {"alder", "birch", "cedar"}


@pytest.mark.proof
def test_the_same_day_unspoilt_is_published_and_can_be_undone(hyperlocal, town, first_day, tmp_path):
    warehouse = Warehouse(shutil.copytree(first_day, tmp_path / "warehouse"))
    where = ("--warehouse", warehouse.uri)
    assert hyperlocal("run", "--date", BAD, "--logs", town.logs, *where)[0] == 0
    assert hyperlocal("rollback", "--date", BAD, *where)[0] == 0
    assert statuses(warehouse) == [(1, "published"), (8, "rolled back")]
    code, out, error = hyperlocal("export", "--out", tmp_path / "out", *where)
    assert (code, f"answers of {GOOD}" in out) == (0, True), error
