import io
import zipfile

import maxminddb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import shapely

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.pipeline.attributes import load_attributes
from hyperlocal_spark.pipeline.boundaries import load_boundaries
from hyperlocal_spark.serving.areas import describe_areas
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import CELL, geoid, save_grid
from tests.geography.conftest import save
from tests.geography.shapes import star
from tests.serving.test_mmdb import latest
from tests.warehouse.invented import ELSEWHERE, HOME, KEY, LARGE, SMALL, publish

__all__ = ["save"]

CENSUS = f"""\ufeff"GEO_ID","NAME","B19013_001E","B19013_001M",
"Geography","Geographic Area Name","Estimate!!Median household income","Margin of Error!!Median",
"1500000US{SMALL}","Block Group 1; Tract 1","250,000+","***",
"1500000US{LARGE}","Block Group 2; Tract 1","61250","1200",
"1500000US{ELSEWHERE}","Block Group 1; Tract 2","-","**",
"1500000US060010001001","Block Group 1; Alameda","50000","5",
"860Z200US36061","ZCTA5 36061","1","1",
"""


@pytest.fixture
def load(warehouse, hyperlocal, tmp_path):
    def run(content, name="table.csv", *options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return hyperlocal("attributes", "load", tmp_path / name, "--warehouse", warehouse.uri, *options)

    return run


def values(warehouse, name, *ids):
    found = dict(describe_areas(warehouse, [name]).select("area_id", name).rows())
    return [found[each] for each in ids or (SMALL, LARGE, ELSEWHERE)]


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def parquet(**columns):
    pl.DataFrame(columns).write_parquet(content := io.BytesIO())
    return content.getvalue()


def nhgis(geoid):
    return f"G{geoid[:2]}0{geoid[2:5]}0{geoid[5:]}"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ACSDT5Y2022.B19013-Data.csv", CENSUS),
        ("a.zip", zipped(**{"a-Data.csv": CENSUS, "a-Column-Metadata.csv": "Column Name,Label\nGEO_ID,Geography"})),
        (
            "a.csv",
            f"Incomes\r\n\r\nGeoId;B19013_001E\r\n{SMALL};250000\r\n;\r\n {LARGE} ;61250\r\n{ELSEWHERE};-666666666\r\n",
        ),
        (
            "a.csv",
            f"GISJOIN,YEAR,B19013_001E\nCode,Year,Median\n{nhgis(SMALL)},2018-2022,250000\n{nhgis(LARGE)},2018-2022,61250",
        ),
        ("a.csv", "B19013_001E,state,county,tract,block group\n250000,36,61,100,1\n61250,36,061,000100,2\n"),
        ("a.parquet", parquet(geoid=[int(SMALL), int(LARGE), int(ELSEWHERE)], B19013_001E=[250000, 61250, -999999999])),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_table_reads_the_same_however_it_was_saved(load, warehouse, name, content):
    code, _, error = load(content, name)
    assert code == 0, error
    assert values(warehouse, "B19013_001E") == [250000, 61250, None]
    assert warehouse.attributes().schema.field("B19013_001E").type == pa.int64()


def test_unmatched_ids_are_counted_and_codes_stay_text(load, warehouse):
    assert "for 3 areas.\n  Unmatched, and left out: 2." in load(CENSUS)[1]
    load(f"geoid;zip;rate;urban\n{SMALL};02134;1.200,5;N\n{LARGE};10001;0,25;N\n")
    found = [values(warehouse, name, SMALL, LARGE) for name in ("zip", "rate", "urban", "B19013_001M")]
    assert found == [["02134", "10001"], [1200.5, 0.25], ["N", "N"], [None, 1200]]


def test_a_coarser_area_has_only_what_holds_for_all_of_it(load, warehouse):
    load(f"geoid,income,side\n{SMALL},1,west\n{LARGE},2,west\n{ELSEWHERE},3,east\n")
    load("fips,market\n36061,New York\n", "counties.csv")
    areas = (SMALL, SMALL[:11], ELSEWHERE[:11], "36061", "36047")
    assert values(warehouse, "income", *areas) == [1, None, 3, None, None]
    assert values(warehouse, "side", *areas) == ["west", "west", "east", None, None]
    assert values(warehouse, "market", *areas) == [*["New York"] * 4, None]
    load(f"tract,INCOME\n{SMALL[:11]},1.5\n", "tracts.csv")
    assert values(warehouse, "INCOME", *areas) == [1, 1.5, None, None, None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ACSDT5Y2019.B19013-Data.csv", CENSUS, "is of vintage 2010"),
        ("a.csv", f"GISJOIN,YEAR,x\n{nhgis(SMALL)},2015-2019,1", "is of vintage 2010"),
        ("a.csv", f"geoid,x\n{SMALL},1\n360610001011,2\n360610001021,3\n", "seems to be of another vintage"),
        ("a.csv", "geoid,x\n060010001001,1\n", "No id of a.csv"),
        ("a.csv", "geoid,x\n3.6061E+11,1\n", "a spreadsheet may have rounded them"),
        ("a.csv", "zip,x\n36061,1\n", "no column of block groups"),
        ("a.csv", f"geoid,x\n{SMALL},1\n{SMALL},2\n", "two different rows"),
        ("a.csv", f"geoid,x,X\n{SMALL},1,2\n", "two columns named"),
        ("a.csv", f"geoid,x\n{SMALL},1,2,3\n", "malformed"),
        ("a.csv", "geoid,x\n", "no column of block groups"),
        ("a.parquet", parquet(geoid=[SMALL], x=[[1]]), "is not text or a number"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_table_that_cannot_be_joined_is_refused(load, warehouse, name, content, message):
    code, _, error = load(content, name)
    assert (code, message in error, warehouse.stored(tables.ATTRIBUTES).exists()) == (2, True, False), error


def test_exports_carry_attributes_and_a_csv_keeps_text_as_text(load, warehouse, hyperlocal, tmp_path):
    load(f"geoid,income,Market Name\n{SMALL},7,=HYPERLINK(1)\n")
    publish(warehouse, 1)
    export = ("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    assert "Did you mean income?" in hyperlocal(*export, "--with", "incme")[2]
    assert "clashes" in hyperlocal(*export, "--with", "source")[2]
    for file_format, market in (("parquet", "=HYPERLINK(1)"), ("csv", "'=HYPERLINK(1)")):
        assert hyperlocal(*export, "--with", "INCOME,market name,lat", "--format", file_format)[0] == 0
        rows = getattr(pl, f"read_{file_format}")(latest(tmp_path / "out") / f"lookup-00000.{file_format}")
        assert rows.filter(ip_key=KEY.of_text(HOME)).select("lat", "lon", "income", "Market Name").row(0) == (
            40,
            -74,
            7,
            market,
        )
    assert hyperlocal("forget", "25.0.0.1", "--warehouse", warehouse.uri, "--exports", tmp_path / "out")[0] == 0
    lookup = Lookup(tmp_path / "out", KEY.secret)
    assert lookup.attributes(SMALL) == {"lat": 40, "lon": -74, "income": 7, "Market Name": "=HYPERLINK(1)"}
    assert lookup.attributes("99") == {}


def test_a_block_group_gets_the_polygon_that_it_overlaps_most(spark, save, tmp_path):
    warehouse, rng = Warehouse(tmp_path / "grid"), np.random.default_rng(1)
    load_boundaries([save_grid(tmp_path / "grid.parquet", size=20)], warehouse.uri)
    shapes = [star(rng, np.array([-74, 41]) + rng.uniform(0, 20 * CELL, 2), 5 * CELL, 700) for _ in range(5)]
    polygons = save("stores.geojson", [*shapes, shapely.box(0, 0, 1, 1)], store=[*"abcde", "far"])

    (loaded,) = load_attributes([str(polygons)], warehouse, Settings())

    expected = {}
    for row, column in np.ndindex(20, 20):
        cell = shapely.box(-74 + column * CELL, 41 + row * CELL, -74 + (column + 1) * CELL, 41 + (row + 1) * CELL)
        shares = (shapely.area(shapely.intersection(shapes, cell)) / cell.area).round(4)
        if shares.any():
            expected[geoid(row, column)] = ("abcde"[shares.argmax()], pytest.approx(shares.max(), abs=1e-4))
    assert {
        area: (store, share) for area, store, share in loaded.rows.select("area_id", "store", "store_share").rows()
    } == expected
    assert (len(expected) > 50, loaded.unmatched) == (True, 1)


def test_the_demos_incomes_reach_enrich_and_both_exports_unchanged(demo):
    source = pl.read_csv(demo / "town/incomes.csv", skip_rows_after_header=1)
    incomes = {row[0][9:]: row[1] if row[1] > 0 else None for row in source.rows()}
    with maxminddb.open_database(latest(demo / "export-mmdb") / "hyperlocal.mmdb") as database:
        records = [(record["geoid"], record.get("median_income")) for _, record in database if "geoid" in record]
    files = (demo / "enriched/*.parquet", latest(demo / "export") / "*.parquet")
    for found in (
        records,
        *(pl.read_parquet(each).drop_nulls("geoid").select("geoid", "median_income").rows() for each in files),
    ):
        assert len(set(found)) > 100
        assert all(income == incomes[area] for area, income in set(found))
