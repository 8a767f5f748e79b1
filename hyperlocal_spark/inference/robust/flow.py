"""The robust method on Spark: requests and yesterday's evidence -> the day's tables."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl
from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as Message
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hyperlocal_spark import parcels
from hyperlocal_spark.caching import beside, released_later
from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.inference.robust import fixes, results
from hyperlocal_spark.inference.robust.confidence import Model
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, NETWORK
from hyperlocal_spark.inference.robust.links import link_visits, merge_links
from hyperlocal_spark.inference.robust.lookup import draft_lookup
from hyperlocal_spark.inference.robust.positions import POSITIONS, sort_by_role
from hyperlocal_spark.inference.robust.rounds import vote_on_ips, vote_on_visits
from hyperlocal_spark.inference.robust.study import study_ips
from hyperlocal_spark.inference.robust.visits import find_visits
from hyperlocal_spark.ingest.requests import Requests, each_chunk, each_group
from hyperlocal_spark.parcels import Shipment, exchange, gather, named, together, transform, unpack
from hyperlocal_spark.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import EDGES, IP_EVIDENCE, LOCATIONS, LOOKUP, NODES, Table

SENDERS = "id long, lat double, lon double, error_m float, strength float"
ARCS = "src long, dst long, min_iat double, basis byte, detail byte, hours short"


@dataclass(frozen=True)
class History:
    """What an earlier day left."""

    day: date
    evidence: DataFrame
    model: Model


@dataclass(frozen=True)
class Located:
    tables: dict[Table, DataFrame]
    model: Model | None  # The paper's methods learn nothing.


def locate_day(requests: Requests, history: History | None, block_groups: DataFrame, settings: Settings) -> Located:
    share = min(1, settings.robust.calibration_requests / max(requests.count, 1))
    context = Context(requests.day, settings, history.model if history else Model(), share)
    buckets = requests.buckets

    with stage("Grading the fixes"):
        grades = grade(requests)
    with stage("Building the graph"):
        visits = together(_visits(requests, grades, settings), *_recall(history, buckets))
        studied = gather(exchange(visits, partial(study_ips, context), buckets), buckets)
        linked = transform(named(studied, "visits"), partial(link_visits, context), buckets)
        by_node = beside(gather(linked, buckets), named(studied, "vertices"))
        graph = gather(transform(by_node, merge_links, buckets), buckets)
    with stage("Voting on fixed IPs"):
        messages = _deliver(named(graph, "ip_round_vertices"), named(graph, "ip_round_arcs"), buckets)
        at_hand = named(studied, "ip_ballots", "ip_voters", "ip_truths", "evidence", "summaries")
        ips = _round(messages, at_hand, partial(vote_on_ips, context), buckets)
    with stage("Voting on visits"):
        senders = together(named(graph, "visit_round_vertices"), named(ips, "senders"))
        messages = _deliver(senders, named(graph, "visit_round_arcs"), buckets)
        at_hand = named(studied, "visit_ballots", "visit_voters", "visit_truths")
        voted = _round(messages, at_hand, partial(vote_on_visits, context), buckets)
    with stage("Assigning block groups and calibrating"):
        lookup = transform(named(ips, "evidence"), partial(draft_lookup, context), buckets)
        positions = gather(named(together(studied, ips, voted, lookup), "positions", "stops"), buckets)
        assigned = _assign(named(positions, "positions"), block_groups, settings, buckets)
        model = results.learn(
            context.model, parcels.collect(together(assigned, ips, voted), "probes", "marked_ballots")
        )

    finish = results.Results(requests.day, settings, model)
    tables = {
        NODES: unpack(named(graph, "nodes"), NODES.schema, finish.nodes),
        EDGES: unpack(named(graph, "edges"), EDGES.schema),
        LOCATIONS: unpack(named(assigned, "day"), LOCATIONS.schema, finish.locations),
        LOOKUP: unpack(named(assigned, "lookup"), LOOKUP.schema, finish.lookup).union(
            unpack(named(positions, "stops"), LOOKUP.schema, finish.stops)
        ),
        IP_EVIDENCE: unpack(named(ips, "evidence"), IP_EVIDENCE.schema, finish.evidence),
    }
    return Located(tables, model)


def grade(requests: Requests) -> fixes.Grades:
    find_shared = partial(fixes.find_shared_points, buckets=requests.buckets)
    points = (
        requests.parcels if requests.surveyed else gather(each_chunk(requests, fixes.list_points), requests.buckets)
    )
    graded = transform(named(points, "points"), find_shared, requests.buckets)
    return fixes.read_grades(parcels.collect(graded, "shared_points", "sources"))


def _visits(requests: Requests, grades: fixes.Grades, settings: Settings) -> DataFrame:
    find = partial(
        find_visits, grades=grades, day=requests.day, key=requests.key, max_speed_mps=settings.robust.max_speed_mps
    )
    return each_group(requests, "device", lambda rows: [Shipment("visits", find(rows), NETWORK)])


def _recall(history: History | None, buckets: int) -> list[DataFrame]:
    if history is None:
        return []
    stored = history.evidence.select(*EVIDENCE)
    packed = parcels.pack(stored, lambda chunk: [Shipment("history", results.read_evidence(chunk), NETWORK)], buckets)
    return [gather(packed, buckets, packing=True)]


def _deliver(vertices: DataFrame, arcs: DataFrame, buckets: int) -> DataFrame:
    """One round of wvRN's messages: each node that has a place sends it along its arcs. Parcels, by receiver."""
    graph = GraphFrame(unpack(vertices, SENDERS).repartition("id"), unpack(arcs, ARCS))  # One shuffle for three joins.
    sent = [Message.src[name].alias(name) for name in ("lat", "lon", "error_m", "strength")]
    over = [Message.edge[name].alias(name) for name in ("min_iat", "basis", "detail", "hours")]
    message = F.when(Message.src["lat"].isNotNull(), F.struct(*sent, *over))
    inboxes = released_later(graph.aggregateMessages([F.collect_list(Message.msg).alias("inbox")], sendToDst=[message]))
    messages = inboxes.select("id", F.inline("inbox")).withColumnRenamed("min_iat", "gap_s")
    return parcels.pack_as(messages, "messages", pl.col("id"), buckets)


def _round(messages: DataFrame, at_hand: DataFrame, vote: parcels.Step, buckets: int) -> DataFrame:
    return gather(transform(beside(gather(messages, buckets, packing=True), at_hand), vote, buckets), buckets)


def _assign(positions: DataFrame, block_groups: DataFrame, settings: Settings, buckets: int) -> DataFrame:
    points = unpack(positions, pl.DataFrame(schema=POSITIONS).to_arrow().schema)
    assigned = assign_block_groups(points, block_groups, settings.geography, with_area=True)
    return gather(
        parcels.pack(assigned, lambda chunk: sort_by_role(pl.DataFrame(chunk)), buckets), buckets, packing=True
    )
