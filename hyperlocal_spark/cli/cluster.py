"""`bundle` and `jars`: what spark-submit needs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, app
lazy from hyperlocal_spark.pipeline.bundle import build_bundle
lazy from hyperlocal_spark.runtime.jars import fetch_jars, pinned_jars
lazy from hyperlocal_spark.settings import load_settings
lazy from hyperlocal_spark.settings.destinations import require_undated

WithS3 = Annotated[bool, typer.Option("--s3", help="Add the jars for s3a:// (650 MB), for a Spark that lacks them.")]
ForSpark = Annotated[
    str | None, typer.Option(metavar="VERSION", help="The cluster's Spark, 4.3 or 4.1. By default, as installed here.")
]
JOBS = (
    "boundaries",
    "attributes",
    "check",
    "arrived",
    "run",
    "enrich",
    "evaluate",
    "explain",
    "export",
    "status",
    "rollback",
    "forget",
    "prune",
)


@app.command()
def bundle(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    spark: ForSpark = None,
    s3: WithS3 = False,
    installed_at: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where it will be copied to, on the submitting host.")
    ] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Pack the code, Python, its packages and the jars for spark-submit."""
    load_settings(config, overrides or ())

    require_undated(out)
    properties = build_bundle(out, JOBS, spark, s3, installed_at)
    submit = [
        "spark-submit",
        "--properties-file",
        properties,
        "--load-spark-defaults",
        properties.parent / "jobs/run.py",
    ]
    print(f"The bundle is in {out}. Run a day with:\n  {shlex.join(map(str, submit))} --date ...")


@app.command()
def jars(spark: ForSpark = None, s3: WithS3 = False, config: Config = None, overrides: Overrides = None) -> None:
    """Fetch the jars, and print their paths for --jars."""
    load_settings(config, overrides or ())
    print(*fetch_jars(pinned_jars(spark, s3)), sep=",")
