import hashlib

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.jars import fetch_jars, find_java


def test_jars_in_a_given_folder_are_checked_and_need_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERLOCAL_JARS", str(tmp_path))
    (tmp_path / "tool-1.0.jar").write_bytes(b"classes")
    assert fetch_jars({"org:tool:1.0": hashlib.sha256(b"classes").hexdigest()}) == [tmp_path / "tool-1.0.jar"]
    with pytest.raises(InputError, match="is not the pinned"):
        fetch_jars({"org:tool:1.0": "0" * 64})


@pytest.mark.parametrize(
    ("version", "message"), [(None, "no java"), ("1.8.0_392", "version 8"), ("11.0.2", "version 11")]
)
def test_a_missing_or_wrong_java_gets_a_one_line_remedy(tmp_path, monkeypatch, version, message):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if version:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "bin/java").chmod(0o755)
    with pytest.raises(InputError, match=rf"^.*{message}.*Install Java 25.*$"):
        find_java()
