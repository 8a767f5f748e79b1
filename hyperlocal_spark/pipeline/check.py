"""A trial of the run's own rules on a sample of the logs. It writes nothing, and needs no secret."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest import profile as profiling
from hyperlocal_spark.ingest.formats.advice import listed
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.keying import columns_to_key, key_rows
from hyperlocal_spark.ingest.logs import find_logs
from hyperlocal_spark.ingest.opt_outs import list_opt_outs, silence
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.pipeline.check_advice import mapping_advice, traffic_advice
from hyperlocal_spark.pipeline.requests import make_keying
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import FIELDS, INVERTED

SAMPLE_FILES = 24  # Of each source.
SAMPLE_ROWS = 200_000
MIN_ROWS_A_PARTITION = 1000


@dataclass(frozen=True)
class Layout:
    """How a group of like files was read."""

    example: str
    format: str
    mapping: dict[str, str]
    unused: str


@dataclass(frozen=True)
class Findings:
    layouts: list[Layout]
    ssps: pl.DataFrame  # ssp, rows, used, first, last; and of the used: ids, truncated, hashed, fixes, busiest_id.
    funnel: pl.DataFrame  # ssp, outcome, requests.
    advice: list[str]
    passed_over: list[str]  # Markers, manifests and the like.


def check_logs(spark: SparkSession, path: str | None, day: date | None, settings: Settings) -> Findings:
    """With no `day`, rows of any day count as used."""
    logs = find_logs(spark, path, day, settings, max_files=SAMPLE_FILES)
    keying = make_keying(Key(secrets.token_bytes(32)), settings)
    sample = _first_rows(logs.read().select("ts", *columns_to_key(day or date(1970, 1, 1), False)))
    if not sample.num_rows:
        raise InputError("The logs hold no rows. Check --logs and --date.")
    rows = key_rows(sample, keying)
    rows = silence(rows, list_opt_outs(rows), _profile(rows, settings).placeholders)
    profile = _profile(rows, settings)
    ssps = _by_ssp(profiling.mark_truncated(rows.with_columns(hashed=pl.col("version") == 0), profile.truncating))
    funnel = profiling.funnel(profile.tallies, needs_device_id=settings.inference.method != "robust")
    advice = [f"The optional source {each['path']} has no logs." for each in logs.inputs if each.get("missing")]
    advice += [line for batch in logs.batches for line in mapping_advice(batch)]
    advice += traffic_advice(ssps, funnel, declares_hash=keying.upstream_hash is not None)
    side_files = [path for source in logs.sources for path in source.side_files]
    return Findings(list(map(_describe, logs.batches)), ssps, funnel, list(dict.fromkeys(advice)), side_files)


def _profile(rows: pl.DataFrame, settings: Settings) -> profiling.Profile:
    tally = profiling.merge_tally(*profiling.tally(rows, settings.graph), settings=settings.graph)
    return profiling.read_profile(tally, settings.graph)


def _first_rows(rows: DataFrame) -> pa.Table:
    """Some from each partition, so that the sample spans the files and none is read to its end."""
    quota = max(MIN_ROWS_A_PARTITION, SAMPLE_ROWS // max(1, rows.rdd.getNumPartitions()))

    def head(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        left = quota
        for batch in batches:
            yield batch.slice(0, left)
            if (left := left - batch.num_rows) <= 0:
                return

    with reading_logs(rows.sparkSession):
        return rows.mapInArrow(head, rows.schema).limit(2 * SAMPLE_ROWS).toArrow()


def _by_ssp(rows: pl.DataFrame) -> pl.DataFrame:
    used = pl.col("outcome") == Outcome.USED
    ts = pl.col("ts").dt.convert_time_zone("UTC")
    # A placeholder that the sample is too small to show is silenced by the first of its people to opt out.
    devices = pl.col("device").filter(used | (pl.col("outcome") == Outcome.OPT_OUT_DEVICE)).drop_nulls()
    totals = rows.group_by("ssp").agg(
        rows=pl.len(),
        used=used.sum(),
        first=ts.min(),
        last=ts.max(),
        ids=pl.col("device").filter(used).count(),
        truncated=pl.col("truncated").filter(used).sum(),
        hashed=pl.col("hashed").filter(used).sum(),
        fixes=pl.col("lat").filter(used).count(),
        busiest_id=devices.unique_counts().max().fill_null(0),
    )
    return totals.sort("rows", "ssp", descending=[True, False])


def _describe(batch: Batch) -> Layout:
    def marked(field: str, column: ColumnPath) -> ColumnPath:
        return (INVERTED + dotted(column),) if batch.source.inverts(field, dotted(column)) else column

    found = {field: [marked(field, column) for column in batch.seen_as(field)] for field in FIELDS}
    mapping = {
        field: listed(columns) for field, columns in (found | {"consent inside": batch.holders}).items() if columns
    }
    for field in batch.source.expressions:
        mapping[field] = ", ".join(filter(None, [mapping.get(field), "its expression"]))
    return Layout(batch.name, batch.layout.format, mapping, listed(batch.unused()))
