"""A MaxMind database's networks, found by walking its whole search tree a level at a time.

The library's own iterator decodes a record for every network, which takes minutes on a GeoIP database.
"""

import io
import ipaddress
from collections.abc import Buffer, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import maxminddb
import numpy as np
import polars as pl
from numpy.typing import NDArray

BITS = {4: 32, 6: 64}  # Of an IPv6 address, only the /64 matters.
V4_DEPTH = 96  # In an IPv6 tree, IPv4 lives at ::/96.


class Level(NamedTuple):
    """The networks of one length that are not empty."""

    version: int
    length: int
    firsts: NDArray[np.uint64]
    records: NDArray[np.uint32]  # A node, if the network is divided further.


def read_mmdb(content: bytes, columns: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """`version`, `first` and `length` of each network, and each of `columns` as text from the first path it has."""
    reader = maxminddb.open_database(io.BytesIO(content), maxminddb.MODE_FD)
    networks = list_networks(content, reader.metadata())
    examples = networks.unique("record", maintain_order=True)
    records = (reader.get(_address(*network)) for network in examples.select("version", "first").iter_rows())
    values = [[_first_value(record, paths) for paths in columns.values()] for record in records]
    by_record = pl.DataFrame(values, dict.fromkeys(columns, pl.String), orient="row").with_columns(examples["record"])
    return networks.join(by_record, "record", maintain_order="left").drop("record")


def list_networks(content: bytes, about: Any) -> pl.DataFrame:
    """Each one's `version`, `first` number, `length` and `record`. A /64 that is divided has that of its first part."""
    children, found = read_children(content, about.node_count, about.record_size), []
    for version, length, firsts, records in walk(children, about.ip_version):
        for _ in range(128 - BITS[6] if length == BITS[version] else 0):
            left, right = children[records[divided := records < len(children)]].T
            records[divided] = np.where(left == len(children), right, left)
        leaves = pl.DataFrame({"first": firsts, "record": records}).filter(records > len(children))
        found.append(leaves.with_columns(version=pl.lit(version, pl.Int8), length=pl.lit(length, pl.Int32)))
    return pl.concat(found)


def read_children(content: Buffer, nodes: int, record_bits: int) -> NDArray[np.uint32]:
    """Each node's two records. One below `nodes` is a node, one equal to it is nothing, and one above it is data."""
    tree = np.frombuffer(content, np.uint8, nodes * record_bits // 4).reshape(nodes, record_bits // 4)
    if record_bits == 32:
        return tree.view(">u4")
    padded, whole = np.zeros((nodes, 2, 4), np.uint8), record_bits // 8
    padded[:, 0, -whole:], padded[:, 1, -whole:] = tree[:, :whole], tree[:, -whole:]
    if record_bits == 28:  # The middle byte holds the top four bits of both.
        padded[:, 0, 0], padded[:, 1, 0] = tree[:, 3] >> 4, tree[:, 3] & 15
    return padded.view(">u4")[:, :, 0]


def walk(children: NDArray[np.uint32], ip_version: int) -> Iterator[Level]:
    v4_root = 0
    for _ in range(V4_DEPTH if ip_version == 6 else 0):
        v4_root = int(children[v4_root, 0]) if v4_root < len(children) else v4_root
    yield from _walk(children, 4, v4_root)
    if ip_version == 6:
        yield from _walk(children, 6, 0, skip=v4_root)


def _walk(children: NDArray[np.uint32], version: int, root: int, skip: int = -1) -> Iterator[Level]:
    records, firsts = np.array([root], np.uint32), np.zeros(1, np.uint64)
    for length in range(BITS[version] + 1):
        if len(records) > 2 * len(children):
            raise maxminddb.InvalidDatabaseError("the search tree has a loop")
        filled = records != len(children)
        yield Level(version, length, firsts[filled], records[filled])
        onward = (records < len(children)) & (records.astype(np.int64) != skip)
        halves = np.array([0, (1 << BITS[version]) >> (length + 1)], np.uint64)
        records, firsts = children[records[onward]].astype(np.uint32).ravel(), (firsts[onward, None] + halves).ravel()


def _address(version: int, first: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.IPv4Address(first) if version == 4 else ipaddress.IPv6Address(first << 64)


def _first_value(record: Any, paths: Sequence[str]) -> str | None:
    for path in paths:
        value = record
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            return str(value)
    return None
