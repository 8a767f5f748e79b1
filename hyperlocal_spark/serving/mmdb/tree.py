"""The search tree, built and written a level at a time, so that only one level is ever in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hyperlocal_spark.ingest.ip_databases.mmdb import BITS
from hyperlocal_spark.serving.mmdb.fallback import SEPARATOR

NETWORKS = {"version": pl.Int8, "first": pl.UInt64, "length": pl.Int8, "offset": pl.Int64, "role": pl.Int8}
FALLBACK, NO_AREA, ANSWER, LINK = range(4)  # The roles. A link's offset is the number of the trie that it leads to.
# IPv6 networks whose last or next 32 bits are an IPv4 address.
NAT64, SIX_TO_FOUR, MAPPED = 0x0064_FF9B << 32, 0x2002, 0xFFFF
V6, LOWEST, WITHIN_NAT64, V4 = range(4)


@dataclass(frozen=True)
class Trie:
    networks: pl.DataFrame  # In order of `first`.
    bits: int

    @cached_property
    def nodes(self) -> int:
        first, length = (self.networks[name].to_numpy() for name in ("first", "length"))
        prefixes = (first[length > depth] >> np.uint64(self.bits - depth) for depth in range(1, self.bits))
        return 1 + sum(int(_starts(each).sum()) for each in prefixes)

    def levels(self, root: int, records: NDArray[np.int64], nothing: int) -> Iterator[NDArray[np.uint32]]:
        """The records of each level's nodes, given that of each network.

        The narrowest of our networks decides, and where that has no area the fallback's does, however wide or narrow.
        """
        first, length, role = (self.networks[name].to_numpy() for name in ("first", "length", "role"))
        records = np.where(role == NO_AREA, -records, records)
        ours, theirs = np.zeros(1, np.int64), np.zeros(1, np.int64)  # What each node's range has from wider networks.
        theirs[:] = records[length == 0].max(initial=0)
        rows, following = np.flatnonzero(length > 0), root + 1
        node = np.zeros(len(rows), np.int64)
        for depth in range(1, self.bits + 1):
            ours, theirs = ours.repeat(2), theirs.repeat(2)
            half = 2 * node + (first[rows] >> np.uint64(self.bits - depth) & np.uint64(1)).astype(np.int64)
            ends = length[rows] == depth
            ended, is_theirs = records[rows[ends]], role[rows[ends]] == FALLBACK
            ours[half[ends][~is_theirs]], theirs[half[ends][is_theirs]] = ended[~is_theirs], ended[is_theirs]

            rows, half = rows[~ends], half[~ends]
            starts = _starts(half)
            divided, node = half[starts], np.cumsum(starts) - 1
            level = np.where((ours > 0) | (theirs == 0), np.abs(ours), theirs).astype(np.uint32)
            level[level == 0] = nothing
            level[divided] = following + np.arange(len(divided))
            yield level
            ours, theirs, following = ours[divided], theirs[divided], following + len(divided)


@dataclass(frozen=True)
class Tree:
    """One trie for the upper half of IPv6 addresses, one for IPv4, and two that lead from the first to the second."""

    tries: list[Trie]

    @classmethod
    def of(cls, networks: pl.DataFrame) -> Tree:
        def links(*rows: tuple[int, int, int]) -> pl.DataFrame:
            return pl.DataFrame([(6, *row, LINK) for row in rows], NETWORKS, orient="row")

        first, length = pl.col("first"), pl.col("length")
        is_linked = ((first // 2**48 == SIX_TO_FOUR) & (length >= 16)) | (first.is_in([0, NAT64]) & (length == BITS[6]))
        to_v4 = links((0, 64, LOWEST), (NAT64, 64, WITHIN_NAT64), (SIX_TO_FOUR << 48, 16, V4))
        v6 = pl.concat([networks.filter(version=6).remove(is_linked), to_v4])
        halves = [links((0, 32, V4), (MAPPED, 32, V4)), links((0, 32, V4)), networks.filter(version=4)]
        return cls([Trie(v6.sort("first"), BITS[6]), *(Trie(each.sort("first"), BITS[4]) for each in halves)])

    @property
    def nodes(self) -> int:
        return sum(trie.nodes for trie in self.tries)

    def encoded(self) -> Iterator[bytes]:
        """With records of 32 bits."""
        roots = list(accumulate((trie.nodes for trie in self.tries), initial=0))
        for trie, root in zip(self.tries, roots, strict=False):
            offsets, is_link = trie.networks["offset"].to_numpy(), (trie.networks["role"] == LINK).to_numpy()
            records = offsets + self.nodes + len(SEPARATOR)
            records[is_link] = np.take(roots, offsets[is_link])
            yield from (level.astype(">u4").tobytes() for level in trie.levels(root, records, self.nodes))


def _starts(ordered: NDArray) -> NDArray[np.bool_]:
    """Where each run of equal values begins."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts
