import numpy as np
import pyarrow as pa
import shapely
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.geography.boundaries import read_boundaries
from hyperlocal_spark.geography.cores import find_cores, read_cores
from hyperlocal_spark.geography.pieces import cut_into_pieces
from tests.geography.shapes import SITES, star


def cores_of(shapes):
    geoids = [f"{number:012}" for number in range(len(shapes))]
    return read_cores(pa.table({"geoid": geoids, "cores": find_cores(cut_into_pieces(np.array(shapes)))}))


def first_covering(shapes, xy):
    shape, point = shapely.STRtree(shapely.points(xy)).query(shapes, predicate="covers")
    first = np.full(len(xy), len(shapes))
    np.minimum.at(first, point, shape)
    return first


@given(**SITES, vertices=st.integers(8, 400))
def test_a_point_in_a_core_is_in_the_first_polygon_that_covers_it(seed, centre, size, vertices):
    rng = np.random.default_rng(seed)
    ring = star(rng, centre, size, vertices).difference(star(rng, centre, size / 2, 12))
    overlapping = [star(rng, centre + rng.uniform(-size, size, 2), size, 12) for _ in range(3)]
    shapes = rng.permutation(np.array([ring, *overlapping, shapely.box(*centre, *np.add(centre, size))]))
    anywhere = centre + rng.uniform(-2 * size, 2 * size, (2000, 2))
    on_grid_lines = np.round(anywhere * 256) / 256
    xy = np.vstack([anywhere, on_grid_lines, shapely.get_coordinates(shapely.segmentize(shapes, size / 20))])
    found = cores_of(shapes).geoids_at(xy[:, 1], xy[:, 0])
    assert found[found >= 0].tolist() == first_covering(shapes, xy)[found >= 0].tolist()


def test_a_border_along_a_grid_line_is_in_no_core():
    cores = cores_of([shapely.box(-77.5, 38.5, -77, 39), shapely.box(-77, 38.5, -76.5, 39)])
    assert cores.geoids_at(np.full(4, 38.7), np.array([-77.2, -77.0, -76.8, 0])).tolist() == [0, -1, 1, -1]


def test_a_block_group_may_be_too_small_to_have_a_core():
    cores = cores_of([shapely.box(-77.1001, 38.9, -77.1, 38.9001)])
    assert cores.geoids_at(np.array([38.90005]), np.array([-77.10005])).tolist() == [-1]


def test_cores_settle_most_points_among_real_borders(public_data):
    table = read_boundaries(public_data / "census" / "as_published" / "tl_2019_11_bg").table
    shapes = shapely.from_wkb(table["geometry"].to_numpy())
    xy = np.random.default_rng(1).uniform((-77.06, 38.88), (-76.97, 38.94), (20_000, 2))
    found = read_cores(table.select(["geoid", "cores"])).geoids_at(xy[:, 1], xy[:, 0])
    expected = np.append(table["geoid"].to_numpy().astype(int), -1)[first_covering(shapes, xy)]
    assert found[found >= 0].tolist() == expected[found >= 0].tolist()
    assert (found >= 0).mean() > 0.5
