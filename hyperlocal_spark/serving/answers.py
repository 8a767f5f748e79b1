"""Questions -> their answers, from a day's `locations` or from a `lookup`."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.graph.nodes import mobile_node_ids
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust.readings import visit_code
from hyperlocal_spark.inference.robust.visits import visit_ids
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, from_spark
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.warehouse.tables import LEVELS

ANSWER = {"area_id": pl.String, "source": pl.String, "confidence": pl.Float64, "radius_m": pl.Float64}
AREA, IP, NODE, SHARD = pl.col("area_id"), pl.col("ip_key"), pl.col("node_id"), pl.col("shard")
GEOID = pl.when(AREA.str.len_bytes() == LEVELS["block_group"]).then(AREA).alias("geoid")
LISTED = Shape({"ip_key": pl.Int64, "shard": pl.Int64} | ANSWER, key=IP + SHARD)
LOCATED = LISTED.adding(node_id=pl.Int64, replaces_fixes=pl.Boolean)


@dataclass(frozen=True)
class NodeNamer:
    """Recomputes a row's node from the row alone, supposing that its IP is not fixed."""

    method: str
    day: date
    key: Key

    def __call__(self, rows: pl.DataFrame) -> pl.Series:
        if self.method == "robust":
            codes = rows.select(visit_code().fill_null(0)).to_series()
            return visit_ids(rows["device"], codes, self.day, self.key).alias("node_id")
        return mobile_node_ids(rows["ip_key"].fill_null(0), rows["ms"], midnight_ms(self.day), self.key)


def group_locations(locations: DataFrame, crowded: Crowds, buckets: int) -> Rows:
    """To meet questions that are cut by `crowded.spread(IP, NODE)`. Every shard needs the IP's own row."""

    def shard(rows: pl.DataFrame) -> pl.DataFrame:
        of_visits = rows.filter(NODE != IP).with_columns(shard=crowded.shard(IP, NODE))
        return pl.concat([of_visits, crowded.copy(rows.filter(NODE == IP), IP)], how="vertical_relaxed")

    return from_spark(locations.select("node_id", "ip_key", "replaces_fixes", *ANSWER), LOCATED, buckets, shard)


def answer_from_locations(questions: pl.DataFrame, locations: pl.DataFrame) -> pl.DataFrame:
    """Each question with its node's ANSWER, or else its IP's. `replaces_fixes` says that its fix was discounted."""
    own, of_ip = (positions_in(locations["node_id"], questions[name]) for name in ("node_id", "ip_key"))
    answers = locations.select(*ANSWER).gather(own.fill_null(of_ip))
    return questions.hstack(answers).with_columns(locations["replaces_fixes"].gather(own).fill_null(False))


def answer_from_lookup(questions: Rows, lookup: DataFrame, profile: Profile) -> Rows:
    """Each question with an ANSWER, as a bidder would find it: by its `ip_key`, or else by its `prefix_key`."""
    shape = Shape({**questions.shape.columns, **ANSWER, "listed": pl.Boolean})
    questions = questions.map(lambda rows: rows.with_columns(**dict.fromkeys(ANSWER), listed=False), shape)
    for name, crowded in (("ip_key", profile.crowded_addresses), ("prefix_key", profile.crowded_prefixes)):
        key = pl.when(~pl.col("listed")).then(name)
        listed = from_spark(lookup.select("ip_key", *ANSWER), LISTED, questions.buckets, partial(crowded.copy, key=IP))
        asked = questions.by(crowded.spread(key, pl.int_range(pl.len())))
        questions = apply(partial(_search, key=key), asked, listed, gives=shape)
    return questions


def _search(questions: pl.DataFrame, lookup: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    found = positions_in(lookup["ip_key"], questions.select(key).to_series())
    answers = (pl.when("listed").then(name).otherwise(lookup[name].gather(found)) for name in ANSWER)
    return questions.with_columns(*answers, listed=pl.col("listed") | found.is_not_null())
