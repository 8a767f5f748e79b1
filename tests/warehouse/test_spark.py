"""What only real Spark and Delta can show."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.settings.operations import Retention
from hyperlocal_spark.simulation.town import write_town
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.warehouse.invented import HOME, KEY, LARGE, block_groups, files_under, october, publish, result, served


def through_spark(spark, day, *names):
    frames = {table: spark.createDataFrame(rows) for table, rows in day.tables.items() if table.name in names}
    return replace(day, tables=day.tables | frames)


@pytest.mark.proof
def test_spark_and_deltalake_take_turns_at_the_same_tables(spark, warehouse, tmp_path, hyperlocal):
    mixed = Warehouse(tmp_path / "an {odd} folder* #1 %20 é")
    for each, convert in ((warehouse, lambda day, *_: day), (mixed, lambda *given: through_spark(spark, *given))):
        with each.writer() as writer:
            writer.store_block_groups(block_groups())
        publish(each, convert(result(1), "nodes", "edges", "ip_evidence"))
        assert not any(
            str(KEY.of_text(HOME)).encode() in log
            for name, log in files_under(each.uri).items()
            if "_delta_log" in name
        )
        hyperlocal("forget", HOME, "--warehouse", each.uri)
        publish(each, convert(result(3), "ip_evidence"))
        with each.writer() as writer:
            writer.prune(Retention())
    assert served(mixed) == served(warehouse)
    for table in (tables.NODES, tables.EDGES, tables.IP_EVIDENCE):
        for day in (october(1), october(3)):
            in_spark = mixed.read(spark, table, day).toArrow().to_pylist()
            assert sorted(map(repr, in_spark)) == served(warehouse)[day, "published", table.name]
    assert spark.read.format("delta").load(f"{mixed.uri}/nodes").count() == 5
    assert mixed.block_groups(spark).count() == 4


def test_a_spark_job_that_fails_leaves_the_day_as_it_was_and_no_files(spark, warehouse):
    publish(warehouse, 1)
    before, failing = served(warehouse), through_spark(spark, result(1, home=LARGE), "edges")
    failing.tables[tables.EDGES] = failing.tables[tables.EDGES].withColumn(
        "dst", F.when(F.rand() < 2, F.raise_error("no"))
    )
    with pytest.raises(PySparkException):
        publish(warehouse, failing)
    assert served(warehouse) == before
    assert len([name for name in files_under(f"{warehouse.uri}/edges") if "day=" in name]) == 1
    in_delta = spark.read.format("delta").load(f"{warehouse.uri}/ip_evidence").drop("day").toArrow()
    assert sorted(map(repr, in_delta.to_pylist())) == before[october(1), "published", "ip_evidence"]


def test_a_forgotten_device_is_traced_erased_and_kept_out(spark, hyperlocal, tmp_path):
    town = write_town(tmp_path / "town", [october(1)], people=100)
    warehouse = Warehouse(tmp_path / "warehouse")
    where = ("--logs", town.logs, "--warehouse", warehouse.uri)
    logs = pq.read_table(town.logs_of(october(1))).to_pandas().query("lmt == 0 and us_privacy == '1YNN'")
    device = logs["nuid"].value_counts().index[0]
    its_ips = [ip for ip in logs.loc[logs["nuid"] == device, "ip"].unique() if "." in ip and not ip.endswith(".0")]
    strangers = pa.Table.from_pylist(
        [{"ip_key": KEY.of_text(ip)} for ip in (*its_ips, "8.8.8.8")], tables.LOOKUP.schema
    )
    publish(warehouse, result(1, method="paper-min-iat", tables={tables.LOOKUP: strangers}))

    code, out, error = hyperlocal("forget", "--device", device.upper(), *where)
    assert (code, "Devices found in the logs: 1 of 1" in out, device in (out + error).lower()) == (0, True, False)
    assert warehouse.read_arrow(tables.LOOKUP, october(1))["ip_key"].to_pylist() == [KEY.of_text("8.8.8.8")]

    run = ("run", "--date", october(1), "--method", "paper-min-iat", "--boundaries", town.boundaries)
    assert hyperlocal(*run, *where)[0] == 0
    forgotten = warehouse.read_arrow(tables.FUNNEL, october(1), [("outcome", "=", "forgotten")])
    assert sum(forgotten["requests"].to_pylist()) == (logs["nuid"] == device).sum()


def test_under_spark_submit_the_executors_export_and_forget(spark, warehouse, hyperlocal, monkeypatch, tmp_path):
    publish(warehouse, 1, 2)
    monkeypatch.setattr("hyperlocal_spark.serving.export.ROWS_PER_FILE", 2)
    monkeypatch.setattr("hyperlocal_spark.runtime.storage.is_submitted", lambda: True)
    spark.sparkContext.setLocalProperty("spark.jobGroup.id", "spread")
    hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "exports")
    assert Lookup(tmp_path / "exports", KEY.secret, today=october(2)).get(HOME).geoid
    assert "lookup 2" in hyperlocal("forget", HOME, "--warehouse", warehouse.uri)[1]
    spark.sparkContext.setLocalProperty("spark.jobGroup.id", None)
    assert spark.sparkContext.statusTracker().getJobIdsForGroup("spread")
