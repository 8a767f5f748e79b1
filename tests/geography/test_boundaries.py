import zipfile

import numpy as np
import pytest
import shapely
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem
from pyproj import Geod, Transformer
from shapely import box

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography import vector_files
from hyperlocal_spark.geography.boundaries import read_boundaries

SQUARES = [box(-77.02, 38.9, -77.01, 38.91), box(-77.01, 38.9, -77.0, 38.91)]
IDS = ["110010001001", "110010001002"]
CALIFORNIA = ["060010001001", "060010001002"]


def geoids(*paths):
    return read_boundaries(paths).table["geoid"].to_pylist()


@pytest.mark.parametrize("name", ["a.shp", "a.geojson", "a.gpkg", "a.parquet"])
@pytest.mark.parametrize("crs", ["EPSG:4269", "EPSG:26918"])
def test_every_format_and_coordinate_system_gives_the_same_block_groups(save, name, crs):
    project = Transformer.from_crs("EPSG:4269", crs, always_xy=True).transform
    path = save(name, shapely.transform(SQUARES[::-1], project, interleaved=False), crs, GEOID=IDS[::-1])
    first = read_boundaries([path]).table.to_pylist()[0]
    assert first["geoid"] == IDS[0]
    assert (first["lat"], first["lon"]) == pytest.approx((38.905, -77.015), abs=2e-5)
    assert [first[side] for side in ("xmin", "ymin", "xmax", "ymax")] == pytest.approx(SQUARES[0].bounds, abs=2e-5)
    assert first["area_m2"] == pytest.approx(Geod(ellps="WGS84").geometry_area_perimeter(SQUARES[0])[0], rel=0.005)


@pytest.mark.parametrize(
    "columns",
    [
        {"GEOID10": CALIFORNIA},
        {"BKGPIDFP00": CALIFORNIA},
        {"geoid": [int(geoid) for geoid in CALIFORNIA]},
        {"GEOID": [float(geoid) for geoid in CALIFORNIA]},
        {"GEOID": [f" {geoid[1:]} " for geoid in CALIFORNIA]},
        {"GEO_ID": [f"1500000US{geoid}" for geoid in CALIFORNIA]},
        {"STATEFP": [6, 6], "COUNTYFP": [1, 1], "TRACTCE": [100, 100], "BLKGRPCE": [1, 2]},
        {"GEOID": ["6.001E+10"] * 2, "STATE": [6, 6], "COUNTY": [1, 1], "TRACT": [100, 100], "BLKGRP": [1, 2]},
    ],
)
def test_ids_are_found_however_they_are_kept(save, columns):
    assert geoids(save("a.parquet", SQUARES, **columns)) == CALIFORNIA


def test_lost_zeros_are_restored_for_a_state_whose_ids_then_start_like_another(save):
    alabama = ["010010201001", "010010201002"]  # Delaware is 10.
    assert geoids(save("a.parquet", SQUARES, GEOID=[int(geoid) for geoid in alabama])) == alabama


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"GEOID": ["11001000100", "11001000201"]}, "holds tracts"),
        ({"GEOID": [24001000100, 24001000200]}, "holds tracts"),
        ({"GEOID": ["06001400100", "06001400200"]}, "holds tracts"),
        ({"GEOID": [6001400100, 6001400200]}, "holds tracts"),
        ({"GEOID20": ["110010001001000", "110010001001001"]}, "holds blocks"),
        ({"GEOID": [IDS[0], None]}, "1 of the ids"),
        ({"GEOID": [IDS[0], IDS[0]]}, f"more than once, such as {IDS[0]}"),
        ({"NAME": ["1", "2"]}, r"no block-group id among its columns \(NAME\)"),
    ],
)
def test_wrong_ids_are_refused_with_the_reason(save, columns, message):
    with pytest.raises(InputError, match=message):
        geoids(save("a.parquet", SQUARES, **columns))


def test_a_folder_may_hold_zips_with_folders_inside_and_what_macos_adds(save, tmp_path):
    save("states/loose/a.shp", SQUARES[:1], GEOID=IDS[:1])
    packed = save("b/b.shp", SQUARES[1:], GEOID=IDS[1:]).parent
    with zipfile.ZipFile(tmp_path / "states" / "b (1).ZIP", "w") as archive:
        archive.writestr("__MACOSX/b/._b.shp", "metadata")
        for file in packed.iterdir():
            archive.write(file, f"b/{file.name}")
    (tmp_path / "states" / "README.txt").write_text("Two states.")
    assert geoids(tmp_path / "states") == IDS


@pytest.mark.parametrize("uri", ["s3a://bucket/census/a.shp", "s3a://bucket/census"])
def test_remote_shapefiles_come_with_their_sidecars(save, tmp_path, monkeypatch, uri):
    save("bucket/census/a.shp", SQUARES, GEOID=IDS)
    store = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    monkeypatch.setattr(vector_files, "locate", lambda location: (store, location.removeprefix("s3a://")))
    assert geoids(uri) == IDS


@pytest.mark.parametrize(
    ("name", "column", "given", "vintage"),
    [
        ("tl_2019_11_bg.shp", "GEOID", None, "2010"),
        ("tl_2010_11_bg00.shp", "BKGPIDFP00", None, "2000"),
        ("cb_2023_11_bg_500k.parquet", "GEOID", 2021, "2020"),
        ("export_2024.parquet", "GEOID", 2015, "2010"),
        ("export_2024.parquet", "GEOID", None, "unstated-"),
    ],
)
def test_the_vintage_is_the_census_that_drew_the_block_groups(save, name, column, given, vintage):
    assert read_boundaries([save(name, SQUARES, **{column: IDS})], given).vintage.startswith(vintage)


def test_an_unstated_vintage_is_named_after_its_ids(save):
    orders = {"a.parquet": IDS, "b.geojson": IDS[::-1], "c.parquet": CALIFORNIA}
    first, same, other = (read_boundaries(save(name, SQUARES, GEOID=ids)).vintage for name, ids in orders.items())
    assert first == same != other


def test_mixed_vintages_are_refused(save):
    old, new = save("a.parquet", SQUARES, GEOID10=IDS), save("b.parquet", SQUARES, GEOID20=CALIFORNIA)
    with pytest.raises(InputError, match=r"2010 \(a.parquet\), 2020 \(b.parquet\)"):
        read_boundaries([old, new])
    with pytest.raises(InputError, match="mix vintages"):
        read_boundaries([old], vintage=2020)


def test_invalid_shapes_are_repaired_and_those_without_area_left_out(save):
    bow_tie = shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)])
    boundaries = read_boundaries(save("a.parquet", [bow_tie, None, *SQUARES], GEOID=CALIFORNIA + IDS))
    assert (len(boundaries.table), boundaries.repaired, boundaries.without_shape) == (3, 1, 1)
    repaired = shapely.from_wkb(boundaries.table["geometry"][0].as_py())
    assert (repaired.is_valid, repaired.area) == (True, 0.5)


@pytest.mark.parametrize(
    "shape",
    [
        shapely.MultiPolygon([box(179, 51, 180, 52), box(-180, 51, -178, 52)]),
        shapely.Polygon([(179, 51), (-178, 51), (-178, 52), (179, 52)]),
        box(-181, 51, -178, 52),
        box(179, 51, 182, 52),
    ],
)
def test_a_block_group_may_span_the_antimeridian(save, shape):
    (row,) = read_boundaries(save("a.parquet", [shape], GEOID=["020160001001"])).table.to_pylist()
    assert (row["lat"], row["lon"]) == pytest.approx((51.5, -179.5), abs=0.01)
    assert row["area_m2"] == pytest.approx(3 * 111_195**2 * np.cos(np.radians(51.5)), rel=0.001)
    assert shapely.intersects_xy(shapely.from_wkb(row["geometry"]), [179.5, -179, 0], 51.5).tolist() == [1, 1, 0]


def test_unusable_files_are_refused_by_name(save, tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    (tmp_path / "ids.csv").write_text("GEOID,population\n110010001001,900\n")
    (tmp_path / "empty").mkdir()
    save("feet.shp", [box(1e6, 2e5, 2e6, 3e5)], GEOID=IDS[:1]).with_suffix(".prj").unlink()
    save("bare.shp", SQUARES, GEOID=IDS).with_suffix(".dbf").unlink()
    save("centres.parquet", shapely.centroid(SQUARES), GEOID=IDS)
    short = save("short.shp", SQUARES, GEOID=IDS)
    short.write_bytes(short.read_bytes()[:-40])
    causes = {
        "absent.zip": "There is nothing at",
        "cut.zip": "Cannot read cut.zip",
        "ids.csv": "ids.csv is a table without shapes",
        "empty": "holds no shapes",
        "feet.shp": r"\.prj",
        "bare.shp": r"\.dbf",
        "centres.parquet": "holds no polygons",
        "short.shp": "Cannot read short.shp",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            geoids(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "count", "vintage"),
    [
        ("cb_2017_25_bg_500k.json", 4982, "2010"),
        ("cb_2020_11_bg_500k.zip", 571, "2020"),
        ("cb_2020_24_bg_500k.zip", 4069, "2020"),
        ("tl_2019_11_bg", 450, "2010"),
    ],
)
def test_the_bureaus_files_load_as_published(public_data, name, count, vintage):
    boundaries = read_boundaries(public_data / "census" / "as_published" / name)
    assert (len(boundaries.table), boundaries.vintage) == (count, vintage)


@pytest.mark.parametrize(
    ("other", "geoid", "complaint"),
    [
        ("tl_2022_09_bg.geojson", "091100001001", "Connecticut"),
        ("ri_cb_2010_bg.geojson", "440010001001", "mix vintages"),
    ],
)
def test_files_of_two_years_are_refused_within_one_load(save, other, geoid, complaint):
    place = [shapely.box(-72.7, 41.7, -72.6, 41.8)]
    files = [save("tl_2020_09_bg.geojson", place, GEOID=["090030001001"]), save(other, place, GEOID=[geoid])]
    with pytest.raises(InputError, match=complaint):
        read_boundaries(files)
