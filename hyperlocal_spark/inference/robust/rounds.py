"""The two rounds of the vote: first on fixed IPs, then on visits, which also hear the IPs that the first placed.

Nothing is voted on twice, so no node hears its own echo. An inferred sender's strength is the chance of its own
place, and so confidence falls from round to round.
"""

from collections.abc import Iterator

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import AT_PLACE, BASIS, Basis, as_ballots
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, NETWORK, as_evidence, merge
from hyperlocal_spark.inference.robust.places import find_places
from hyperlocal_spark.inference.robust.positions import Role, as_positions
from hyperlocal_spark.inference.robust.probes import as_probes
from hyperlocal_spark.runtime.parcels import Shipment, Tables


def vote_on_ips(context: Context, tables: Tables) -> Iterator[Shipment]:
    weighed = _weigh(context, tables, "ip")
    winners = context.vote(weighed)
    yield from _report(context, tables, "ip", weighed, winners)
    yield Shipment("senders", winners.select("id", "lat", "lon", "error_m", strength=AT_PLACE))
    evidence = _with_inferences(context, tables["evidence"], weighed)
    yield Shipment("evidence", evidence.join(tables["summaries"], "ip_key", "left"), NETWORK)


def vote_on_visits(context: Context, tables: Tables) -> Iterator[Shipment]:
    weighed = _weigh(context, tables, "visit")
    yield from _report(context, tables, "visit", weighed, context.vote(weighed))


def _weigh(context: Context, tables: Tables, nodes: str) -> pl.DataFrame:
    ballots = tables[f"{nodes}_ballots"]
    if "messages" in tables:
        ballots = pl.concat([ballots, as_ballots(tables["messages"])])
    voters = tables[f"{nodes}_voters"].filter(pl.col("id") == pl.col("alias"))
    return context.weigh(ballots.join(voters.select("id", "kind"), "id"))


def _report(
    context: Context, tables: Tables, nodes: str, weighed: pl.DataFrame, winners: pl.DataFrame
) -> Iterator[Shipment]:
    """The real voters' answers, and the probes' beside their truths."""
    voters, truths = tables[f"{nodes}_voters"].filter("real"), tables[f"{nodes}_truths"]
    answers = voters.join(winners.drop("kind"), "id", "left").filter(HAS_PLACE | pl.col("replaces_fixes"))
    yield Shipment("positions", as_positions(answers.with_columns(id="alias"), Role.DAY))
    yield Shipment("positions", as_probes(winners.join(truths, "id"), Role.DAY_PROBE))
    off_m = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon"))
    marked = weighed.join(truths.filter("hidden"), "id").with_columns(
        right=off_m <= context.settings.robust.agreement_m
    )
    yield Shipment("marked_ballots", marked.select(*weighed.columns, "right"))


def _with_inferences(context: Context, evidence: pl.DataFrame, weighed: pl.DataFrame) -> pl.DataFrame:
    """Remembers, as inferred, what today's neighbours and coarse fixes said of the IPs that have no observed place."""
    robust = context.settings.robust
    unplaced = evidence.join(memory.well_placed(evidence), "ip_key", "anti")
    identities = unplaced.select("ip_key", "prefix_key", "kind", "reason").unique("ip_key")
    is_new = (BASIS >= Basis.SAME_IP) | (BASIS == Basis.OWN_FIX)  # A remembered inference must not vote itself up.
    heard = weighed.filter(is_new).rename({"id": "ip_key"}).join(identities, "ip_key", "semi")
    places = find_places(heard, "ip_key", robust.agreement_m)
    inferred = merge(evidence.filter(~pl.col("observed")), places, context.day, robust).join(identities, "ip_key")
    return pl.concat([evidence.filter("observed"), as_evidence(inferred.with_columns(observed=False))])
