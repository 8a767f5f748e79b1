"""What only the whole day can tell: the funnel, which SSPs truncate, placeholder ids and crowded addresses."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import polars as pl

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.keying import DAY_MS, OF_THE_DAY, ssp_id
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.buckets import Shape
from hyperlocal_spark.settings.method import Graph

# One real address in 256 ends in .0, and one of them may be busy: truncation shows as a large share, on many networks.
MIN_BARE_SHARE = 0.05
MIN_BARE_NETWORKS = 5
HITS_AT_LIMIT = 100  # Keys are counted on a sample that gives one at its limit about this many hits.
MAX_SSPS = 1000  # With used rows. There are not so many exchanges, so the column is something else.
MAX_UNUSED_SSPS = 100  # Enough for every real one whose rows were all dropped. Junk can make any number more.
OTHER_SSPS = "(others)"
# Of an SSP's rows: a quarter of an hour's. Stragglers are fewer, and a local day is an hour or more off.
MIN_SPILL_SHARE = 0.01
TALLY_KEYS = ("ssp", "outcome", "has_id", "version")
COUNTS = ("requests", "fixes", "bare", "truncated", "spilt", "digest")
CELLS_PER_DEGREE = 20  # About 5 km: enough to tell whether the logs and the boundaries overlap.
BY_SSP = pl.col("ssp").hash() // 2


class Busy(IntEnum):
    DEVICE = 0
    ADDRESS = 1
    PREFIX = 2


class Tally[T](NamedTuple):
    """What the profile is made from."""

    counts: T
    bare_networks: T  # A few of each SSP's.
    cells: T
    busy_keys: T


TALLY = Tally(
    counts=Shape(
        {"ssp": pl.String, "outcome": pl.Int8, "has_id": pl.Boolean, "version": pl.Int8}
        | dict.fromkeys(COUNTS, pl.Int64),
        key=BY_SSP,
    ),
    bare_networks=Shape({"ssp": pl.String, "version": pl.Int8, "prefix_key": pl.Int64}, key=BY_SSP),
    cells=Shape({"lat": pl.Int16, "lon": pl.Int16}, key=pl.lit(0)),
    busy_keys=Shape({"kind": pl.Int8, "key": pl.Int64, "requests": pl.Int64}, key=pl.col("key")),
)


@dataclass(frozen=True)
class Profile:
    tallies: pl.DataFrame  # COUNTS by TALLY_KEYS. `spilt` rows are of the day before or after.
    truncating: tuple[tuple[str, int], ...]  # (SSP, IP version)
    placeholders: tuple[int, ...]
    crowded_addresses: Crowds
    crowded_prefixes: Crowds
    cells: pl.DataFrame  # The south-west `lat` and `lon` of each grid cell that holds a fix.
    digest: int  # Of what the day's rows say, however they are ordered, cut and stored.

    def count(self, outcomes: pl.Expr) -> int:
        return int(self.tallies.filter(outcomes)["requests"].sum())

    def ssp_name(self, column: str = "ssp_id") -> pl.Expr:
        """Of usable rows."""
        names = {ssp_id(name): name for name in self.tallies["ssp"]}
        return pl.col(column).replace_strict(names, return_dtype=pl.String)

    def keyed_digest(self, key: Key) -> int:
        """Fit to be stored: without the secret, it cannot confirm a guess at a small day's rows."""
        return int(key.of_pairs([self.digest], 1)[0])

    @property
    def spills(self) -> bool:
        """Whether so many rows are of an adjacent day that the logs cannot have been cut at midnight in UTC."""
        rows = pl.col("requests").clip(lower_bound=pl.sum("requests") // 100)  # One junk row is all of its SSP's.
        by_ssp = self.tallies.group_by("ssp").agg(pl.sum("requests", "spilt"))
        return by_ssp.select((pl.col("spilt") > MIN_SPILL_SHARE * rows).any()).item()


def tally(rows: pl.DataFrame, settings: Graph) -> Tally[pl.DataFrame]:
    """One chunk's share of the profile."""
    used = rows.lazy().filter(outcome=Outcome.USED)
    bare = used.filter("bare").select("ssp", "version", "prefix_key").collect()
    cells = used.select((pl.col("lat", "lon") * CELLS_PER_DEGREE).floor().cast(pl.Int16)).drop_nulls().unique()
    return Tally(count_rows(rows), _few_networks(bare), cells.collect(), _count_keys(rows, settings))


def _count_keys(rows: pl.DataFrame, settings: Graph) -> pl.DataFrame:
    """Sampling by content, not by position, gives the same keys however the files are cut."""
    lots = rows.select(pl.col("ms").hash() ^ pl.col("ip_key").hash(1)).to_series()

    def count(kind: Busy, key: pl.Expr) -> pl.DataFrame:
        step = max(1, _limits(settings)[kind] // HITS_AT_LIMIT)
        sample = rows.filter(lots % step == 0).filter(OF_THE_DAY).select(key=key).drop_nulls()
        return sample.group_by("key").agg(kind=pl.lit(kind, pl.Int8), requests=pl.len().cast(pl.Int64) * step)

    counts = [
        # No number of refusals makes a device a placeholder, which would undo them.
        count(Busy.DEVICE, pl.when(~pl.col("opted_out")).then("device")),
        count(Busy.ADDRESS, pl.col("ip_key")),
        count(Busy.ADDRESS, pl.when("bare", ~pl.col("truncated")).then("prefix_key")),  # Which it may turn out to be.
        count(Busy.PREFIX, pl.col("prefix_key")),
    ]
    return pl.concat(counts)


def _limits(settings: Graph) -> dict[int, int]:
    crowded = settings.max_address_requests
    return {Busy.DEVICE: settings.max_device_requests, Busy.ADDRESS: crowded, Busy.PREFIX: crowded}


def count_rows(rows: pl.DataFrame) -> pl.DataFrame:
    counts = rows.lazy().with_columns(has_id=pl.col("device").is_not_null()).group_by("ssp_id", *TALLY_KEYS[1:])
    totals = counts.agg(
        pl.col("ssp").first(),
        pl.col("bare", "truncated").sum(),
        pl.col("digest").cast(pl.Int64).sum(),
        requests=pl.len(),
        fixes=pl.col("lat").count(),
        spilt=(~pl.col("ms").is_between(0, DAY_MS, "left")).sum(),
    )
    return totals.select(*TALLY_KEYS, pl.col(COUNTS).cast(pl.Int64)).collect()


def pool_tallies(tallies: pl.DataFrame) -> pl.DataFrame:
    """Adds them up, with a bounded number of SSPs by name. Pooling some SSPs first changes nothing in the end."""
    named = tallies.filter(pl.col("ssp") != OTHER_SSPS).group_by("ssp")
    ssps = named.agg(pl.sum("requests"), used=(pl.col("outcome") == Outcome.USED).any())
    largest = ssps.sort("requests", "ssp", descending=[True, False])
    kept = pl.concat([largest.filter("used").head(MAX_SSPS), largest.filter(~pl.col("used")).head(MAX_UNUSED_SSPS)])
    ssp = pl.when(pl.col("ssp").is_in(kept["ssp"].implode())).then("ssp").otherwise(pl.lit(OTHER_SSPS))
    return tallies.with_columns(ssp).group_by(TALLY_KEYS).sum()


def merge_tally(*tables: pl.DataFrame, settings: Graph) -> Tally[pl.DataFrame]:
    parts = Tally(*tables)
    counts = pool_tallies(parts.counts)
    is_busy = pl.col("requests") > pl.col("kind").replace_strict(_limits(settings), return_dtype=pl.Int64)
    busy_keys = parts.busy_keys.group_by("kind", "key").sum().filter(is_busy)
    return Tally(
        counts, _few_networks(parts.bare_networks).join(counts, "ssp", "semi"), parts.cells.unique(), busy_keys
    )


def read_profile(merged: Tally[pl.DataFrame], settings: Graph) -> Profile:
    tallies = pool_tallies(merged.counts)
    used = tallies.filter(outcome=Outcome.USED)
    shares = used.group_by("ssp", "version").agg(share=pl.col("bare").sum() / pl.col("requests").sum())
    networks = merged.bare_networks.group_by("ssp", "version").len()
    many = (pl.col("len") >= MIN_BARE_NETWORKS) | ((pl.col("share") == 1) & (pl.col("len") > 1))
    truncating = shares.join(networks, ["ssp", "version"]).filter(many, pl.col("share") >= MIN_BARE_SHARE)
    busy = merged.busy_keys.sort("key").with_columns(shards=-(-pl.col("requests") // settings.max_address_requests))
    return Profile(
        tallies,
        truncating=tuple(sorted(truncating.select("ssp", "version").rows())),
        placeholders=tuple(busy.filter(kind=Busy.DEVICE)["key"]),
        crowded_addresses=Crowds(dict(busy.filter(kind=Busy.ADDRESS).select("key", "shards").rows())),
        crowded_prefixes=Crowds(dict(busy.filter(kind=Busy.PREFIX).select("key", "shards").rows())),
        cells=merged.cells / CELLS_PER_DEGREE,
        digest=int(tallies.filter(OF_THE_DAY)["digest"].sum()),
    )


def is_anonymous(placeholders: tuple[int, ...]) -> pl.Expr:
    missing = pl.col("device").is_null()
    return missing | pl.col("device").is_in(placeholders) if placeholders else missing


def mark_truncated(rows: pl.DataFrame, truncating: tuple[tuple[str, int], ...]) -> pl.DataFrame:
    """A bare address from an SSP that truncates stands for its network."""
    cut = pl.col("truncated")
    for version in (4, 6):
        if senders := [ssp_id(name) for name, cuts in truncating if cuts == version]:
            cut |= pl.col("bare") & (pl.col("version") == version) & pl.col("ssp_id").is_in(senders)
    return rows.with_columns(truncated=cut, ip_key=pl.when(cut).then("prefix_key").otherwise("ip_key"))


def funnel(tallies: pl.DataFrame, needs_device_id: bool) -> pl.DataFrame:
    """`ssp`, `outcome`, `requests` and `fixes`, with every row read under one outcome."""
    outcome = pl.col("outcome").replace(int(Outcome.BEFORE_MIDNIGHT), int(Outcome.OTHER_DAY))
    if needs_device_id:
        outcome = pl.when((outcome == Outcome.USED) & ~pl.col("has_id")).then(Outcome.NO_DEVICE_ID).otherwise(outcome)
    names = {int(member): member.name.lower() for member in Outcome}
    counts = tallies.group_by("ssp", outcome=outcome).agg(pl.col("requests", "fixes").sum()).sort("ssp", "outcome")
    return counts.filter(pl.col("requests") > 0).with_columns(
        pl.col("outcome").replace_strict(names, return_dtype=pl.String)
    )


def _few_networks(networks: pl.DataFrame) -> pl.DataFrame:
    return networks.unique().group_by("ssp", "version").head(MIN_BARE_NETWORKS)
