"""The daily job: read, locate, publish."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import SparkSession

from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.keying import Keying
from hyperlocal_spark.ingest.logs import GivenLogs, LogFiles, find_logs
from hyperlocal_spark.ingest.profile import funnel
from hyperlocal_spark.lookup.keyer import describe_keying
from hyperlocal_spark.pipeline.answered import count_answers
from hyperlocal_spark.pipeline.boundaries import boundaries_to_store
from hyperlocal_spark.pipeline.requests import (
    describe_recipe,
    locate,
    make_keying,
    read_history,
    read_requests,
    require_overlap,
    working_on,
)
from hyperlocal_spark.pipeline.sensitive import add_places
from hyperlocal_spark.runtime.progress import log, stage, timing_stages
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import DayRecord, DayResult, Warehouse, Writer


def run_days(
    spark: SparkSession,
    days: Sequence[date],
    logs: GivenLogs,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    *,
    boundaries: Sequence[str] = (),
    resume: bool = False,
    force: bool = False,
    prune: bool = True,
) -> Iterator[DayRecord]:
    """Publishes each day in turn. With `resume`, passes over those that the same inputs have already published."""
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    with warehouse.writer() as writer:
        add_places(warehouse, settings, writer)
        keying, recipe = make_keying(key, settings, warehouse), describe_recipe(settings, warehouse)
        new_boundaries = boundaries_to_store(boundaries, warehouse) if boundaries else None
        new_block_groups = new_boundaries.table if new_boundaries else None
        resume = resume and _can_resume(spark, days, logs, warehouse, settings, recipe)
        for day in days:
            files = find_logs(spark, logs, day, settings)
            done = warehouse.ledger().serving.get(day) if resume else None
            if done and done.made_from(files.inputs, recipe):
                log.info("%s is already published from these logs and settings.", day)
                continue
            with working_on(spark, files):
                record = _run_day(
                    spark, day, files, warehouse, writer, keying, settings, recipe, new_block_groups, force
                )
            new_block_groups = None
            if prune:
                writer.prune(settings.retention, sparing=day)
            yield record


def _can_resume(
    spark: SparkSession,
    days: Sequence[date],
    logs: GivenLogs,
    warehouse: Warehouse,
    settings: Settings,
    recipe: dict[str, Any],
) -> bool:
    """Not if the first day to run again needs evidence that is pruned: the days before must make it anew."""
    ledger = warehouse.ledger()
    for day in days:
        done = ledger.serving.get(day)
        if not (done and done.made_from(find_logs(spark, logs, day, settings).inputs, recipe)):
            history = ledger.history_of(day, settings.retention.evidence_days)
            return not (history and history.pruned and settings.inference.method == "robust")
    return True


def _run_day(
    spark: SparkSession,
    day: date,
    files: LogFiles,
    warehouse: Warehouse,
    writer: Writer,
    keying: Keying,
    settings: Settings,
    recipe: dict[str, Any],
    new_block_groups: pa.Table | None,
    force: bool,
) -> DayRecord:
    robust = settings.inference.method == "robust"
    for missing in (each["path"] for each in files.inputs if each.get("missing")):
        log.warning("The optional source %s has no logs, so %s runs without it.", missing, day)
    with timing_stages() as seconds:
        bounds = warehouse.block_groups_arrow(BOUNDS) if new_block_groups is None else new_block_groups
        history = read_history(spark, warehouse, day, settings) if robust else None
        requests = read_requests(files, day, keying, settings, history)
        require_overlap(requests.profile, bounds)
        if new_block_groups is not None:
            writer.store_block_groups(new_block_groups)
        atlas = Atlas(warehouse.block_groups(spark), settings.geography)
        located = locate(requests, history, atlas, settings)
        with stage("Counting the answers"):
            answers = count_answers(requests, located, atlas, settings)
        counts = funnel(requests.profile.tallies, needs_device_id=not robust)
        outcomes = counts.group_by("outcome").agg(pl.sum("requests")).sort("requests", "outcome", descending=True)
        result = DayResult(
            day=day,
            method=settings.inference.method,
            key_fingerprint=keying.key.fingerprint,
            keying=describe_keying(keying.key.secret, keying.upstream_hash),
            funnel=counts.to_arrow(),
            answers=answers.to_dicts(),
            tables=located.tables,
            inputs=files.inputs,
            settings=recipe,
            details={
                "truncating": requests.profile.truncating,
                "outcomes": dict(outcomes.rows()),
                "digest": requests.profile.keyed_digest(keying.key),
                "seconds": seconds,
                "model": located.model and asdict(located.model),
            },
            depends_on=history.day if history else None,
        )
        with stage("Publishing"):
            return writer.publish(result, settings.gate, force)
