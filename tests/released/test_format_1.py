"""A warehouse of format 1 and an export of schema 1 must open, whole, in every later release.

`format-1.tar.xz` was written by commit f932590, under the tests' secret, from four days of an invented town of 120
people. Some have their ids in capitals, some only an SSP's own id, and some no app. That release ran the first day by
`paper-min-iat` and the next two by `robust`, forgot the IP and the device in `forgotten.json`, exported the third day,
and enriched the first and the third. Never write it anew.
"""

import json
import tarfile
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hyperlocal_spark import api
from hyperlocal_spark.lookup import Lookup

PAPER_DAY, ROBUST_DAY, NEW_DAY = date(2026, 10, 1), date(2026, 10, 3), date(2026, 10, 4)
WRITTEN_AT = "/srv/example"
DAILY_TABLES = ("nodes", "edges", "locations", "lookup", "ip_evidence", "funnel")


def unpack(folder):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder)
    for entry in folder.glob("warehouse/_exports/*.json"):  # So that nothing outside the copy is ever deleted.
        entry.write_text(entry.read_text().replace(WRITTEN_AT, str(folder)))
    return folder


@pytest.fixture
def released(tmp_path):
    return unpack(tmp_path)


@pytest.fixture(scope="module")
def continued(spark, key, tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("continued"))
    api.run_day(spark, NEW_DAY, folder / "logs/{date}", folder / "warehouse", key)
    return folder


def table(spark, folder, name, day):
    return pl.DataFrame(api.read_table(spark, folder / "warehouse", name, day).toArrow())


def enriched(spark, key, folder, day):
    rows = api.enrich_day(spark, day, folder / "logs/{date}", folder / "warehouse", key)
    return pl.DataFrame(rows.toArrow()).join(pl.read_parquet(folder / f"logs/{day}/*"), "request_id")


def is_forgotten(folder):
    forgotten = json.loads((folder / "forgotten.json").read_text())
    return pl.col("ip").eq_missing(forgotten["ip"]) | pl.col("nuid").eq_missing(forgotten["device"])


def test_its_export_loads_and_a_new_one_gives_the_same_answers(released, key, hyperlocal):
    ips = pl.read_parquet(released / "logs/*/*")["ip"].unique().drop_nulls()
    old = Lookup(released / "exports", key.secret, today=NEW_DAY)
    assert hyperlocal("export", "--warehouse", released / "warehouse", "--out", released / "exports")[0] == 0
    new = Lookup(released / "exports", key.secret, today=NEW_DAY)
    assert len(list(released.glob("exports/2026*"))) == 2
    assert sum(old.get(ip) is not None for ip in ips) > 20
    assert [new.get(ip) for ip in ips] == [old.get(ip) for ip in ips]


@pytest.mark.parametrize("day", [PAPER_DAY, ROBUST_DAY])
def test_enrich_finds_the_nodes_that_the_release_named(released, spark, key, day):
    """A node's id rests on how device ids and apps are hashed."""
    then = pl.read_parquet(released / f"enriched/{day}/*.parquet").filter(pl.col("location_source") != "fix")
    now = enriched(spark, key, released, day).join(then, "request_id", "semi")
    assert len(then.filter(location_source="inferred")) > 50
    assert_frame_equal(now.select(then.columns), then, check_row_order=False, check_dtypes=False)


def test_a_new_day_rests_on_its_evidence(continued, spark):
    evidence = table(spark, continued, "ip_evidence", NEW_DAY)
    assert len(evidence.filter(days_seen=3)) > 5
    assert len(evidence.filter(pl.col("last_seen") < NEW_DAY)) > 5


@pytest.mark.parametrize("name", DAILY_TABLES)
def test_its_days_stay_whole_under_a_new_one(continued, released, spark, name):
    stored = pl.read_parquet(released / f"warehouse/{name}/day=*/**/*.parquet", hive_partitioning=True)
    assert len(stored)
    for (day,), rows in stored.partition_by("day", include_key=False, as_dict=True).items():
        now = table(spark, continued, name, day).select(rows.columns)
        assert_frame_equal(now, rows, check_row_order=False, check_dtypes=False)


def test_the_forgotten_stay_out_of_a_new_day(continued, spark, key):
    forgotten = json.loads((continued / "forgotten.json").read_text())
    theirs = enriched(spark, key, continued, NEW_DAY).filter(is_forgotten(continued))
    assert forgotten["ip"] in theirs["ip"]
    assert forgotten["device"] in theirs["nuid"]
    assert theirs["area_id"].count() == 0
    assert table(spark, continued, "funnel", NEW_DAY).filter(outcome="forgotten")["requests"].sum() == len(theirs)
    for name in ("nodes", "locations", "lookup", "ip_evidence"):
        assert key.of_text(forgotten["ip"]) not in table(spark, continued, name, NEW_DAY)["ip_key"]
