"""The warehouse's health in Prometheus's text format. Days are values, not labels, so the series do not multiply."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time

from hyperlocal_spark.warehouse.days import DayRecord, Status
from hyperlocal_spark.warehouse.gate import churn_share

PROMETHEUS_FILE = "hyperlocal.prom"
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

type Samples = list[tuple[Mapping[str, str], float]]


def as_prometheus(records: Sequence[DayRecord]) -> str:
    lines = []
    for name, meaning, samples in _gauges(records):
        lines += [f"# HELP hyperlocal_{name} {meaning}", f"# TYPE hyperlocal_{name} gauge"]
        for labels, value in samples:
            spelt = ",".join(f'{label}="{text.translate(ESCAPES)}"' for label, text in labels.items())
            lines.append(f"hyperlocal_{name}{spelt and f'{{{spelt}}}'} {value}")
    return "".join(f"{line}\n" for line in lines)


def _gauges(records: Sequence[DayRecord]) -> Iterator[tuple[str, str, Samples]]:
    runs = sorted(
        (run for run in records if run.status is not Status.ROLLED_BACK), key=lambda r: (r.day, r.finished_at)
    )
    serving = [run for run in runs if run.serving]
    stale = sum(run.status is Status.STALE and not run.pruned for run in serving)
    yield "stale_days", "Kept days that rest on a day that has changed.", [({}, stale)]
    if serving:
        yield (
            "current_day_timestamp_seconds",
            "The start of the newest day that serves.",
            [({}, _start(serving[-1].day))],
        )
    if not runs:
        return
    run, metrics = runs[-1], runs[-1].metrics
    yield (
        "run_day_timestamp_seconds",
        "The start of the newest day run, which the rest describe.",
        [({}, _start(run.day))],
    )
    yield "run_finished_timestamp_seconds", "When it finished.", [({}, int(run.finished_at.timestamp()))]
    yield "run_held", "1 if the quality gate held it.", [({}, int(run.status is Status.HELD))]
    yield "run_missing_sources", "Optional sources that had no logs.", [({}, len(run.missing_sources))]
    requests: Samples = [
        ({"ssp": ssp, "outcome": outcome}, count)
        for ssp, funnel in metrics["funnel"]["ssps"].items()
        for outcome, count in funnel["outcomes"].items()
    ]
    yield "run_requests", "Log rows of the day.", requests
    answered: Samples = [
        ({"ssp": ssp, "by": name}, round(counts[column] / counts["sampled"], 4))
        for ssp, counts in metrics.get("answers", {}).items()
        for name, column in (("fix", "by_fix"), ("inference", "inferred"))
    ]
    yield "run_answered_ratio", "The share of usable requests that get an area.", answered
    yield "run_table_rows", "Rows written.", [({"table": name}, rows) for name, rows in metrics.get("rows", {}).items()]
    seconds = run.details.get("seconds", {})
    yield "run_stage_seconds", "Time taken.", [({"stage": _undated(name)}, took) for name, took in seconds.items()]
    if (churn := churn_share(metrics)) is not None:
        yield "run_churn_ratio", "The share of the lookup's IPs that changed area.", [({}, round(churn, 4))]


def _start(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp())


def _undated(stage: str) -> str:
    return stage.rstrip("0123456789-").removesuffix(" of ")
