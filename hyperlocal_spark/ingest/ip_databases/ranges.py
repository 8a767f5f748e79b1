"""Networks with values, and a vectorised search for the most specific network that holds an address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import maxminddb
import numpy as np
import polars as pl
from numpy.typing import NDArray

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.addresses import parse_addresses
from hyperlocal_spark.ingest.ip_databases.ip_tables import file_name, read_content, read_ip_table, read_parts
from hyperlocal_spark.ingest.ip_databases.mmdb import BITS, read_mmdb

NOT_FOUND = -1
NETWORK = ("version", "first", "length")


@dataclass(frozen=True)
class Ranges:
    """For each IP version, the sorted numbers at which the value changes, and the value from there on."""

    starts: dict[int, NDArray[np.uint64]]
    values: dict[int, NDArray[np.int32]]

    def find(self, version: NDArray[np.int8], number: NDArray[np.uint64]) -> NDArray[np.int32]:
        """Each address's value, or NOT_FOUND. `number` is the IPv4 address, or the upper half of the IPv6 one."""
        found = np.full(len(number), NOT_FOUND, np.int32)
        for own, starts in self.starts.items():
            chosen = version == own
            found[chosen] = self.values[own][np.searchsorted(starts, number[chosen].astype(np.uint64), "right") - 1]
        return found


def load_ranges(path: str | Path, columns: Mapping[str, Sequence[str]]) -> tuple[Ranges, pl.DataFrame]:
    """A database's distinct values, as text, and the `Ranges` that finds an address's row among them.

    `columns` gives each value's possible headers in a CSV, and dotted paths in an .mmdb record.
    """
    table = read_database(path, columns)
    if "ip_hash" in table.columns:
        raise InputError(f"{file_name(path)} is a table by hashed IP. Give one by network.")
    values = table.select(*columns).unique(maintain_order=True)
    rows = table.join(values.with_row_index("row"), list(columns), "left", nulls_equal=True, maintain_order="left")
    return flatten(table, rows["row"].to_numpy()), values


def read_database(path: str | Path, columns: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """The `columns`, beside each network's `version`, `first` number and `length`, or else beside an `ip_hash`."""
    parts = [_read_part(name, content, columns) for name, content in read_parts(path)]
    return pl.concat(parts, how="diagonal_relaxed")


def read_networks(path: str | Path) -> pl.DataFrame:
    """A list with a network or an address first on each line, as Apple's of Private Relay's exits has."""
    lines = pl.Series(read_content(path).decode("utf-8-sig", "replace").splitlines(), dtype=pl.String)
    firsts = (
        pl.DataFrame({"network": lines.str.extract(r'^[\s"]*([^\s",;|#]+)')}).with_row_index("line", 1).drop_nulls()
    )
    is_below_header = pl.col("network").str.contains(r"^[0-9a-fA-F]*(\d\.\d|:)").cum_max()
    if (listed := firsts.filter(is_below_header)).is_empty():
        raise InputError(f"{file_name(path)} lists no network. Begin each line with one, as in 203.0.113.0/24.")
    return _with_numbers(listed, file_name(path), [])


def _read_part(name: str, content: bytes, columns: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    if ".mmdb" in name.lower():
        try:
            table = read_mmdb(content, columns)
        except maxminddb.InvalidDatabaseError, ValueError:
            raise InputError(f"{name} is not a whole MaxMind database. Fetch or unpack it again.") from None
    else:
        table = read_ip_table(content, name, columns)
    for column in columns:
        if table[column].null_count() == table.height:
            raise InputError(f"{name} gives no {column} for any address. Give a database that has it.")
    return _with_numbers(table, name, list(columns)) if "network" in table.columns else table


def flatten(networks: pl.DataFrame, values: NDArray) -> Ranges:
    """Gives each address the value, from 0 up, of the most specific network that holds it."""
    starts, found = {}, {}
    for version, bits in BITS.items():
        own = networks.with_columns(value=values.astype(np.int32)).filter(pl.col("version") == version).sort("first")
        first, length, value = (own[name].to_numpy() for name in ("first", "length", "value"))
        last = first | _host_masks(bits)[length]
        edges = np.sort(np.concatenate([np.zeros(1, np.uint64), first, last + np.uint64(1)]))
        painted = np.full(len(edges), NOT_FOUND, np.int32)
        for wide_to_narrow in np.unique(length):
            layer = np.flatnonzero(length == wide_to_narrow)
            before = np.searchsorted(first[layer], edges, "right") - 1
            inside = (before >= 0) & (edges <= last[layer][before])
            painted[inside] = value[layer][before[inside]]
        changes = np.append(True, painted[1:] != painted[:-1])
        starts[version], found[version] = edges[changes], painted[changes]
    return Ranges(starts, found)


def _host_masks(bits: int) -> NDArray[np.uint64]:
    """By prefix length. A network narrower than a /64 stands for its /64, as an address in the logs does."""
    return np.array([(1 << max(bits - length, 0)) - 1 for length in range(129)], np.uint64)


def _with_numbers(table: pl.DataFrame, name: str, columns: list[str]) -> pl.DataFrame:
    table = table.hstack(_parse(table["network"]))
    if (wrong := table.filter(pl.col("version") == 0)).height:
        raise InputError(
            f"{wrong.height:,} rows of {name} name no network, the first on line {wrong['line'][0]}. "
            "Write each in CIDR form, as in 203.0.113.0/24."
        )
    distinct = table.filter(pl.col("length") <= 64).with_columns(pl.col(columns).str.to_lowercase())
    distinct = distinct.unique([*NETWORK, *columns], keep="first", maintain_order=True)
    if (clashing := distinct.filter(~pl.struct(*NETWORK).is_first_distinct())).height:
        raise InputError(f"Line {clashing['line'][0]} of {name} repeats a network with another value. Keep one.")
    return table


def _parse(networks: pl.Series) -> pl.DataFrame:
    """Each one's `version`, `first` number and `length`. The version is 0 if it is no network."""
    parts = networks.str.extract_groups(r"^(?<address>[^/]*)(?:/(?<digits>[0-9]{1,3}))?$").struct.unnest()
    version, respelled = pl.col("version"), pl.col("respelled")
    bits = pl.when(version == 4).then(BITS[4]).otherwise(128)
    length = (pl.col("digits").cast(pl.Int32) - pl.when(respelled).then(128 - BITS[4]).otherwise(0)).fill_null(bits)
    v4_masks, v6_masks = (pl.lit(pl.Series(_host_masks(BITS[each]))).gather(length.clip(0, 128)) for each in (4, 6))
    return (
        parse_addresses(parts["address"])
        .with_columns(parts["digits"])
        .select(
            version=pl.when(length.is_between(0, bits)).then(version).otherwise(0),
            first=pl.col("number") & ~pl.when(version == 4).then(v4_masks).otherwise(v6_masks),
            length=length,
        )
    )
