"""The step that sees all of a prefix: visits and history -> kinds of IP, evidence, voters and their first ballots."""

from functools import partial
from typing import NamedTuple

import polars as pl

from hyperlocal_spark.inference.robust import memory
from hyperlocal_spark.inference.robust.ballots import ABOUT, BALLOTS, Kind, own_ballots
from hyperlocal_spark.inference.robust.context import Context, History
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, IS_FIXED, KIND, SOLID, recall, remember
from hyperlocal_spark.inference.robust.ips import COUNTS, classify, observe, summarise, with_numbers
from hyperlocal_spark.inference.robust.lookup import try_yesterdays_lookup
from hyperlocal_spark.inference.robust.places import WEIGHT
from hyperlocal_spark.inference.robust.positions import POSITIONS
from hyperlocal_spark.inference.robust.probes import SHARING, TRUTHS, count_sharing, try_own_fixes, with_copies
from hyperlocal_spark.inference.robust.visits import IS_GOOD_FIX, IS_MOVING, IS_TODAY, IS_USABLE_FIX
from hyperlocal_spark.ingest.requests import NETWORK
from hyperlocal_spark.runtime.buckets import Rows, Shape, from_spark, split
from hyperlocal_spark.runtime.indexing import positions_in

ID, IP, PREFIX = pl.col("id"), pl.col("ip_key"), pl.col("prefix_key")
IS_VOTED_ON = pl.col("real") | pl.col("probed")  # The rest of a copy is only there as evidence of its IPs.
SAYS_WIFI = (2 - pl.col("cellular").cast(pl.Int8)).fill_null(0)
PLACE = ("lat", "lon", "error_m", "trust")
# A fixed IP, or else a visit. It is `real` unless it is of a probe's copy of the day.
NODE = {"id": pl.Int64, "ip_key": pl.Int64, "real": pl.Boolean, "start": pl.Int32} | ABOUT
NODES = Shape(NODE | dict.fromkeys(PLACE, pl.Float64) | {"age": pl.Int8}, key=ID)


class Study[T](NamedTuple):
    evidence: T  # With the day's counts of each IP.
    sightings: T  # Visits, each with its node, and whether that `asks` its neighbours where it is.
    voters: T  # Nodes that need an answer, which is stored under their `alias`.
    ballots: T  # Those that need no neighbour.
    truths: T  # Of the probes among the voters.
    probes: T  # Of yesterday's lookup, and of requests' own fixes.
    sharing: T  # How many fixed IPs sent a sure fix, by whether they were known.


STUDY = Study(
    evidence=Shape(EVIDENCE | COUNTS, key=NETWORK),
    sightings=NODES.by(pl.col("track")).adding(
        visit=pl.Int64,
        track=pl.Int64,
        prefix_key=pl.Int64,
        end=pl.Int32,
        voice=pl.Float32,
        anonymous=pl.Boolean,
        asks=pl.Boolean,
    ),
    voters=NODES.adding(alias=pl.Int64, replaces_fixes=pl.Boolean),
    ballots=BALLOTS,
    truths=TRUTHS,
    probes=POSITIONS,
    sharing=SHARING,
)


def study_ips(visits: Rows, history: History | None, context: Context) -> Study[Rows]:
    """Each shard of a crowded prefix is studied as a prefix of its own."""
    shard = context.crowded_prefixes.spread(PREFIX, IP)
    inputs = [visits.map(lambda rows: rows.with_columns(shard)).by(pl.when(~pl.col("overflow")).then(NETWORK))]
    if history:
        # The first release also remembered inferences, which do more harm than good.
        stored, shape = history.evidence.where("observed").select(*EVIDENCE), Shape(EVIDENCE, key=NETWORK)
        inputs.append(from_spark(stored, shape, visits.buckets, lambda rows: with_numbers(rows).with_columns(shard)))
    return Study(*split(partial(study, context), *inputs, gives=STUDY))


def study(context: Context, visits: pl.DataFrame, history: pl.DataFrame | None = None) -> Study[pl.DataFrame]:
    day, robust = context.day, context.settings.robust
    history = pl.DataFrame(schema=EVIDENCE) if history is None else history
    history = recall(history, day, context.settings.retention.evidence_days)
    visits, overflow = visits.remove("overflow"), visits.filter("overflow")
    probes = pl.concat([try_yesterdays_lookup(context, visits, history), try_own_fixes(visits, context.probe_share)])
    visits, history, truths = with_copies(visits, history, context.probe_share)

    today = visits.filter(IS_TODAY)  # What came before midnight is in the history already.
    places = observe(today, robust)
    ips = classify(summarise(today), places, history)
    evidence = remember(history, places, ips, day, robust)

    sightings = memory.with_churn(_with_nodes(visits.filter(IS_VOTED_ON), ips, history, places), evidence)
    sightings = pl.concat([sightings, _as_passers_by(overflow)], how="diagonal_relaxed")
    sightings = sightings.with_columns(age=pl.lit(0, pl.Int8), wifi=SAYS_WIFI, error_m=_blurred_error_m())
    fixed = sightings.filter(IS_FIXED)
    nodes = fixed.group_by("id").agg(
        pl.col("ip_key", "prefix_key", "kind", "real").first(), pl.max("start", "wifi", "users", "churn")
    )
    roaming = sightings.filter(~IS_FIXED, IS_TODAY, pl.col("probed") | (pl.col("unlocated") > 0))
    truths = truths.join(sightings.filter("probed").select("visit", "id"), "visit")

    addresses, prefixes = (cast(evidence, day, robust) for cast in (memory.address_ballots, memory.prefix_ballots))
    asking = roaming.filter("asks", ~pl.col("overflow"))
    ballots = [
        addresses,
        own_ballots(fixed.filter(IS_TODAY, ~pl.col("observes")).with_columns(pl.col("trust") * pl.col("voice"))),
        memory.readdress(prefixes, nodes.join(memory.well_placed(evidence), "ip_key", "anti"), "prefix_key"),
        memory.readdress(addresses, asking.filter(KIND == Kind.SHARED), "ip_key"),
        memory.readdress(prefixes, asking.filter(KIND == Kind.TRUNCATED), "prefix_key"),
        memory.passer_by_ballots(asking, today.join(ips.remove(IS_FIXED), "ip_key", "semi")),
    ]

    copied = pl.concat(each.remove("real")["ip_key"] for each in (ips, history))
    counted = evidence.remove(IP.is_in(copied.implode())).join(ips.filter("real").select(IP, *COUNTS), "ip_key", "left")
    whole_prefix = context.crowded_prefixes.rejoin(PREFIX)
    return Study(
        evidence=counted.with_columns(whole_prefix),
        sightings=sightings.with_columns(whole_prefix),
        voters=_voters(nodes.join(memory.strongest(addresses), "ip_key", "left"), fixed, roaming),
        ballots=pl.concat(ballots),
        truths=truths.filter(pl.col("hidden") | (pl.col("visit") == ID)),
        probes=probes,
        sharing=count_sharing(ips, today, history),
    )


def _with_nodes(visits: pl.DataFrame, ips: pl.DataFrame, history: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    """Adds each visit's `kind`, its node's `id`, and whether that node `asks` its neighbours where it is."""
    kinds = pl.concat([ips.select("ip_key", "kind", "users"), history.select("ip_key", "kind")], how="diagonal")
    found = kinds.select("kind", "users").gather(positions_in(kinds["ip_key"], visits["ip_key"]))
    is_known = (
        pl.when(IS_FIXED).then(IP.is_in(places.filter(WEIGHT >= SOLID)["ip_key"].implode())).otherwise(IS_GOOD_FIX)
    )
    return (
        visits.hstack(found)
        .with_columns(KIND.fill_null(Kind.CELLULAR))
        .with_columns(
            id=pl.when(IS_FIXED).then(IP).otherwise("visit"), asks=~is_known & IS_TODAY, observes=IS_USABLE_FIX
        )
    )


def _as_passers_by(overflow: pl.DataFrame) -> pl.DataFrame:
    """A crowded address is judged by its first shard. The other visits are placed by their devices, if at all."""
    kind = pl.when("truncated").then(Kind.TRUNCATED).when("cellular").then(Kind.CELLULAR).otherwise(Kind.SHARED)
    asks = ~IS_GOOD_FIX & IS_TODAY
    return overflow.with_columns(real=True, probed=False, kind=kind.cast(pl.Int8), id="visit", asks=asks)


def _voters(nodes: pl.DataFrame, fixed: pl.DataFrame, roaming: pl.DataFrame) -> pl.DataFrame:
    """A visit with misleading fixes also gets its fixed IP's answer under its own id, where `enrich` looks first."""
    misleading = pl.col("misleading")
    voters = [
        nodes.select(*NODES.columns, alias=ID, replaces_fixes=False),
        fixed.filter("real", IS_TODAY, misleading).select(*NODES.columns, alias="visit", replaces_fixes=True),
        roaming.select(*NODES.columns, alias=ID, replaces_fixes=misleading),
    ]
    return pl.concat(voters)


def _blurred_error_m() -> pl.Expr:
    """A visit on the move is not in one place."""
    return pl.when(IS_MOVING).then(pl.max_horizontal("error_m", pl.col("spread_m") / 2)).otherwise("error_m")
