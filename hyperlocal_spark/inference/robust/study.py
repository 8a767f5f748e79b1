"""The step that sees all of a prefix: visits and history -> kinds, evidence, voters and their first ballots."""

from collections.abc import Iterator

import polars as pl

from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import Basis, Kind, as_ballots
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, HAS_PLACE, IS_FIXED, KIND, SOLID, recall, remember
from hyperlocal_spark.inference.robust.ips import classify, observe, summarise
from hyperlocal_spark.inference.robust.links import LINKED, VERTEX
from hyperlocal_spark.inference.robust.lookup import try_yesterdays_lookup
from hyperlocal_spark.inference.robust.places import WEIGHT
from hyperlocal_spark.inference.robust.probes import with_copies
from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, IS_MOVING, IS_TODAY
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.runtime.parcels import Shipment, Tables

ID = pl.col("id")
VOTER = ("id", "ip_key", "kind", "real", "start")
IS_VOTED_ON = pl.col("real") | pl.col("probed")  # The rest of a copy is only there as evidence of its IPs.


def study_ips(context: Context, tables: Tables) -> Iterator[Shipment]:
    day, settings = context.day, context.settings
    history = recall(tables.get("history", pl.DataFrame(schema=EVIDENCE)), day, settings.retention.evidence_days)
    yield Shipment("positions", try_yesterdays_lookup(context, tables["visits"], history))
    visits, history, truths = with_copies(tables["visits"], history, context.probe_share)

    today = visits.filter(IS_TODAY)  # What came before midnight is in the history already.
    places = observe(today, settings.robust)
    ips = classify(summarise(today), places, history)
    evidence = remember(history, places, ips, day, settings.robust)
    copied = pl.concat(each.filter(~pl.col("real"))["ip_key"] for each in (ips, history))
    yield Shipment("evidence", evidence.filter(~pl.col("ip_key").is_in(copied.implode())), pl.col("ip_key"))
    yield Shipment("summaries", ips.filter("real").select("ip_key", "requests", "^.*_fixes$"), pl.col("ip_key"))

    here = places.filter(WEIGHT >= SOLID, rank=0).select(
        "ip_key", "lat", "lon", "error_m", trust=WEIGHT / pl.col("total")
    )
    visits = _with_nodes(visits.filter(IS_VOTED_ON), ips, history, here)
    visits = visits.with_columns(good=IS_GOOD_FIX, error_m=_blurred_error_m())
    yield Shipment("visits", visits.select(*dict.fromkeys((*LINKED, *VERTEX)), "visit", "asks"), pl.col("track"))

    fixed = visits.filter(IS_FIXED)
    nodes = fixed.group_by("id").agg(pl.col("ip_key", "prefix_key", "kind", "real").first(), pl.col("start").max())
    yield Shipment("vertices", nodes.join(here, "ip_key", "left").select(*VERTEX, to_fixed=True), ID)

    addresses = memory.address_ballots(evidence, day, settings.robust)
    prefixes = memory.prefix_ballots(evidence, day, settings.robust)
    truths = truths.drop("ip_key", "prefix_key").join(visits.filter("probed").select("visit", "id"), "visit")
    unplaced = nodes.join(memory.well_placed(evidence), "ip_key", "anti")
    ballots = [
        addresses,
        _own_ballots(fixed.filter(IS_TODAY, ~pl.col("good"))),
        memory.readdress(prefixes, unplaced, "prefix_key"),
    ]
    yield Shipment("ip_ballots", pl.concat(ballots), ID)
    yield Shipment("ip_voters", _ip_voters(nodes, fixed), ID)
    yield Shipment("ip_truths", truths.filter("hidden", pl.col("visit") != ID), ID)

    voters = visits.filter(~IS_FIXED, IS_TODAY, pl.col("probed") | (pl.col("unlocated") > 0))
    shared = memory.readdress(addresses, voters.filter("asks", KIND == Kind.SHARED), "ip_key")
    truncated = memory.readdress(prefixes, voters.filter("asks", KIND == Kind.TRUNCATED), "prefix_key")
    yield Shipment("visit_ballots", pl.concat([_own_ballots(voters), shared, truncated]), ID)
    yield Shipment("visit_voters", voters.select(*VOTER, alias=ID, replaces_fixes=pl.col("discounted") > 0), ID)
    yield Shipment("visit_truths", truths.filter(pl.col("visit") == ID), ID)


def _with_nodes(visits: pl.DataFrame, ips: pl.DataFrame, history: pl.DataFrame, here: pl.DataFrame) -> pl.DataFrame:
    """Adds each visit's `kind`, its node's `id`, and whether that node `asks` its neighbours where it is."""
    kinds = pl.concat(each.select("ip_key", "kind") for each in (ips, history)).unique("ip_key", keep="first")
    found = kinds["kind"].gather(positions_in(kinds["ip_key"], visits["ip_key"]))
    is_known = pl.when(IS_FIXED).then(pl.col("ip_key").is_in(here["ip_key"].implode())).otherwise(IS_GOOD_FIX)
    return visits.with_columns(found.fill_null(Kind.CELLULAR)).with_columns(
        id=pl.when(IS_FIXED).then("ip_key").otherwise("visit"), asks=~is_known & IS_TODAY
    )


def _ip_voters(nodes: pl.DataFrame, fixed_visits: pl.DataFrame) -> pl.DataFrame:
    """A visit with false coordinates also gets its IP's answer under its own id, where `enrich` looks first."""
    false = fixed_visits.filter("real", IS_TODAY, pl.col("discounted") > 0)
    return pl.concat(
        [nodes.select(*VOTER, alias=ID, replaces_fixes=False), false.select(*VOTER, alias="visit", replaces_fixes=True)]
    )


def _blurred_error_m() -> pl.Expr:
    """A visit on the move is not in one place."""
    return pl.when(IS_MOVING).then(pl.max_horizontal("error_m", pl.col("spread_m") / 2)).otherwise("error_m")


def _own_ballots(visits: pl.DataFrame) -> pl.DataFrame:
    strength = pl.col("trust") * (100 / pl.col("error_m")).clip(0.3, 1)
    return as_ballots(visits.filter(HAS_PLACE), basis=Basis.OWN_FIX, strength=strength)
