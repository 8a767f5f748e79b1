"""Screened logs -> keyed rows, each device's together and beside its opt-outs. This is the only pass over the logs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest import profile as profiling
from hyperlocal_spark.ingest.formats.failures import reading_logs
from hyperlocal_spark.ingest.keying import Keying, key_rows
from hyperlocal_spark.ingest.opt_outs import list_opt_outs, silence
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside
from hyperlocal_spark.runtime.parcels import Shipment, Tables
from hyperlocal_spark.settings import Settings

RowStep = Callable[[pl.DataFrame], Iterable[Shipment]]
# A bare address goes with its prefix, which it may turn out to be.
BY_ADDRESS = pl.when("bare").then("prefix_key").otherwise("ip_key")


@dataclass(frozen=True)
class DeviceDays:
    parcels: DataFrame  # Gathered `rows` and `opt_outs`.
    columns: StructType  # Those that were read.
    buckets: int
    profile: Profile  # Its tallies know nothing yet of silenced devices or of placeholders.
    surveyed: DataFrame  # Gathered parcels of what a `survey` made of the chosen rows.

    def each_bucket(self, step: RowStep) -> DataFrame:
        """Parcels of what `step` makes of the rows, once the devices that opted out are silenced."""
        placeholders = self.profile.placeholders

        def silenced(tables: Tables) -> Iterable[Shipment]:
            return step(silence(tables["rows"], tables["opt_outs"], placeholders))

        return parcels.transform(self.parcels, silenced, self.buckets)


def read_device_days(
    columns: DataFrame,
    day: date,
    keying: Keying,
    settings: Settings,
    expected_rows: int,
    choose: Callable[[pl.DataFrame], pl.DataFrame],
    survey: RowStep | None = None,
) -> DeviceDays:
    """Keys and counts every row of the logs' `columns_to_key`, and keeps what `choose` takes of each chunk."""
    buckets = parcels.count_buckets(expected_rows, columns.sparkSession.sparkContext.defaultParallelism)
    limit = settings.graph.max_device_requests

    def key_and_tally(chunk: pa.Table) -> Iterator[Shipment]:
        rows = key_rows(chunk, keying)
        yield from profiling.tally(rows, limit)
        yield Shipment("opt_outs", list_opt_outs(rows), pl.col("device"))
        chosen = choose(rows.drop("digest"))
        yield Shipment("rows", chosen, _spread(()))
        yield from survey(chosen) if survey else ()

    with reading_logs():
        packed = parcels.pack(columns, key_and_tally, buckets)
        rows, opt_outs, tallies, surveyed = parcels.gather_apart(
            packed, buckets, ["rows"], ["opt_outs"], profiling.TALLIES, packing=True
        )
    profile = _read_profile(tallies, day, limit)
    placeholders = profile.placeholders
    if placeholders:
        # A chunk at a time, since a placeholder's rows need not fit in one worker.
        spread = parcels.transform(
            rows, lambda tables: [Shipment("rows", tables["rows"], _spread(placeholders))], buckets, whole=False
        )
        rows = parcels.gather(spread, buckets)
    return DeviceDays(beside(rows, opt_outs), columns.schema, buckets, profile, surveyed)


def is_anonymous(placeholders: tuple[int, ...]) -> pl.Expr:
    missing = pl.col("device").is_null()
    return missing | pl.col("device").is_in(placeholders) if placeholders else missing


def by_device(placeholders: tuple[int, ...]) -> pl.Expr:
    return pl.when(is_anonymous(placeholders)).then(BY_ADDRESS).otherwise("device")


def _spread(placeholders: tuple[int, ...]) -> pl.Expr:
    """A row that has itself opted out needs no other, and its id, such as the zero one, may be on any number."""
    return pl.when(~pl.col("opted_out")).then(by_device(placeholders)).fill_null(pl.int_range(pl.len()))


def _read_profile(tallies: DataFrame, day: date, max_device_requests: int) -> Profile:
    merge = partial(profiling.merge_tallies, max_device_requests=max_device_requests)
    tables = parcels.collect(parcels.transform(tallies, merge, 1), *profiling.TALLIES)
    if not tables:
        raise InputError(f"The logs hold no rows for {day}. Check --logs and --date.")
    profile = profiling.read_profile(tables)
    if profile.tallies.filter(outcome=Outcome.USED)["ssp"].n_unique() > profiling.MAX_SSPS:
        raise InputError(
            f"The logs' usable rows name over {profiling.MAX_SSPS} SSPs. "
            "Map `ssp` to the column of the exchange's name, or list the real ones in consent.allowed_ssps."
        )
    return profile
