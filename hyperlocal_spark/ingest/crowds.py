"""Addresses and prefixes with more requests than one worker should hold. Each is divided into shards."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class Crowds:
    """The shards follow from the day's requests alone, so no answer depends on the number of buckets."""

    shards: Mapping[int, int] = field(default_factory=dict)  # How many each crowded key has.

    def count(self, key: pl.Expr) -> pl.Expr:
        return key.replace_strict(self.shards, default=1, return_dtype=pl.Int64) if self.shards else pl.lit(1)

    def shard(self, key: pl.Expr, by: pl.Expr) -> pl.Expr:
        """The shard of each row, which is 0 unless its key is crowded. Rows that are alike `by` something share one."""
        return by % self.count(key) if self.shards else pl.lit(0)

    def spread(self, key: pl.Expr, by: pl.Expr) -> pl.Expr:
        """A key for each shard."""
        return key + self.shard(key, by)

    def rejoin(self, spread: pl.Expr) -> pl.Expr:
        return spread.replace({key + shard: key for key, count in self.shards.items() for shard in range(count)})

    def copy(self, rows: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
        """Each row once for every `shard` of its key."""
        if not self.shards:
            return rows.with_columns(shard=pl.lit(0, pl.Int64))
        return rows.with_columns(shard=pl.int_ranges(self.count(key))).explode("shard")
