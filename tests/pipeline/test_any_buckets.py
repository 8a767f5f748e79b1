"""A day in which one address has a third of the requests."""

import polars as pl
import pytest

from hyperlocal_spark import api
from hyperlocal_spark.runtime.buckets import Shape, apply
from hyperlocal_spark.simulation.town import write_town
from tests.bids import DAY

CROWDED = "23.0.0.1"
METHODS = ("robust", "paper-min-iat")
COUNT = Shape({"len": pl.Int64})


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("town"), [DAY], people=300)


def read(spark, key, town, method, buckets):
    logs = pl.read_parquet(town.logs_of(DAY))
    logs = logs.with_columns(ip=pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit(CROWDED)).otherwise("ip"))
    overrides = [f"inference.method={method}", f"runtime.buckets={buckets}", "graph.max_address_requests=150"]
    settings = api.load_settings(overrides=overrides)
    return api.read_requests(spark.createDataFrame(logs.to_arrow()), DAY, key, settings), settings


def test_a_crowded_address_is_divided_among_the_buckets(spark, key, town):
    with api.releasing_caches():
        requests, _ = read(spark, key, town, "paper-min-iat", 16)
        sizes = apply(lambda rows: rows.select(pl.len()), requests.by_address, gives=COUNT).collect()["len"]
    assert sizes.max() < sizes.sum() / 6


@pytest.mark.proof
@pytest.mark.parametrize("method", METHODS)
def test_one_bucket_and_many_give_the_same_tables(spark, key, town, method):
    def tables(buckets):
        with api.releasing_caches():
            requests, settings = read(spark, key, town, method, buckets)
            located = api.locate_requests(requests, api.read_block_groups(spark, town.boundaries), settings)
            return {name: sorted(rows.toArrow().to_pylist(), key=str) for name, rows in located.items()}

    assert (whole := tables(1))["locations"]
    assert tables(64) == whole
