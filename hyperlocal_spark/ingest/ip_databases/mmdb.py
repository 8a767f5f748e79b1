"""A MaxMind database's networks, found by walking its whole search tree a level at a time.

The library's own iterator decodes a record for every network, which takes minutes on a GeoIP database.
"""

import io
import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import maxminddb
import numpy as np
import polars as pl
from numpy.typing import NDArray

BITS = {4: 32, 6: 64}  # Of an IPv6 address, only the /64 matters.


def read_mmdb(content: bytes, columns: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """`version`, `first` and `length` of each network, and each of `columns` as text from the first path it has."""
    reader = maxminddb.open_database(io.BytesIO(content), maxminddb.MODE_FD)
    about = reader.metadata()
    children = _children(content, about.node_count, about.record_size)
    v4_root = 0
    for _ in range(96 if about.ip_version == 6 else 0):  # IPv4 lives at ::/96.
        v4_root = int(children[v4_root, 0]) if v4_root < len(children) else v4_root
    levels = list(_walk(children, 4, v4_root))
    if about.ip_version == 6:
        levels += _walk(children, 6, 0, skip=v4_root)
    networks = pl.concat(levels)

    examples = networks.unique("record", maintain_order=True)
    records = (reader.get(_address(*network)) for network in examples.select("version", "first").iter_rows())
    values = [[_first_value(record, paths) for paths in columns.values()] for record in records]
    by_record = pl.DataFrame(values, dict.fromkeys(columns, pl.String), orient="row").with_columns(examples["record"])
    return networks.join(by_record, "record", maintain_order="left").drop("record")


def _children(content: bytes, nodes: int, record_bits: int) -> NDArray[np.uint32]:
    """Each node's two records. One below `nodes` is a node, one equal to it is nothing, and one above it is data."""
    tree = np.frombuffer(content, np.uint8, nodes * record_bits // 4).reshape(nodes, record_bits // 4)
    padded, whole = np.zeros((nodes, 2, 4), np.uint8), record_bits // 8
    padded[:, 0, -whole:], padded[:, 1, -whole:] = tree[:, :whole], tree[:, -whole:]
    if record_bits == 28:  # The middle byte holds the top four bits of both.
        padded[:, 0, 0], padded[:, 1, 0] = tree[:, 3] >> 4, tree[:, 3] & 15
    return padded.view(">u4")[:, :, 0].astype(np.uint32)


def _walk(children: NDArray[np.uint32], version: int, root: int, skip: int = -1) -> Iterator[pl.DataFrame]:
    records, firsts = np.array([root], np.uint32), np.zeros(1, np.uint64)
    for length in range(BITS[version] + 1):
        if len(records) > 2 * len(children):
            raise maxminddb.InvalidDatabaseError("the search tree has a loop")
        # A /64 that is divided further counts as its first address does.
        ends = records != len(children) if length == BITS[version] else records > len(children)
        found = pl.DataFrame({"first": firsts[ends], "record": records[ends]})
        yield found.with_columns(version=pl.lit(version, pl.Int8), length=pl.lit(length, pl.Int32))
        onward = (records < len(children)) & (records.astype(np.int64) != skip)
        halves = np.array([0, (1 << BITS[version]) >> (length + 1)], np.uint64)
        records, firsts = children[records[onward]].ravel(), (firsts[onward, None] + halves).ravel()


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
