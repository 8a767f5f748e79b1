"""The SparkSession, with Delta, Sedona and GraphFrames. Whatever the caller has set wins over our defaults."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from pyspark import SparkConf
from pyspark.sql import SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import jvm
from hyperlocal_spark.runtime.jars import cache_folder, fetch_jars, find_java, pinned_jars, require_java, spark_release
from hyperlocal_spark.runtime.scratch import private_local_dirs

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
NEEDED_CLASSES = (DELTA_EXTENSION, "org.apache.sedona.sql.UDF.Catalog")
# Spark's launcher gives every JVM the two options that these are about, and Java has none to silence them.
LAUNCHER_WARNINGS = (b"WARNING: Using incubator modules", b"WARNING: package sun.security.action not in")
# PySpark checks pandas' version in `mapInArrow`, which uses none of it.
PANDAS_WARNING = "PySpark does not yet fully support pandas"
BUNDLE_PYTHON = "./environment/python"  # Where an executor finds it.
BUNDLED_FOR = "spark.hyperlocal.bundledFor"  # The version of Spark whose jars a bundle has.
# They keep what they have freed: in a virtual machine, fresh pages can cost more than the work.
ALLOCATORS = {
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:30000,muzzy_decay_ms:0",
    "MIMALLOC_PURGE_DELAY": "30000",
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TOP_PAD_": str(2**26),
}
DEFAULTS = {
    "spark.app.name": "hyperlocal",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.shuffle.sort.bypassMergeThreshold": "1",  # The bypass writes every byte twice.
    "spark.shuffle.file.buffer": "1m",
    "spark.buffer.pageSize": "8m",  # Or every sort and hash table, however small, begins with 64 MB of fresh heap.
    "spark.buffer.size": "1048576",  # Between the JVM and Python.
    "spark.sql.inMemoryColumnarStorage.compressed": "false",  # Hashes and coordinates do not compress.
    "spark.sql.icu.caseMappings.enabled": "false",  # ICU first spends a second on its tables, and ids are ASCII.
    "spark.sql.join.preferSortMergeJoin": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "16384",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # It walks the stack for every Column.
    "spark.databricks.delta.snapshotPartitions": "2",
    # Spark already runs a task on every core.
    "spark.executorEnv.POLARS_MAX_THREADS": "1",
    **{f"spark.executorEnv.{name}": value for name, value in ALLOCATORS.items()},
}
JVM_OPTIONS = (
    "-XX:+UseParallelGC",
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseTransparentHugePages",  # Linux only.
    "-XX:MaxNewSize=768m",  # Reusing a small young generation is quicker than touching a large one.
    "-XX:InitialRAMPercentage=15 -XX:MetaspaceSize=512m",  # Or each would grow by full collections.
    # Planning code is lukewarm; compiling it fully costs more than it saves. Loops over rows pass these at once.
    "-XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=200000 -XX:Tier4BackEdgeThreshold=200000",
    "-XX:MaxInlineLevel=30 -XX:InlineSmallCode=5000 -XX:FreqInlineSize=500",  # Parsing JSON is calls within calls.
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",  # Spark's own jars, and ours by their digests.
    "-Darrow.enable_unsafe_memory_access=true -Darrow.enable_null_check_for_get=false",  # Two checks a value.
)
# For a JVM that we start ourselves, not spark-submit.
LOCAL_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.driver.memory": "8g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": " ".join(JVM_OPTIONS),
    "spark.sql.maxPlanStringLength": "2000",  # With no UI, nobody reads them.
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
# For any local master: nothing crosses a network.
ONE_MACHINE_DEFAULTS = {
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.python.unix.domain.socket.enabled": str(os.name == "posix").lower(),
}


def start_spark(properties: Mapping[str, object] | None = None) -> SparkSession:
    """The running session, or a new one. Under spark-submit, its master, jars and properties are kept."""
    warnings.filterwarnings("ignore", PANDAS_WARNING, FutureWarning)
    if running := SparkSession.getActiveSession():
        return running
    given = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (properties or {}).items()
    }
    if not jvm.attach():
        _launch_jvm(_local() | given)
    conf = SparkConf()
    for name, value in (DEFAULTS | (ONE_MACHINE_DEFAULTS if _is_local(conf) else {}) | given).items():
        conf.setIfMissing(name, value)
    extensions = [*filter(None, (conf.get("spark.sql.extensions") or "").split(",")), DELTA_EXTENSION]
    conf.set("spark.sql.extensions", ",".join(dict.fromkeys(extensions)))
    if _is_local(conf):
        conf.set("spark.local.dir", private_local_dirs(conf.get("spark.local.dir")))
    _use_bundle_in_place(conf)
    _require_fitting_stack(conf)
    return SparkSession.builder.config(conf=conf).getOrCreate()


@contextmanager
def unless_set(spark: SparkSession, properties: Mapping[str, object]) -> Iterator[None]:
    """Sets SQL properties for the block, except those that the caller has set."""
    unset = [name for name in properties if spark.conf.get(name, None) is None]
    for name in unset:
        spark.conf.set(name, str(properties[name]))
    try:
        yield
    finally:
        for name in unset:
            spark.conf.unset(name)


def _launch_jvm(properties: Mapping[str, str]) -> None:
    if parents := os.environ.get("SPARK_LOCAL_DIRS"):  # It overrides the property.
        os.environ["SPARK_LOCAL_DIRS"] = private_local_dirs(parents)
    read_end, write_end = os.pipe()
    Thread(target=_relay_errors, args=[read_end], daemon=True).start()
    with open(write_end, "wb") as errors:
        jvm.launch(SparkConf().setAll(list(properties.items())), errors)


def _relay_errors(pipe: int) -> None:
    with open(pipe, "rb") as errors:
        for line in errors:
            if not line.startswith(LAUNCHER_WARNINGS):
                os.write(2, line)


def _local() -> dict[str, str]:
    find_java()
    for name, value in {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", **ALLOCATORS}.items():
        os.environ.setdefault(name, value)
    if "SPARK_CONF_DIR" not in os.environ and "SPARK_HOME" not in os.environ:
        os.environ["SPARK_CONF_DIR"] = str(Path(__file__).with_name("spark_conf"))
    return LOCAL_DEFAULTS | {
        "spark.driver.extraClassPath": os.pathsep.join(map(str, fetch_jars(pinned_jars()))),
        "spark.sql.warehouse.dir": str(cache_folder() / "catalog"),  # Or Spark leaves a folder where it is run.
    }


def _is_local(conf: SparkConf) -> bool:
    return (conf.get("spark.master") or "").startswith("local")


def _use_bundle_in_place(conf: SparkConf) -> None:
    """A local master does not unpack the bundle's environment where its workers start; they can use the driver's."""
    if _is_local(conf) and conf.get("spark.pyspark.python") == BUNDLE_PYTHON:
        os.environ["PYSPARK_PYTHON"] = conf.get("spark.pyspark.driver.python") or BUNDLE_PYTHON
        archives = (conf.get("spark.archives") or "").split(",")
        conf.set("spark.archives", ",".join(name for name in archives if not name.endswith("#environment")))


def _require_fitting_stack(conf: SparkConf) -> None:
    require_java(jvm.java_version(), "this Java")
    release = spark_release()
    if (bundled := conf.get(BUNDLED_FOR, release)) != release:
        raise InputError(f"This is Spark {release}, and the bundle is for {bundled}. Build one with --spark {release}.")
    if not all(map(jvm.has_class, NEEDED_CLASSES)):
        raise InputError('Spark lacks the Delta or Sedona jars. Give spark-submit --jars "$(hyperlocal jars)".')
