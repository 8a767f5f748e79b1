"""Screened logs -> the day's usable requests, keyed, in parcels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest import profile as profiling
from hyperlocal_spark.ingest.device_days import BY_ADDRESS, RowStep, by_device, is_anonymous, read_device_days
from hyperlocal_spark.ingest.keying import Keying, columns_to_key, ssp_id
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings import Settings

Grouping = Literal["ip", "device"]
IS_USABLE = pl.col("outcome").is_in([Outcome.USED, Outcome.BEFORE_MIDNIGHT])


@dataclass(frozen=True)
class Requests:
    """A day's usable requests. Steps read them through `each_group` or `each_chunk`, as Polars tables of:

    ms                            since midnight; negative just before it
    device, anonymous             a hash of the id, and whether it is missing or a placeholder
    ip_key, prefix_key, truncated
    ssp_id, cellular, lat, lon
    app_id, geo_type, accuracy, lastfix     for the robust method only
    """

    day: date
    key: Key
    parcels: DataFrame
    buckets: int
    grouping: Grouping  # What the parcels are gathered by.
    profile: Profile
    hashed_upstream: bool
    surveyed: DataFrame | None  # Gathered parcels of what a `survey` made of the requests.

    @property
    def count(self) -> int:
        return int(self.profile.tallies.filter(outcome=Outcome.USED)["requests"].sum())

    @property
    def digest(self) -> int:
        return self.profile.keyed_digest(self.key)


def prepare_requests(
    logs: DataFrame,
    day: date,
    keying: Keying,
    settings: Settings,
    expected_rows: int,
    survey: RowStep | None = None,
) -> Requests:
    """Keys and counts every row of screened `logs`. A `survey` sees each bucket on the way, which spares it a pass."""
    robust = settings.inference.method == "robust"
    grouping: Grouping = "device" if robust else "ip"
    columns = logs.select(*columns_to_key(day, robust))
    read = read_device_days(
        columns, day, keying, settings, expected_rows, lambda rows: rows.drop("ssp", "forgotten").filter(IS_USABLE)
    )
    buckets, profile, placeholders = read.buckets, read.profile, read.profile.placeholders
    names = {ssp_id(name): name for name in profile.tallies.filter(outcome=Outcome.USED)["ssp"]}

    def recount_and_send_on(rows: pl.DataFrame) -> Iterator[Shipment]:
        yield Shipment("tallies", _recount(rows, names, placeholders))
        usable = rows.filter(IS_USABLE).drop("outcome", "opted_out")
        yield Shipment("requests", usable, _group_key(grouping, placeholders))
        yield from survey(usable) if survey else ()

    sent = read.each_bucket(recount_and_send_on)
    usable, recounted, surveyed = parcels.gather_apart(sent, buckets, ["requests"], ["tallies"])
    tallies = [
        profile.tallies.filter(pl.col("outcome") != Outcome.USED),
        parcels.collect(recounted, "tallies")["tallies"],
    ]
    profile = replace(profile, tallies=pl.concat(tallies).group_by(profiling.TALLY_KEYS).sum())
    hashed_upstream = bool(keying.upstream_hash)
    return Requests(day, keying.key, usable, buckets, grouping, profile, hashed_upstream, surveyed if survey else None)


def each_chunk(requests: Requests, step: RowStep) -> DataFrame:
    """Parcels of what `step` makes of the requests, taken in no particular groups."""
    return parcels.transform(requests.parcels, _on_requests(requests, step), requests.buckets, whole=False)


def each_group(requests: Requests, grouping: Grouping, step: RowStep) -> DataFrame:
    """Parcels of what `step` makes of the requests, given all those of an IP, or of a device, at once."""
    if requests.grouping != grouping:
        requests = rewrite(requests, lambda rows: rows, grouping)
    return parcels.transform(requests.parcels, _on_requests(requests, step), requests.buckets)


def rewrite(requests: Requests, change: Callable[[pl.DataFrame], pl.DataFrame], grouping: Grouping) -> Requests:
    """The requests with `change` applied to each chunk, as to hide some fixes."""
    by = _group_key(grouping, requests.profile.placeholders)
    changed = parcels.transform(
        requests.parcels,
        lambda tables: [Shipment("requests", change(tables["requests"]), by)],
        requests.buckets,
        whole=False,
    )
    return replace(requests, parcels=parcels.gather(changed, requests.buckets), grouping=grouping, surveyed=None)


def _on_requests(requests: Requests, step: RowStep) -> parcels.Step:
    truncating, anonymous = requests.profile.truncating, is_anonymous(requests.profile.placeholders)
    # An address that may also come hashed must look the same both ways, and so has no prefix.
    prefix = pl.when(pl.col("truncated") | (not requests.hashed_upstream)).then("prefix_key")

    def settled(tables: Tables) -> Iterable[Shipment]:
        return step(profiling.mark_truncated(tables["requests"], truncating).with_columns(prefix, anonymous=anonymous))

    return settled


def _group_key(grouping: Grouping, placeholders: tuple[int, ...]) -> pl.Expr:
    return BY_ADDRESS if grouping == "ip" else by_device(placeholders)


def _recount(rows: pl.DataFrame, names: dict[int, str], placeholders: tuple[int, ...]) -> pl.DataFrame:
    """The rows that were first counted as used. Some are silenced now, and a placeholder is no id."""
    today = rows.filter(pl.col("outcome").is_in([Outcome.USED, Outcome.OPT_OUT_DEVICE]))
    ssp = pl.col("ssp_id").replace_strict(names).cast(pl.String)
    return profiling.count_rows(today.with_columns(pl.when(~is_anonymous(placeholders)).then("device"), ssp=ssp))
