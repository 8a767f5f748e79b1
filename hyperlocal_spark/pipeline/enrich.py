"""Gives each of a day's log rows its area."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import polars as pl
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.ingest.device_days import DeviceDays, read_device_days
from hyperlocal_spark.ingest.formats.leaks import leaking, refusal
from hyperlocal_spark.ingest.formats.tables import named
from hyperlocal_spark.ingest.keying import NOT_OF_THE_DAY, OF_THE_DAY, Keying, columns_to_key
from hyperlocal_spark.ingest.logs import LogFiles, find_logs
from hyperlocal_spark.ingest.profile import Profile, mark_truncated
from hyperlocal_spark.ingest.requests import QUALITY
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.pipeline.requests import make_keying, working_on
from hyperlocal_spark.pipeline.sensitive import add_places
from hyperlocal_spark.pipeline.whole_day import read_whole_day, with_neighbours
from hyperlocal_spark.runtime.buckets import Rows, Shape
from hyperlocal_spark.runtime.caching import broadcast
from hyperlocal_spark.runtime.jvm import from_arrow_schema
from hyperlocal_spark.runtime.progress import log, stage
from hyperlocal_spark.serving.answers import AREA, GEOID, NodeNamer, answer_from_lookup
from hyperlocal_spark.serving.areas import SIZE, describe_areas, with_areas
from hyperlocal_spark.serving.day_answers import Judged, OwnFixes, answer_day, pose
from hyperlocal_spark.serving.enriched_files import claim_folder, replace_files
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.geography import Geography
from hyperlocal_spark.warehouse import DayRecord, Warehouse, tables

ALWAYS_KEPT = ("request_id", "ssp", "ts")
ADDED = StructType(
    [StructField(name, StringType()) for name in ("geoid", "level", "area_id", "location_source")]
    + [StructField(name, DoubleType()) for name in ("confidence", "radius_m")]
)
USABLE = pl.col("outcome") == Outcome.USED
# Nothing that the user asks to keep is kept of such a row.
LACKS_CONSENT = (
    pl.col("opted_out")
    | pl.col("forgotten")
    | pl.col("outcome").is_in([Outcome.NO_CONSENT_SIGNAL, Outcome.SSP_NOT_ALLOWED])
)
KEYS = {"ip_key": pl.Int64, "prefix_key": pl.Int64}
LEAKS = Shape({"name": pl.String, "what": pl.String})


def enrich_day(
    spark: SparkSession,
    day: date,
    logs: LogFiles,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    *,
    keep: Sequence[str] = (),
    attributes: Sequence[str] = (),
    lookup_only: bool = False,
) -> tuple[Rows, StructType]:
    """One row for each of the day's log rows, and their schema. A row that the run could not use has no answer."""
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    record = _day_of_lookup(warehouse, day) if lookup_only else warehouse.day(day)
    kept = _working_names(keep)
    areas = describe_areas(warehouse, attributes, taken=[*ALWAYS_KEPT, *ADDED.names, *keep])
    add_places(warehouse, settings)
    keying = make_keying(key, settings, warehouse)
    if not lookup_only and record.settings["logs"]["neighbouring_days"]:
        logs = with_neighbours(logs)
    carried = logs.read(list(kept.values())).select(*ALWAYS_KEPT, *_renamed(kept)).schema
    columns = Shape.of(carried).columns
    if lookup_only:
        lookup = warehouse.read(spark, tables.LOOKUP, record.day).where(F.col("expires") > day)
        read = _read(logs, day, keying, kept, columns, with_quality=False)
        keys, shape = pl.when(USABLE).then(pl.col(*KEYS)), Shape({**columns, **KEYS})
        questions = _as_judged(read, record, kept).map(lambda rows: rows.with_columns(keys), shape)
        answers = answer_from_lookup(questions, lookup, read.profile)
    else:
        judged = _judged(spark, warehouse, record)
        read = _read(logs, day, keying, kept, columns, with_quality=record.method == "robust")
        _require_logs_of_run(read.profile, record, key)
        questions = pose(
            _as_judged(read, record, kept), USABLE, NodeNamer(record.method, day, key), columns, judged.own_fixes
        )
        answers = answer_day(questions, judged, read.profile.crowded_addresses)
    always, extra = carried.fields[: len(ALWAYS_KEPT)], carried.fields[len(ALWAYS_KEPT) :]
    of_areas, shared = from_arrow_schema(areas.drop("area_id", SIZE).to_arrow().schema), broadcast(spark, areas)
    schema = StructType([*always, *ADDED, *(StructField(kept[each.name], each.dataType) for each in extra), *of_areas])

    def finish(rows: pl.DataFrame) -> pl.DataFrame:
        return with_areas(rows.select(*columns, *_added()).rename(kept), shared.value)

    return answers.map(finish, Shape.of(schema)), schema


def write_enriched(
    spark: SparkSession,
    day: date,
    logs: str | None,
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    out: str,
    *,
    replace: bool = False,
    **options: Any,
) -> dict[str, int]:
    """Writes `enrich_day` as Parquet, and counts the `rows` and those `located`."""
    found = find_logs(spark, logs, day, settings)
    claim_folder(out, day, replace)
    with working_on(spark, found), stage(f"Enriching the logs of {day}"):
        return replace_files(out, *enrich_day(spark, day, found, warehouse, key, settings, **options))


def _day_of_lookup(warehouse: Warehouse, day: date) -> DayRecord:
    if record := warehouse.latest_before(day):
        return record
    raise InputError(f"No day before {day} is published in {warehouse.uri}, so there is no lookup. Run one first.")


def _working_names(keep: Sequence[str]) -> dict[str, str]:
    """The columns to keep, each once, by names that no working column has."""
    if clashing := [name for name in keep if name.lower() in ADDED.names]:
        raise InputError(f"--keep {clashing[0]} clashes with a column of the answer. Leave it out, or rename it.")
    distinct = {name.lower(): name for name in keep if name.lower() not in ALWAYS_KEPT}
    return {f"kept_{index}": name for index, name in enumerate(distinct.values())}


def _judged(spark: SparkSession, warehouse: Warehouse, record: DayRecord) -> Judged:
    locations = warehouse.read(spark, tables.LOCATIONS, record.day)
    evidence = warehouse.read(spark, tables.IP_EVIDENCE, record.day) if record.method == "robust" else None
    latest = warehouse.latest()
    has_expired = (latest.day - record.day).days > latest.settings["retention"]["evidence_days"]
    if evidence is not None and has_expired and evidence.isEmpty():
        raise InputError(
            f"The evidence of {record.day} is pruned, and with it the record of which fixes were good. "
            "Use a newer day, or run it again with --no-prune; retention.evidence_days says how long evidence is kept."
        )
    atlas = Atlas(warehouse.block_groups(spark), Geography(**record.settings["geography"]))
    if evidence is None:
        return Judged(locations, None, atlas, None)
    own_fixes = OwnFixes(Model.from_json(record.details["model"]), record.settings["robust"]["min_confidence"])
    return Judged(locations, evidence, atlas, own_fixes)


def _renamed(kept: Mapping[str, str]) -> list[Column]:
    return [named(name).alias(alias) for alias, name in kept.items()]


def _read(
    logs: LogFiles, day: date, keying: Keying, kept: Mapping[str, str], carried: Mapping[str, Any], with_quality: bool
) -> DeviceDays:
    def find_leaks(rows: pl.DataFrame) -> pl.DataFrame:
        found = [(name, what) for alias, name in kept.items() if (what := leaking(rows[alias]))]
        return pl.DataFrame(found, LEAKS.columns, orient="row")

    def read_files(files: LogFiles) -> DeviceDays:
        screened = files.read(list(kept.values()))
        columns = screened.select(*columns_to_key(day, with_quality), "request_id", "ts", *_renamed(kept))
        wanted = {**carried, **QUALITY} if with_quality else carried
        return read_device_days(columns, day, keying, files.settings, files.estimated_rows, OF_THE_DAY, wanted)

    read = read_whole_day(logs, read_files)
    tallies = read.profile.tallies
    if tallies.filter(OF_THE_DAY).is_empty():
        raise InputError(f"The logs hold no rows for {day} in UTC. Check --date; `hyperlocal check` shows their times.")
    if kept and (leaks := read.rows.map(find_leaks, LEAKS).collect().rows()):
        raise refusal(*min(leaks))
    if timeless := tallies.filter(pl.col("outcome").is_between(Outcome.TOO_LONG, Outcome.NO_TIME))["requests"].sum():
        log.warning("%s rows are left out: they are malformed, or have no readable time.", f"{timeless:,}")
    return read


def _require_logs_of_run(profile: Profile, record: DayRecord, key: Key) -> None:
    """By what the day's rows say, so the files may have been moved or compacted since."""
    rows, digest = profile.tallies.filter(OF_THE_DAY)["requests"].sum(), profile.keyed_digest(key)
    others = {outcome.name.lower() for outcome in NOT_OF_THE_DAY}
    judged = sum(count for outcome, count in record.details["outcomes"].items() if outcome not in others)
    # The first release recorded no digest.
    if (rows, digest) != (judged, record.details.get("digest", digest)):
        how = f"it read {judged:,} rows of the day, not {rows:,}" if rows != judged else "some rows read differently"
        raise InputError(
            f"These logs differ from those that {record.day} was run with: {how}. Give the run's --logs and --config, "
            f"or judge these logs first with `hyperlocal run --date {record.day}`."
        )


def _as_judged(read: DeviceDays, record: DayRecord, kept: Mapping[str, str]) -> Rows:
    truncating = tuple(map(tuple, record.details["truncating"]))
    consented = [pl.when(~LACKS_CONSENT).then(name) for name in kept]
    return read.rows.map(lambda rows: mark_truncated(rows, truncating).with_columns(consented))


def _added() -> list[pl.Expr]:
    level = pl.coalesce(
        pl.when(AREA.str.len_bytes() == digits).then(pl.lit(name)) for name, digits in tables.LEVELS.items()
    )
    details = [pl.when(AREA.is_not_null()).then(name) for name in ("source", "confidence", "radius_m")]
    return [column.alias(name) for column, name in zip([GEOID, level, AREA, *details], ADDED.names, strict=True)]
