"""`bundle`: everything that spark-submit needs, in one folder, so that the job fetches nothing."""

import shlex
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import hyperlocal_spark
from hyperlocal_spark.errors import InputError
from hyperlocal_spark.jars import fetch_jars, pinned_jars
from hyperlocal_spark.progress import stage
from hyperlocal_spark.session import BUNDLE_PYTHON

PROPERTIES = "spark.properties"
OWN_DISTRIBUTION = "hyperlocal-spark"
FROM_THE_CLUSTER = ("pyspark", "py4j")
LAUNCHER = """#!/bin/sh
# The node's Python, with the packages beside this file ahead of its own.
PYTHONPATH="$(cd "$(dirname "$0")" && pwd)/packages${{PYTHONPATH:+:$PYTHONPATH}}" exec {python} -s "$@"
"""
JOB = """import sys

from hyperlocal_spark.cli import main

if __name__ == "__main__":
    main(["{command}", *sys.argv[1:]])
"""


def build_bundle(
    out: Path, commands: Iterable[str], s3: bool = False, python: str | None = None, installed_at: Path | None = None
) -> Path:
    """Makes the folder `out`, whole or not at all, and returns the path that its properties file will have."""
    out = out.absolute()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists, and a job may be running from it. Give --out a new folder.")
    home = (installed_at or out).absolute()
    with stage("Fetching the jars"):
        jars = fetch_jars(pinned_jars(s3=s3))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        draft = Path(scratch, "bundle")
        for folder in ("jars", "jobs"):
            (draft / folder).mkdir(parents=True)
        for jar in jars:
            shutil.copy(jar, draft / "jars")
        for command in commands:
            (draft / "jobs" / f"{command}.py").write_text(JOB.format(command=command))
        with stage("Packing the Python environment"):
            _copy_environment(draft / "environment", python or "python{}.{}".format(*sys.version_info))
            with tarfile.open(draft / "environment.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(draft / "environment", arcname=".")
        properties = spark_properties(home, [jar.name for jar in jars])
        (draft / PROPERTIES).write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        draft.replace(out)
    return home / PROPERTIES


def spark_properties(home: Path, jars: Iterable[str]) -> dict[str, str]:
    """Only where things are. The job applies its other defaults itself, wherever the caller has set nothing."""
    return {
        "spark.jars": ",".join((home / "jars" / jar).as_uri() for jar in jars),
        "spark.archives": f"{(home / 'environment.tar.gz').as_uri()}#environment",
        "spark.pyspark.python": BUNDLE_PYTHON,
        "spark.pyspark.driver.python": str(home / "environment" / "python"),
    }


def needed_distributions() -> list[metadata.Distribution]:
    """All that Hyperlocal depends on, at the versions installed here; the report's libraries too, if they are."""
    found: dict[str, metadata.Distribution] = {}
    waiting = [(metadata.distribution(OWN_DISTRIBUTION), {"", "report"})]
    while waiting:
        distribution, extras = waiting.pop()
        for needed in map(Requirement, distribution.requires or ()):
            name = canonicalize_name(needed.name)
            applies = not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras)
            installed = next(iter(metadata.distributions(name=name)), None)
            if applies and installed and name not in (*found, *FROM_THE_CLUSTER):
                found[name] = installed
                waiting.append((installed, {"", *needed.extras}))
    return list(found.values())


def _copy_environment(environment: Path, python: str) -> None:
    packages = environment / "packages"
    own = Path(hyperlocal_spark.__file__).parent
    shutil.copytree(own, packages / own.name, ignore=shutil.ignore_patterns("__pycache__"))
    for distribution in needed_distributions():
        for file in distribution.files or ():
            if ".." not in file.parts and "__pycache__" not in file.parts:  # Scripts lie outside the packages' folder.
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), packages / file)
    launcher = environment / "python"
    launcher.write_text(LAUNCHER.format(python=shlex.quote(python)))
    launcher.chmod(0o755)
