"""`bundle` and `jars`: what spark-submit needs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hyperlocal_spark.cli.app import Config, Overrides, app

WithS3 = Annotated[bool, typer.Option("--s3", help="Add the jars for s3a:// (650 MB), for a Spark that lacks them.")]
JOBS = ("boundaries", "check", "run", "enrich", "evaluate", "export", "status", "rollback", "forget", "prune")


@app.command()
def bundle(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    s3: WithS3 = False,
    python: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="The nodes' Python; by default python3.N, as here.")
    ] = None,
    installed_at: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where it will be copied to, on the submitting host.")
    ] = None,
    config: Config = None,
    overrides: Overrides = None,
) -> None:
    """Pack the code, its Python packages and the jars for spark-submit."""
    from hyperlocal_spark.settings import load_settings

    load_settings(config, overrides or ())

    from hyperlocal_spark.pipeline.bundle import build_bundle

    properties = build_bundle(out, JOBS, s3, python, installed_at)
    submit = [
        "spark-submit",
        "--properties-file",
        properties,
        "--load-spark-defaults",
        properties.parent / "jobs/run.py",
    ]
    print(f"The bundle is in {out}. Run a day with:\n  {shlex.join(map(str, submit))} --date ...")


@app.command()
def jars(s3: WithS3 = False, config: Config = None, overrides: Overrides = None) -> None:
    """Fetch the jars, and print their paths for --jars."""
    from hyperlocal_spark.jars import fetch_jars, pinned_jars
    from hyperlocal_spark.settings import load_settings

    load_settings(config, overrides or ())
    print(*fetch_jars(pinned_jars(s3=s3)), sep=",")
