"""Screened logs -> the day's usable requests, keyed."""

from dataclasses import dataclass, replace
from datetime import date

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.device_days import read_device_days
from hyperlocal_spark.ingest.keying import Keying, columns_to_key
from hyperlocal_spark.ingest.profile import TALLY, TALLY_KEYS, Profile, count_rows, is_anonymous, mark_truncated
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.buckets import Rows, Shape, count_buckets
from hyperlocal_spark.settings import Settings

REQUESTS = {
    "ms": pl.Int32,  # Since midnight; negative just before it.
    "device": pl.Int64,  # A hash of the id.
    "anonymous": pl.Boolean,  # The id is missing, or a placeholder.
    **dict.fromkeys(("ip_key", "prefix_key"), pl.Int64),
    **dict.fromkeys(("truncated", "cellular", "relayed"), pl.Boolean),
    **dict.fromkeys(("lat", "lon"), pl.Float64),
    "ssp_id": pl.UInt32,
}
# For `robust` only. `id_scope` is 0 for an id that holds everywhere.
QUALITY = {"app_id": pl.Int32, "id_scope": pl.Int32, "geo_type": pl.Int8, "accuracy": pl.Float32, "lastfix": pl.Float32}
SLOT_MS = 900_000  # The longest visit: a quarter of an hour, in which most people stay put.

IP, MS = pl.col("ip_key"), pl.col("ms")
NETWORK = pl.coalesce("prefix_key", "ip_key")
IS_USABLE = pl.col("outcome").is_in([Outcome.USED, Outcome.BEFORE_MIDNIGHT])


@dataclass(frozen=True)
class Requests:
    day: date
    key: Key
    rows: Rows
    profile: Profile

    @property
    def by_device(self) -> Rows:
        return self.rows.by(_by_device(self.profile.crowded_addresses))

    @property
    def by_address(self) -> Rows:
        return self.rows.by(_by_address(self.profile.crowded_addresses))

    @property
    def count(self) -> int:
        return self.profile.count(pl.col("outcome") == Outcome.USED)

    @property
    def fixes(self) -> int:
        return int(self.profile.tallies.filter(outcome=Outcome.USED)["fixes"].sum())


def prepare_requests(
    logs: DataFrame, day: date, keying: Keying, settings: Settings, expected_rows: int, history_rows: int = 0
) -> Requests:
    """Keys and counts every row of screened `logs`. The buckets leave room for the history that will join them."""
    robust = settings.inference.method == "robust"
    quality = QUALITY if robust else {}
    columns = logs.select(*columns_to_key(day, robust))
    read = read_device_days(columns, day, keying, settings, expected_rows, IS_USABLE, quality)
    profile, hashed_upstream = read.profile, bool(keying.upstream_hash)

    def settle(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        usable = mark_truncated(rows.filter(IS_USABLE), profile.truncating)
        # An address that may also come hashed must look the same both ways, and so has no prefix.
        prefix = pl.when(pl.col("truncated") | (not hashed_upstream)).then("prefix_key")
        if not robust:  # The paper has one kind of IP that moves.
            usable = usable.with_columns(cellular=pl.col("cellular") | pl.col("relayed"))
        return usable.with_columns(prefix, anonymous=is_anonymous(profile.placeholders)), _recount(rows, profile)

    shape = Shape(REQUESTS | quality, (_by_device if robust else _by_address)(profile.crowded_addresses))
    buckets = settings.runtime.buckets or count_buckets(logs.sparkSession, profile.count(IS_USABLE) + history_rows)
    rows, recounted = replace(read.rows, buckets=buckets).split(settle, [shape, TALLY.counts])
    rows.free_inputs()
    tallies = pl.concat([profile.tallies.filter(pl.col("outcome") != Outcome.USED), recounted.collect()])
    return Requests(day, keying.key, rows, replace(profile, tallies=tallies.group_by(TALLY_KEYS).sum()))


def _by_device(crowded: Crowds) -> pl.Expr:
    """Requests with no id go with the others of their address."""
    return pl.when("anonymous").then(crowded.spread(IP, MS // SLOT_MS)).otherwise("device")


def _by_address(crowded: Crowds) -> pl.Expr:
    return crowded.spread(IP, MS)


def _recount(rows: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """The rows that were first counted as used. Some are silenced now, and a placeholder is no id."""
    today = rows.filter(pl.col("outcome").is_in([Outcome.USED, Outcome.OPT_OUT_DEVICE]))
    device = pl.when(~is_anonymous(profile.placeholders)).then("device")
    return count_rows(today.with_columns(device, ssp=profile.ssp_name(), digest=0))
