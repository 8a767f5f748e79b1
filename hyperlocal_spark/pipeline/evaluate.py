"""Measures the methods on a day's logs, and writes the report. The warehouse is only read."""

from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.evaluation.experiments import Background, Evaluation, run_experiments
from hyperlocal_spark.evaluation.incumbent import guess_by_incumbent, load_incumbent, require_raw_addresses
from hyperlocal_spark.evaluation.report.files import claim_folder, write_files
from hyperlocal_spark.evaluation.report.page import render_page
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.logs import find_logs
from hyperlocal_spark.pipeline.requests import (
    make_keying,
    read_history,
    read_requests,
    require_overlap,
    working_on,
)
from hyperlocal_spark.pipeline.whole_day import with_neighbours
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.destinations import out_folder
from hyperlocal_spark.warehouse import Warehouse, tables

CENTROIDS = ("geoid", "lat", "lon", "area_m2")


def evaluate_day(
    spark: SparkSession,
    day: date,
    logs: str | None,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    out: str,
    *,
    with_sweeps: bool = False,
    incumbent: str | None = None,
) -> Evaluation:
    """Writes `report.html` and its tables in `out`. The day need not have been run: only earlier days are used."""
    # Whatever method is in daily use, the requests are read with all that `robust` needs.
    settings = settings.model_copy(update={"inference": settings.inference.model_copy(update={"method": "robust"})})
    out = out_folder(out, day, warehouse.uri, settings, logs)
    warehouse.require_existing()
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    outlines = warehouse.block_groups_arrow([*CENTROIDS, *BOUNDS])
    centroids = pl.DataFrame(outlines.select(CENTROIDS))
    database = load_incumbent(incumbent) if incumbent else None
    files, keying = find_logs(spark, logs, day, settings), make_keying(key, settings, warehouse)
    history, lookup = read_history(spark, warehouse, day, settings), _earlier_lookup(spark, warehouse, day)
    claim_folder(out, with_sweeps)

    with working_on(spark, files):
        requests = read_requests(files, day, keying, settings, history)
        if not requests.count:
            raise InputError(
                f"No row of {day} may be used, so there is nothing to evaluate. `hyperlocal check` says why."
            )
        require_overlap(requests.profile, outlines)
        guess = None
        if database:
            require_raw_addresses(requests.profile)
            files = with_neighbours(files) if requests.profile.spills else files
            guess = partial(guess_by_incumbent, incumbent=database, screened=files.read(), keying=keying)
        background = Background(
            Atlas(warehouse.block_groups(spark), settings.geography), centroids, history, lookup, guess
        )
        evaluation = run_experiments(requests, background, settings, with_sweeps)
    with stage("Writing the report"):
        write_files(out, render_page(evaluation, centroids, settings), evaluation.tables)
    return evaluation


def _earlier_lookup(spark: SparkSession, warehouse: Warehouse, day: date) -> DataFrame | None:
    record = warehouse.latest_before(day)
    if record is None or record.pruned:
        return None
    return warehouse.read(spark, tables.LOOKUP, record.day).where(F.col("expires") > day)
