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
from hyperlocal_spark.ingest.formats.advice import config_lines, listed, shown
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.fields import ColumnPath, dotted
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.keying import columns_to_key, key_rows
from hyperlocal_spark.ingest.logs import find_logs
from hyperlocal_spark.ingest.opt_outs import list_opt_outs, silence
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.pipeline.requests import make_keying
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, FIELDS, INVERTED

SAMPLE_FILES = 24  # Of each source.
SAMPLE_ROWS = 200_000
MIN_ROWS_A_PARTITION = 1000
WITHOUT = {
    "nuid": "no request can be followed to the next, so there are no moves",
    "lat": "nothing has a known place",
    "lon": "nothing has a known place",
}
WORTH_GUESSING = (*WITHOUT, "request_id", "ssp", "connection_type", "us_privacy", "gpp")
REMEDIES = {
    "malformed": "Their cells do not match the header, or they are not JSON objects. Check logs.separator and format.",
    "no_time": "Check the ts mapping, logs.time_unit and logs.time_pattern.",
    "other_day": "Check --date, which is in UTC, and logs.time_zone.",
    "no_ip": "Check the ip mapping.",
    "bad_ip": 'If the IPs are hashed in some other form than hexadecimal, set logs.ips = "hashed".',
    "private_ip": "Map ip to the device's public address, not a proxy's.",
    "unreadable_us_privacy": "Map us_privacy to strings such as 1YNN, or to [] if the column is something else.",
    "unreadable_gpp": "Map gpp to whole GPP strings, or to [] if the column is something else.",
    "unreadable_consent": "Write regs and ext as JSON objects, or list them in logs.not_consent if they are not.",
    "outside_us": "Check the country mapping.",
}
PLACEHOLDER_SHARE, PLACEHOLDER_ROWS = 0.1, 100  # No person makes this much of an SSP's traffic.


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
    advice = [line for batch in logs.batches for line in _mapping_advice(batch)]
    advice += _traffic_advice(ssps, funnel, declares_hash=keying.upstream_hash is not None)
    return Findings(list(map(_describe, logs.batches)), ssps, funnel, list(dict.fromkeys(advice)))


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
    return Layout(batch.name, batch.layout.format, mapping, listed(batch.unused()))


def _mapping_advice(batch: Batch) -> Iterator[str]:
    absent = [field for field in WORTH_GUESSING if not batch.seen_as(field) and field not in batch.source.fields]
    guesses = {field: column for field, column in batch.guess(absent).items() if column or field in WITHOUT}
    if guesses:
        losses = "; ".join(dict.fromkeys(WITHOUT[field] for field in guesses if field in WITHOUT))
        yield (
            f"{batch.name} has no column for {', '.join(guesses)}{losses and f': {losses}'}. "
            f"Add to the config whichever of these is right:\n\n{config_lines(guesses, batch.table)}\n"
        )
    for field, names in batch.source.fields.items():
        if names and not batch.seen_as(field):
            yield f"No sampled row of {batch.name} has the column that is mapped to {field}. Check its spelling."
    if not (batch.holders or any(map(batch.seen_as, CONSENT_FIELDS))):
        yield f"{batch.name} has no consent column. If it holds opt-outs, map lmt, us_privacy or gpp."


def _traffic_advice(ssps: pl.DataFrame, funnel: pl.DataFrame, declares_hash: bool) -> Iterator[str]:
    def names(condition: pl.Expr) -> str:
        return listed([(name,) for name in ssps.filter(condition)["ssp"]])

    if hashing := names(pl.col("hashed") > pl.col("used") / 2):
        yield (
            f"The IPs of {hashing} are hashed. Moves, inference and the lookup work. Prefix answers, databases of "
            "networks, and telling truncated or private addresses do not."
        )
        if not declares_hash:
            yield "Until logs.ip_hash names that hash, no raw address can be matched: a bidder's, or another source's."
        if not declares_hash and (raw := names(pl.col("hashed") < pl.col("used") / 2)):
            yield f"`run` will refuse these logs until then, because {raw} sends raw IPs."
    if crowded := names(pl.col("busiest_id") > pl.max_horizontal(PLACEHOLDER_ROWS, pl.col("used") * PLACEHOLDER_SHARE)):
        yield (
            f"One device id makes much of the traffic of {crowded}. `run` ignores an id with more than "
            "graph.max_device_requests in a day, and those in logs.placeholder_ids."
        )
    shares = funnel.with_columns(share=pl.col("requests") / pl.sum("requests").over("ssp"))
    for ssp, outcome in shares.filter(pl.col("share") > 0.5).select("ssp", "outcome").rows():
        if outcome in REMEDIES:
            yield f"Most rows of {shown(ssp)} are {outcome}. {REMEDIES[outcome]}"
