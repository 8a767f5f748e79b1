import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from shapely import box

from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.geography.boundaries import read_boundaries
from hyperlocal_spark.geography.earth import METRES_PER_DEGREE, distance_m, wrapped
from hyperlocal_spark.geography.polygons import centroids_and_areas
from hyperlocal_spark.runtime.jars import fetch_jars, pinned_jars
from hyperlocal_spark.settings.geography import Geography

EAST, WEST, ISLAND, ALEUTIANS = "110010001001", "110010001002", "110010001003", "020160001001"
SHAPES = {
    WEST: box(-77.02, 38.9, -77.0, 38.92).difference(box(-77.016, 38.904, -77.012, 38.908)),
    EAST: box(-77.0, 38.9, -76.98, 38.92),
    ISLAND: box(-77.015, 38.905, -77.013, 38.907),
    ALEUTIANS: shapely.MultiPolygon([box(179, 51, 180, 52), box(-180, 51, -178, 52)]),
}


@pytest.fixture
def table(save):
    return read_boundaries(save("a.parquet", SHAPES.values(), GEOID=list(SHAPES))).table


def assign(spark, table, lat, lon, with_area=False, **settings):
    points = pa.table({"row": range(len(lat)), "lat": pa.array(lat, pa.float64()), "lon": pa.array(lon, pa.float64())})
    frames = spark.createDataFrame(points).repartition(3), spark.createDataFrame(table)
    return assign_block_groups(*frames, Geography(**settings), with_area).toArrow().sort_by("row").to_pydict()


def test_a_point_is_in_the_polygon_that_covers_it(spark, table):
    cases = {
        "inside": (38.915, -77.01, WEST),
        "on a border": (38.91, -77.0, EAST),
        "on a shared corner": (38.92, -77.0, EAST),
        "a hair from the border": (38.91, np.nextafter(-77.0, -78), WEST),
        "on the shore": (38.9, -77.01, WEST),
        "offshore": (38.8999, -77.01, None),
        "in a lake": (38.9045, -77.014, None),
        "on its island": (38.906, -77.014, ISLAND),
        "west of the antimeridian": (51.5, 179.5, ALEUTIANS),
        "on it": (51.5, 180, ALEUTIANS),
        "east of it": (51.5, -179.5, ALEUTIANS),
        "half the world away": (51.5, 0, None),
        "nowhere": (None, None, None),
        "not a number": (np.nan, -77.01, None),
        "off the earth": (1e300, np.inf, None),
    }
    lat, lon, expected = zip(*cases.values(), strict=True)
    assigned = assign(spark, table, lat, lon)
    assert list(assigned) == ["row", "lat", "lon", "geoid"]
    assert dict(zip(cases, assigned["geoid"], strict=True)) == dict(zip(cases, expected, strict=True))


def test_a_point_can_be_given_its_block_groups_area(spark, table):
    assigned = assign(spark, table, [38.91, 0], [-76.99, 0], with_area=True)
    areas = dict(zip(table["geoid"].to_pylist(), table["area_m2"].to_pylist(), strict=True))
    assert assigned["area_m2"] == [areas[assigned["geoid"][0]], None]


@pytest.mark.parametrize(
    ("name", "corners_tried"),
    [("as_published/tl_2019_11_bg", 5000), pytest.param("us_bg_2000.parquet", 50_000, marks=pytest.mark.proof)],
)
def test_the_polygon_rule_agrees_with_geos_on_real_borders(spark, public_data, name, corners_tried):
    table = read_boundaries(public_data / "census" / name).table
    shapes, rng = shapely.from_wkb(table["geometry"].to_numpy()), np.random.default_rng(1)
    corners = shapely.get_coordinates(shapes)
    some = rng.choice(len(corners) - 1, corners_tried)
    xy = np.vstack([corners[some], (corners[some] + corners[some + 1]) / 2, rng.normal(corners[some], 0.003)])
    shape, point = shapely.STRtree(shapely.points(xy)).query(shapes, predicate="covers")
    lowest = np.full(len(xy), len(shapes))
    np.minimum.at(lowest, point, shape)
    expected = np.array([*table["geoid"].to_pylist(), None])[lowest]
    assert assign(spark, table, xy[:, 1], xy[:, 0])["geoid"] == expected.tolist()


def test_the_centroid_rule_prefers_a_big_block_group_to_a_nearer_small_one(spark, table):
    lat, lon = [38.906, 38.906, 51.5, 38.96, None], [-77.0141, -77.0128, 179.9, -77.0, None]
    assigned = assign(spark, table, lat, lon, assign="centroid")
    assert assigned["geoid"] == [ISLAND, WEST, ALEUTIANS, None, None]


@pytest.mark.parametrize("name", ["us_bg_centers_2020", pytest.param("us_bg_2000", marks=pytest.mark.proof)])
def test_the_centroid_rule_agrees_with_brute_force_on_the_national_centroids(spark, public_data, name):
    source, rng = pq.read_table(public_data / "census" / f"{name}.parquet"), np.random.default_rng(1)
    geoids = source["geoid"].to_numpy()
    alaskan = geoids.astype("U2") == "02"
    if "lat" in source.column_names:  # Centres come without areas.
        lat, lon = source["lat"].to_numpy(), source["lon"].to_numpy()
        area_m2 = rng.lognormal(np.where(alaskan, 20, 15), 2)
    else:
        lat, lon, area_m2 = centroids_and_areas(shapely.from_wkb(source["geometry"].to_numpy()))
    near = np.concatenate([rng.choice(len(lat), 100), rng.choice(np.flatnonzero(alaskan), 100)])
    spread = np.sqrt(area_m2[near]).clip(max=200_000) / METRES_PER_DEGREE
    lats = np.append(rng.normal(lat[near], spread), [52, 52])
    lons = np.append(wrapped(rng.normal(lon[near], spread)), [179.9, -179.9])

    expected = []
    for point in zip(lats, lons, strict=True):
        metres = distance_m(np, *point, lat, lon)
        ratio, geoid = min((metres[i] / np.sqrt(area_m2[i] / np.pi), geoids[i]) for i in np.argpartition(metres, 5)[:5])
        expected.append(geoid if ratio <= 2 else None)
    table = pa.table({"geoid": geoids, "lat": lat, "lon": lon, "area_m2": area_m2})
    assert assign(spark, table, lats, lons, assign="centroid")["geoid"] == expected
    assert 5 < expected.count(None) < 150


OWN_SESSION = """
import sys
from pyspark.sql import SparkSession
from hyperlocal_spark.geography.assign import assign_block_groups
from hyperlocal_spark.settings.geography import Geography

builder = SparkSession.builder.master("local[1]").config("spark.jars", sys.argv[1]).config("spark.ui.enabled", False)
spark = builder.config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1").getOrCreate()
points = spark.sql("SELECT 38.91 AS lat, -77.0 AS lon")
print(assign_block_groups(points, spark.read.parquet(sys.argv[2]), Geography(), with_area=True).first().geoid)
"""


@pytest.mark.proof
def test_it_works_in_a_callers_session_that_has_only_the_jars(table, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    pq.write_table(table, tmp_path / "table.parquet")
    command = [
        sys.executable,
        "-c",
        OWN_SESSION,
        ",".join(map(str, fetch_jars(pinned_jars()))),
        tmp_path / "table.parquet",
    ]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert run.stdout.strip() == EAST, run.stderr
