import hashlib

import polars as pl
import pytest

from hyperlocal_spark import api
from tests.bids import DAY, as_table, bid

SETTINGS = api.load_settings(overrides=["graph.max_device_requests=50", "inference.method=paper-min-iat"])


@pytest.fixture(scope="module")
def requests(spark, key):
    bids = [
        *(bid(f"cut-{n}", f"23.1.{n}.0", n, ssp="cutter") for n in range(10)),
        bid("whole", "23.1.0.9", 1, ssp="cutter"),
        *(bid(f"real-{n}", f"23.2.0.{n % 4}", n, ssp="honest") for n in range(20)),
        *(bid("placeholder", f"23.3.0.{n + 1}", n, ssp="lazy") for n in range(60)),
        bid(None, "23.3.1.1", 5, ssp="lazy"),
        bid("a", "10.0.0.1", 5, ssp="lazy"),
        bid("b", "23.3.1.1", 5, ssp="lazy", gpp="DBABL~BVQVAAAAAg"),
        bid("c", "23.3.1.1", -5, ssp="lazy"),
    ]
    return api.read_requests(spark.createDataFrame(as_table(bids)).repartition(3), DAY, key, SETTINGS)


@pytest.fixture(scope="module")
def rows(requests):
    return requests.rows.collect()


def test_every_row_is_counted_under_one_outcome(requests):
    assert sorted(api.count_outcomes(requests, SETTINGS).select("ssp", "outcome", "requests").collect()) == [
        ("cutter", "used", 11),
        ("honest", "used", 20),
        ("lazy", "no_device_id", 61),
        ("lazy", "opt_out_gpp", 1),
        ("lazy", "other_day", 1),
        ("lazy", "private_ip", 1),
    ]


def test_truncation_is_recognised_from_each_ssps_own_data(rows, key):
    assert set(rows.filter("truncated")["ip_key"]) == {key.of_text(f"23.1.{n}.0/24") for n in range(10)}
    assert {key.of_text("23.2.0.0"), key.of_text("23.1.0.9")} <= set(rows.filter(~pl.col("truncated"))["ip_key"])


def test_a_raw_address_and_its_hash_are_one_address_with_no_prefix(spark, key):
    settings = api.load_settings(overrides=["logs.ip_hash=md5"])
    bids = [bid("a", "23.0.0.1", 0), bid("b", hashlib.md5(b"23.0.0.1").hexdigest(), 0, ssp="west")]
    requests = api.read_requests(spark.createDataFrame(as_table(bids)), DAY, key, settings)
    rows = requests.rows.collect()
    assert (len(rows), rows["ip_key"].n_unique(), rows["prefix_key"].count()) == (2, 1, 0)


def test_an_id_on_too_many_requests_is_no_id(rows):
    assert rows["anonymous"].sum() == 61
