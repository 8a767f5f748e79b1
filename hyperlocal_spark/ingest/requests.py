"""Screened logs -> the day's usable requests, keyed, in parcels. This is the only pass over the logs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Literal

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame

from hyperlocal_spark import parcels
from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest import profile as profiling
from hyperlocal_spark.ingest.failures import reading_logs
from hyperlocal_spark.ingest.keying import Keying, columns_to_key, key_rows, ssp_id
from hyperlocal_spark.ingest.outcomes import Outcome
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.keys import Key
from hyperlocal_spark.parcels import Shipment, Tables
from hyperlocal_spark.settings import Settings

Grouping = Literal["ip", "device"]
RequestStep = Callable[[pl.DataFrame], Iterable[Shipment]]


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
    grouping: Grouping | None  # What the parcels are gathered by.
    profile: Profile
    hashed_upstream: bool
    surveyed: DataFrame | None  # Gathered parcels of what a `survey` made of the requests.

    @property
    def count(self) -> int:
        return int(self.profile.tallies.filter(outcome=Outcome.USED)["requests"].sum())


def prepare_requests(
    logs: DataFrame,
    day: date,
    keying: Keying,
    settings: Settings,
    expected_rows: int,
    survey: RequestStep | None = None,
) -> Requests:
    """Keys and counts every row of screened `logs`. A `survey` sees each chunk on the way, which spares it a pass."""
    robust = settings.inference.method == "robust"
    grouping: Grouping = "device" if robust else "ip"
    buckets = parcels.count_buckets(expected_rows, logs.sparkSession.sparkContext.defaultParallelism)
    limit = settings.graph.max_device_requests

    def key_and_tally(chunk: pa.Table) -> Iterator[Shipment]:
        rows = key_rows(chunk, keying)
        yield from profiling.tally(rows, limit)
        usable = rows.drop("ssp").filter(pl.col("outcome").is_in([Outcome.USED, Outcome.BEFORE_MIDNIGHT]))
        yield Shipment("requests", usable.drop("outcome"), _group_key(grouping, ()))
        yield from survey(usable) if survey else ()

    with reading_logs():
        packed = parcels.pack(logs.select(*columns_to_key(day, robust)), key_and_tally, buckets)
        usable, tallies, surveyed = parcels.gather_apart(packed, buckets, ["requests"], profiling.TALLIES, packing=True)
    merge = partial(profiling.merge_tallies, max_device_requests=limit)
    merged = parcels.transform(tallies, merge, 1)
    tables = parcels.collect(merged, *profiling.TALLIES)
    if not tables:
        raise InputError(f"The logs hold no rows for {day}. Check --logs and --date.")
    if tables["tallies"]["ssp"].n_unique() > profiling.MAX_SSPS:
        raise InputError(
            f"The logs name over {profiling.MAX_SSPS} SSPs. Map `ssp` to the column of the exchange's name."
        )
    requests = Requests(
        day,
        keying.key,
        usable,
        buckets,
        grouping,
        profiling.read_profile(tables),
        bool(keying.upstream_hash),
        surveyed if survey else None,
    )
    return _without_placeholders(requests) if requests.profile.placeholders else requests


def each_chunk(requests: Requests, step: RequestStep) -> DataFrame:
    """Parcels of what `step` makes of the requests, taken in no particular groups."""
    return parcels.transform(requests.parcels, _on_requests(requests, step), requests.buckets, whole=False)


def each_group(requests: Requests, grouping: Grouping, step: RequestStep) -> DataFrame:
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


def _on_requests(requests: Requests, step: RequestStep) -> parcels.Step:
    truncating, anonymous = requests.profile.truncating, _is_anonymous(requests.profile.placeholders)
    # An address that may also come hashed must look the same both ways, and so has no prefix.
    prefix = pl.when(pl.col("truncated") | (not requests.hashed_upstream)).then("prefix_key")

    def settled(tables: Tables) -> Iterable[Shipment]:
        return step(profiling.mark_truncated(tables["requests"], truncating).with_columns(prefix, anonymous=anonymous))

    return settled


def _is_anonymous(placeholders: tuple[int, ...]) -> pl.Expr:
    missing = pl.col("device").is_null()
    return missing | pl.col("device").is_in(placeholders) if placeholders else missing


def _group_key(grouping: Grouping, placeholders: tuple[int, ...]) -> pl.Expr:
    # A bare address goes with its prefix, which it may turn out to be.
    address = pl.when("bare").then("prefix_key").otherwise("ip_key")
    return address if grouping == "ip" else pl.when(_is_anonymous(placeholders)).then(address).otherwise("device")


def _without_placeholders(requests: Requests) -> Requests:
    """Recounts a placeholder's requests as having no id, and stops them from crowding one bucket."""
    profile = requests.profile
    names = {ssp_id(name): name for name in profile.tallies["ssp"]}

    def recount(tables: Tables) -> Iterator[Shipment]:
        rows = tables["requests"].filter(pl.col("device").is_in(profile.placeholders), pl.col("ms") >= 0)
        ssp = pl.col("ssp_id").replace_strict(names, return_dtype=pl.String)
        yield Shipment(
            "tallies", profiling.count_rows(rows.with_columns(ssp=ssp, outcome=pl.lit(Outcome.USED, pl.Int8)))
        )

    counted = parcels.transform(requests.parcels, recount, 1, whole=False)
    summed = parcels.exchange(counted, lambda tables: [Shipment("tallies", _summed(tables["tallies"]))], 1)
    moved = parcels.collect(summed, "tallies")["tallies"]
    corrections = [moved.with_columns(-pl.exclude(profiling.TALLY_KEYS)), moved.with_columns(has_id=False)]
    profile = replace(profile, tallies=_summed(pl.concat([profile.tallies, *corrections])))
    return replace(requests, profile=profile, grouping=None if requests.grouping == "device" else requests.grouping)


def _summed(tallies: pl.DataFrame) -> pl.DataFrame:
    return tallies.group_by(profiling.TALLY_KEYS).sum()
