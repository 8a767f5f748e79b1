"""Places, such as clinics and shelters, whose fixes are never used."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.grid import cell_id
from hyperlocal_spark.geography.polygons import covering_pairs, sound
from hyperlocal_spark.geography.vector_files import Shapes, local_files, read_layers

LEVELS = (9, 6, 3, 0, -3, -6)  # Cells of about 200 m, then eight times wider each.
MAX_CELLS_ACROSS = 8  # A place marks the cells of the finest level at which it spans no more than these.
HASH_BITS = 23


@dataclass(frozen=True)
class SensitivePlaces:
    tree: shapely.STRtree
    levels: tuple[int, ...]
    marked: NDArray[np.uint8]  # A bit for each hashed cell that a place may reach, to dismiss most points cheaply.

    def covers(self, lat: ArrayLike, lon: ArrayLike) -> NDArray[np.bool_]:
        """Whether each point is in a place or on its edge. NaN is in none."""
        lats, lons = np.asarray(lat, np.float64), np.asarray(lon, np.float64)
        located = np.flatnonzero((np.abs(lats) <= 90) & (np.abs(lons) <= 180))
        xy = np.stack([lons[located], lats[located]])
        suspect = np.zeros(len(located), bool)
        for level in self.levels:
            bit = _hashed(level, *np.floor(xy * 2.0**level).astype(np.int64))
            suspect |= (self.marked[bit >> 3] >> (bit & 7) & 1).astype(bool)
        near, covered = located[suspect], np.zeros(len(lats), bool)
        covered[near[covering_pairs(self.tree, lats[near], lons[near])[0]]] = True
        return covered


def read_places(path: str | Path) -> Shapes:
    """The polygons in any file or folder that `read_boundaries` would take. They need no attributes."""
    with local_files([path]) as files:
        shapes = np.concatenate([layer.shapes for file in files for layer in read_layers(file)])
    return shapely.get_parts(_polygons(shapes, Path(path).name))


def index_places(places: Shapes) -> SensitivePlaces:
    bounds, marked = shapely.bounds(places), np.zeros(1 << HASH_BITS, bool)
    levels = []
    for level in LEVELS:
        first, last = np.hsplit(np.floor(bounds * 2.0**level).astype(np.int64), 2)
        fits = (last - first).max(axis=1) < MAX_CELLS_ACROSS
        for step in np.ndindex(MAX_CELLS_ACROSS, MAX_CELLS_ACROSS):
            marked[_hashed(level, *np.minimum(first[fits] + step, last[fits]).T)] = True
        if fits.any():
            levels.append(level)
        bounds = bounds[~fits]
    return SensitivePlaces(shapely.STRtree(places), tuple(levels), np.packbits(marked, bitorder="little"))


def _polygons(shapes: Shapes, name: str) -> Shapes:
    """Skipping a place would leave it unprotected, so each must have an area."""
    if not len(shapes):
        raise InputError(f"{name} holds no sensitive places. Add some, or unset geography.sensitive_places.")
    parts = shapely.get_parts(shapes)
    places, _ = sound(parts)
    if arealess := int((shapely.area(places) == 0).sum() + (shapely.get_num_geometries(shapes) == 0).sum()):
        raise InputError(
            f"{arealess:,} of the sensitive places in {name} are points, lines or empty, and would cover no fix. "
            "Draw a polygon around each."
        )
    return places


def _hashed(level: int, column: NDArray[np.int64], row: NDArray[np.int64]) -> NDArray[np.int64]:
    spread = cell_id(level, column, row).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (spread >> np.uint64(64 - HASH_BITS)).view(np.int64)
