"""What users will get of a run: a sample of each SSP's requests, answered as `enrich` will answer them."""

from dataclasses import replace

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark.geography.atlas import Atlas
from hyperlocal_spark.inference.robust.draws import draw
from hyperlocal_spark.inference.robust.flow import Located
from hyperlocal_spark.ingest.keying import ssp_id
from hyperlocal_spark.ingest.requests import IP, MS, Requests
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.serving.answers import AREA, NodeNamer
from hyperlocal_spark.serving.day_answers import Judged, OwnFixes, answer_day, pose
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import IP_EVIDENCE, LOCATIONS, Table

SAMPLE_OF_SSP = 5000  # A share is then known to within a point or two.
SAMPLE_OF_ALL = 200_000  # Its keys are broadcast, and one worker answers it.


def count_answers(requests: Requests, located: Located, atlas: Atlas, settings: Settings) -> pl.DataFrame:
    """For each `ssp`: the usable requests `sampled`, those placed `by_fix`, and those given an area otherwise."""
    is_sampled, name_nodes = _is_sampled(requests), NodeNamer(settings.inference.method, requests.day, requests.key)
    own_fixes = OwnFixes(located.model, settings.robust.min_confidence) if located.model else None
    sampled = replace(requests.rows.map(lambda rows: rows.filter(MS >= 0, is_sampled)), buckets=1)
    posed = pose(sampled, pl.lit(True), name_nodes, {"ssp_id": pl.UInt32}, own_fixes).stored()
    keys = posed.collect().select(key=pl.concat_list("ip_key", "node_id")).explode("key").drop_nulls().unique()

    def asked_about(table: Table, key: str) -> DataFrame:
        wanted = posed.spark.createDataFrame(keys.rename({"key": key}).to_arrow())
        return located.frame(table).join(F.broadcast(wanted), key, "semi")

    evidence = asked_about(IP_EVIDENCE, "ip_key") if IP_EVIDENCE in located.tables else None
    if located.locations_at:
        locations = located.locations_at(settings.robust.min_confidence, keys["key"])
    else:
        locations = asked_about(LOCATIONS, "node_id")
    judged = Judged(locations, evidence, atlas, own_fixes)
    answers = answer_day(posed, judged, requests.profile.crowded_addresses, roughly=True).collect()
    by_fix, placed = pl.col("by_fix"), AREA.is_not_null()
    by_ssp = answers.group_by(ssp=requests.profile.ssp_name())
    return by_ssp.agg(sampled=pl.len(), by_fix=(placed & by_fix).sum(), inferred=(placed & ~by_fix).sum()).sort("ssp")


def _is_sampled(requests: Requests) -> pl.Expr:
    """By what the requests say, so that it does not depend on how the files are cut."""
    used = requests.profile.tallies.filter(outcome=Outcome.USED).group_by("ssp").agg(pl.sum("requests"))
    quota = min(SAMPLE_OF_SSP, SAMPLE_OF_ALL / max(len(used), 1))
    shares = {ssp_id(name): quota / count for name, count in used.rows()}
    share = pl.col("ssp_id").replace_strict(shares, default=0, return_dtype=pl.Float64)
    return draw(IP + MS + pl.col("device").fill_null(0), "answered") < share
