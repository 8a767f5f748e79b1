"""What only the whole day can tell: the funnel, which SSPs truncate, and which device ids are placeholders."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.keying import DAY_MS, OF_THE_DAY, ssp_id
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.parcels import Shipment, Tables

# One real address in 256 ends in .0, and one of them may be busy: truncation shows as a large share, on many networks.
MIN_BARE_SHARE = 0.05
MIN_BARE_NETWORKS = 5
HITS_AT_DEVICE_LIMIT = 100  # Devices are counted on a sample that gives an id at the limit about this many hits.
MAX_SSPS = 1000  # With used rows. There are not so many exchanges, so the column is something else.
MAX_UNUSED_SSPS = 100  # Enough for every real one whose rows were all dropped. Junk can make any number more.
OTHER_SSPS = "(others)"
# Of an SSP's rows: a quarter of an hour's. Stragglers are fewer, and a local day is an hour or more off.
MIN_SPILL_SHARE = 0.01
TALLY_KEYS = ("ssp", "outcome", "has_id", "version")
COUNTS = ("requests", "fixes", "bare", "truncated", "spilt")
TALLIES = ("tallies", "bare_networks", "busy_devices", "cells", "digests")
CELLS_PER_DEGREE = 20
ONE_BUCKET, BY_SSP = pl.lit(0), pl.col("ssp").hash()


@dataclass(frozen=True)
class Profile:
    tallies: pl.DataFrame  # COUNTS by TALLY_KEYS. `spilt` rows are of the day before or after.
    truncating: tuple[tuple[str, int], ...]  # (SSP, IP version)
    placeholders: tuple[int, ...]
    cells: pl.DataFrame  # The south-west `lat` and `lon` of each grid cell that holds a fix.
    digest: int  # Of what the day's rows say, however they are ordered, cut and stored.

    def keyed_digest(self, key: Key) -> int:
        """Fit to be stored: without the secret, it cannot confirm a guess at a small day's rows."""
        return int(key.of_pairs([self.digest], 1)[0])

    @property
    def spills(self) -> bool:
        """Whether so many rows are of an adjacent day that the logs cannot have been cut at midnight in UTC."""
        rows = pl.col("requests").clip(lower_bound=pl.sum("requests") // 100)  # One junk row is all of its SSP's.
        by_ssp = self.tallies.group_by("ssp").agg(pl.sum("requests", "spilt"))
        return by_ssp.select((pl.col("spilt") > MIN_SPILL_SHARE * rows).any()).item()


def tally(rows: pl.DataFrame, max_device_requests: int) -> Iterator[Shipment]:
    """One chunk's share of the profile."""
    yield Shipment("tallies", count_rows(rows), BY_SSP)
    yield Shipment("digests", rows.select(pl.col("digest").filter(OF_THE_DAY).cast(pl.Int64).sum()), ONE_BUCKET)
    used = rows.lazy().filter(outcome=Outcome.USED)
    bare = used.filter("bare").select("ssp", "version", "prefix_key").collect()
    yield Shipment("bare_networks", _few_networks(bare), BY_SSP)
    cells = used.select((pl.col("lat", "lon") * CELLS_PER_DEGREE).floor().cast(pl.Int16)).drop_nulls().unique()
    yield Shipment("cells", cells.collect(), ONE_BUCKET)
    # Sampling by content, not by position, gives the same ids however the files are cut.
    step = max(1, max_device_requests // HITS_AT_DEVICE_LIMIT)
    is_sampled = (pl.col("ms").hash() ^ pl.col("ip_key").hash(1)) % step == 0
    # No number of refusals makes a device a placeholder, which would undo them.
    sampled = rows.lazy().filter(OF_THE_DAY, ~pl.col("opted_out"), is_sampled).drop_nulls("device")
    devices = sampled.group_by("device").agg(requests=pl.len().cast(pl.Int64) * step)
    yield Shipment("busy_devices", devices.collect(), pl.col("device"))


def count_rows(rows: pl.DataFrame) -> pl.DataFrame:
    counts = rows.lazy().with_columns(has_id=pl.col("device").is_not_null()).group_by("ssp_id", *TALLY_KEYS[1:])
    totals = counts.agg(
        pl.col("ssp").first(),
        pl.col("bare", "truncated").sum(),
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


def merge_tallies(tables: Tables, max_device_requests: int) -> Iterator[Shipment]:
    tallies = pool_tallies(tables["tallies"])
    yield Shipment("tallies", tallies)
    yield Shipment("bare_networks", _few_networks(tables["bare_networks"]).join(tallies, "ssp", "semi"))
    yield Shipment("cells", tables["cells"].unique())
    yield Shipment("digests", tables["digests"].sum())
    devices = tables["busy_devices"].group_by("device").sum()
    yield Shipment("busy_devices", devices.filter(pl.col("requests") > max_device_requests))


def read_profile(tables: Tables) -> Profile:
    tallies = pool_tallies(tables["tallies"])
    used = tallies.filter(outcome=Outcome.USED)
    shares = used.group_by("ssp", "version").agg(share=pl.col("bare").sum() / pl.col("requests").sum())
    networks = tables["bare_networks"].group_by("ssp", "version").len()
    many = (pl.col("len") >= MIN_BARE_NETWORKS) | ((pl.col("share") == 1) & (pl.col("len") > 1))
    truncating = shares.join(networks, ["ssp", "version"]).filter(many, pl.col("share") >= MIN_BARE_SHARE)
    return Profile(
        tallies,
        tuple(sorted(truncating.select("ssp", "version").rows())),
        tuple(sorted(tables["busy_devices"]["device"])),
        tables["cells"] / CELLS_PER_DEGREE,
        int(tables["digests"]["digest"].sum()),
    )


def mark_truncated(rows: pl.DataFrame, truncating: tuple[tuple[str, int], ...]) -> pl.DataFrame:
    """A bare address from an SSP that truncates stands for its network."""
    cut = pl.col("truncated")
    for version in (4, 6):
        if senders := [ssp_id(name) for name, cuts in truncating if cuts == version]:
            cut |= pl.col("bare") & (pl.col("version") == version) & pl.col("ssp_id").is_in(senders)
    marked = rows.with_columns(truncated=cut, ip_key=pl.when(cut).then("prefix_key").otherwise("ip_key"))
    return marked.drop("bare", "version")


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
