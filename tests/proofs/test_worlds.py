"""Simulated days on real block groups, through every way in and out. They need HYPERLOCAL_TEST_DATA."""

import json
import sys
from datetime import date
from pathlib import Path

import maxminddb
import polars as pl
import pytest
from pyspark.sql import functions as F

from hyperlocal_spark import api
from hyperlocal_spark.errors import InputError
from hyperlocal_spark.lookup import Answer, Lookup
from hyperlocal_spark.pipeline.check import check_logs
from hyperlocal_spark.runtime.jars import fetch_jars
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Warehouse
from tests.ingest.test_cases import advised
from tests.proofs.processes import CHECKOUT, run
from tests.proofs.readers import MAXMIND_DB
from tests.serving.test_mmdb import latest
from tests.warehouse.invented import served

pytestmark = pytest.mark.proof

DAY = date(2026, 10, 1)


@pytest.fixture
def simulate(public_data, tmp_path):
    def make(*options):
        boundaries = public_data / "census/nyc_bg_2020.parquet"
        run(sys.executable, CHECKOUT / "benchmarks/worlds/make_logs.py", tmp_path, "--boundaries", boundaries, *options)
        return f"{tmp_path}/logs/{{date}}", str(boundaries)

    return make


def test_a_dirty_day_gives_the_same_tables_however_it_is_kept(spark, key, simulate, tmp_path):
    logs, boundaries = simulate("--dirty", "--people", 3000)
    rows = spark.read.parquet(logs.format(date=DAY))
    for file_format in ("orc", "avro"):
        rows.write.save(str(tmp_path / file_format), file_format)
    rows.withColumn("day", F.lit(DAY)).write.saveAsTable(
        "dirty", "delta", partitionBy="day", path=str(tmp_path / "table")
    )

    def nested(**fields):
        return F.struct(
            *((F.col(each) if isinstance(each, str) else each).alias(name) for name, each in fields.items())
        )

    geo = nested(lat="lat", lon="lon", type="geo_type", accuracy="accuracy", lastfix="lastfix")
    device = nested(ifa="nuid", ip="ip", connectiontype="connection_type", lmt="lmt", geo=geo)
    regs = nested(coppa="coppa", ext=nested(us_privacy="us_privacy"))
    request = nested(id="request_id", app=nested(bundle="app"), device=device, regs=regs)
    rows.select("ts", "ssp", F.to_json(request).alias("body")).write.parquet(str(tmp_path / "text"))
    opaque = {f"c{number}": name for number, name in enumerate(rows.columns)}
    hourly = rows.select(nested(inner=nested(**opaque)).alias("event"), F.hour("ts").alias("hour"))
    hourly.write.parquet(str(tmp_path / "renamed"), partitionBy="hour")
    with pytest.raises(InputError) as refusal:
        check_logs(spark, str(tmp_path / "renamed"), DAY, Settings())

    def tables_of(name, given, **settings):
        api.run_day(spark, DAY, given, tmp_path / f"w-{name}", key, Settings(logs=settings), boundaries=[boundaries])
        return served(Warehouse(tmp_path / f"w-{name}"))

    expected = tables_of("parquet", logs)
    assert min(map(len, expected.values())) > 10
    for name in ("orc", "avro", "text"):
        assert tables_of(name, tmp_path / name) == expected, name
    assert tables_of("table", None, table="dirty", filter="day = '{date}'") == expected
    assert tables_of("frame", rows) == expected
    renamed = tables_of("renamed", tmp_path / "renamed", **advised(refusal.value))
    funnel = (DAY, "published", "funnel")  # A nameless coppa flag is counted as lmt.
    assert renamed | {funnel: None} == expected | {funnel: None}


def test_maxminds_readers_give_lookups_answer_for_every_address_of_a_modern_day(
    spark, key, hyperlocal, simulate, tmp_path
):
    logs, boundaries = simulate("--traffic", "modern", "--days", 3, "--people", 5000)
    where = ("--warehouse", tmp_path / "w", "--logs", logs)
    assert hyperlocal("run", "--date", "2026-10-01..2026-10-03", *where, "--boundaries", boundaries)[0] == 0
    for file_format in ("parquet", "mmdb"):
        assert hyperlocal("export", *where, "--format", file_format, "--out", tmp_path / file_format)[0] == 0
    database, lookup = (
        latest(tmp_path / "mmdb") / "hyperlocal.mmdb",
        Lookup(tmp_path / "parquet", key.secret, today=DAY),
    )
    manifest = json.loads(database.with_name("manifest.json").read_text())
    assert (manifest["unnamed"], manifest["rows"]) == (0, len(lookup))

    ips = pl.read_parquet(tmp_path / "logs/*/*.parquet", columns=["ip"])["ip"].drop_nulls().unique().to_list()
    expected = list(map(lookup.get, ips))
    assert min(sum(bool(found) and mark in ip for ip, found in zip(ips, expected, strict=True)) for mark in ".:") > 500
    with maxminddb.open_database(database) as reader:
        records = (reader.get(ip) or {} for ip in ips)
        assert [Answer(*map(each.get, Answer._fields)) if "area_id" in each else None for each in records] == expected
    (tmp_path / "ips").write_text("\n".join(ips))
    printed = run(
        "java", "-cp", *fetch_jars(MAXMIND_DB), Path(__file__).with_name("Ask.java"), database, tmp_path / "ips"
    )
    spelt = (
        f"[{', '.join('null' if part is None else str(part) for part in each)}]" if each else "none"
        for each in expected
    )
    assert printed.splitlines() == list(spelt)
