"""`check` and `arrived`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from hyperlocal_spark.cli.app import NOT_READY, Config, Day, LogsPath, Overrides, app, parse_day
lazy from hyperlocal_spark.ingest.formats.advice import shown
lazy from hyperlocal_spark.pipeline.check import Findings, check_logs
lazy from hyperlocal_spark.pipeline.late_logs import awaited
lazy from hyperlocal_spark.runtime.progress import stage
lazy from hyperlocal_spark.runtime.session import start_spark
lazy from hyperlocal_spark.settings import load_settings

MAX_SSPS_SHOWN, MAX_FILES_SHOWN = 40, 20


@app.command()
def check(
    logs: LogsPath = None,
    date: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The day, in UTC; else any day.")] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Try a sample of the logs, and say what to map or fix. Writes nothing."""
    settings, day = load_settings(config, overrides or ()), parse_day(date) if date else None
    settings.logs.resolve(logs)

    with stage("Sampling the logs"):
        findings = check_logs(start_spark(settings.spark), logs, day, settings)
    print("\n".join(report(findings)))


@app.command()
def arrived(
    date: Day,
    logs: LogsPath = None,
    marker: Annotated[str | None, typer.Option(metavar="PATH", help="One more file to wait for.")] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Exit 0 if every required source has the day's logs, and 3 if not yet."""
    settings, day = load_settings(config, overrides or ()), parse_day(date)
    settings.logs.resolve(logs)

    if missing := awaited(start_spark(settings.spark), logs, marker, day, settings):
        print("Waiting for", ", ".join(missing))
        raise typer.Exit(NOT_READY)
    print(f"The logs of {day} have come.")


def report(findings: Findings) -> Iterator[str]:
    for layout in findings.layouts:
        yield f"Mapping of {layout.example} and files like it ({layout.format})"
        yield from (f"  {field:<16} {columns}" for field, columns in layout.mapping.items())
        yield from [f"  {'not read':<16} {layout.unused}", ""] if layout.unused else [""]

    if findings.passed_over:
        names = Counter(path.rpartition("/")[2] for path in findings.passed_over).most_common()
        listed = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in names[:MAX_FILES_SHOWN])
        yield f"Passed over as not logs: {listed}{' and more' if len(names) > MAX_FILES_SHOWN else ''}\n"

    ssps = findings.ssps.head(MAX_SSPS_SHOWN).rows(named=True)
    yield f"Sample of {findings.ssps['rows'].sum():,} rows. Ids, truncated IPs and fixes are shares of the usable."
    header = ("ssp", "rows", "usable", "ids", "truncated", "fixes", "first (UTC)", "last")
    yield from _table([header, *((shown(ssp["ssp"]), *_figures(ssp)) for ssp in ssps)])
    if len(findings.ssps) > len(ssps):
        yield f"  and {len(findings.ssps) - len(ssps):,} more. Is ssp mapped to the exchange's name?"

    yield "\nRows dropped"
    for ssp in ssps:
        outcomes = findings.funnel.filter(ssp=ssp["ssp"]).select("outcome", "requests").rows()
        dropped = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes if outcome != "used")
        yield f"  {shown(ssp['ssp'])}: {dropped or 'none'}"

    yield "\nTo do or to know" if findings.advice else "\nNothing needs mapping."
    yield from (f"- {line}" for line in findings.advice)


def _figures(ssp: dict[str, Any]) -> list[str]:
    shares = [f"{ssp[name] / ssp['used']:.1%}" if ssp["used"] else "-" for name in ("ids", "truncated", "fixes")]
    times = [f"{ssp[name]:%Y-%m-%d %H:%M:%S}" if ssp[name] else "-" for name in ("first", "last")]
    return [f"{ssp['rows']:,}", f"{ssp['used']:,}", *shares, *times]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
