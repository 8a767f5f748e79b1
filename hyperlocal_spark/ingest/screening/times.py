"""A request's time, from a timestamp, an epoch number or text, whatever the session's time zone."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, TimestampNTZType, TimestampType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.screening.once import Once
from hyperlocal_spark.ingest.screening.values import Value, any_of, number, text
from hyperlocal_spark.settings.logs import Source

DAY = timedelta(days=1)
MICROS_IN = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
# An epoch number outside these years is something else. The span is narrow enough to tell the units apart.
EARLIEST_S, LATEST_S = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2000, 2100))
ENDS_IN_ZONE = r":\d\d([.,]\d*)? ?[-+A-Za-z]"
NAME_AFTER_OFFSET = r"(?<=[-+]\d\d:?\d\d|Z)( [A-Z]+|\[.*\])$"  # As Go and Java write it.
SUMMER_OFFSETS = {
    "EDT": "-04:00",
    "CDT": "-05:00",
    "MDT": "-06:00",
    "PDT": "-07:00",
}  # Spark knows only winter's names.
UNIX_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"


def read_time(value: Value, source: Source, session_zone: str, once: Once) -> Column:
    """A timestamp, or null."""
    if isinstance(value.type, TimestampType):
        return value.column
    if isinstance(value.type, TimestampNTZType):
        return _from_wall_clock(value.column, source.time_zone)
    if source.time_pattern:
        return _from_pattern(F.trim(text(value)), source.time_pattern, source.time_zone)
    if value.is_number:
        return _from_epoch(number(value), source.time_unit)
    written = text(value)
    has_clock = written.contains(":")  # A date alone would put all of a day's requests in one instant.
    count = number(replace(value, column=F.when(~has_clock, written), type=StringType()))
    return F.coalesce(
        _from_epoch(once(count), source.time_unit),
        F.when(has_clock, _from_iso(written, source.time_zone, session_zone)),
    )


def epoch_micros(count: Column, unit: str = "auto") -> Column:
    if unit != "auto":
        return count * MICROS_IN[unit]
    return count * F.when(count < 1e11, 1e6).when(count < 1e14, 1e3).when(count < 1e17, 1.0).otherwise(1e-3)


def may_lie_between(value: Value, start: datetime, end: datetime) -> Column:
    """A test that a table's statistics can answer, to skip the files of other days."""
    column = value.column
    if isinstance(value.type, TimestampType):
        return column.isNull() | ((column >= start) & (column < end))
    if isinstance(value.type, TimestampNTZType):  # No zone is a day away from UTC.
        first, last = (F.lit(f"{time:%Y-%m-%d %H:%M}").cast(value.type) for time in (start - DAY, end + DAY))
        return column.isNull() | column.between(first, last)
    if value.is_number:
        edges = [[int(time.timestamp() * 1e6 / scale) for time in (start, end)] for scale in MICROS_IN.values()]
        return column.isNull() | any_of((column >= first) & (column < last) for first, last in edges)
    return F.lit(True)


def require_valid_pattern(spark: SparkSession, pattern: str) -> None:
    try:
        spark.sql("VALUES ('')").select(F.try_to_timestamp("col1", F.lit(pattern))).collect()
    except PySparkException, Py4JJavaError:
        raise InputError(f"{pattern!r} is not a time pattern. Write one like yyyy-MM-dd HH:mm:ss.") from None


def start_of(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


def _from_epoch(count: Column, unit: str) -> Column:
    micros = F.rint(epoch_micros(count, unit))
    return F.when((micros >= EARLIEST_S * 1e6) & (micros < LATEST_S * 1e6), F.timestamp_micros(micros.cast("long")))


def _from_iso(written: Column, zone: str, session_zone: str) -> Column:
    iso = F.when(F.substring(written, 5, 1) == "/", F.regexp_replace(written, r"/(?=\d)", "-")).otherwise(written)
    if zone != session_zone:
        iso = F.when(iso.endswith("Z") | iso.rlike(ENDS_IN_ZONE), iso).otherwise(F.concat(iso, F.lit(f" {zone}")))
    # Spark wants seconds before a zone, and a point before their fraction.
    mended = F.regexp_replace(F.replace(iso, F.lit(","), F.lit(".")), r"([T ]\d\d?:\d\d)(?![:\d])", "$1:00")
    mended = F.regexp_replace(mended, NAME_AFTER_OFFSET, "")
    for name, offset in SUMMER_OFFSETS.items():
        mended = F.replace(mended, F.lit(name), F.lit(offset))
    has_date = written.contains("-") | written.contains("/")  # Spark would take a clock time alone to be today's.
    return F.when(has_date, F.coalesce(iso.try_cast("timestamp"), mended.try_cast("timestamp")))


def _from_pattern(written: Column, pattern: str, zone: str) -> Column:
    if fraction := re.search("(?<=ss)S+", pattern):  # Spark cannot tell where the seconds end.
        written = F.regexp_replace(written, rf"(?<=\d{{6}})\d{{{len(fraction[0])}}}(?!\d)", ".$0")
        pattern = pattern.replace("ssS", "ss.S")
    if set("VzOXxZ") & set("".join(pattern.split("'")[::2])):
        return F.try_to_timestamp(written, F.lit(pattern))
    return F.try_to_timestamp(F.concat(written, F.lit(f" {zone}")), F.lit(f"{pattern} VV"))


def _from_wall_clock(clock: Column, zone: str) -> Column:
    utc = clock if zone == "UTC" else F.convert_timezone(F.lit(zone), F.lit("UTC"), clock)
    return F.timestamp_micros(F.timestamp_diff("microsecond", F.expr(UNIX_EPOCH), utc))
