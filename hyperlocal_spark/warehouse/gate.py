"""The quality gate: a run's measures beside those of the recent days, and of the run that it replaces.

A measure passes if it agrees with the recent days' median or with the last of them. So one forced day is enough to
accept a lasting change, and does not make the next ordinary day look odd.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from hyperlocal_spark.settings.operations import Gate
from hyperlocal_spark.warehouse.days import DayRecord, DayResult

USED, NO_DEVICE_ID = "used", "no_device_id"
OTHER_DAYS = ("other_day", "before_midnight")
UNDATED = ("too_long", "malformed", "no_time")
OPT_OUT_DEVICE = "opt_out_device"  # Set off by another request, perhaps on another SSP.
OPT_OUT_ZERO_ID = "opt_out_zero_id"  # It goes on when every consent field is lost.
MAX_SSPS = 200  # A garbled column can make every row an SSP of its own.
MIN_EXPECTED = 100  # Fewer rows of a kind may be those of a few people, who stay away some days.
MIN_EXPECTED_FOR_NONE = 30  # Fewer will do if none at all came.
MIN_FIX_SHARE = 0.2  # Fewer may all come from a few busy devices.
MIN_ANSWER_SHARE = 0.05  # From here to MIN_FIX_SHARE only a collapse counts.
COLLAPSE = 0.2  # Of the usual share. Deeper than a few busy devices can make it fall.
GONE = 0.05  # The same for one kind of opt-out, which still fewer devices make.
CHURN_SAMPLE_ROWS = 200_000
# A rerun may well differ in these from the run that it replaces; `_losses` judges its size.
TOO_FEW, TOO_MANY, CHURN = "too few rows", "too many rows", "churn"
# The field to look at when more rows than usual are dropped for a reason.
FIELD_OF = {
    "no_time": "ts",
    "ssp_not_allowed": "ssp",
    "test": "test",
    "outside_us": "country",
    "no_consent_signal": "us_privacy or gpp",
    **{f"opt_out_{name}": name for name in ("lmt", "dnt", "coppa", "gdpr", "gpc", "us_privacy", "gpp")},
    **{f"unreadable_{name}": name for name in ("us_privacy", "gpp")},
    **dict.fromkeys(("no_ip", "bad_ip", "private_ip"), "ip"),
    **dict.fromkeys((NO_DEVICE_ID, OPT_OUT_ZERO_ID), "nuid"),
}

FunnelMeasures = dict[str, Any]
ALL_SSPS = "All SSPs"


@dataclass(frozen=True)
class Finding:
    subject: str
    measure: str
    fact: str  # It ends with the usual figure.
    hint: str = ""

    def sentence(self, when: str) -> str:
        return f"{self.subject}: {self.fact} {when}{self.hint}."


@dataclass(frozen=True)
class Traffic:
    """One SSP's rows of one day, or all SSPs'."""

    outcomes: Counter[str]
    fixes: int
    of_other_days: int

    @property
    def rows(self) -> int:
        return self.outcomes.total()

    @property
    def dated_rows(self) -> int:
        return self.rows - sum(self.outcomes[outcome] for outcome in UNDATED)

    def share(self, *outcomes: str) -> float:
        return sum(self.outcomes[outcome] for outcome in outcomes) / self.rows

    @property
    def fix_share(self) -> float:
        return self.fixes / max(self.outcomes[USED], 1)


def measure(result: DayResult) -> dict[str, Any]:
    """What can be known of a run before its tables are written."""
    funnel = measure_funnel(result.funnel)
    answers = {
        row["ssp"]: {name: row[name] for name in ("sampled", "by_fix", "inferred")}
        for row in result.answers
        if row["ssp"] in funnel["ssps"] and row["sampled"]
    }
    return {"funnel": funnel, "answers": answers}


def measure_funnel(funnel: pa.Table) -> FunnelMeasures:
    """The day's own rows by outcome, and its usable fixes: in all, and for the largest SSPs."""

    def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
        outcomes: Counter[str] = Counter()
        for row in rows:
            outcomes[row["outcome"]] += row["requests"]
        fixes = sum(row["fixes"] or 0 for row in rows if row["outcome"] == USED)
        strays = sum(outcomes.pop(outcome, 0) for outcome in OTHER_DAYS)
        return {"rows": outcomes.total(), "fixes": fixes, "of_other_days": strays, "outcomes": dict(outcomes)}

    counts = funnel.sort_by("outcome").to_pylist()
    by_ssp: dict[str, list[dict[str, Any]]] = {}
    for row in counts:
        by_ssp.setdefault(row["ssp"] or "", []).append(row)
    ssps = {ssp: summarise(rows) for ssp, rows in by_ssp.items()}
    largest = sorted(ssps, key=lambda ssp: (-ssps[ssp]["rows"], ssp))[:MAX_SSPS]
    return summarise(counts) | {"ssps": {ssp: ssps[ssp] for ssp in largest}}


def measure_churn(before: ds.Dataset, after: ds.Dataset) -> dict[str, int]:
    """Of a sample of the keys that both lookups place at one level, how many have changed area."""
    # Keys are uniform, so their low bits choose the same sample from both.
    low_bits = (1 << (max(before.count_rows(), after.count_rows()) // CHURN_SAMPLE_ROWS).bit_length()) - 1
    sampled = (pc.bit_wise_and(pc.field("ip_key"), low_bits) == 0) & pc.field("area_id").is_valid()
    old, new = (lookup.to_table(["ip_key", "level", "area_id"], filter=sampled) for lookup in (before, after))
    both = old.join(new, ["ip_key", "level"], join_type="inner", right_suffix="_after")
    return {"compared": both.num_rows, "moved": both.filter(pc.field("area_id") != pc.field("area_id_after")).num_rows}


def churn_share(metrics: dict[str, Any]) -> float | None:
    churn = metrics.get("churn")
    return churn["moved"] / churn["compared"] if churn and churn["compared"] else None


def comparable(run: DayRecord, others: Sequence[DayRecord]) -> list[DayRecord]:
    """Those whose results the run's can be held to. One that starts with no evidence answers less."""
    return [each for each in others if each.method == run.method and (run.depends_on or not each.depends_on)]


def judge(run: DayRecord, recent: Sequence[DayRecord], replaced: DayRecord | None, gate: Gate) -> list[str]:
    """A sentence for each measure that is out of line.

    A rerun must be no worse than the run that it replaces, and is excused the faults that that run already had.
    """
    if not gate.enabled:
        return []
    worse, accepted = [], []
    if replaced:
        changes = [each for each in _compare(run, [replaced], gate) if each.measure not in (TOO_FEW, TOO_MANY, CHURN)]
        worse, accepted = [*_losses(run, replaced, gate), *changes], _compare(replaced, recent, gate)
    known = {(each.subject, each.measure) for each in (*worse, *accepted)}
    new = [each for each in _compare(run, recent, gate) if (each.subject, each.measure) not in known]
    return [
        *(finding.sentence("in the run that it replaces") for finding in worse),
        *(finding.sentence("on recent days") for finding in new),
    ]


def _losses(run: DayRecord, replaced: DayRecord, gate: Gate) -> list[Finding]:
    """A day's logs only grow. Rows with no date are left out, since a mended mapping may give them another day."""
    today, before = run.metrics["funnel"], replaced.metrics["funnel"]

    def loss(subject: str, now: Traffic, then: Traffic) -> Iterator[Finding]:
        if now.dated_rows < gate.min_rerun_ratio * then.dated_rows:
            yield Finding(subject, TOO_FEW, f"volume is {now.dated_rows:,} requests, against {then.dated_rows:,}")

    findings = [
        finding
        for ssp, measures in sorted(before["ssps"].items())
        if measures["rows"] >= gate.min_rows
        for finding in loss(f"SSP {ssp!r}", _traffic(today["ssps"].get(ssp)), _traffic(measures))
    ]
    return findings or list(loss(ALL_SSPS, _traffic(today), _traffic(before)))


def _compare(run: DayRecord, others: Sequence[DayRecord], gate: Gate) -> list[Finding]:
    if not others:
        return []
    away = [_away(each, [run, *others]) for each in (run, *others)]
    today, *earlier = (record.metrics["funnel"] for record in (run, *others))
    usual_rows, alike = median(day["rows"] for day in earlier), comparable(run, others)
    # Whether a request needs a device id depends on the method.
    excused = {USED} if all(record.method == run.method for record in others) else {USED, NO_DEVICE_ID}
    findings: list[Finding] = []
    for ssp in sorted({ssp for day in earlier for ssp in day["ssps"]} - away[0]):
        subject, traffic = f"SSP {ssp!r}", _traffic(today["ssps"].get(ssp))
        usual = [_traffic(day["ssps"].get(ssp)) for day, out in zip(earlier, away[1:], strict=True) if ssp not in out]
        findings += _lost_consent(subject, traffic, [day for day in usual if day.rows])  # However small it is.
        if median(day.rows for day in usual) >= max(gate.min_rows, gate.min_ssp_share * usual_rows):
            faults = list(_faults(subject, traffic, usual, excused, gate))
            findings += faults or _lost_answers(subject, _answers(ssp, [run]), _answers(ssp, alike), gate)
    if not findings and usual_rows >= gate.min_rows:
        total, *totals = (_without(day, set[str]().union(*away)) for day in (today, *earlier))
        findings += _faults(ALL_SSPS, total, totals, excused, gate) if total.rows and totals[-1].rows else ()
    if alike and "rows" in run.metrics and not (away[0] and not run.remembers):  # With no memory, its answers go too.
        findings += _lookup_faults(run.metrics, alike, gate)
    return findings


def _away(run: DayRecord, runs: Sequence[DayRecord]) -> set[str]:
    """The SSPs that the run lacks for want of an optional source: the one of its name, or else all that it lacks."""
    known = {ssp for each in runs for ssp in each.metrics["funnel"]["ssps"]}
    lacking = known - run.metrics["funnel"]["ssps"].keys()
    names = {source["name"] for source in run.missing_sources}
    return lacking & names if names <= known else lacking


def _without(measures: FunnelMeasures, ssps: set[str]) -> Traffic:
    whole, parts = _traffic(measures), [_traffic(measures["ssps"].get(ssp)) for ssp in ssps]
    outcomes = whole.outcomes - sum((part.outcomes for part in parts), Counter())
    return Traffic(outcomes, whole.fixes - sum(part.fixes for part in parts), whole.of_other_days)


def _faults(
    subject: str, today: Traffic, recent: Sequence[Traffic], excused: set[str], gate: Gate
) -> Iterator[Finding]:
    volumes = [day.rows for day in recent]
    least, most = gate.min_volume_ratio, gate.max_volume_ratio
    if _unusual(volumes, lambda usual: not least * usual <= today.rows <= most * usual):
        strays = f"; {today.of_other_days:,} rows are dated to other days (field ts)" if today.of_other_days else ""
        fact = f"volume is {today.rows:,} requests, against {median(volumes):,.0f}"
        yield Finding(subject, TOO_FEW if today.rows < median(volumes) else TOO_MANY, fact, strays)
    present = [day for day in recent if day.rows]
    # A busy bot that opts out adds dropped rows and spoils none.
    lost_none = today.outcomes[USED] >= 0.9 * median(day.outcomes[USED] for day in recent)
    for outcome in sorted(today.outcomes.keys() - excused):
        if lost_none and outcome.startswith("opt_out"):
            continue
        share, shares = today.share(outcome), [day.share(outcome) for day in present]
        if _unusual(shares, lambda usual, share=share: share > usual + gate.max_drop_rise):
            fact = f"{share:.0%} of rows are dropped as {_with_field(outcome)}, against {median(shares):.0%}"
            yield Finding(subject, outcome, fact)
    fix_shares = [day.fix_share for day in present]
    enough_expected = median(fix_shares) * today.outcomes[USED] >= MIN_EXPECTED
    fix_ratio = gate.min_fix_ratio
    if enough_expected and _unusual(
        fix_shares, lambda usual: usual >= MIN_FIX_SHARE and today.fix_share < fix_ratio * usual
    ):
        fact = f"{today.fix_share:.0%} of requests have a fix (fields lat and lon), against {median(fix_shares):.0%}"
        yield Finding(subject, "fixes", fact)


def _lost_consent(subject: str, today: Traffic, recent: Sequence[Traffic]) -> Iterator[Finding]:
    """A consent field that is lost, renamed or zeroed drops no row: it shows only as opt-outs that stop coming."""
    if not (today.rows and recent):
        return
    seen = {outcome for day in (today, *recent) for outcome in day.outcomes if outcome.startswith("opt_out")}
    signals = sorted(seen - {OPT_OUT_DEVICE})
    stated = [signal for signal in signals if signal != OPT_OUT_ZERO_ID]
    fewer_rows = median(day.rows for day in recent) - today.rows

    def usual(*kinds: str) -> float:
        return median(day.share(*kinds) for day in recent)

    def stopped(kinds: Sequence[str], ratio: float) -> bool:
        share, shares = today.share(*kinds), [day.share(*kinds) for day in recent]
        missing = median(day.share(*kinds) * day.rows for day in recent) - share * today.rows
        bot_left = share > 0 and fewer_rows > missing / 2  # Its rows are gone, not used.
        least = MIN_EXPECTED if today.share(*stated) else MIN_EXPECTED_FOR_NONE
        return not bot_left and usual(*kinds) * today.rows >= least and _unusual(shares, lambda of: share < ratio * of)

    def finding(measure: str, wording: str, *kinds: str) -> Finding:
        fact = f"{today.share(*kinds):.1%} of rows opt out {wording}, against {usual(*kinds):.1%}"
        return Finding(subject, measure, fact, "; look for a consent field that is lost or renamed")

    if stopped(stated, COLLAPSE):
        yield finding("no opt-outs", "by a consent field", *stated)
        return
    # The same people may now opt out by another field, whose share then leaps.
    leaps = sum(today.share(each) - usual(each) for each in signals if today.share(each) > 2 * usual(each))
    for signal in signals:
        if stopped([signal], GONE) and leaps < usual(signal) / 2:
            yield finding(f"no {signal}", f"as {_with_field(signal)}", signal)


def _lost_answers(
    subject: str, today: Sequence[dict[str, int]], recent: Sequence[dict[str, int]], gate: Gate
) -> Iterator[Finding]:
    """Coordinates that are swapped, or are no longer believed, still count as fixes. They answer no request."""
    kinds = {
        "are placed by their own fix": (("by_fix",), " (fields lat, lon, geo_type, accuracy and lastfix)"),
        "get an answer": (("by_fix", "inferred"), " (fields lat, lon, ip and nuid)"),
    }
    for wording, (counts, fields) in kinds.items() if today and recent else ():
        share, *shares = (sum(day[name] for name in counts) / day["sampled"] for day in (*today, *recent))

        def fell(usual: float, share: float = share) -> bool:
            ratio = gate.min_answer_ratio if usual >= MIN_FIX_SHARE else min(gate.min_answer_ratio, COLLAPSE)
            return usual >= MIN_ANSWER_SHARE and share < ratio * usual

        least = MIN_EXPECTED if share else MIN_EXPECTED_FOR_NONE
        if median(shares) * today[0]["sampled"] >= least and _unusual(shares, fell):
            fact = f"{share:.0%} of usable requests {wording}{fields}, against {median(shares):.0%}"
            yield Finding(subject, wording, fact)


def _lookup_faults(today: dict[str, Any], recent: Sequence[DayRecord], gate: Gate) -> Iterator[Finding]:
    size, sizes = today["rows"]["lookup"], [record.metrics["rows"]["lookup"] for record in recent]
    if _unusual(sizes, lambda usual: usual >= gate.min_rows and size < gate.min_lookup_ratio * usual):
        yield Finding(ALL_SSPS, "lookup", f"the lookup has {size:,} rows, against {median(sizes):,.0f}")
    if today["churn"] and today["churn"]["compared"] >= gate.min_rows:
        churn = churn_share(today) or 0
        churns = [share for record in recent if (share := churn_share(record.metrics)) is not None] or [0]
        if _unusual(churns, lambda usual: churn > usual + gate.max_churn_rise):
            fact = (
                f"the lookup puts {churn:.0%} of its IPs in another area than on {recent[-1].day}, "
                f"against {median(churns):.0%}"
            )
            yield Finding(ALL_SSPS, CHURN, fact, " (fields lat, lon and ip)")


def _answers(ssp: str, runs: Sequence[DayRecord]) -> list[dict[str, int]]:
    """Of those runs that counted the SSP's."""
    return [run.metrics["answers"][ssp] for run in runs if ssp in run.metrics.get("answers", ())]


def _with_field(outcome: str) -> str:
    return f"{outcome} (field {FIELD_OF[outcome]})" if outcome in FIELD_OF else outcome


def _unusual(recent: Sequence[float], differs_from: Callable[..., bool]) -> bool:
    return differs_from(median(recent)) and differs_from(recent[-1])


def _traffic(measures: dict[str, Any] | None) -> Traffic:
    if measures is None:
        return Traffic(Counter(), 0, 0)
    return Traffic(+Counter(measures["outcomes"]), measures["fixes"], measures["of_other_days"])
