"""`evaluate`."""

from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Day, KeyFile, LogsPath, Overrides, WarehousePath, app, parse_day
lazy from hyperlocal_spark.cli.start import start
lazy from hyperlocal_spark.evaluation.experiments import Evaluation
lazy from hyperlocal_spark.pipeline.evaluate import evaluate_day
lazy from hyperlocal_spark.settings import load_settings
lazy from hyperlocal_spark.settings.destinations import out_folder
lazy from hyperlocal_spark.warehouse import Warehouse


@app.command()
def evaluate(
    date: Day,
    warehouse: WarehousePath,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for report.html and its tables; may hold {date}.")
    ],
    logs: LogsPath = None,
    paper: Annotated[bool, typer.Option("--paper", help="Add the paper's Tables 4 to 6 and Figures 4 to 12.")] = False,
    incumbent: Annotated[
        str | None, typer.Option(metavar="FILE", help="A GeoIP database to compare with: .mmdb or CSV.")
    ] = None,
    key_file: KeyFile = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Measure accuracy on your own logs, and write a report."""
    settings, day = load_settings(config, overrides or ()), parse_day(date)
    settings.logs.resolve(logs)

    out = out_folder(out, day, warehouse, settings, logs)

    spark, key = start(settings, key_file)

    evaluation = evaluate_day(
        spark, day, logs, Warehouse(warehouse), key, settings, out, with_sweeps=paper, incumbent=incumbent
    )
    print(f"{summary(evaluation)}\nThe report is {out}/report.html")


def summary(evaluation: Evaluation) -> str:
    lines = [
        f"{evaluation.day}: {evaluation.unlocated:,} of {evaluation.used:,} usable requests came with no true location."
    ]
    for row in evaluation.tables["estimate"].iter_rows(named=True):
        result = "has too few trusted fixes to be judged by"
        if row["precision"] is not None:
            result = (
                f"places {row['coverage']:.0f}% of them; an estimated {row['precision']:.0f}% of its answers are right "
                f"({row['low']:.0f} to {row['high']:.0f}%)"
            )
        lines.append(f"  {row['method']} {result}")
    return "\n".join(lines)
