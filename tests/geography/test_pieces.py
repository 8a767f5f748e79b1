import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.geography.earth import METRES_PER_DEGREE
from hyperlocal_spark.geography.grid import OVERLAP_M, TILE_LEVEL, cell_id
from hyperlocal_spark.geography.pieces import cut_into_pieces
from tests.geography.shapes import SITES, star


@given(**SITES, vertices=st.integers(8, 1500))
def test_within_its_cell_a_piece_has_the_inside_and_the_border_of_its_polygon(seed, centre, size, vertices):
    rng = np.random.default_rng(seed)
    shape = star(rng, centre, size, vertices).difference(star(rng, centre, size / 2, 12))
    pieces = cut_into_pieces(np.array([shape]))[0].as_py()
    levels = {piece["tile"]: piece["level"] for piece in pieces}
    by_cell = {}
    for piece in pieces:
        by_cell.setdefault(piece["cell"], []).append(shapely.from_wkb(piece["shape"]))

    corners = shapely.get_coordinates(shape)
    on_border = ((corners + np.roll(corners, 1, axis=0)) / 2)[:20]
    for xy in np.vstack([centre + rng.uniform(-size, size, (60, 2)), corners[:20], on_border]):
        level = levels.get(cell_id(TILE_LEVEL, *np.floor(xy * 2**TILE_LEVEL).astype(int)), TILE_LEVEL)
        here = by_cell.get(cell_id(level, *np.floor(xy * 2**level).astype(int)), [])
        shapely.prepare(here)
        covering = [piece for piece in here if shapely.intersects_xy(piece, *xy)]
        assert bool(covering) == shapely.intersects_xy(shape, *xy)
        if covering:
            borders = shapely.boundary([covering[0], shape])
            distances = shapely.distance(borders, shapely.Point(xy)).clip(max=OVERLAP_M / METRES_PER_DEGREE)
            assert np.isclose(*distances, rtol=0, atol=1e-12)


def test_a_detailed_polygon_is_cut_small():
    circle = shapely.Point(-100, 40).buffer(0.5, quad_segs=10_000)
    pieces = shapely.from_wkb([piece["shape"] for piece in cut_into_pieces(np.array([circle]))[0].as_py()])
    assert shapely.get_num_coordinates(pieces).max() < 40_000 / 20
