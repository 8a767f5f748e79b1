import hashlib
import re

import polars as pl
import pytest

from hyperlocal_spark import api
from hyperlocal_spark.evaluation import walkthrough
from hyperlocal_spark.inference.robust.ips import Reason
from hyperlocal_spark.pipeline.demo import DAYS
from hyperlocal_spark.serving import explanation
from hyperlocal_spark.warehouse import Warehouse, tables

DAY = DAYS[-1]
ADDRESSES = {name: f"71.9.9.{number}" for number, name in enumerate(sorted(set(walkthrough.LOGS["ip"])), 1)}


@pytest.fixture
def explain(hyperlocal, demo):
    def run(ip, warehouse=demo / "warehouse", code=0):
        found = hyperlocal("explain", ip, "--date", DAY, "--warehouse", warehouse, "--key-file", demo / "secret")
        text = " ".join("".join(found[1:]).split())
        assert found[0] == code, text
        assert ip not in text
        assert not re.search(r"\d\.\d{3}|[0-9a-f]{8}-[0-9a-f]{4}", text)  # No coordinate or device id.
        return text

    return run


@pytest.fixture(scope="module")
def evidence(demo):
    """The demo's evidence, beside the addresses that it is about."""
    key, ips = api.load_key(str(demo / "secret")), pl.read_parquet(demo / "town" / "logs")["ip"].unique().sort()
    named = pl.DataFrame({"ip": ips, "ip_key": key.of_texts(ip.encode() for ip in ips)})
    return named.join(pl.DataFrame(Warehouse(demo / "warehouse").read_arrow(tables.IP_EVIDENCE, DAY)), "ip_key").sort(
        "ip"
    )


@pytest.fixture(scope="module")
def paper_warehouse(spark, demo, tmp_path_factory):
    """The walkthrough's day, with its addresses hashed upstream."""
    folder = tmp_path_factory.mktemp("paper")
    digests = {name: hashlib.md5(address.encode()).hexdigest() for name, address in ADDRESSES.items()}
    walkthrough.LOGS.with_columns(pl.col("ip").replace(digests)).write_parquet(folder / "logs.parquet")
    settings = api.load_settings(overrides=["logs.ip_hash=md5", "inference.method=paper-min-iat"])
    key, boundaries = api.load_key(str(demo / "secret")), [demo / "town" / "boundaries.parquet"]
    api.run_day(spark, DAY, folder / "logs.parquet", folder / "warehouse", key, settings, boundaries=boundaries)
    return folder / "warehouse"


def test_every_reason_has_words():
    assert explanation.REASONS.keys() == {reason.name.lower() for reason in Reason}


def test_a_home_is_explained_with_the_answer_that_enrich_gives(explain, evidence, demo):
    only_place = pl.col("ip_key").is_unique() & (pl.col("days_seen") == 2) & (pl.col("weight") > 5)
    home = evidence.filter(only_place, pl.col("coarse_fixes") > 1, kind="fixed").row(0, named=True)
    requests = pl.read_parquet(demo / "town" / "logs" / str(DAY)).filter(ip=home["ip"])
    geoid = (
        pl.read_parquet(demo / "enriched" / "*.parquet").join(requests, "request_id")["geoid"].drop_nulls().mode()[0]
    )
    text = explain(home["ip"])
    assert f"key {home['ip_key']}" in text
    assert "Type Fixed, because" in text
    assert f"Answer Block group {geoid}" in text
    assert f"Evidence Block group {geoid}: weight {home['weight']:.2f} (100%), observed on 2 days" in text
    assert f"{home['coarse_fixes']} fixes: too coarse" in text
    assert f"Previously After {DAYS[0]}: " in text


def test_a_cellular_ip_shows_no_one_s_whereabouts(explain, evidence):
    text = explain(evidence.filter(pl.col("requests") > 20, reason="declared_cellular")["ip"][0])
    assert "Type Cellular" in text
    assert "No area, since a cellular IP has no one place" in text
    assert not re.search(r"\b\d{12}\b", text)


def test_a_truncated_address_is_explained_as_its_network(explain, evidence):
    network = re.sub(r"\d+$", "0", evidence.filter(kind="fixed")["ip"][0])
    assert "Type Truncated" in explain(network)
    assert explain(network) == explain(f"{network}/24")


def test_an_ip_with_no_answer_says_why(explain, evidence):
    assert "no usable request that day and nothing is remembered" in explain("8.8.8.8")
    absent = evidence.filter(pl.col("requests").is_null(), kind="fixed")["ip"][0]
    assert f"last seen on {DAYS[0]}" in explain(absent)


@pytest.mark.parametrize(("given", "complaint"), [("192.168.1.7", "private"), ("71.0.3.999", "not an address")])
def test_what_can_have_no_key_is_refused_without_being_quoted(explain, given, complaint):
    assert complaint in explain(given, code=2)


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("home", "from fixes seen on it"),
        ("cafe", "1 move, shortest gap 120 s, 83% of the weight"),
        ("flat", "its one located neighbour is over 60 minutes away"),
        ("gym", "no fix and no located neighbour"),
        ("carrier", "3 are in the graph, 2 with a fix"),
    ],
)
def test_the_papers_method_is_explained_through_the_days_upstream_hash(explain, paper_warehouse, name, told):
    assert told in explain(ADDRESSES[name], paper_warehouse)
    assert told in explain(hashlib.md5(ADDRESSES[name].encode()).hexdigest().upper(), paper_warehouse)
