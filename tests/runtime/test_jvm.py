import gzip
import re
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import hyperlocal_spark
from hyperlocal_spark.runtime import jvm

PRIVATE = re.compile(r"\._(j[a-z]|gateway|ensure_|active_|conf\b)|java_gateway|pyspark\.sql\.pandas")


def test_no_other_module_takes_a_private_handle():
    modules = Path(hyperlocal_spark.__file__).parent.rglob("*.py")
    assert [module.name for module in modules if PRIVATE.search(module.read_text().replace("self._", ""))] == ["jvm.py"]


def counted_shuffle(spark):
    calls = spark.sparkContext.accumulator(0)

    def counted(batches):
        calls.add(1)
        yield from batches

    return *jvm.run_shuffle(spark.range(0, 5, 1, 1).mapInArrow(counted, "id long").repartition(2)), calls


def test_a_shuffle_runs_once_and_again_if_its_files_are_lost(spark):
    rows, delete_files, calls = counted_shuffle(spark)
    assert (rows.count(), rows.count(), calls.value) == (5, 5, 1)
    delete_files()
    assert sorted(row.id for row in rows.collect()) == [0, 1, 2, 3, 4]


def test_freeing_what_is_upstream_of_a_shuffle_spares_that_shuffle(spark):
    first, _, calls = counted_shuffle(spark)
    second, _ = jvm.run_shuffle(first.selectExpr("id + 1 AS id").repartition(3))
    jvm.free_upstream(second)
    assert (second.count(), calls.value) == (5, 1)
    deadline = time.monotonic() + 30  # The files go in the background.
    while first.count() == 5 and calls.value == 1:
        assert time.monotonic() < deadline
    assert calls.value == 2


def test_files_are_listed_and_peeked_at_as_spark_reads_them(spark, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"first line"))
    pq.write_table(pa.table({"n": [1]}), tmp_path / "b.parquet")
    store, folder = jvm.HadoopFiles(spark), f"file:{tmp_path}"
    assert [entry.path for entry in store.children(folder)] == [f"{folder}/a.gz", f"{folder}/b.parquet"]
    assert store.glob(f"{folder}/*.gz") == [store.find(f"{folder}/a.gz")]
    assert store.head(f"{folder}/a.gz", 5) == b"first"
    assert store.parquet_schema(f"{folder}/b.parquet")[0] == spark.read.parquet(f"{folder}/b.parquet").schema


def test_the_jvm_says_what_it_has(spark):
    assert int(jvm.java_version()) >= 17
    assert (jvm.has_class("org.apache.spark.SparkConf"), jvm.has_class("no.Such")) == (True, False)
