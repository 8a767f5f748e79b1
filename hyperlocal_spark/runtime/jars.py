"""The jars that Spark needs: pinned here, fetched once, and checked against their digests."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

lazy import pyspark

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.scratch import scratch_folder

# Sedona has no jar for Spark 4.3, where this one serves. It holds an older GraphFrames, and so comes last.
GRAPHFRAMES_AND_SEDONA = {
    "io.graphframes:graphframes-spark4_2.13:0.12.3": "a78958f7ea3ac89ed1ea9dbbd1546f403d94151e969bb0de96e33697a5f49f50",
    "io.graphframes:graphframes-graphx-spark4_2.13:0.12.3": (
        "385ea9934bdeedff9cd4591df66ada45ce739148f15fe947a032886997626675"
    ),
    "org.apache.sedona:sedona-spark-shaded-4.1_2.13:1.9.1": (
        "dcbb4484a51af2a1eaf30848e58991df13202e62507a6e8eedd31309fb1bba40"
    ),
}


@dataclass(frozen=True)
class Stack:
    """What goes with one version of Spark. Jars are Maven coordinates with their SHA-256."""

    javas: tuple[int, ...]
    formats: dict[str, str]  # Delta and Avro.
    s3: dict[str, str]  # For that Spark's Hadoop.


STACKS = {
    "4.3": Stack(
        javas=(17, 21, 25),
        formats={
            "io.delta:delta-spark_4.3_2.13:4.5.0": "2b764b00df8992ed9443aa7bd2a22c8de3ac09678ffa5b64875fa5f7fbbe8f14",
            "io.delta:delta-storage:4.5.0": "995fb0ddb2b4bcbde287abe5094d75fb460df5b3e343e2a7bb2accd6b838a25e",
            "org.apache.spark:spark-avro_2.13:4.3.0": (
                "ca9809091719f31bce826c729036dc9a5c379951da4e45f6c7239157557f7983"
            ),
        },
        s3={
            "org.apache.hadoop:hadoop-aws:3.5.0": "66bd9eefb938b1a1657487324b63c13df2d8b17164a1dd24e0ef37b905bc5baa",
            "software.amazon.awssdk:bundle:2.35.4": "db4b55f24ad1b4e70f17eb1717a4de76a8dadc5a27d764be7c44ff67b2c1c677",
            "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1": (
                "4959a9747cbb479c73c3ffbcd479bee5b014f8b2880994585a8693fb9d24675e"
            ),
        },
    ),
    "4.1": Stack(
        javas=(17, 21),
        formats={
            "io.delta:delta-spark_4.1_2.13:4.4.1": "ef0e152d6f43a22a4fed7b65a1b7508cee1e20a70f7d301fb53c6a9225e1b979",
            "io.delta:delta-storage:4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
            "org.apache.spark:spark-avro_2.13:4.1.4": (
                "696c36bed6eee622e411b6889d7a849f12332761685c3d2947ec7bd4f756cf8f"
            ),
        },
        s3={
            "org.apache.hadoop:hadoop-aws:3.4.2": "d2d24e6b715b5656b9d238bf13b6682a07e2004dd36aad74a73aeb854319f4d9",
            "software.amazon.awssdk:bundle:2.29.52": "62638f33045690c6bc5e496b54b0b2e89a9ad38cbedacdf6e017fea6bc85f55c",
            "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1": (
                "11029552e37408e41e689b20150f4b372e0b4f232de321ccafd0fcf443cdfb5a"
            ),
        },
    ),
}


def spark_release(version: str | None = None) -> str:
    """The key in `STACKS` of a version such as 4.1.2-amzn-0; by default, of the PySpark that is imported."""
    version = version or pyspark.__version__
    release = ".".join(version.split(".")[:2])
    if release not in STACKS:
        raise InputError(f"Hyperlocal does not run on Spark {version}. Use Spark {' or '.join(STACKS)}.")
    return release


def pinned_jars(spark: str | None = None, s3: bool = False) -> dict[str, str]:
    """In the order that the class path needs."""
    stack = STACKS[spark_release(spark)]
    return stack.formats | GRAPHFRAMES_AND_SEDONA | (stack.s3 if s3 else {})


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyperlocal"


def find_java() -> str:
    """The `java` that Spark would start, if Spark can run on it."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=f"{home}/bin" if home else None)
    if java is None:
        raise InputError(f"There is no java {f'in JAVA_HOME ({home})' if home else 'on the PATH'}. {_java_remedy()}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    require_java(version[1] if version else "unknown", java)
    return java


def require_java(version: str, java: str) -> None:
    javas = STACKS[spark_release()].javas
    if not (version.isdigit() and min(javas) <= int(version) <= max(javas)):
        raise InputError(f"Spark {spark_release()} cannot run on {java} (version {version}). {_java_remedy()}")


def _java_remedy() -> str:
    newest, *older = reversed(STACKS[spark_release()].javas)
    return f"Install Java {newest} (or {' or '.join(map(str, older))}), and set JAVA_HOME to its folder."


def fetch_jars(pinned: Mapping[str, str]) -> list[Path]:
    """The jars' paths: in `HYPERLOCAL_JARS` if that is set, else in the user's cache. Fetches any that is missing."""
    folder = Path(os.environ.get("HYPERLOCAL_JARS") or cache_folder() / "jars").absolute()
    paths = []
    for coordinates, digest in pinned.items():
        _, artifact, version = coordinates.split(":")
        path = folder / f"{artifact}-{version}.jar"
        if not path.exists():
            _download(coordinates, path)
        with path.open("rb") as jar:
            if hashlib.file_digest(jar, "sha256").hexdigest() != digest:
                raise InputError(f"{path} is not the pinned {coordinates}. Delete it, or replace it with that jar.")
        paths.append(path)
    return paths


def _download(coordinates: str, path: Path) -> None:
    """Spark's own Ivy fetches the one file; `--packages` would add some 35 more, and an old Jackson."""
    ivy = next(Path(os.environ.get("SPARK_HOME") or pyspark.__path__[0], "jars").glob("ivy-*.jar"))
    with scratch_folder(path.parent) as scratch:
        command = [find_java(), "-jar", str(ivy), "-cache", f"{scratch}/ivy", "-dependency", *coordinates.split(":")]
        command += ["-notransitive", "-confs", "master", "-retrieve", f"{scratch}/[artifact]-[revision].[ext]"]
        subprocess.run(command, capture_output=True)
        fetched = Path(scratch, path.name)
        if not fetched.exists():
            raise InputError(
                f"Could not fetch {coordinates}. Put {path.name} in a folder and name that folder in HYPERLOCAL_JARS."
            )
        fetched.replace(path)
