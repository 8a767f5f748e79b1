"""Finds the networks behind the lookup's keys: in the previous database, and then in the logs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.addresses import spell_addresses
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.ip_databases.mmdb import BITS, read_children, walk
from hyperlocal_spark.lookup.files import MMDB, read_checked, read_manifest, reading_export
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings.logs import UpstreamHash
from hyperlocal_spark.warehouse.snapshots import Snapshot

NAMES = {"ip_key": pl.Int64, "version": pl.Int8, "first": pl.UInt64, "length": pl.Int8}
PREFIX_BITS = {4: 24, 6: 48}
ROWS_AT_ONCE = 1_000_000
RECORD_BITS = 32


@dataclass(frozen=True)
class Naming:
    key: Key
    upstream_hash: UpstreamHash | None = None
    # NAMES from the logs of each day after the given one, the newest first.
    in_logs: Callable[[date], Iterable[pl.DataFrame]] = lambda since: ()
    fallback: str | None = None


def name_networks(addresses: pl.DataFrame, hashed_upstream: bool) -> pl.DataFrame:
    """NAMES of keyed addresses and of their prefixes. An upstream hash is of all 128 bits, and so names no /64."""
    version, number = pl.col("version"), pl.col("number")
    host_numbers = version.replace_strict(
        {each: 1 << BITS[each] - bits for each, bits in PREFIX_BITS.items()}, return_dtype=pl.UInt64
    )
    raw = addresses.filter(version > 0)
    own = raw.filter(pl.col("ip_key").ne_missing(pl.col("prefix_key")), (version == 4) | (not hashed_upstream))
    names = [
        own.select("ip_key", version, first=number, length=version.replace_strict(BITS)),
        raw.select(
            pl.col("prefix_key").alias("ip_key"),
            version,
            first=number - number % host_numbers,
            length=version.replace_strict(PREFIX_BITS),
        ),
    ]
    return pl.concat(each.cast(pl.Schema(NAMES)) for each in names).drop_nulls().unique("ip_key")


def find_names(keys: pl.Series, day: date, naming: Naming, earlier: Sequence[Snapshot]) -> pl.DataFrame:
    """The `version`, `first` number and `length` for each of the sorted keys. The version is 0 if it was not found."""
    wanted = keys.to_numpy()
    found = {
        name: np.zeros(len(keys), kind)
        for name, kind in (("version", np.int8), ("first", np.uint64), ("length", np.int8))
    }

    def note(names: pl.DataFrame) -> None:
        names = names.sort("ip_key")
        rows = np.searchsorted(wanted, names["ip_key"].to_numpy())
        is_wanted = wanted.take(rows, mode="clip") == names["ip_key"].to_numpy() if len(wanted) else rows < 0
        for name, values in found.items():
            values[rows[is_wanted]] = names[name].to_numpy()[is_wanted]

    since = date.min
    for snapshot in reversed(earlier):
        with suppress(InputError), reading_export(snapshot.location):
            if (manifest := read_manifest(snapshot.location))["format"] == MMDB:
                with stage("Reading the previous database"):
                    for names in _names_in(snapshot, manifest, naming):
                        note(names)
                since = snapshot.day if snapshot.day <= day else since
                break
    for names in naming.in_logs(since):
        note(names)
        if found["version"].all():
            break
    return pl.DataFrame(found)


def _names_in(snapshot: Snapshot, manifest: dict, naming: Naming) -> Iterator[pl.DataFrame]:
    """Every address and prefix that it has anything for. Those that we never named have keys that match nothing."""
    (file,) = manifest["files"]
    for level in walk(read_children(read_checked(snapshot.location, file), manifest["nodes"], RECORD_BITS), 6):
        if level.length in (BITS[level.version], PREFIX_BITS[level.version]):
            for start in range(0, len(level.firsts), ROWS_AT_ONCE):
                texts = spell_addresses(level.version, pl.Series(level.firsts[start : start + ROWS_AT_ONCE]))
                yield name_networks(address_keys(texts, naming.key, naming.upstream_hash), bool(naming.upstream_hash))
