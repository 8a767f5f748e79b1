from hyperlocal_spark.pipeline.environment import needed_distributions
from hyperlocal_spark.runtime.jars import pinned_jars


def test_a_bundle_takes_what_the_job_imports_and_leaves_spark_and_the_test_tools():
    names = {distribution.name.lower() for distribution in needed_distributions()}
    assert {"deltalake", "arro3-core", "polars", "pyarrow", "graphframes-py", "pandas"} <= names
    assert not {"pyspark", "py4j", "pytest", "ruff"} & names


def test_a_bundle_in_use_is_never_written_over(hyperlocal, tmp_path):
    (tmp_path / "spark.properties").write_text("in use")
    code, _, error = hyperlocal("bundle", "--out", tmp_path)
    assert (code, "new folder" in error, (tmp_path / "spark.properties").read_text()) == (2, True, "in use")


def test_jars_prints_what_spark_submit_takes(hyperlocal):
    paths = hyperlocal("jars")[1].strip().split(",")
    assert [path.endswith(".jar") for path in paths] == [True] * len(pinned_jars())
