"""The demo: an invented town, and every stage of the job on its logs."""

import secrets
import shutil
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.evaluation.experiments import Evaluation
from hyperlocal_spark.evaluation.report.files import PAGE
from hyperlocal_spark.identity.keys import Key, load_key
from hyperlocal_spark.lookup.files import MMDB
from hyperlocal_spark.pipeline.addresses import names_in_logs
from hyperlocal_spark.pipeline.attributes import load_attributes
from hyperlocal_spark.pipeline.boundaries import load_boundaries
from hyperlocal_spark.pipeline.enrich import write_enriched
from hyperlocal_spark.pipeline.evaluate import evaluate_day
from hyperlocal_spark.pipeline.run import run_days
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.runtime.session import start_spark
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.serving.mmdb.naming import Naming
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.simulation.town import write_incomes, write_town
from hyperlocal_spark.warehouse import Warehouse

DAYS = (date(2026, 10, 1), date(2026, 10, 2))
PEOPLE = 8000
ATTRIBUTES = ("median_income", "market")
MARKER = ".hyperlocal-demo"
PARTS = (
    "town",
    "secret",
    "warehouse",
    "enriched",
    "export",
    "export-mmdb",
    "evaluation",
)  # All that the demo ever deletes.
# The work is too short for the JVM's optimising compiler to repay its time.
SMALL_JVM = {
    "spark.driver.memory": "3g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
}


@dataclass(frozen=True)
class Demo:
    evaluation: Evaluation
    example_ip: str  # An invented one, to try `explain` on.


def run_demo(folder: Path, settings: Settings) -> Demo:
    """Replaces an earlier demo in `folder`. Settings that describe the user's own logs do not apply."""
    settings = settings.model_copy(update={name: getattr(Settings(), name) for name in ("logs", "consent")})
    _claim(folder)
    with stage("Starting Spark"):
        spark = start_spark(SMALL_JVM | settings.spark)
    _clear(folder)
    with stage("Inventing a town"):
        town = write_town(folder / "town", DAYS, PEOPLE)
    key, warehouse, day = _new_secret(folder / "secret"), Warehouse(folder / "warehouse"), DAYS[-1]
    load_boundaries([town.boundaries], warehouse.uri, vintage=2020)
    list(run_days(spark, DAYS, town.logs, warehouse, key, settings))
    load_attributes([str(write_incomes(town))], warehouse, settings)
    write_enriched(spark, day, town.logs, warehouse, key, settings, str(folder / "enriched"), attributes=ATTRIBUTES)
    with stage("Exporting the lookup table"):
        export_lookup(warehouse, str(folder / "export"), attributes=ATTRIBUTES)
    naming = Naming(key, in_logs=partial(names_in_logs, warehouse, warehouse.day(day), town.logs, key, settings))
    export_lookup(warehouse, str(folder / "export-mmdb"), file_format=MMDB, attributes=ATTRIBUTES, naming=naming)
    evaluation = evaluate_day(spark, day, town.logs, warehouse, key, settings, str(folder / "evaluation"))
    return Demo(evaluation, _busy_home(town.logs_of(day)))


def ensure_demo(folder: str | Path) -> Path:
    """The folder of a finished demo, which is run there first if need be."""
    folder = Path(folder).absolute()
    if not ((folder / "evaluation" / PAGE).is_file() and all((folder / part).exists() for part in PARTS)):
        run_demo(folder, Settings())
    return folder


def _claim(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / MARKER).is_file() and any(folder.iterdir()):
            raise InputError(f"{folder} holds files that the demo did not write. Give --out a new or empty folder.")
        (folder / MARKER).touch()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give --out another folder.") from None


def _clear(folder: Path) -> None:
    for part in (folder / name for name in PARTS):
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        else:
            part.unlink(missing_ok=True)


def _new_secret(path: Path) -> Key:
    path.touch(mode=0o600)
    path.write_text(secrets.token_hex(32))
    return load_key(str(path))


def _busy_home(logs: Path) -> str:
    whole_v4 = pl.col("ip").str.contains(r"\.[1-9][0-9]*$")
    on_wifi = pl.read_parquet(sorted(logs.iterdir()), glob=False).filter(whole_v4, connection_type=2)
    ips = on_wifi.group_by("ip").agg(devices=pl.col("nuid").n_unique(), fixes=pl.col("accuracy").count())
    return ips.filter(pl.col("devices") <= 3).sort("fixes", "ip")["ip"][-1]
