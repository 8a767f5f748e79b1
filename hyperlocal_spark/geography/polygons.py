"""Making polygons sound, measuring them on the sphere, and finding points in them."""

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate

from hyperlocal_spark.geography.earth import RADIUS_M, wrapped
from hyperlocal_spark.geography.vector_files import Shapes

BATCH_VERTICES = 500_000
BOUNDS = ("xmin", "ymin", "xmax", "ymax")  # The columns of a shape's box.


def in_batches(shapes: Shapes) -> list[Shapes]:
    """Bounds the memory of steps that copy every vertex: the country has tens of millions."""
    batch_of_shape = np.cumsum(shapely.get_num_coordinates(shapes)) // BATCH_VERTICES
    return np.split(shapes, np.flatnonzero(np.diff(batch_of_shape)) + 1)


def sound(shapes: Shapes) -> tuple[Shapes, int]:
    """Valid polygons that stop at the antimeridian, and how many needed repair. A shape of no area becomes empty."""
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    suspects = np.flatnonzero((east - west > 180) | (west < -180) | (east > 180))
    crossing = [index for index in suspects if _crosses_antimeridian(shapes[index])]
    shapes[crossing] = _unwrapped(shapes[crossing])
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    for index in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        shapes[index] = _area_of(shapes[index])
    for index in crossing:
        shapes[index] = _cut_at_antimeridian(shapes[index])
    return shapes, int(invalid.sum())


def centroids_and_areas(shapes: Shapes) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Latitude, longitude and square metres."""
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    shapes[east - west > 180] = _unwrapped(shapes[east - west > 180])
    # Longitude against the sine of latitude is an equal-area map.
    flat = shapely.transform(shapes, lambda lon, lat: (lon, np.sin(np.radians(lat))), interleaved=False)
    lon, sine = shapely.get_coordinates(shapely.centroid(flat)).T
    return np.degrees(np.arcsin(sine)), wrapped(lon), np.radians(shapely.area(flat)) * RADIUS_M**2


def covering_pairs(tree: shapely.STRtree, lat: NDArray[np.float64], lon: NDArray[np.float64]) -> NDArray[np.intp]:
    """The numbers of the points and of the shapes that cover them, for work that is too small for Sedona."""
    point, shape = pairs = tree.query(shapely.points(lon, lat))
    shapely.prepare(near := tree.geometries[shape])
    return pairs[:, shapely.intersects_xy(near, lon[point], lat[point])]


def _crosses_antimeridian(shape: shapely.Geometry) -> bool:
    west, _, east, _ = shapely.bounds(shapely.get_parts(shape)).T
    return bool(((east - west > 180) | (west < -180) | (east > 180)).any())


def _unwrapped(shapes: Shapes) -> Shapes:
    """With longitudes from -360 to 0, where all of the United States is in one piece."""
    return shapely.transform(shapes, lambda lon, lat: (np.where(lon > 0, lon - 360, lon), lat), interleaved=False)


def _cut_at_antimeridian(shape: shapely.Geometry) -> shapely.Geometry:
    beyond, within = shapely.intersection(shape, [shapely.box(-360, -90, -180, 90), shapely.box(-180, -90, 0, 90)])
    return _area_of(shapely.GeometryCollection([translate(beyond, 360), within]))


def _area_of(collection: shapely.Geometry) -> shapely.Geometry:
    """Without its stray lines and points."""
    parts = shapely.get_parts(shapely.get_parts(collection))
    return shapely.union_all(parts[shapely.area(parts) > 0])
