"""The day's first step: from a bounded sample of its fixes, and what earlier days showed, to grades for them all."""

from dataclasses import dataclass, field, replace

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT
from hyperlocal_spark.inference.robust import sources, witnesses
from hyperlocal_spark.inference.robust.counting import Counts, as_counts, carried_on
from hyperlocal_spark.inference.robust.draws import draw
from hyperlocal_spark.inference.robust.fixes import (
    COARSE_M,
    IS_PRECISE,
    Crowd,
    Grades,
    describe_fixes,
    grade_fixes,
    with_crowds,
)
from hyperlocal_spark.inference.robust.readings import (
    FORM,
    GOOD,
    OLD_FIX_S,
    Form,
    read_visits,
    soundness,
)
from hyperlocal_spark.inference.robust.scorecard import Corrections
from hyperlocal_spark.inference.robust.shared_points import SENDERS, find_shared_points, list_senders
from hyperlocal_spark.inference.robust.sources import BEHAVIOUR, Verdict
from hyperlocal_spark.inference.robust.witnesses import AGREEMENT
from hyperlocal_spark.ingest.requests import MS, NETWORK, Requests
from hyperlocal_spark.runtime.buckets import Shape, collect
from hyperlocal_spark.settings.method import Robust

OF_DEVICES = 0.25  # The sample of whole devices, beside that of whole networks.
MAX_DEVICE_EXAMPLES = 2  # What one device's visits may count for.
SEEN = Shape({"source": pl.Int64, "fixes": pl.Int64})


@dataclass(frozen=True)
class Trust:
    """What is known of the sources. It is about no one, and each day starts from the last's."""

    behaviour: Counts = field(default_factory=dict)
    agreement: Counts = field(default_factory=dict)
    soundness: Corrections = field(default_factory=dict)
    good_share: float = GOOD  # Of the fixes that pass as good, those that are.
    believed: list[int] | None = None  # The sources whose fixes may be a request's answer, once they are tested.


@dataclass(frozen=True)
class Grading:
    trust: Trust
    grades: Grades
    sources: pl.DataFrame  # Today's, each with its `fixes`, counts, `verdict` and `least_error_m`.


def grade_sources(requests: Requests, earlier: Trust, settings: Robust) -> Grading:
    share = min(1, settings.calibration_requests / max(requests.fixes, 1))
    # One shard of a crowded network says enough, and all its requests may carry the same point.
    is_heard = requests.profile.crowded_prefixes.shard(NETWORK, pl.coalesce("device", MS)) == 0
    is_heard &= requests.profile.crowded_addresses.shard(NETWORK, pl.coalesce("device", MS)) == 0
    of_networks = is_heard & (draw(NETWORK, "trust") < share)
    of_devices = ~pl.col("anonymous") & (draw(pl.col("device"), "trust") < share * OF_DEVICES)

    def list_fixes(rows: pl.DataFrame) -> list[pl.DataFrame]:
        fixes = describe_fixes(rows.filter(LAT.is_not_null(), MS >= 0))
        sample = fixes.filter(of_networks | of_devices)
        return [list_senders(fixes.filter(is_heard)), sample, fixes.group_by("source").len("fixes")]

    senders, *bounded = requests.rows.split(list_fixes, [SENDERS, Shape(requests.rows.shape.columns), SEEN])
    sample, seen = collect(*bounded)
    sample = describe_fixes(sample)
    today = sources.observe_sources(sample.filter(of_networks), sample.filter(of_devices))
    judged = judge_sources(today, seen.group_by("source").sum(), earlier)
    return hear_witnesses(sample, judged, find_shared_points(senders, sources.false_ones(judged)), earlier)


def judge_sources(today: pl.DataFrame, seen: pl.DataFrame, earlier: Trust) -> pl.DataFrame:
    today = seen.join(today, "source", "left").fill_null(0)
    return sources.judge(carried_on(earlier.behaviour, today, "source", BEHAVIOUR)).join(seen, "source", "left")


def hear_witnesses(sample: pl.DataFrame, judged: pl.DataFrame, shared_points: pl.DataFrame, earlier: Trust) -> Grading:
    """Live fixes of proven sources stand witness to the others."""
    fixes = with_crowds(sample.join(judged.filter(sources.MAY_BE_TRUE), "source", "semi"), shared_points)
    proven = fixes.filter(IS_PRECISE, crowd=Crowd.NONE).join(judged.filter(verdict=Verdict.PROVEN), "source", "semi")
    for _ in range(2):  # The second time, without the witnesses that the others contradict.
        live = (
            read_visits(proven.with_columns(proven=True))
            .filter(FORM == Form.LIVE)
            .remove(pl.col("lastfix") > OLD_FIX_S)
        )
        today = witnesses.count_agreement(witnesses.beside_witnesses(fixes, live))
        agreement = carried_on(earlier.agreement, today, "fix_class", AGREEMENT)
        classes = witnesses.measure_errors(judged, agreement)
        plain = classes.filter(crowd=Crowd.NONE)
        believed = plain.filter(least_error_m=0)["source"].sort().to_list()
        proven = proven.filter(pl.col("source").is_in(believed))
    # `enrich` knows a fix's source but not its crowd, so only a believed source has any precise class.
    least = pl.when(pl.col("source").is_in(believed) | (pl.col("least_error_m") > 0)).then("least_error_m")
    grades = Grades(shared_points, classes.select("fix_class", least, "proven"))
    trust = replace(
        _learn_soundness(read_visits(grade_fixes(sample, grades).filter(IS_PRECISE)), live, earlier),
        behaviour=as_counts(judged, "source", BEHAVIOUR),
        agreement=as_counts(agreement, "fix_class", AGREEMENT),
        believed=believed,
    )
    measured = plain.select("source", "least_error_m", "proven", *AGREEMENT)
    return Grading(trust, grades, judged.drop_nulls("fixes").join(measured, "source", "left"))


def _learn_soundness(visits: pl.DataFrame, live: pl.DataFrame, earlier: Trust) -> Trust:
    examples = witnesses.beside_witnesses(visits.with_columns(ms="start"), live).sort("device", "code")
    weight = (MAX_DEVICE_EXAMPLES / pl.len().over("device")).clip(upper_bound=1)
    corrections = soundness(earlier.soundness).fitted(examples, pl.col("off_m") <= COARSE_M, weight)
    rated = visits.with_columns(trust=soundness(corrections).probability(visits)).sort("visit_key")
    good = rated.filter(pl.col("trust") >= GOOD).select(pl.col("trust").dot("precise") / pl.sum("precise"))
    good_share = round(good.fill_nan(GOOD).item(), 3)
    return Trust(soundness=corrections, good_share=good_share)
