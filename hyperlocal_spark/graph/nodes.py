"""Which IPs are mobile, and which node each request belongs to: the paper's rules."""

from functools import partial

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m, mean_positions
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.requests import IP, MS, REQUESTS, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply
from hyperlocal_spark.runtime.indexing import is_repeated, positions_in

# A request, with its node's position in place of its own fix.
SIGHTINGS = Shape(
    {name: REQUESTS[name] for name in ("device", "ms", "ip_key", "ssp_id", "lat", "lon")} | {"mobile": pl.Boolean},
    key=pl.col("device"),
)
CENTRES = Shape({"ip_key": pl.Int64, "cellular": pl.Boolean, "fixes": pl.Int64, "lat": pl.Float64, "lon": pl.Float64})
REACHES = Shape({"ip_key": pl.Int64, "reach_m": pl.Float64})
GRACE_M = 1e-3  # The mean of one point is that point, even at a radius of zero.

IS_IN_GRAPH = ~pl.col("anonymous") & (MS >= 0)
MAY_BE_FIXED = LAT.is_not_null() & ~pl.col("cellular").fill_null(False)


def sight_nodes(requests: Requests, radius_m: float) -> Rows:
    crowded = _classify_crowded(requests, radius_m)
    return apply(partial(_sightings, radius_m=radius_m, crowded=crowded), requests.by_address, gives=SIGHTINGS)


def classify_ips(requests: pl.DataFrame, radius_m: float) -> pl.DataFrame:
    """Each `ip_key`, whether it is `mobile`, and if it is not, the mean of its fixes."""
    centres = _centres(requests)
    return _classified(centres, _reaches(requests, centres), radius_m)


def mobile_node_ids(ip_keys: pl.Series, ms: pl.Series, midnight_ms: int, key: Key) -> pl.Series:
    """A mobile IP is a node for each moment at which it was seen. A fixed IP's node is its `ip_key`."""
    return pl.Series("node_id", key.of_pairs(ip_keys.to_numpy(), ms.cast(pl.Int64).to_numpy() + midnight_ms))


def _classify_crowded(requests: Requests, radius_m: float) -> pl.DataFrame:
    """The same rule for the addresses that no bucket holds whole: first their means, then their reach."""
    crowds, centres, reaches = requests.profile.crowded_addresses, CENTRES.empty(), REACHES.empty()
    if crowds.shards:
        theirs = requests.rows.map(lambda rows: rows.filter(IS_IN_GRAPH, crowds.count(IP) > 1))
        theirs = theirs.by(crowds.spread(IP, MS)).stored()
        shards = apply(lambda rows: _centres(rows.with_columns(crowds.spread(IP, MS))), theirs, gives=CENTRES).collect()
        shards = shards.sort("ip_key").with_columns(crowds.rejoin(IP))
        means = mean_positions(shards.lazy().drop_nulls("lat"), "ip_key", weight=pl.col("fixes")).collect()
        centres = shards.group_by("ip_key").agg(pl.col("cellular").any()).join(means, "ip_key", "left")
        reaches = apply(partial(_reaches, centres=centres), theirs, gives=REACHES).collect().group_by("ip_key").max()
    return _classified(centres, reaches, radius_m)


def _centres(requests: pl.DataFrame) -> pl.DataFrame:
    ips = requests.lazy().group_by("ip_key").agg(pl.col("cellular").any(), fixes=MAY_BE_FIXED.sum())
    return ips.join(mean_positions(requests.lazy().filter(MAY_BE_FIXED), "ip_key"), "ip_key", "left").collect()


def _reaches(requests: pl.DataFrame, centres: pl.DataFrame) -> pl.DataFrame:
    fixes = requests.lazy().filter(MAY_BE_FIXED).join(centres.lazy(), "ip_key", suffix="_mean")
    reach_m = distance_m(LAT, LON, pl.col("lat_mean"), pl.col("lon_mean")).max()
    return fixes.group_by("ip_key").agg(reach_m=reach_m).collect()


def _classified(centres: pl.DataFrame, reaches: pl.DataFrame, radius_m: float) -> pl.DataFrame:
    mobile = pl.col("cellular") | (pl.col("reach_m") > radius_m + GRACE_M).fill_null(False)
    position = pl.when(~mobile).then(pl.col("lat", "lon"))
    return centres.join(reaches, "ip_key", "left").select("ip_key", position, mobile=mobile)


def _sightings(requests: pl.DataFrame, radius_m: float, crowded: pl.DataFrame) -> pl.DataFrame:
    requests = requests.filter(IS_IN_GRAPH)
    ips = pl.concat([crowded, classify_ips(requests, radius_m)])  # An address is matched with its first row.
    of_ip = ips.drop("ip_key").gather(positions_in(ips["ip_key"], requests["ip_key"]))
    seen = requests.with_columns(mobile=of_ip["mobile"])
    moments = seen.select("lat", "lon", moment=pl.when("mobile").then(IP + MS))
    # Nearly every mobile node has one request, which needs no mean.
    repeated = moments.filter(is_repeated(moments["moment"])).drop_nulls("lat")
    means = mean_positions(repeated.lazy(), "moment").collect()
    of_moment = means.drop("moment").gather(positions_in(means["moment"], moments["moment"]))
    return seen.with_columns(
        pl.when("mobile").then(of_moment[name].fill_null(seen[name])).otherwise(of_ip[name]).alias(name)
        for name in ("lat", "lon")
    )
