"""`forget`: from addresses and device ids to the keys that the warehouse knows them by."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyspark.sql import DataFrame
lazy from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.serving.republishing import Republished, plan_republishing, republish
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import IP_FORMS
from hyperlocal_spark.warehouse import Warehouse, Writer, snapshots
from hyperlocal_spark.warehouse.erasure import Erased, erase, erase_rows, find_kept
from hyperlocal_spark.warehouse.snapshots import Snapshot
from hyperlocal_spark.warehouse.tables import IP_EVIDENCE, LONG, LOOKUP
lazy from hyperlocal_spark.ingest.formats.reading import reading_logs
lazy from hyperlocal_spark.ingest.logs import read_logs
lazy from hyperlocal_spark.ingest.screening.devices import device_hash
lazy from hyperlocal_spark.runtime.session import start_spark

MAX_TRACED_ADDRESSES = 1_000_000


@dataclass(frozen=True)
class Trace:
    device_keys: frozenset[int] = frozenset()
    ip_keys: frozenset[int] = frozenset()
    devices_seen: int = 0
    addresses: int = 0
    days: int = 0


@dataclass(frozen=True)
class Forgetting:
    """What `forget` did."""

    erased: Erased
    trace: Trace
    barred_ips: int
    prefixes: int  # The rows of `lookup` that only the erased addresses had placed.
    republished: list[Republished]
    remaining: list[Snapshot]  # They may hold the erased IPs, and were left as they are.


def forget(
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    ips: Sequence[str] = (),
    devices: Sequence[str] = (),
    logs: str | None = None,
    days: Sequence[date] | None = None,
    exports: Sequence[str] = (),
) -> Forgetting:
    """Erases `ips`, and the IPs that `devices` used in the logs of `days`: by default, all that left a trace.

    Each folder of `exports` is then left with one clean snapshot.
    """
    warehouse.require_existing()
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    ip_keys, barred_ips = _given_keys(ips, key, settings)
    with warehouse.writer() as writer:
        plans = [plan_republishing(warehouse, folder, key.fingerprint) for folder in exports]
        trace = Trace()
        if devices:
            with stage("Tracing the devices through the logs"):
                trace = _trace(devices, logs, days or _remembered_days(warehouse, settings), warehouse, key, settings)
        with stage("Erasing"):
            prefixes = _erase_lone_prefixes(writer, ip_keys | trace.ip_keys)
            erased = erase(writer, key.fingerprint, ip_keys, trace.device_keys, trace.ip_keys)
        republished = [republish(warehouse, plan, key, settings.logs.upstream_hash) for plan in plans]
    remaining = [snapshot for snapshot in snapshots.registered(warehouse) if snapshot in erased.snapshots]
    return Forgetting(erased, trace, barred_ips, prefixes, republished, remaining)


def _given_keys(ips: Sequence[str], key: Key, settings: Settings) -> tuple[set[int], int]:
    """Their keys, and how many of them have one: a private address has none."""
    found = address_keys(ips, key, settings.logs.upstream_hash)
    keys = found.select(own=pl.when("network").then("prefix_key").otherwise("ip_key"))
    if any(source.ips == "hashed" for source in (settings.logs, *settings.logs.sources)):
        keys = keys.with_columns(as_hash=address_keys(ips, key, hashed=True)["ip_key"])
    elif len(unreadable := (found["outcome"] == Outcome.BAD_IP).arg_true()):
        raise InputError(
            f"IP number {unreadable[0] + 1} is not an address, a network or a hash, so nothing was erased. "
            "Correct it; device ids go with --device."
        )
    return set(keys.unpivot()["value"].drop_nulls()), keys.select(pl.coalesce(pl.all()).count()).item()


def _erase_lone_prefixes(writer: Writer, ip_keys: set[int]) -> int:
    """A prefix that no other address has placed would go on giving a bidder the erased address's own area."""

    def prefixes_placed_by(condition: pc.Expression) -> set[int]:
        placed = condition & pc.field("lat").is_valid() & pc.field("prefix_key").is_valid()
        return find_kept(writer, IP_EVIDENCE, "prefix_key", placed)

    if not writer.warehouse.days():
        return 0
    is_erased = pc.field("ip_key").isin(pa.array(ip_keys, LONG))
    theirs = prefixes_placed_by(is_erased)
    lone = theirs - prefixes_placed_by(~is_erased & pc.field("prefix_key").isin(pa.array(theirs, LONG))) - ip_keys
    return erase_rows(writer, {LOOKUP: pc.field("ip_key").isin(pa.array(lone, LONG))})[LOOKUP.name] if lone else 0


def _remembered_days(warehouse: Warehouse, settings: Settings) -> list[date]:
    serving = warehouse.ledger().serving
    oldest_kept = min((day for day, record in serving.items() if not record.pruned), default=None)
    if oldest_kept is None:
        return []
    horizon = settings.retention.evidence_days
    return [
        day
        for day, record in serving.items()
        if not record.pruned or (record.remembers and (oldest_kept - day).days <= horizon)
    ]


def _trace(
    devices: Sequence[str], logs: str | None, days: Sequence[date], warehouse: Warehouse, key: Key, settings: Settings
) -> Trace:
    if days:
        settings.logs.resolve(logs)  # Fails before Spark starts.
    spark = start_spark(settings.spark)
    # As data: literals would show in the query plan.
    ids = [{"given": number, "nuid": text} for number, device in enumerate(devices) for text in _spellings(device)]
    wanted = spark.createDataFrame(pa.Table.from_pylist(ids)).select(
        "given", device_hash(F.col("nuid")).alias("device")
    )
    device_keys = frozenset(key.of_pairs(wanted.toArrow()["device"].to_numpy(), 0).tolist())
    if not days:
        return Trace(device_keys)

    # Folders that hold other days' rows do not follow the UTC day, and the first and last day then reach beyond them.
    mixed = any(record.details.get("outcomes", {}).get("other_day") for record in warehouse.days())
    wider = settings.model_copy(update={"logs": settings.logs.model_copy(update={"neighbouring_days": True})})

    def sightings(day: date) -> DataFrame:
        try:
            return read_logs(spark, logs, day, wider if mixed and day in (days[0], days[-1]) else settings).select(
                "device", "ip", "ip_form"
            )
        except InputError as error:
            raise InputError(f"{error} To trace only the days that still have logs, give --date FIRST..LAST.") from None

    seen = reduce(DataFrame.unionByName, map(sightings, days)).join(F.broadcast(wanted), "device")
    with reading_logs(spark):
        used = pl.DataFrame(seen.select("given", "ip", "ip_form").distinct().limit(MAX_TRACED_ADDRESSES + 1).toArrow())
    if len(used) > MAX_TRACED_ADDRESSES:
        raise InputError(f"These devices used over {MAX_TRACED_ADDRESSES:,} addresses. Forget fewer at a time.")
    return Trace(
        device_keys, _traced_keys(used, key, settings), used["given"].n_unique(), used["ip"].n_unique(), len(days)
    )


def _traced_keys(used: pl.DataFrame, key: Key, settings: Settings) -> frozenset[int]:
    keys: set[int] = set()
    for (form,), rows in used.group_by("ip_form"):
        found = address_keys(rows["ip"], key, settings.logs.upstream_hash, hashed=IP_FORMS[form] == "hashed")
        may_be_cut = pl.col("bare") | pl.col("network") | (IP_FORMS[form] == "truncated")
        keys.update(found["ip_key"].drop_nulls(), found.filter(may_be_cut)["prefix_key"].drop_nulls())
    return frozenset(keys)


def _spellings(device: str) -> set[str]:
    """Older traffic sends a digest of the id, in whichever letter case it had."""
    cases = (device.lower().encode(), device.upper().encode())
    digests = {hashlib.new(name, text, usedforsecurity=False).hexdigest() for name in ("md5", "sha1") for text in cases}
    return {device, *digests}
