import json
from pathlib import Path

import polars as pl
import pytest
import shapely

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.pipeline import demo as pipeline
from hyperlocal_spark.warehouse import Warehouse


def test_the_demo_runs_every_stage(demo):
    day, secret = pipeline.DAYS[-1], demo / "secret"
    assert tuple(Warehouse(demo / "warehouse").ledger().serving) == pipeline.DAYS
    assert len(pl.read_parquet(demo / "enriched" / "*.parquet")) == len(pl.read_parquet(demo / "town/logs" / str(day)))
    assert Lookup(demo / "export", secret.read_text(), today=day).get(
        pipeline._busy_home(demo / "town/logs" / str(day))
    )
    assert "Simulated data" in (demo / "evaluation" / "report.html").read_text()
    assert secret.stat().st_mode & 0o077 == 0
    assert {path.name for path in demo.iterdir()} == {pipeline.MARKER, *pipeline.PARTS}


@pytest.mark.parametrize("out", [".", "warehouse/mine.txt"])
def test_a_folder_that_is_not_the_demos_is_left_alone(hyperlocal, tmp_path, out):
    (tmp_path / "warehouse").mkdir()
    (tmp_path / "warehouse" / "mine.txt").write_text("mine")
    code, _, errors = hyperlocal("demo", "--out", tmp_path / out)
    assert code == 2
    assert "Give --out" in errors
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["warehouse", "mine.txt"]


def test_running_again_clears_only_what_the_demo_made(tmp_path):
    folder, elsewhere = tmp_path / "demo", tmp_path / "elsewhere"
    pipeline._claim(folder)
    for path in (folder / "warehouse" / "old", folder / "notes" / "mine", elsewhere / "mine"):
        path.parent.mkdir()
        path.touch()
    (folder / "export").symlink_to(elsewhere)
    pipeline._claim(folder)
    pipeline._clear(folder)
    assert {path.name for path in folder.iterdir()} == {pipeline.MARKER, "notes"}
    assert (elsewhere / "mine").exists()


def test_notebooks_are_stored_without_outputs():
    notebooks = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))
    assert len(notebooks) == 4
    assert not [cell for path in notebooks for cell in json.loads(path.read_text())["cells"] if cell.get("outputs")]


def test_the_demos_confidence_is_calibrated(demo):
    truth = pl.read_parquet(demo / "town" / "truth" / f"{pipeline.DAYS[-1]}.parquet")
    areas = pl.read_parquet(demo / "town" / "boundaries.parquet")
    tree = shapely.STRtree(shapely.from_wkb(areas["geometry"]))
    point, area = tree.query(shapely.points(truth.select("lon", "lat").to_numpy()), "intersects")
    answers = pl.read_parquet(demo / "enriched" / "*.parquet").drop_nulls("area_id")
    marked = answers.join(truth[point].with_columns(actual=areas["geoid"][area]), "request_id").with_columns(
        gap=pl.col("confidence") - pl.col("actual").str.starts_with(pl.col("area_id"))
    )

    def error(rows):
        return rows.group_by(pl.col("confidence") * 10 // 1).agg(pl.sum("gap"))["gap"].abs().sum() / len(rows)

    assert error(marked) < 0.05
    assert max(error(rows) for rows in marked.partition_by("location_source") if len(rows) > len(marked) / 20) < 0.1
    assert marked.filter(location_source="fix")["confidence"].n_unique() > 3
