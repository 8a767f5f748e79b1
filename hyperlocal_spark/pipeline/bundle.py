"""`bundle`: everything that spark-submit needs, in one folder, so that the job fetches nothing."""

import shutil
import sys
import tarfile
from collections.abc import Iterable
from pathlib import Path

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.pipeline.environment import copy_environment
from hyperlocal_spark.runtime.jars import fetch_jars, pinned_jars, spark_release
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.runtime.scratch import scratch_folder
from hyperlocal_spark.runtime.session import BUNDLE_PYTHON, BUNDLED_FOR

PROPERTIES = "spark.properties"
JOB = """import sys

from hyperlocal_spark.cli import main

if __name__ == "__main__":
    main(["{command}", *sys.argv[1:]])
"""


def build_bundle(
    out: Path, commands: Iterable[str], spark: str | None = None, s3: bool = False, installed_at: Path | None = None
) -> Path:
    """Makes the folder `out`, whole or not at all, and returns the path that its properties file will have."""
    out = out.absolute()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists, and a job may be running from it. Give --out a new folder.")
    if sys.platform != "linux":
        raise InputError("A bundle carries this machine's Python. Build it on Linux, on the nodes' kind of processor.")
    home = (installed_at or out).absolute()
    with stage("Fetching the jars"):
        jars = fetch_jars(pinned_jars(spark, s3))
    with scratch_folder(out.parent) as scratch:
        draft = Path(scratch, "bundle")
        for folder in ("jars", "jobs"):
            (draft / folder).mkdir(parents=True)
        for jar in jars:
            shutil.copy(jar, draft / "jars")
        for command in commands:
            (draft / "jobs" / f"{command}.py").write_text(JOB.format(command=command))
        with stage("Packing the Python environment"):
            copy_environment(draft / "environment")
            with tarfile.open(draft / "environment.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(draft / "environment", arcname=".")
        properties = spark_properties(home, [jar.name for jar in jars], spark_release(spark))
        (draft / PROPERTIES).write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        draft.replace(out)
    return home / PROPERTIES


def spark_properties(home: Path, jars: Iterable[str], spark: str) -> dict[str, str]:
    """Only where things are. The job applies its other defaults itself, wherever the caller has set nothing."""
    return {
        BUNDLED_FOR: spark,
        "spark.jars": ",".join((home / "jars" / jar).as_uri() for jar in jars),
        "spark.archives": f"{(home / 'environment.tar.gz').as_uri()}#environment",
        "spark.pyspark.python": BUNDLE_PYTHON,
        "spark.pyspark.driver.python": str(home / "environment" / "python"),
    }
