from pathlib import Path

import pytest

from hyperlocal_spark.runtime.session import JVM_OPTIONS

CLUSTER_DEFAULTS = Path(__file__).parents[2] / "conf/spark-defaults.conf"


@pytest.mark.parametrize("process", ["driver", "executor"])
def test_a_cluster_is_offered_only_the_jvm_options_that_a_local_run_uses(process):
    lines = CLUSTER_DEFAULTS.read_text().replace("\\\n", " ").splitlines()
    (offered,) = (line.split()[1:] for line in lines if line.startswith(f"spark.{process}.extraJavaOptions"))
    assert set(offered) <= set(" ".join(JVM_OPTIONS).split())
