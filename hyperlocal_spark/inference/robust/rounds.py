"""The two rounds of the vote: first on fixed IPs, then on visits, which also hear the IPs that the first placed.

Nothing is voted on twice, so no node hears its own echo. An inferred sender's strength is the chance of its own
place, and so confidence falls from round to round.
"""

from functools import partial
from typing import NamedTuple

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust.ballots import ABOUT, AT_PLACE, BALLOTS, own_ballots
from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.evidence import HAS_PLACE, IS_FIXED
from hyperlocal_spark.inference.robust.links import Graph
from hyperlocal_spark.inference.robust.messages import SENDERS, deliver
from hyperlocal_spark.inference.robust.positions import POSITIONS, Role, as_positions
from hyperlocal_spark.inference.robust.probes import as_probes
from hyperlocal_spark.inference.robust.study import NODE, Study
from hyperlocal_spark.runtime.buckets import Rows, Shape, concat, split

MARKED_BALLOTS = Shape(BALLOTS.columns).adding(**ABOUT, right=pl.Boolean, true_lat=pl.Float64, true_lon=pl.Float64)


class Round[T](NamedTuple):
    positions: T  # The real voters' answers, and the probes' beside their truths.
    marked_ballots: T  # The probes'.


ROUND = Round(POSITIONS, MARKED_BALLOTS)


def vote_on_ips(graph: Graph, study: Study[Rows], context: Context) -> tuple[Round[Rows], Rows]:
    """The round, and the IPs that it placed."""
    visits = graph.visits.map(lambda nodes: _as_senders(nodes.filter("to_fixed")), SENDERS)
    ballots = concat(study.ballots, deliver(graph.ips.map(_as_senders, SENDERS), visits, graph.arcs_to_ips))
    *outcome, placed = split(partial(_poll_ips, context), study.voters, ballots, study.truths, gives=[*ROUND, SENDERS])
    return Round(*outcome), placed


def vote_on_visits(graph: Graph, study: Study[Rows], placed_ips: Rows, context: Context) -> Round[Rows]:
    ballots = concat(study.ballots, deliver(placed_ips, graph.visits.map(_as_senders, SENDERS), graph.arcs_to_visits))
    return Round(*split(partial(_poll_visits, context), study.voters, ballots, study.truths, gives=ROUND))


def _as_senders(nodes: pl.DataFrame) -> pl.DataFrame:
    return nodes.rename({"trust": "strength"})


def _poll_ips(
    context: Context, voters: pl.DataFrame, ballots: pl.DataFrame, truths: pl.DataFrame
) -> list[pl.DataFrame]:
    voters = voters.filter(IS_FIXED)
    weighed = _weigh(context, voters, ballots)
    winners = context.vote(weighed)
    return [*_report(context, voters, truths, weighed, winners), winners.with_columns(strength=AT_PLACE)]


def _poll_visits(
    context: Context, voters: pl.DataFrame, ballots: pl.DataFrame, truths: pl.DataFrame
) -> Round[pl.DataFrame]:
    voters = voters.remove(IS_FIXED)
    weighed = _weigh(context, voters, pl.concat([own_ballots(voters), ballots]))
    return _report(context, voters, truths, weighed, context.vote(weighed))


def _weigh(context: Context, voters: pl.DataFrame, ballots: pl.DataFrame) -> pl.DataFrame:
    """The ballots of these voters; the rest are for the other round."""
    return context.weigh(ballots.join(voters.filter(pl.col("id") == pl.col("alias")).select("id", *ABOUT), "id"))


def _report(
    context: Context, voters: pl.DataFrame, truths: pl.DataFrame, weighed: pl.DataFrame, winners: pl.DataFrame
) -> Round[pl.DataFrame]:
    real = voters.filter("real").select(*NODE, "alias", "replaces_fixes")
    answers = real.join(winners.drop(*ABOUT), "id", "left").filter(HAS_PLACE | pl.col("replaces_fixes"))
    probes = as_probes(winners.join(truths, "id"), Role.DAY_PROBE)
    is_right = distance_m(LAT, LON, pl.col("true_lat"), pl.col("true_lon")) <= context.settings.robust.agreement_m
    return Round(
        positions=pl.concat([as_positions(answers.with_columns(id="alias"), Role.DAY), probes]),
        marked_ballots=weighed.join(truths.filter("hidden"), "id").with_columns(right=is_right),
    )
