"""`forget`: from addresses and device ids to the keys that the warehouse knows them by."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce

import polars as pl
import pyarrow as pa

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.addresses import address_keys
from hyperlocal_spark.ingest.outcomes import Outcome
from hyperlocal_spark.keys import Key
from hyperlocal_spark.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.settings.logs import IP_FORMS
from hyperlocal_spark.warehouse import Warehouse
from hyperlocal_spark.warehouse.erasure import Erased, erase

MAX_TRACED_ADDRESSES = 1_000_000


@dataclass(frozen=True)
class Trace:
    device_keys: frozenset[int] = frozenset()
    ip_keys: frozenset[int] = frozenset()
    devices_seen: int = 0
    addresses: int = 0


def forget(
    warehouse: Warehouse,
    key: Key,
    settings: Settings,
    ips: Sequence[str] = (),
    devices: Sequence[str] = (),
    logs: str | None = None,
    days: Sequence[date] | None = None,
) -> tuple[Erased, Trace]:
    """Erases `ips`, and the IPs that `devices` used in the logs of `days`: by default, all that left a trace."""
    warehouse.require_existing()
    warehouse.require_same_keys(key, settings.logs.upstream_hash)
    ip_keys = _given_keys(ips, key, settings)
    with warehouse.writer() as writer:
        trace = Trace()
        if devices:
            with stage("Tracing the devices through the logs"):
                trace = _trace(devices, logs, days or _remembered_days(warehouse, settings), key, settings)
        with stage("Erasing"):
            return erase(writer, key.fingerprint, ip_keys, trace.device_keys, trace.ip_keys), trace


def _given_keys(ips: Sequence[str], key: Key, settings: Settings) -> set[int]:
    found = address_keys(ips, key, settings.logs.upstream_hash)
    keys = set(found.select(pl.when("network").then("prefix_key").otherwise("ip_key")).to_series().drop_nulls())
    if any(source.ips == "hashed" for source in (settings.logs, *settings.logs.sources)):
        return keys | set(address_keys(ips, key, hashed=True)["ip_key"].drop_nulls())
    if len(unreadable := (found["outcome"] == Outcome.BAD_IP).arg_true()):
        raise InputError(
            f"IP number {unreadable[0] + 1} is not an address, a network or a hash, so nothing was erased. "
            "Correct it; device ids go with --device."
        )
    return keys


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


def _trace(devices: Sequence[str], logs: str | None, days: Sequence[date], key: Key, settings: Settings) -> Trace:
    from pyspark.sql import DataFrame
    from pyspark.sql import functions as F

    from hyperlocal_spark.ingest.logs import device_hash, read_logs, reading_logs
    from hyperlocal_spark.session import start_spark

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

    def sightings(day: date) -> DataFrame:
        try:
            return read_logs(spark, logs, day, settings).select("device", "ip", "ip_form")
        except InputError as error:
            raise InputError(f"{error} To trace only the days that still have logs, give --date FIRST..LAST.") from None

    seen = reduce(DataFrame.unionByName, map(sightings, days)).join(F.broadcast(wanted), "device")
    with reading_logs():
        used = pl.DataFrame(seen.select("given", "ip", "ip_form").distinct().limit(MAX_TRACED_ADDRESSES + 1).toArrow())
    if len(used) > MAX_TRACED_ADDRESSES:
        raise InputError(f"These devices used over {MAX_TRACED_ADDRESSES:,} addresses. Forget fewer at a time.")
    return Trace(device_keys, _traced_keys(used, key, settings), used["given"].n_unique(), used["ip"].n_unique())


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
