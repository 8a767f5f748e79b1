import csv
import io
import os
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.evaluation.report.dot_map import SHADES, draw_map
from hyperlocal_spark.evaluation.report.files import as_csv, claim_folder, write_files

TABLE = pl.DataFrame({"requests": [12]})


@given(st.text('=+-@\t\r\n ",;a1$\N{FULLWIDTH EQUALS SIGN}', min_size=1))
def test_no_cell_is_a_formula_and_none_is_lost(name):
    _, (cell, number) = csv.reader(io.StringIO(as_csv(pl.DataFrame({"ssp": [name], "change": [-1]})), newline=""))
    assert cell in (name, f"'{name}")
    assert not cell.lstrip().startswith(tuple("=+-@\N{FULLWIDTH EQUALS SIGN}"))
    assert number == "-1"


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "funnel.csv").write_text("mine")
    with pytest.raises(InputError, match=r"funnel\.csv that `evaluate` did not write"):
        claim_folder(str(tmp_path))
    with pytest.raises(InputError, match="Cannot write"):
        claim_folder(str(tmp_path / "funnel.csv"))
    assert (tmp_path / "funnel.csv").read_text() == "mine"


def test_a_second_run_removes_only_the_tables_that_it_no_longer_makes(tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    for tables in ({"table3": TABLE, "figure9": TABLE}, {"table3": TABLE}):
        claim_folder(str(tmp_path))
        write_files(str(tmp_path), "", tables)
    assert {path.name for path in tmp_path.glob("*.csv")} == {"notes.csv", "table3.csv"}


def report(folder, *tables):
    claim_folder(str(folder))
    write_files(str(folder), "page", dict.fromkeys(tables, TABLE))


def test_a_file_put_there_after_a_run_is_not_deleted_for_its_name(tmp_path):
    report(tmp_path, "table3")
    (tmp_path / "figure9.csv").write_text("mine")
    report(tmp_path, "table3")
    assert (tmp_path / "figure9.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["table3.csv", "funnel.csv", "report.html"])
def test_a_file_added_or_edited_after_a_run_is_not_replaced(tmp_path, name):
    report(tmp_path, "table3")
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        report(tmp_path, "table3", "funnel")
    assert (tmp_path / name).read_text() == "mine"


def test_a_folder_whose_marker_lists_nothing_is_ours_up_to_its_page(tmp_path):
    for second, name in enumerate(
        ["_hyperlocal_evaluation", "table3.csv", "figure8.csv", "report.html", "figure9.csv"]
    ):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (second, second))
    report(tmp_path, "table3")
    assert {path.name for path in tmp_path.glob("*.csv")} == {"table3.csv", "figure9.csv"}


def test_the_map_shades_a_block_group_by_its_finest_area_and_ignores_a_far_outlier():
    centroids = pl.DataFrame(
        {
            "geoid": ["360610001001", "360610002001", "150030001001"],
            "lat": [40.7, 40.7, 21.3],
            "lon": [-74, -73.9, -157.8],
        },
        strict=False,
    ).with_columns(area_m2=1e7)
    areas = pl.DataFrame({"area_id": ["36061000100", "36061", "15"], "devices": [500, 500, 10], "share": [95, 20, 75]})
    worst, *_, best, _ = SHADES
    layers = dict(re.findall(r'stroke="(#\w+)"[^>]*round" d="M(\d+)', draw_map(areas, "devices", "share", centroids)))
    assert layers.keys() == {worst, best}
    assert int(layers[best]) < int(layers[worst])  # West is left.
