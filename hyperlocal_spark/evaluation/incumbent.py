"""The GeoIP database that the user has today, as one more method."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.evaluation.rivals import INCUMBENT, ask
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.formats.reading import reading_logs
from hyperlocal_spark.ingest.ip_databases.ip_tables import file_name
from hyperlocal_spark.ingest.ip_databases.ranges import NOT_FOUND, Ranges, load_ranges
from hyperlocal_spark.ingest.keying import Keying
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.buckets import Rows, Shape, pack

GuessByIncumbent = Callable[[Rows], Rows]
KNOWN = Shape({"ip_key": pl.Int64, "number": pl.UInt64, "lat": pl.Float64, "lon": pl.Float64}, key=pl.col("ip_key"))
COLUMNS = {
    "latitude": ("latitude", "lat", "location.latitude"),
    "longitude": ("longitude", "lon", "lng", "long", "location.longitude"),
}


@dataclass(frozen=True)
class Incumbent:
    ranges: Ranges
    points: pl.DataFrame  # The `lat` and `lon` that `ranges` numbers.

    def locate(self, addresses: pl.DataFrame) -> pl.DataFrame:
        """The rows of `address_keys` that the database knows, with their points."""
        rows = self.ranges.find(addresses["version"].to_numpy(), addresses["number"].to_numpy())
        return addresses.filter(rows != NOT_FOUND).hstack(self.points[rows[rows != NOT_FOUND]])


def load_incumbent(path: str) -> Incumbent:
    ranges, texts = load_ranges(path, COLUMNS)
    points = texts.cast(pl.Float64, strict=False).rename({"latitude": "lat", "longitude": "lon"})
    on_earth = points.filter(pl.col("lat").abs() <= 90, pl.col("lon").abs() <= 180)
    if len(on_earth) < len(texts.drop_nulls()):
        raise InputError(
            f"{file_name(path)} has coordinates that are not decimal degrees. "
            "Write them as in 40.7128 and -74.006, with latitude and longitude under their own headers."
        )
    return Incumbent(ranges, points)


def require_raw_addresses(profile: Profile) -> None:
    if profile.tallies.filter(pl.col("version") > 0, outcome=Outcome.USED).is_empty():
        raise InputError("The logs' IPs are hashed, so no GeoIP database can look them up. Leave out --incumbent.")


def guess_by_incumbent(questions: Rows, incumbent: Incumbent, screened: DataFrame, keying: Keying) -> Rows:
    """Requests keep no address, so this reads the logs' addresses again."""

    def look_up(chunk: pa.Table) -> list[pl.DataFrame]:
        found = incumbent.locate(address_keys(pl.Series(chunk["ip"]).unique(), keying.key, keying.upstream_hash))
        # A truncated address is asked about under its prefix's key.
        keys = pl.concat(found.select("number", "lat", "lon", ip_key=name) for name in ("ip_key", "prefix_key"))
        return [_lowest_addresses(keys)]

    def guess(asked: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        return asked.join(_lowest_addresses(known), "ip_key").with_columns(method=pl.lit(INCUMBENT))

    addresses = screened.where(F.col("outcome") == Outcome.USED).select("ip")
    with reading_logs(questions.spark):
        (known,) = pack(addresses, look_up, [KNOWN], questions.buckets)
    return ask(questions, known, "ip_key", guess)


def _lowest_addresses(known: pl.DataFrame) -> pl.DataFrame:
    return known.drop_nulls("ip_key").sort("number").unique("ip_key", keep="first")
