"""The robust method on Spark: requests and yesterday's evidence -> the day's tables."""

from dataclasses import dataclass
from datetime import date
from functools import partial

from pyspark.sql import DataFrame

from hyperlocal_spark.inference.robust import fixes, results
from hyperlocal_spark.inference.robust.assigning import assign_positions
from hyperlocal_spark.inference.robust.confidence import Model
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import EVIDENCE, NETWORK
from hyperlocal_spark.inference.robust.links import link_visits, merge_links
from hyperlocal_spark.inference.robust.lookup import draft_lookup
from hyperlocal_spark.inference.robust.messages import deliver
from hyperlocal_spark.inference.robust.rounds import vote_on_ips, vote_on_visits
from hyperlocal_spark.inference.robust.study import study_ips
from hyperlocal_spark.inference.robust.visits import find_visits
from hyperlocal_spark.ingest.requests import Requests, each_chunk, each_group
from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside
from hyperlocal_spark.runtime.parcels import (
    Shipment,
    exchange,
    gather,
    gather_apart,
    named,
    together,
    transform,
    unpack,
)
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse.tables import EDGES, IP_EVIDENCE, LOCATIONS, LOOKUP, NODES, Table

# What each round's vote needs besides its messages.
FOR_IPS = ("ip_ballots", "ip_voters", "ip_truths", "evidence", "summaries")
FOR_VISITS = ("visit_ballots", "visit_voters", "visit_truths")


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
        by_prefix = together(_visits(requests, grades, settings), *_recall(history, buckets))
        studied = exchange(by_prefix, partial(study_ips, context), buckets)
        visits, fixed, for_ips, for_visits, trials = gather_apart(
            studied, buckets, ["visits"], ["vertices"], FOR_IPS, FOR_VISITS
        )
        linked = gather(transform(visits, partial(link_visits, context), buckets), buckets)
        merged = transform(beside(linked, fixed), merge_links, buckets)
        nodes, edges, vertices, arcs, ip_round = gather_apart(
            merged, buckets, ["nodes"], ["edges"], ["visit_round_vertices"], ["visit_round_arcs"]
        )
    with stage("Voting on fixed IPs"):
        messages = deliver(named(ip_round, "ip_round_vertices"), named(ip_round, "ip_round_arcs"), buckets)
        voted = transform(beside(messages, for_ips), partial(vote_on_ips, context), buckets)
        senders, evidence, ips_voted = gather_apart(voted, buckets, ["senders"], ["evidence"])
    with stage("Voting on visits"):
        messages = deliver(together(vertices, senders), arcs, buckets)
        visits_voted = gather(
            transform(beside(messages, for_visits), partial(vote_on_visits, context), buckets), buckets
        )
    with stage("Assigning block groups and calibrating"):
        stops, drafted = gather_apart(transform(evidence, partial(draft_lookup, context), buckets), buckets, ["stops"])
        positions = named(beside(trials, ips_voted, visits_voted, drafted), "positions")
        answers, lookup, probes = assign_positions(positions, block_groups, settings.geography, buckets)
        model = results.learn(
            context.model, parcels.collect(together(probes, ips_voted, visits_voted), "probes", "marked_ballots")
        )

    finish = results.Results(requests.day, settings, model)
    tables = {
        NODES: unpack(nodes, NODES.schema, finish.nodes),
        EDGES: unpack(edges, EDGES.schema),
        LOCATIONS: unpack(answers, LOCATIONS.schema, finish.locations),
        LOOKUP: unpack(lookup, LOOKUP.schema, finish.lookup).union(unpack(stops, LOOKUP.schema, finish.stops)),
        IP_EVIDENCE: unpack(evidence, IP_EVIDENCE.schema, finish.evidence),
    }
    return Located(tables, model)


def grade(requests: Requests) -> fixes.Grades:
    points = requests.surveyed or gather(each_chunk(requests, fixes.list_points), requests.buckets)
    graded = transform(points, partial(fixes.find_shared_points, buckets=requests.buckets), requests.buckets)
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
