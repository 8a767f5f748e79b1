"""Real services on loopback. `make proofs` installs them and cuts off every other network."""

import os
import shutil
import socket
from pathlib import Path

import pyspark
import pytest

from tests.proofs.processes import HYPERLOCAL, TOOLS, run

SPARKS = {"4.3": Path(pyspark.__file__).parent, "4.1": TOOLS / "spark-4.1/pyspark"}


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], "Use make proofs."


@pytest.fixture(scope="session", params=SPARKS)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def spark_home(release, tmp_path_factory):
    """A Spark outside the checkout, as a cluster has."""
    home = tmp_path_factory.mktemp("cluster") / "spark"
    shutil.copytree(SPARKS[release], home)
    return home


@pytest.fixture(scope="session")
def bare_environment(release, spark_home):
    """With no trace of the project's Python environment."""
    java = Path(shutil.which("java", path=os.environ.get("JAVA_HOME", "/nowhere") + "/bin") or shutil.which("java"))
    java = TOOLS / "java-17/bin/java" if release == "4.1" else java
    java_home = spark_home.with_name("java")
    shutil.copytree(java.resolve().parents[1], java_home, ignore_dangling_symlinks=True)
    return {
        "PATH": f"{spark_home}/bin:/usr/bin:/bin",
        "JAVA_HOME": str(java_home),
        "SPARK_HOME": str(spark_home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseParallelGC",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="session")
def bundle(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "bundle"
    run(HYPERLOCAL, "bundle", "--out", folder, "--s3", "--spark", release)
    return folder
