"""A standalone master and two workers that see neither the checkout nor its Python, with all data on s3a://."""

import base64
import json
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import S3FileSystem, copy_files

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.pipeline.late_logs import by_listing
from hyperlocal_spark.runtime import storage
from hyperlocal_spark.simulation.town import write_town
from hyperlocal_spark.warehouse import Warehouse
from tests.proofs.processes import CHECKOUT, PATIENCE_S, TOOLS, is_listening, running, wait_until
from tests.warehouse.invented import HOME, KEY, october, publish, served, statuses

pytestmark = pytest.mark.proof

MASTER = "spark://127.0.0.1:7077"
S3 = {
    "spark.hadoop.fs.s3a.endpoint": "http://127.0.0.1:8333",
    "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
    "spark.hadoop.fs.s3a.access.key": "proof",
    "spark.hadoop.fs.s3a.secret.key": "the-s3-password",
    "spark.hadoop.fs.s3a.path.style.access": "true",
    "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
}


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("town"), [october(1), october(2)], people=600)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory, town, release):
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": "proof", "secretKey": "the-s3-password"}]
    identities = [{"name": "proof", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    server = (TOOLS / "seaweedfs/bin/weed", "server", "-ip=127.0.0.1", f"-dir={folder}", "-master.volumeSizeLimitMB=64")
    options = ("-volume.port=8090", "-volume.max=20", "-s3", f"-s3.config={folder}/s3.json")
    with pytest.MonkeyPatch.context() as patch, running(*server, *options, log=folder / "log", cwd=folder) as weed:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        wait_until(lambda: is_listening(8333), weed)
        files = S3FileSystem(
            access_key="proof",
            secret_key="the-s3-password",
            region="us-east-1",
            endpoint_override="http://127.0.0.1:8333",
            allow_bucket_creation=True,
        )
        files.create_dir("bids")
        copy_files(str(town.folder / "logs"), "bids/logs", destination_filesystem=files)
        storage.use_spark_properties(S3)
        storage.write_bytes("s3a://bids/key", KEY.secret + b"\n")
        yield "s3a://bids"
        storage.use_spark_properties({})


@dataclass
class Cluster:
    folder: Path
    bundle: Path
    environment: dict
    workers: list

    def command(self, job, *arguments, master=MASTER):
        submit = ("spark-submit", "--master", master, "--properties-file", self.bundle / "spark.properties")
        return (*submit, "--load-spark-defaults", self.bundle / "jobs" / f"{job}.py", *arguments)

    def submit(self, job, *arguments, **options):
        # A worker keeps gigabytes of the bundle for each job.
        for copy in self.folder.glob("worker*/app-*/*/*"):
            if copy.is_dir():
                shutil.rmtree(copy, ignore_errors=True)
            elif copy.name not in ("stdout", "stderr"):
                copy.unlink()
        return running(
            *self.command(job, *arguments, **options), log=self.driver_log, env=self.environment, cwd=self.folder
        )

    def run(self, job, *arguments, **options):
        with self.submit(job, *arguments, **options) as driver:
            assert driver.wait(PATIENCE_S) == 0, self.driver_log.read_text()[-6000:]

    @property
    def driver_log(self):
        return self.folder / "driver.log"

    def executors(self):
        children = [child for worker in self.workers for child in psutil.Process(worker.pid).children()]
        alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in alive if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline())]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bundle, bare_environment):
    folder = tmp_path_factory.mktemp("standalone")
    (folder / "events").mkdir()
    defaults = S3 | {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": "2",  # So that tables have several files for the executors to share.
        "spark.ui.enabled": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": f"file://{folder}/events",
        "spark.databricks.delta.snapshotPartitions": "1",  # Not the job's default.
    }
    (folder / "spark-defaults.conf").write_text("".join(f"{name} {value}\n" for name, value in defaults.items()))
    environment = bare_environment | {"SPARK_CONF_DIR": str(folder)}
    hidden = (CHECKOUT, bundle, Path(sys.base_prefix).resolve())
    hide = " && ".join(f"mount -t tmpfs none {shlex.quote(str(path))}" for path in hidden)
    with ExitStack() as services:

        def start(name, *command):
            return services.enter_context(running(*command, log=folder / f"{name}.log", env=environment, cwd=folder))

        master = start("master", "spark-class", "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1")
        wait_until(lambda: is_listening(7077), master)
        worker = f"spark-class org.apache.spark.deploy.worker.Worker --host 127.0.0.1 --cores 1 --memory 2g {MASTER}"
        workers = [
            start(name, "unshare", "--mount", "sh", "-c", f"{hide} && exec {worker} --work-dir {folder / name}")
            for name in ("worker1", "worker2")
        ]
        wait_until(lambda: (folder / "master.log").read_text().count("Registering worker") == 2, master)
        yield Cluster(folder, bundle, environment, workers)


def run_arguments(bucket, number, warehouse):
    return (
        "--date",
        october(number),
        "--logs",
        f"{bucket}/logs/{{date}}",
        "--warehouse",
        warehouse.uri,
        "--key-file",
        f"{bucket}/key",
        "--set",
        "runtime.buckets=3",
    )


def secret_forms():
    padded = [bytes(byte ^ pad for byte in KEY.secret) for pad in (0, 0x36, 0x5C)]
    return [
        spelling
        for form in padded
        for spelling in (form, form.hex().encode(), form.hex().upper().encode(), base64.b64encode(form)[:20])
    ]


def leaks_in(content, identifiers):
    words = set(re.findall(rb"\d+\.\d+\.\d+\.\d+|[0-9a-f]{4}:[0-9a-f:]+|[0-9a-f]{8}-[0-9a-f-]{27}", content.lower()))
    return (words & identifiers) | {form for form in (*secret_forms(), b"the-s3-password") if form in content}


def test_a_day_runs_enriches_exports_and_forgets_on_the_cluster_and_leaks_nothing(cluster, bucket, town):
    warehouse = Warehouse(f"{bucket}/warehouse")
    logs = pq.read_table(town.logs_of(october(1)))
    arrived = ("--date", october(1), "--logs", f"{bucket}/logs/{{date}}", "--marker", f"{bucket}/key")
    cluster.run("arrived", *arrived, master="local[1]")  # As the DAG asks.
    cluster.run("run", *run_arguments(bucket, 1, warehouse), "--boundaries", town.boundaries)
    assert by_listing(warehouse.latest()) == [{name: warehouse.latest().inputs[0][name] for name in ("files", "bytes")}]
    cluster.run("export", "--warehouse", warehouse.uri, "--out", f"{bucket}/exports")
    lookup = Lookup(f"{bucket}/exports", KEY.secret, today=october(2))
    assert sum(lookup.get(ip) is not None for ip in logs["ip"].unique().to_pylist()) > 20

    events = max((path.read_text() for path in (cluster.folder / "events").rglob("events*") if path.is_file()), key=len)
    assert len(set(re.findall(r'"SparkListenerTaskEnd".*?"Executor ID":"(\d+)"', events))) == 2
    assert '"spark.databricks.delta.snapshotPartitions":"1"' in events

    cluster.run("enrich", *run_arguments(bucket, 1, warehouse), "--out", f"{bucket}/enriched")
    files, path = storage.locate(f"{bucket}/enriched")
    enriched = pq.read_table(path, filesystem=files)
    assert sorted(enriched["request_id"].to_pylist()) == sorted(logs["request_id"].to_pylist())
    assert enriched["geoid"].null_count < 0.8 * len(logs)

    (cluster.folder / "devices").write_text(logs["nuid"].drop_null()[0].as_py())
    forget = ("--devices-from", cluster.folder / "devices", *run_arguments(bucket, 1, warehouse))
    cluster.run("forget", *forget)
    assert "Devices found in the logs: 1 of 1" in cluster.driver_log.read_text()

    identifiers = {text.lower().encode() for name in ("ip", "nuid") for text in logs[name].drop_null().to_pylist()}
    assert leaks_in(repr(logs.slice(0, 1).to_pylist()).encode(), identifiers)  # The search can find something.
    kept = ("*.log", "events/**/events*", "worker*/*/*/stderr", "worker*/*/*/stdout")
    searched = {str(path): path.read_bytes() for pattern in kept for path in cluster.folder.glob(pattern)}
    for folder in (warehouse.uri, f"{bucket}/exports", f"{bucket}/enriched"):
        for entry in filter(lambda entry: entry.is_file, storage.list_folder(folder, recursive=True)):
            content = storage.read_bytes(f"s3a://{entry.path}")
            is_parquet = entry.extension == "parquet"
            searched[entry.path] = (
                repr(pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()).encode() if is_parquet else content
            )
    assert sum(name.endswith("stderr") for name in searched) >= 2
    assert {name: found for name, content in searched.items() if (found := leaks_in(content, identifiers))} == {}


def test_the_commands_without_spark_work_on_s3_by_the_aws_variables(bucket, hyperlocal, monkeypatch):
    for name, suffix in storage.S3A_PROPERTIES.items():
        if value := S3.get(f"spark.hadoop.fs.s3a.{suffix}"):
            monkeypatch.setenv(name, value)
    monkeypatch.setattr(storage, "spark_properties", {})
    warehouse, exports = Warehouse(f"{bucket}/small"), f"{bucket}/small-exports"

    def command(*arguments):
        code, out, error = hyperlocal(*arguments, "--warehouse", warehouse.uri)
        return out if code == 0 else error

    for number in (1, 2, 9, 10):
        publish(warehouse, number)
        assert "Exported 3 answers" in command("export", "--out", exports)
    with warehouse.writer():
        assert "Another writer" in command("prune")
    assert "The current day is 2026-10-09" in command("rollback", "--date", october(10))
    assert command("prune", "--exports", exports) == "Days pruned: 2026-10-01.\nSnapshots deleted: 2.\n"
    assert "lookup 2" in command("forget", HOME)
    assert len([entry for entry in storage.list_folder(f"{warehouse.uri}/lookup", True) if entry.is_file]) == 5
    assert len(storage.list_folder(exports)) == 3


def test_a_killed_driver_shows_nothing_and_a_retry_that_loses_an_executor_equals_a_quiet_run(
    cluster, bucket, town, spark, hyperlocal, tmp_path
):
    quiet, warehouse = Warehouse(tmp_path / "quiet"), Warehouse(f"{bucket}/disturbed")
    local_run = ("run", "--logs", town.logs, "--warehouse", quiet.uri, "--boundaries", town.boundaries, "--date")
    assert hyperlocal(*local_run, october(1))[0] == 0
    files, path = storage.locate(warehouse.uri)
    copy_files(quiet.uri, path, destination_filesystem=files)
    before = served(warehouse)
    assert hyperlocal(*local_run, october(2))[0] == 0

    with cluster.submit("run", *run_arguments(bucket, 2, warehouse), "--method", "paper-min-iat") as driver:
        wait_until(lambda: storage.list_folder(f"{warehouse.uri}/nodes/day={october(2)}"), driver)
    assert (statuses(warehouse), served(warehouse)) == ([(1, "published")], before)

    cluster.driver_log.write_text("")
    with cluster.submit("run", *run_arguments(bucket, 2, warehouse)) as driver:
        wait_until(lambda: "Publishing ..." in cluster.driver_log.read_text(), driver)
        cluster.executors()[0].kill()
        assert driver.wait(PATIENCE_S) == 0, cluster.driver_log.read_text()[-6000:]
    assert "Lost executor" in cluster.driver_log.read_text()
    assert served(warehouse) == served(quiet)
