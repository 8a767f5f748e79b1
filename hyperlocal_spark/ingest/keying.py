"""The last rules that a log row must pass, and the step that swaps its address for keys.

Each distinct address and consent string of a chunk is worked out once.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import Column
from pyspark.sql import functions as F

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.ip_databases.connection_types import ConnectionTypes
from hyperlocal_spark.ingest.ip_databases.ranges import Ranges
from hyperlocal_spark.ingest.screening.gpp import gpp_outcome
from hyperlocal_spark.ingest.screening.outcomes import OPT_OUTS, Outcome
from hyperlocal_spark.settings.logs import IP_FORMS, UpstreamHash

DAY_MS = 86_400_000
BASICS = ("ssp", "device", "ip", "ip_form", "cellular", "lat", "lon", "gpp", "opted_out")
QUALITY = ("id_scope", "geo_type", "accuracy", "lastfix")
NOT_OF_THE_DAY = tuple(outcome for outcome in Outcome if Outcome.TOO_LONG <= outcome <= Outcome.BEFORE_MIDNIGHT)
OF_THE_DAY = ~pl.col("outcome").is_in(NOT_OF_THE_DAY)


@dataclass(frozen=True)
class Keying:
    """All that executors need to key a row."""

    key: Key
    upstream_hash: UpstreamHash | None = None
    forgotten_ips: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    forgotten_devices: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    connection_types: ConnectionTypes | None = None
    shared_networks: Ranges | None = None
    is_sensitive: Callable[..., NDArray[np.bool_]] | None = None  # Of (lat, lon).


def midnight_ms(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp()) * 1000


def columns_to_key(day: date, with_quality: bool) -> list[Column | str]:
    """What `key_rows` takes from screened logs. Only the robust method looks at the quality of a fix."""
    since_midnight = F.unix_millis("ts") - midnight_ms(day)
    ms = F.when((since_midnight >= -DAY_MS) & (since_midnight < 2 * DAY_MS), since_midnight).cast("int")
    quality = {"app_id": F.hash(F.coalesce("app", "ssp"))} | {name: F.col(name) for name in QUALITY}
    columns = {"ms": ms} | {name: F.col(name) for name in BASICS} | (quality if with_quality else {})
    # Spark's hash does not change between its releases, as those of Polars may.
    digest = F.hash(*columns.values(), F.col("outcome") == Outcome.USED.value)
    return [*(column.alias(name) for name, column in columns.items()), "outcome", digest.alias("digest")]


def ssp_id(name: str) -> int:
    return zlib.crc32(name.encode())


def key_rows(chunk: pa.Table, keying: Keying) -> pl.DataFrame:
    """The same rows with what a row alone can tell of `outcome`, `opted_out` and `forgotten`, and in place of `ip`:

    ip_key, prefix_key
    truncated       the address is known to be cut to its network, so `ip_key` is the prefix's
    version         4, 6, or 0 if hashed
    number          the address itself, or an IPv6 one's upper half; only the export of addresses carries it on
    relayed         it is listed as a relay's or a VPN's
    bare            it may have been cut; only its SSP's whole day can tell
    """
    rows = pl.DataFrame(chunk.drop_columns(["ip", "gpp"]))
    addresses = _addresses(chunk["ip"], rows["ip_form"] == IP_FORMS.index("hashed"), keying)
    rows = rows.hstack(addresses).with_columns(
        gpp_outcome=_per_distinct(chunk["gpp"], gpp_outcome, pl.Int8).fill_null(Outcome.USED),
        ssp_id=_per_distinct(chunk["ssp"], ssp_id, pl.UInt32),
        forgotten=(pl.col("ip_outcome") == Outcome.FORGOTTEN) | _is_forgotten(rows["device"], keying),
    )
    declared_cut = (pl.col("ip_form") == IP_FORMS.index("truncated")) & (pl.col("version") > 0)
    truncated = (pl.col("network") | declared_cut) & pl.col("prefix_key").is_not_null()
    rows = rows.with_columns(
        outcome=_final_outcome(),
        opted_out=pl.col("opted_out") | pl.col("gpp_outcome").is_in(OPT_OUTS),
        truncated=truncated,
        bare=pl.col("bare") & (pl.col("ip_form") == IP_FORMS.index("auto")) & pl.col("prefix_key").is_not_null(),
        ip_key=pl.when(truncated).then("prefix_key").otherwise("ip_key"),
        cellular=pl.when("listed_cellular").then(True).otherwise("cellular"),
    )
    if keying.is_sensitive is not None:
        sensitive = pl.Series(keying.is_sensitive(rows["lat"].to_numpy(), rows["lon"].to_numpy()))
        rows = rows.with_columns(pl.when(~sensitive).then(pl.col("lat", "lon")))
    return rows.drop("ip_form", "network", "ip_outcome", "gpp_outcome", "listed_cellular")


def _addresses(texts: pa.ChunkedArray, hashed: pl.Series, keying: Keying) -> pl.DataFrame:
    distinct, positions = _encode(texts.fill_null(""))
    forms = [False, True] if hashed.any() else [False]
    found = pl.concat(address_keys(distinct, keying.key, keying.upstream_hash, form) for form in forms)
    version, number, ip_key = (found[name].fill_null(0).to_numpy() for name in ("version", "number", "ip_key"))
    types, shared, unlisted = keying.connection_types, keying.shared_networks, np.zeros(len(found), bool)
    address_gone, prefix_gone = (pl.col(name).is_in(keying.forgotten_ips) for name in ("ip_key", "prefix_key"))
    found = found.select(
        "ip_key",
        "version",
        "number",
        "bare",
        "network",
        prefix_key=pl.when(~prefix_gone).then("prefix_key"),
        listed_cellular=types.is_cellular(version, number, ip_key) if types else unlisted,
        relayed=shared.find(version, number) == 1 if shared else unlisted,
        ip_outcome=pl.when(address_gone | (prefix_gone & pl.col("bare"))).then(Outcome.FORGOTTEN).otherwise("outcome"),
    )
    return found.gather(positions + hashed.cast(pl.Int32) * len(distinct))


def _is_forgotten(devices: pl.Series, keying: Keying) -> pl.Series | bool:
    if not len(keying.forgotten_devices):
        return False
    return pl.Series(np.isin(keying.key.of_pairs(devices.fill_null(0).to_numpy(), 0), keying.forgotten_devices))


def _final_outcome() -> pl.Expr:
    failure = pl.coalesce(
        pl.when(pl.col("gpp_outcome") != Outcome.USED).then("gpp_outcome"),
        pl.when(pl.col("ip_outcome") != Outcome.USED).then("ip_outcome"),
        pl.when("forgotten").then(Outcome.FORGOTTEN),
    )
    so_far = pl.col("outcome")
    return (
        pl.when(so_far == Outcome.USED)
        .then(failure.fill_null(Outcome.USED))
        .when((so_far == Outcome.BEFORE_MIDNIGHT) & failure.is_not_null())
        .then(Outcome.OTHER_DAY)
        .otherwise(so_far)
        .cast(pl.Int8)
    )


def _encode(texts: pa.ChunkedArray) -> tuple[pl.Series, pl.Series]:
    """The distinct texts, and each row's position among them."""
    encoded = pc.dictionary_encode(texts.combine_chunks())
    return pl.Series(encoded.dictionary), pl.Series(encoded.indices)


def _per_distinct(texts: pa.ChunkedArray, function: Callable[[str], int], kind: type[pl.DataType]) -> pl.Series:
    distinct, positions = _encode(texts)
    return pl.Series([int(function(text)) for text in distinct], dtype=kind).gather(positions)
