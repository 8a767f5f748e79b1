import hashlib

import pyspark
import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.jars import fetch_jars, find_java, pinned_jars


def test_jars_in_a_given_folder_are_checked_and_need_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERLOCAL_JARS", str(tmp_path))
    (tmp_path / "tool-1.0.jar").write_bytes(b"classes")
    assert fetch_jars({"org:tool:1.0": hashlib.sha256(b"classes").hexdigest()}) == [tmp_path / "tool-1.0.jar"]
    with pytest.raises(InputError, match="is not the pinned"):
        fetch_jars({"org:tool:1.0": "0" * 64})


@pytest.mark.parametrize(
    ("release", "version", "message"),
    [
        ("4.3.0", None, "no java.*Install Java 25"),
        ("4.3.0", "1.8.0_392", "version 8.*Install Java 25"),
        ("4.3.0", "11.0.2", "version 11.*Install Java 25"),
        ("4.1.2-amzn-0", "25.0.3", "Spark 4.1 cannot.*version 25.*Install Java 21"),
        ("3.5.6", "17.0.9", "Spark 3.5.6. Use Spark 4.3 or 4.1"),
    ],
)
def test_a_missing_or_wrong_java_gets_a_one_line_remedy(tmp_path, monkeypatch, release, version, message):
    monkeypatch.setattr(pyspark, "__version__", release)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if version:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "bin/java").chmod(0o755)
    with pytest.raises(InputError, match=rf"^.*{message}.*$"):
        find_java()


@pytest.mark.parametrize("release", ["4.1", "4.3"])
def test_each_spark_gets_its_own_delta_and_graphframes_comes_before_the_older_one_in_sedona(release):
    artifacts = [coordinates.split(":")[1] for coordinates in pinned_jars(release)]
    assert artifacts[0] == f"delta-spark_{release}_2.13"
    assert [name.split("-")[0] for name in artifacts[-3:]] == ["graphframes", "graphframes", "sedona"]
