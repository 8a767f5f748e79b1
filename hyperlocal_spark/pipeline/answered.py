"""What users will get of a run: a sample of each SSP's requests, answered as `enrich` will answer them."""

from collections.abc import Iterator, Mapping

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.inference.robust.probes import draw
from hyperlocal_spark.ingest.device_days import RowStep
from hyperlocal_spark.ingest.keying import ssp_id
from hyperlocal_spark.ingest.requests import Requests, each_chunk
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.parcels import Shipment
from hyperlocal_spark.serving.answers import AREA, NodeNamer
from hyperlocal_spark.serving.day_answers import Judged, answer_day, pose
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import IP_EVIDENCE, LOCATIONS, Table

SAMPLE_OF_SSP = 5000  # A share is then known to within a point or two.
SAMPLE_OF_ALL = 200_000  # Its keys are broadcast, and one worker answers it.
COUNTS = {"ssp": pl.String, **dict.fromkeys(("sampled", "by_fix", "inferred"), pl.Int64)}


def count_answers(
    requests: Requests, tables: Mapping[Table, DataFrame], block_groups: DataFrame, settings: Settings
) -> pl.DataFrame:
    """For each `ssp`: the usable requests `sampled`, those placed `by_fix`, and those given an area otherwise."""
    used = dict(requests.profile.tallies.filter(outcome=Outcome.USED).group_by("ssp").agg(pl.sum("requests")).rows())
    if not used:
        return pl.DataFrame(schema=COUNTS)
    sample = _sample(requests, used, settings.inference.method)
    keys = parcels.unpack(sample, "ip_key long, node_id long").select(F.explode(F.array("ip_key", "node_id")))

    def asked_about(table: Table, key: str) -> DataFrame:
        return tables[table].join(F.broadcast(keys.toDF(key)), key, "semi")

    def each_posed(step: RowStep) -> DataFrame:
        return parcels.transform(sample, lambda sampled: step(sampled["sample"]), 1)

    evidence = asked_about(IP_EVIDENCE, "ip_key") if IP_EVIDENCE in tables else None
    judged = Judged(asked_about(LOCATIONS, "node_id"), evidence, block_groups, settings.geography)
    counts = parcels.collect_rows(answer_day(each_posed, judged, 1).then(lambda rows, _: _count(rows)))
    ssp = pl.col("ssp_id").replace_strict({ssp_id(name): name for name in used}, return_dtype=pl.String)
    return counts.with_columns(ssp=ssp).select(*COUNTS).cast(pl.Schema(COUNTS)).sort("ssp")


def _sample(requests: Requests, used: dict[str, int], method: str) -> DataFrame:
    """In one bucket. It is chosen by what the requests say, so that it does not depend on how the files are cut."""
    quota = min(SAMPLE_OF_SSP, SAMPLE_OF_ALL / len(used))
    share = pl.col("ssp_id").replace_strict({ssp_id(name): quota / count for name, count in used.items()}, default=0)
    is_sampled = draw(pl.col("ip_key") + pl.col("ms") + pl.col("device").fill_null(0), "answered") < share
    name_nodes = NodeNamer(method, requests.day, requests.key)

    def choose(rows: pl.DataFrame) -> Iterator[Shipment]:
        chosen = rows.filter(pl.col("ms") >= 0, is_sampled)
        yield Shipment("sample", pose(chosen, pl.lit(True), name_nodes, carried=pl.col("ssp_id")))

    return parcels.gather(each_chunk(requests, choose), 1)


def _count(answers: pl.DataFrame) -> pl.DataFrame:
    by_fix, placed = pl.col("by_fix"), AREA.is_not_null()
    return answers.group_by("ssp_id").agg(
        sampled=pl.len(), by_fix=(placed & by_fix).sum(), inferred=(placed & ~by_fix).sum()
    )
