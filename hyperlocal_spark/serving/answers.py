"""Log rows -> their answers, from a day's own tables or from a `lookup`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import polars as pl
from pyspark.sql import DataFrame

from hyperlocal_spark.graph.nodes import mobile_node_ids
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust.visits import visit_code, visit_ids
from hyperlocal_spark.ingest.keying import midnight_ms
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.parcels import Pending, Shipment, Tables
from hyperlocal_spark.warehouse.tables import LEVELS

ANSWER = {"area_id": pl.String, "source": pl.String, "confidence": pl.Float64, "radius_m": pl.Float64}
AREA = pl.col("area_id")
GEOID = pl.when(AREA.str.len_bytes() == LEVELS["block_group"]).then(AREA).alias("geoid")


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


def answer_from_locations(questions: DataFrame, locations: DataFrame, buckets: int) -> tuple[Pending, DataFrame]:
    """Each row of the parcels of `questions`, cut by `ip_key`, with its node's answer, or else its IP's.

    `replaces_fixes` says that the run discounted the row's own fix. Any parcels of `points` come back apart.
    """

    def answer(tables: Tables) -> pl.DataFrame | None:
        if "questions" not in tables:
            return None
        rows = tables["questions"]
        known = tables.get("known", _none_known("node_id").with_columns(replaces_fixes=False))
        own, of_ip = (positions_in(known["node_id"], rows[name]) for name in ("node_id", "ip_key"))
        answers = known.select(*ANSWER).gather(own.fill_null(of_ip))
        return rows.hstack(answers).with_columns(known["replaces_fixes"].gather(own).fill_null(False))

    known = locations.select("node_id", "ip_key", "replaces_fixes", *ANSWER)
    both = questions.union(parcels.pack_as(known, "known", pl.col("ip_key"), buckets))
    points, asked = parcels.gather_apart(both, buckets, ["points"], packing=True)
    return Pending(asked, answer), points


def answer_from_lookup(questions: DataFrame, lookup: DataFrame, buckets: int) -> Pending:
    """The same for `questions` with `ip_key` and `prefix_key`, as a bidder would: the address, then its prefix."""

    def search(tables: Tables, questions: str, key: str) -> pl.Series:
        return positions_in(tables.get("known", _none_known("ip_key"))["ip_key"], tables[questions][key])

    def goes_on(tables: Tables, by_address: pl.Series) -> pl.Series:
        return by_address.is_null() & tables["questions"]["prefix_key"].is_not_null()

    def pass_on(tables: Tables) -> Iterator[Shipment]:
        if "questions" in tables:
            unknown = tables["questions"].filter(goes_on(tables, search(tables, "questions", "ip_key")))
            yield Shipment("passed_on", unknown, pl.col("prefix_key"))

    def answer(tables: Tables) -> pl.DataFrame | None:
        if "questions" not in tables:
            return None
        by_address = search(tables, "questions", "ip_key")
        stays = ~goes_on(tables, by_address)
        rows = pl.concat([tables["questions"].filter(stays), tables["passed_on"]])
        found = pl.concat([by_address.filter(stays), search(tables, "passed_on", "prefix_key")])
        return rows.hstack(tables.get("known", _none_known("ip_key")).select(*ANSWER).gather(found))

    known = parcels.pack_as(lookup.select("ip_key", *ANSWER), "known", pl.col("ip_key"), buckets)
    gathered = parcels.gather(questions.union(known), buckets, packing=True)
    return Pending(beside(gathered, parcels.gather(parcels.transform(gathered, pass_on, buckets), buckets)), answer)


def _none_known(key: str) -> pl.DataFrame:
    return pl.DataFrame(schema={key: pl.Int64, **ANSWER})
