"""Which IPs are mobile, and which node each request belongs to: the paper's rules."""

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m, mean_positions
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.runtime.indexing import is_repeated, positions_in


def classify_ips(requests: pl.DataFrame, radius_m: float) -> pl.DataFrame:
    """Each `ip_key`, whether it is `mobile`, and if it is not, the mean of its fixes."""
    ips = requests.lazy().group_by("ip_key").agg(pl.col("cellular").any())
    fixes = (
        requests.lazy().filter(LAT.is_not_null(), ~pl.col("cellular").fill_null(False)).select("ip_key", "lat", "lon")
    )
    centres = mean_positions(fixes, "ip_key")
    reaches = (
        fixes.join(centres, "ip_key", suffix="_mean")
        .group_by("ip_key")
        .agg(reach_m=distance_m(LAT, LON, pl.col("lat_mean"), pl.col("lon_mean")).max())
    )
    # A millimetre's grace: the mean of one point is that point, even at a radius of zero.
    mobile = pl.col("cellular") | (pl.col("reach_m") > radius_m + 1e-3).fill_null(False)
    located = ips.join(centres, "ip_key", "left").join(reaches, "ip_key", "left")
    return located.select("ip_key", pl.when(~mobile).then(pl.col("lat", "lon")), mobile=mobile).collect()


def mobile_node_ids(ip_keys: pl.Series, ms: pl.Series, midnight_ms: int, key: Key) -> pl.Series:
    """A mobile IP is a node for each moment at which it was seen. A fixed IP's node is its `ip_key`."""
    return pl.Series("node_id", key.of_pairs(ip_keys.to_numpy(), ms.cast(pl.Int64).to_numpy() + midnight_ms))


def sight_nodes(requests: pl.DataFrame, radius_m: float) -> pl.DataFrame:
    """Each request with `mobile`, and with its node's position in place of its own fix."""
    ips = classify_ips(requests, radius_m)
    of_ip = ips.drop("ip_key").gather(positions_in(ips["ip_key"], requests["ip_key"]))
    seen = requests.select("device", "ms", "ip_key", "ssp_id", "lat", "lon", mobile=of_ip["mobile"])
    moments = seen.select("lat", "lon", moment=pl.when("mobile").then(pl.col("ip_key") + pl.col("ms")))
    # Nearly every mobile node has one request, which needs no mean.
    crowded = moments.filter(is_repeated(moments["moment"])).drop_nulls("lat")
    means = mean_positions(crowded.lazy(), "moment").collect()
    of_moment = means.drop("moment").gather(positions_in(means["moment"], moments["moment"]))
    return seen.with_columns(
        pl.when("mobile").then(of_moment[name].fill_null(seen[name])).otherwise(of_ip[name]).alias(name)
        for name in ("lat", "lon")
    )
