import subprocess
import sys
from pathlib import Path

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.settings import Settings, load_settings


def test_an_override_wins_over_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("[graph]\nradius_m = 50\nmin_iat_s = 2\n")
    overrides = ["graph.radius_m=75", "inference.method=paper-min-iat", "spark.executor.memory=4g"]
    settings = load_settings(tmp_path / "a.toml", overrides)
    assert (settings.graph.radius_m, settings.graph.min_iat_s, settings.inference.method) == (75, 2, "paper-min-iat")
    assert settings.spark == {"spark.executor.memory": "4g"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("graph.radius=5", "Did you mean radius_m"),
        ("grpah.radius_m=5", "Did you mean graph"),
        ("graph.radius_m=-1", "graph.radius_m"),
        ("graph.radius_m=nan", "finite"),
        ("inference.method=best", "paper-min-iat"),
        ("radius_m", "section.key=value"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(override, message):
    with pytest.raises(InputError, match=message):
        load_settings(overrides=[override])


def test_the_example_config_shows_the_defaults():
    assert load_settings(Path(__file__).parents[2] / "conf/hyperlocal.toml") == Settings()


def test_a_wrong_setting_is_refused_before_anything_heavy_is_imported():
    script = (
        "import atexit, sys; from hyperlocal_spark.cli import main;"
        "atexit.register(lambda: print({'pyspark', 'polars', 'pyarrow', 'numpy'} & set(sys.modules)));"
        "main('run --date 2026-01-01 --logs a --warehouse b --set graph.x=1'.split())"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "set()\n")
